"""Data that could be slow, beside clean data of the same size. Each should take at most twice as long."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import xclust
from benchmarks.timing import Row, race


def _with(x: np.ndarray, rows: Any, value: float) -> np.ndarray:
    x = x.copy()
    x[rows, 3] = value
    return x


def _cliff(
    title: str, call: Callable[[np.ndarray], Any], clean: np.ndarray, dirty: np.ndarray
) -> Iterator[Row]:
    for path in ("fused", "portable"):
        on_path = xclust.use_kernels(path)(call)
        yield race(
            f"{title}, {path}", partial(on_path, clean), {"the same on such data": partial(on_path, dirty)}
        )[0]


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((30_000, 64), np.float32)
    for k in (256, 32):
        fit = partial(
            xclust.kmeans, n_clusters=k, init="k-means++", n_init=1, max_iter=30, tol=0, random_state=0
        )
        title = f"k-means, 30,000×64, k = {k}"
        yield from _cliff(
            f"{title}, 1e20 in every hundredth row", fit, x, _with(x, slice(None, None, 100), 1e20)
        )
    yield from _cliff(f"{title}, a column of 1.7e9", fit, x, _with(x, slice(None), 1.7e9))
    x, missing = rng.standard_normal((6000, 32)), rng.random(6000) < 0.3
    score = partial(xclust.metrics.silhouette_score, labels=rng.integers(10, size=6000))
    for clean in (x.astype(np.float32), x):
        title = f"Silhouette, 6,000×32 {clean.dtype}, −9999 in 30% of a column"
        yield from _cliff(title, score, clean, _with(clean, missing, -9999))
    for classes in (10_000, 100_000):
        small, large = (
            partial(xclust.metrics.matched_iou_score, *rng.integers(k, size=(2, 10 * k)))
            for k in (classes // 10, classes)
        )
        yield race(
            f"Matched IoU, {classes // 10:,} unrelated classes", small, {"ten times the cells": large}
        )[0]
