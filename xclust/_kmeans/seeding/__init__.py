"""Starting centres that are given, or drawn from the rows."""
