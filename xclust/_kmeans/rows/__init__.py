"""The data as k-means sees it: its distance, its path, a survey of it, and a sample."""
