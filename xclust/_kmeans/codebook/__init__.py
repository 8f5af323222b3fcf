"""Fixed centres, and what can be asked of them."""
