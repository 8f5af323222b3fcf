"""What fits and scores together."""
