"""The machinery that compiles, caches, tries and launches the fused kernels."""
