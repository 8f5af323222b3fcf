"""The search in the Array API, which defines it for every path. `search.py` leads the steps."""
