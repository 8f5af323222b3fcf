"""Scores from the rows alone."""
