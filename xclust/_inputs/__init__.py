"""Users' inputs, checked and read as rows: frames, parts, sparse matrices and lazy arrays."""
