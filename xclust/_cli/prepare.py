"""Rows and centres, made ready for each other."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from xclust import KMeansResult
from xclust._cli.inputs import MODEL_FILE, Request, widened
from xclust._cli.model import load_fit
from xclust._cli.readers import split_name
from xclust._cli.readers.base import Features, InputError, Origin, Reading, check_fits, listing
from xclust._cli.scaling import Scaling
from xclust._inputs.lazy import in_memory
from xclust._inputs.sparse import SparseRows
from xclust._kmeans.options import INIT_METHODS


def suited(data: Features, metric: str, standardize: bool, notes: list[str]) -> Features:
    """The rows in memory, or dense, where the flags need that."""
    x, size = data.x, math.prod(data.x.shape) * data.x.dtype.itemsize
    if isinstance(x, SparseRows):
        if not standardize and metric not in ("cityblock", "correlation", "hamming"):
            return data
        flag = "--standardize" if standardize else f"--metric {metric}"
        check_fits(f"{flag} makes sparse rows dense, which", 2 * size, "leave it out")
        notes.append(f"made the sparse rows dense for {flag}")
    elif data.mapped and metric == "cityblock":
        check_fits("--metric cityblock cannot stream, so the data", size, "use another metric")
    else:
        return data
    return replace(data, x=np.require(in_memory(x), requirements=["E", "O"]), mapped=False)


def scaled(data: Features, scaling: Scaling | None) -> Features:
    return replace(data, x=scaling.apply(data.x), mapped=False) if scaling else data


def model_path(argument: Path) -> Path:
    return argument / MODEL_FILE if argument.is_dir() else argument


def starting_centers(argument: str, data: Features, scaling: Scaling | None, reading: Reading) -> Any:
    """The centres in the model or file of `--init`, in the order of columns and the units of `data`."""
    path, names = split_name(argument)[0], data.origin.names
    if not path.exists():
        raise InputError(f"--init must be {', '.join(INIT_METHODS)} or a file of centres, not {argument!r}")
    if model_path(path).name == MODEL_FILE:
        result, origin, own_scaling = load_fit(model_path(path))
        centers = own_scaling.undo(result.centers) if own_scaling else result.centers
        if names and origin.names and names != origin.names:
            if sorted(names) != sorted(origin.names):
                raise InputError(
                    f"--init {argument} has the columns {listing(origin.names)}, not {listing(names)}"
                )
            centers = centers[:, list(map(origin.names.index, names))]
    else:
        # Where the features have no names, the header that `fit` writes is of numbers.
        skip_rows = 1 if path.name == "centers.csv" and not names else None
        own = Reading(skip_rows=skip_rows, encoding=reading.encoding, notes=reading.notes)
        centers = in_memory(Request([argument], own).read(Origin(names)).features.x)
    if centers.shape[1] != data.x.shape[1]:
        raise InputError(f"--init {argument} has {centers.shape[1]:,} columns, the data {data.x.shape[1]:,}")
    return scaling.apply(centers) if scaling else centers


def aligned(
    data: Features, result: KMeansResult, origin: Origin, scaling: Scaling | None
) -> tuple[Features, KMeansResult]:
    """LIBSVM rows and a model with the same columns: each may have indices that the other never saw."""
    if (own := data.origin.first_index) is None:
        return data, result
    theirs, width = own if origin.first_index is None else origin.first_index, result.centers.shape[1]
    first = min(own, theirs)
    whole = max(own + data.x.shape[1], theirs + width) - first
    if whole > width:
        if scaling or origin.first_index is None:
            return data, result  # they do not fit, and the caller says so
        check_fits(
            "a model as wide as these rows", 8 * whole * len(result.centers), "are their indices right?"
        )
        centers = np.pad(result.centers, ((0, 0), (theirs - first, whole - width - theirs + first)))
        result = KMeansResult.from_centers(centers, metric=result.metric)
    x = SparseRows(widened(data.x.matrix, own - first, whole), np.empty((0, whole), data.x.dtype))
    return replace(data, x=x), result
