"""Other tiles for the GPU's search, each beside the present one. A ratio below 1 is a gain."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.kmeans_gpu import Workload, fixed_fit, loaded, starting_rows, timed
from benchmarks.timing import Row
from xclust._kernels.nearest.cuda import hamerly as bounds
from xclust._kernels.nearest.cuda import search


def _changed(tile: str, **constants: Any) -> Any:
    usual = getattr(search, tile)
    return patch.object(search, tile, lambda *job: usual(*job) | constants)


VARIANTS = {
    "maxnreg=128": (["G1", "G3", "G5"], _changed("screen_tile", maxnreg=128)),
    "PACKED=4": (["G1"], _changed("screen_tile", PACKED=4)),
    "ROWS=64": (["G1", "G3", "G4"], _changed("screen_tile", ROWS=64, num_warps=4)),
    "SPAN=16": (["G1", "G3", "G4"], _changed("recheck_tile", SPAN=16)),
    "no bounds": (["G4", "G5", "G6"], patch.object(bounds, "LEAST_WORK", 1 << 62)),
}


def variants_of(x: torch.Tensor, workload: Workload) -> dict[str, Callable[[], Any]]:
    fit = partial(fixed_fit, x, workload, starting_rows(x, workload))
    return {name: change(fit) for name, (names, change) in VARIANTS.items() if workload.name in names}


def rows(toy: bool) -> Iterator[Row]:
    for x, workload in loaded(["G1", "G4", "G3", "G5", "G6"], toy):
        fit = partial(fixed_fit, x, workload, starting_rows(x, workload))
        row, answers = timed(f"{workload.name}: other tiles", workload, fit, variants_of(x, workload))
        centers = answers["xclust"].centers
        row.checks["same centres"] = all(torch.equal(found.centers, centers) for found in answers.values())
        yield row
