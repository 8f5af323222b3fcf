"""Compress digits to four bytes each, by product and by residual quantisation, and cluster what is left."""

import numpy as np
from sklearn.datasets import load_digits

import xclust


def product_quantise(x, parts, k):
    """Each stretch of columns is a problem, with a codebook of its own. Returns codes and their meaning."""
    batch = xclust.kmeans_batch(x.reshape(len(x), parts, -1).swapaxes(0, 1), k, random_state=0)
    codes = batch.labels.T
    return codes, batch.centers[np.arange(parts), codes].reshape(x.shape)


def residual_quantise(x, stages, k):
    """Each stage clusters what the earlier ones left."""
    codes, rest = [], x
    for _ in range(stages):
        stage = xclust.kmeans(rest, k, n_init=1, random_state=0)
        codes.append(stage.labels)
        rest = rest - stage.centers[stage.labels]
    return np.stack(codes, axis=1), x - rest


pixels, digits = load_digits(return_X_y=True)
for quantise in (product_quantise, residual_quantise):
    codes, restored = quantise(pixels, 8, 16)  # eight codes of four bits
    lost = np.var(pixels - restored, axis=0).sum() / np.var(pixels, axis=0).sum()
    nmi = xclust.evaluate(digits, xclust.kmeans(restored, 10, random_state=0).labels)["nmi"]
    print(f"{quantise.__name__}: codes {codes.shape}, {lost:.0%} of the variance lost, NMI {nmi:.3f}")
