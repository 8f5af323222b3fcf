"""Labels, and the table that counts their pairs."""
