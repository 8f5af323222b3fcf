"""Pictures of clusterings, drawn with matplotlib from arrays of any backend."""

import sys as _sys

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise ImportError("xclust.plot needs matplotlib: pip install 'xclust[plot]'") from None

from xclust._backends.dynamo import keep_eager as _keep_eager
from xclust.plot._comparison import comparison
from xclust.plot._fits import centers, replicates, sweep
from xclust.plot._points import animation, clusters, iterations
from xclust.plot._scores import confusion, silhouettes

__all__ = [
    "animation",
    "centers",
    "clusters",
    "comparison",
    "confusion",
    "iterations",
    "replicates",
    "silhouettes",
    "sweep",
]
_keep_eager(_sys.modules[__name__])
