"""What the command adds to a model file: where the features were, and how they were scaled."""

from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import numpy as np

from xclust import KMeansResult
from xclust._cli.readers.base import InputError, Origin
from xclust._cli.scaling import Scaling
from xclust._cli.summary import Fit
from xclust._kmeans.storage import dump_model, read_model

_COLUMN_KEYS = ("names", "positions", "width", "array", "first_index")


def dump_fit(fit: Fit, file: IO[bytes]) -> None:
    extras: dict[str, Any] = {"columns": {name: getattr(fit.data.origin, name) for name in _COLUMN_KEYS}}
    if fit.scaling:
        extras["standardize"] = {"mean": fit.scaling.mean.tolist(), "scale": fit.scaling.scale.tolist()}
    dump_model(file, {field.name: getattr(fit.result, field.name) for field in fields(fit.result)}, extras)


def load_fit(path: Path) -> tuple[KMeansResult, Origin, Scaling | None]:
    """The result takes rows in the file's units, and its centres are in those of the scaling."""
    if not path.is_file():
        raise InputError(f"there is no model file {path}; write one with xclust fit --out DIR")
    extras = read_model(path)[1]
    columns, scaling = extras.get("columns", {}), extras.get("standardize")
    return (
        KMeansResult.load(path),
        Origin(**{name: columns.get(name) for name in _COLUMN_KEYS}, other_names=extras.get("other_names")),
        Scaling(np.array(scaling["mean"]), np.array(scaling["scale"])) if scaling else None,
    )
