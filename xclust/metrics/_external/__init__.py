"""Scores against true classes, all from one table."""
