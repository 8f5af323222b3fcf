"""What fused kernels run on: numba's cache, threads and vector lanes, and Triton's launcher."""
