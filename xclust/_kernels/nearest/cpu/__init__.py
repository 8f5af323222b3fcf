"""The search in numba. `search.py` picks Elkan's or Hamerly's method for the shape of a job."""
