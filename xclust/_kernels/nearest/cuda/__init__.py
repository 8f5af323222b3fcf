"""The search in Triton. `trial.py` checks `search.py` before its first use."""
