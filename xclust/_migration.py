"""Lets pickles of earlier releases open. A pickle names each class by the module that it then had."""

import sys
from importlib import import_module

# A module of an earlier release, and the one that now has its classes.
_MOVED = {
    "_sweep": "_analysis.sweep",
    "_kmeans.online": "_kmeans.estimator.online",
    "metrics._cells": "metrics._tables.cells",
    "metrics._table": "metrics._tables.table",
    "metrics._contingency": "metrics._external.contingency",
    "metrics._matching": "metrics._external.matching",
}
# Classes that have left a module, or a folder of its name, that is still there.
_LEFT = {
    "_kmeans.estimator": ("KMeans", "_kmeans.estimator.estimator"),
    "_kmeans.result": ("KMeansState", "_kmeans.lloyd.snapshot"),
}


def answer_to_old_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"xclust.{old}"] = import_module(f"xclust.{new}")
    for old, (name, new) in _LEFT.items():
        setattr(import_module(f"xclust.{old}"), name, getattr(import_module(f"xclust.{new}"), name))
