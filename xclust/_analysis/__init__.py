"""Functions that both fit and score, such as `sweep_k`."""
