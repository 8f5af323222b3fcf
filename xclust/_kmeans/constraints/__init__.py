"""Limits on a fit's labels: pinned rows, and the sizes of clusters."""
