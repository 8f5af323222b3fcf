"""Everything that lets the pickles of earlier releases open: their names for classes, and their states.

Since 0.2.0 a pickle names public classes only, and holds their private parts as plain dicts and tuples. To
change what a class pickles, add a step to its function here, which its `__setstate__` calls.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from xclust._backends import as_array, guest, namespace, to_float64

State = dict[str, Any]


class _Part:
    """Takes the attributes of a private class of 0.1.0, for the functions below to read."""


class _Sizes(NamedTuple):
    values: Any
    repeats: Any


# Where 0.1.0 had its classes. Each is now the public class of that name, or what `_PRIVATE` gives.
_OLD_PLACES = {
    "_kmeans.batch.result": ["KMeansBatch"],
    "_kmeans.estimator": ["KMeans"],
    "_kmeans.online": ["Tally"],
    "_kmeans.result": ["KMeansResult", "KMeansState", "_Standardizing"],
    "_sweep": ["Sweep"],
    "metrics._cells": ["DenseCells", "SparseCells"],
    "metrics._contingency": ["Contingency"],
    "metrics._external.contingency": ["Contingency"],
    "metrics._external.matching": ["Matching"],
    "metrics._matching": ["Matching"],
    "metrics._table": ["Sizes", "Table"],
    "metrics._tables.cells": ["DenseCells", "SparseCells"],
    "metrics._tables.table": ["Sizes", "Table"],
}
_PRIVATE = {"Sizes": _Sizes} | dict.fromkeys(["DenseCells", "SparseCells", "Table", "Tally"], _Part)


def name_classes_publicly(module: ModuleType) -> None:
    """Make pickles name the classes of `module.__all__` by that module, so that their files can move."""
    for name in module.__all__:
        if isinstance(value := getattr(module, name), type):
            value.__module__ = module.__name__


def answer_to_old_names(package: ModuleType) -> None:
    """Put a class wherever a pickle of 0.1.0 looks for one, unless that place still has its own."""
    classes = vars(package) | _PRIVATE | {"_Standardizing": package.KMeansResult}
    for place, names in _OLD_PLACES.items():
        path = f"{package.__name__}.{place}"
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
        for name in names:
            vars(module).setdefault(name, classes[name])


def estimator_state(state: State) -> State:
    """The state of a `KMeans` of any release, as this one pickles it."""
    state = dict.fromkeys(["train_size", "size_min", "size_max"]) | state
    if isinstance(state.get("_tally"), _Part):
        tally = state["_tally"] = dict(vars(state["_tally"]))
        if tally.get("centers") is None:  # the first release did not follow edited centres
            centers = to_float64(as_array(state["cluster_centers_"]))
            tally["centers"] = namespace(centers).asarray(centers, copy=True)
        with guest(weights := tally["weights"]):
            state["counts_"] = namespace(weights).asarray(weights[:, 0], copy=True)
    return state


def contingency_state(state: State) -> State:
    """The state of a `Contingency` of any release, as this one pickles it."""
    if "_table" not in state:
        return state
    table = state["_table"]
    return {
        "classes": table.classes,
        "clusters": table.clusters,
        "sizes": table.cells.sizes,
        "index": getattr(table.cells, "index", None),
        "homes": state.get("_homes", ()),
    }


def scores_state(state: State) -> State:
    """The state of a `ClusteringScores` of any release, as this one pickles it."""
    return {"per_sample": False, "background": None} | state


def probe_state(state: State) -> State:
    """The state of a `KMeansProbe` of any release, as this one pickles it."""
    return {"ignore_index": None, "_columns": None} | state
