"""Whole scripts, from the start of Python: with an empty kernel cache, a full one, and neither."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.timing import DATA, Row, race

_LOAD = "import sys, numpy as np; x = np.load(sys.argv[1]); "
_FIT = "init='k-means++', n_init={replicates}, random_state=0"
_SILHOUETTE = "import {0}.metrics; {0}.metrics.silhouette_score(x, np.arange(len(x)) % 77)"


def _script(code: str, rows: Path, kernels: str = "auto", cold: bool = False) -> Callable[[], None]:
    def run() -> None:
        with tempfile.TemporaryDirectory() as empty:
            settings = {"XCLUST_KERNELS": kernels} | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            subprocess.run([sys.executable, "-c", _LOAD + code, rows], env=os.environ | settings, check=True)

    return run


def _row(title: str, x: np.ndarray, ours: str, theirs: str | None) -> Row:
    """Its seconds are the cold script's."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(rows := Path(folder, "x.npy"), x)
        _script(ours, rows, "fused")()  # fills the cache
        others = {"warm": _script(ours, rows), "portable": _script(ours, rows, "portable")}
        if theirs and find_spec("sklearn"):
            others["scikit-learn"] = _script(theirs, rows)
        row, _ = race(f"{title}, cold", _script(ours, rows, cold=True), others, long_call=math.inf)
    row.checks = {f"{name} seconds": seconds for name, seconds in row.peers.items()}
    return row


def _fit_row(title: str, x: np.ndarray, k: int, replicates: int) -> Row:
    options = _FIT.format(replicates=replicates)
    return _row(
        f"{title} {len(x):,}×{x.shape[1]}, k = {k}, R = {replicates}",
        x,
        f"import xclust; xclust.kmeans(x, {k}, {options})",
        f"from sklearn.cluster import KMeans; KMeans({k}, {options}).fit(x)",
    )


def _compiling_row() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        np.save(rows := Path(folder, "x.npy"), data.mixture(1000, 32, 8)[0])
        code = f"import xclust; xclust.kmeans(x, 8, {_FIT.format(replicates=10)})"
        cold, warm = (_script(code, rows, "fused", cold) for cold in (True, False))
        return race("A small fit that is made to compile", cold, {"warm": warm})[0]


def rows() -> Iterator[Row]:
    yield _fit_row("Mixture", data.mixture(1000, 32, 8)[0], 8, 10)
    for n, d, k, replicates in [(20_000, 384, 50, 10), (100_000, 128, 256, 1)]:
        yield _fit_row("Mixture", data.mixture(n, d, k)[0], k, replicates)
        yield _fit_row("Normal", np.random.default_rng(0).standard_normal((n, d), np.float32), k, replicates)
        yield _fit_row("Embeddings", data.embeddings(n, d), k, replicates)  # these converge slowly
    if (DATA / "banking77_minilm.npz").exists():
        x = data.banking77()
        yield _fit_row("BANKING77", x, 77, 10)
        yield _row("Silhouette of BANKING77", x, _SILHOUETTE.format("xclust"), _SILHOUETTE.format("sklearn"))
        default = "import xclust; xclust.kmeans(x, 77, random_state=0)"
        yield _row("BANKING77, k = 77, the default call", x, default, None)
    if find_spec("numba"):
        yield _compiling_row()
