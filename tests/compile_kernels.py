"""Fill numba's disk cache, so that pytest's processes do not each compile the same kernels."""

import numpy as np
from scipy import sparse

import xclust

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    with xclust.use_kernels("fused"):
        xclust.kmeans(sparse.eye(9), 2)
        for dtype in (np.float32, np.float64):
            for d, k in [(4, 8), (32, 8), (64, 512)]:  # one shape for each search
                x = rng.normal(size=(3000, d)).astype(dtype)
                result = xclust.kmeans(x, k, n_init=1, max_iter=2, random_state=0)
            result.search(x[:1])
            result.search(x[:9])
            xclust.evaluate(result.labels, result.labels, x=x, scores=["nmi", "silhouette"])
