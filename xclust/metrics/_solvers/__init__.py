"""Assignment problems, on the host."""
