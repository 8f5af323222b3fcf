"""For PyTorch training loops: clustering scores as torchmetrics metrics, and quantizers as modules."""

import sys as _sys

from xclust._backends.dynamo import keep_eager as _keep_eager
from xclust._migration import name_classes_publicly as _name_classes_publicly

try:
    from xclust.torch.probe import KMeansProbe
    from xclust.torch.quantizers import ResidualQuantizer, VectorQuantizer
    from xclust.torch.scores import ClusteringScores
except ModuleNotFoundError as error:
    if error.name not in ("torch", "torchmetrics"):
        raise
    raise ModuleNotFoundError(
        f"xclust.torch needs {error.name}; install xclust[torch]", name=error.name
    ) from None

__all__ = ["ClusteringScores", "KMeansProbe", "ResidualQuantizer", "VectorQuantizer"]
_name_classes_publicly(_sys.modules[__name__])
_keep_eager(_sys.modules[__name__])
