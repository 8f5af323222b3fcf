"""Inputs and naive float64 answers for the k-means tests."""

import numpy as np
from scipy.spatial.distance import cdist

SCIPY_NAMES = {"euclidean": "sqeuclidean"}


def blobs(centres, m=200, sd=0.1, d=8, dtype=np.float32, seed=0):
    """For each number c, m normal rows around (c, ..., c); and each row's blob."""
    planted = np.repeat(np.arange(len(centres)), m)
    noise = np.random.default_rng(seed).normal(0, sd, (len(planted), d))
    return (np.asarray(centres, dtype=np.float64)[planted, None] + noise).astype(dtype), planted


def mixture(n, d, k, seed=0, spread=1.0, dtype=np.float32):
    """Overlapping clusters, so that many rows lie near a boundary."""
    rng = np.random.default_rng(seed)
    return (spread * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)


def same_partition(labels, planted):
    pairs = set(zip(labels.tolist(), planted.tolist(), strict=True))
    return len(pairs) == len(set(labels.tolist())) == len(set(planted.tolist()))


def distances(x, centers, metric="euclidean"):
    return cdist(np.asarray(x, np.float64), np.asarray(centers, np.float64), SCIPY_NAMES.get(metric, metric))


def assert_nearest(x, centers, labels, metric="euclidean"):
    """Promise 2: each label is a nearest centre, to the stated tolerance."""
    costs = distances(x, centers, metric)
    tolerance = 1e-12 if centers.dtype == np.float64 else 1e-5
    assert np.all(costs[np.arange(len(x)), labels] <= costs.min(axis=1) * (1 + tolerance))


def naive_center(rows, weights, metric):
    if metric == "cityblock":
        return np.median(np.repeat(rows, weights.astype(int), axis=0), axis=0)
    if metric == "correlation":
        rows = rows - rows.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation"):
        total = weights @ (rows / np.linalg.norm(rows, axis=1, keepdims=True))
        return total / np.linalg.norm(total)
    mean = np.average(rows, axis=0, weights=weights)
    return (mean > 0.5) * 1.0 if metric == "hamming" else mean


def naive_lloyd(x, start, metric="euclidean", weights=None, max_iter=300):
    """Labels, centres, inertia and iterations, from a start that leaves no cluster empty."""
    x, centers = np.float64(x), np.float64(start)
    weights = np.ones(len(x)) if weights is None else np.float64(weights)
    for iteration in range(1, max_iter + 1):  # noqa: B007
        labels = distances(x, centers, metric).argmin(axis=1)
        before = centers
        centers = np.stack(
            [naive_center(x[labels == j], weights[labels == j], metric) for j in range(len(start))]
        )
        if np.array_equal(before, centers):
            break
    costs = distances(x, centers, metric)
    return costs.argmin(axis=1), centers, weights @ costs.min(axis=1), iteration


def mapped(x, folder):
    """`x` as a read-only memory-mapped file."""
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def stream_in_blocks(monkeypatch, elements, resident_share=0):
    """Make travelling or mapped data come in small blocks, of which only a share may stay."""
    monkeypatch.setattr("xclust._data.residency.STREAMED_BLOCK", elements)
    monkeypatch.setattr(
        "xclust._data.residency.resident_bytes",
        lambda mapped, target, wanted, reserved: int(resident_share * wanted),
    )
