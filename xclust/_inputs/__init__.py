"""What users pass, checked and read as rows: frames, parts, sparse matrices and lazy arrays."""
