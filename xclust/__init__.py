"""Fast, exact k-means and clustering scores on NumPy, CuPy and PyTorch."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from xclust import _migration, metrics
from xclust._analysis.compare import compare
from xclust._analysis.describe import describe
from xclust._analysis.sweep import Sweep, sweep_k
from xclust._backends.dynamo import keep_eager as _keep_eager
from xclust._kernels.dispatch import show_config, use_kernels
from xclust._kmeans.batch.fit import kmeans_batch
from xclust._kmeans.batch.result import KMeansBatch
from xclust._kmeans.estimator.estimator import KMeans
from xclust._kmeans.fit import kmeans
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.result import KMeansResult
from xclust._version import __version__ as __version__
from xclust.metrics._batch import evaluate_batch
from xclust.metrics._evaluate import evaluate
from xclust.metrics._external.contingency import Contingency, contingency, match_labels
from xclust.metrics._external.matching import Matching
from xclust.metrics._solvers.munkres import munkres

__all__ = [
    "Contingency",
    "KMeans",
    "KMeansBatch",
    "KMeansResult",
    "KMeansState",
    "Matching",
    "Sweep",
    "compare",
    "contingency",
    "describe",
    "evaluate",
    "evaluate_batch",
    "kmeans",
    "kmeans_batch",
    "match_labels",
    "metrics",
    "munkres",
    "show_config",
    "sweep_k",
    "use_kernels",
]
_migration.name_classes_publicly(_sys.modules[__name__])
_migration.answer_to_old_names(_sys.modules[__name__])
_keep_eager(_sys.modules[__name__])

if _typing.TYPE_CHECKING:  # a checker that saw `__getattr__` would accept any misspelt name
    from xclust import plot as plot
    from xclust import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Import the submodules that need an extra on first use."""
        if name in ("plot", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
