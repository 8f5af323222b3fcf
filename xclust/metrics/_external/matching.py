"""Clusters matched to classes, and the scores that rest on a matching."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np

from xclust._backends import Array, as_array, guest, move_like, namespace, restored, to_host
from xclust._types import ArrayT, Data, IgnoreIndex, Label, LabelSet, Native
from xclust.metrics._solvers.assignment import Pairs, best_pairs
from xclust.metrics._tables.labels import check_ignore_index, names_like, read_labels
from xclust.metrics._tables.table import Table, tabulate


@dataclass(frozen=True)
class Matching:
    """A one-to-one map from clusters to classes, made by `match_labels`.

    Attributes
    ----------
    mapping : dict
        `{cluster: class}` in the caller's label values. Pairs that share no row are left out.
    accuracy : float
        The share of the rows it was fitted on whose cluster maps to their class.
    class_accuracy : dict
        `{class: value}`: the share of each class's rows that are in its cluster, or 0 without one.
    class_iou : dict
        `{class: value}`: each class's intersection over union with its cluster, or 0 without one.
    """

    mapping: dict[Any, Any]
    accuracy: float
    _classes: np.ndarray = field(repr=False, compare=False)
    _ignore_index: Any = field(repr=False, compare=False)
    _class_scores: np.ndarray | None = field(default=None, repr=False, compare=False)  # accuracy, then IoU

    @cached_property
    def class_accuracy(self) -> dict[Any, float]:
        return self._by_class(0)

    @cached_property
    def class_iou(self) -> dict[Any, float]:
        return self._by_class(1)

    def _by_class(self, score: int) -> dict[Any, float]:
        if self._class_scores is None:
            raise AttributeError(
                "this Matching was pickled by a release that kept no scores for each class; "
                "call match_labels again for class_accuracy and class_iou"
            )
        return dict(zip(self._classes.tolist(), self._class_scores[score].tolist(), strict=True))

    @overload
    def apply(self, labels_pred: Native[ArrayT], unmatched: Label | None = ...) -> ArrayT | Any: ...
    @overload
    def apply(self, labels_pred: Data, unmatched: Label | None = ...) -> np.ndarray: ...
    def apply(self, labels_pred: Data, unmatched: Label | None = None) -> Array:
        """Rename clusters to their classes.

        Parameters
        ----------
        labels_pred : array
            Clusters, of these rows or others.
        unmatched : label, optional
            What unmatched and unseen clusters become. By default -1; where the classes are not numbers or
            include -1, meeting such a cluster is then an error.

        Returns
        -------
        array
            Shaped like `labels_pred` and on its device. Text classes come as a NumPy array.

        Examples
        --------
        >>> import xclust
        >>> xclust.match_labels([0, 0, 7, 7], [2, 2, 1, 1]).apply([1, 2, 5])
        array([ 7,  0, -1])
        """
        labels = read_labels(labels_pred, "labels_pred")
        with guest(labels.ids):
            clusters, index = labels.compact()
            classes = names_like(self._classes_of(clusters.tolist(), unmatched), index)
            renamed = classes[move_like(index, classes)]
            return restored(namespace(renamed).reshape(renamed, labels.shape), labels_pred)

    def _classes_of(self, clusters: list[Any], unmatched: Any) -> np.ndarray:
        dtype = self._classes.dtype
        strays = [cluster for cluster in clusters if cluster not in self.mapping]
        if unmatched is None and strays:
            if dtype.kind not in "iuf" or -1 in self._classes.tolist():
                raise ValueError(
                    f"labels_pred has cluster {strays[0]!r}, which is matched to no class, and -1 cannot "
                    "mark it where the classes are not numbers or include -1; pass unmatched= a label for it"
                )
            unmatched = -1
        elif unmatched is not None:
            if as_array(unmatched).ndim:
                raise TypeError(f"unmatched must be one label, not {unmatched!r}")
            unmatched = to_host(as_array(unmatched)).item()
        if dtype.kind in "iu" and self._classes.max() < 2**63:
            dtype = np.dtype(np.int64)  # whatever the batch holds, so that results can be joined
        values = [self.mapping.get(cluster, unmatched) for cluster in clusters]
        return np.array(values, dtype=dtype if unmatched is None else _dtype_for_both(dtype, unmatched))

    def score(self, labels_true: Data, labels_pred: Data, classes: LabelSet | None = None) -> float:
        """Accuracy under this mapping, which is not fitted again.

        Parameters
        ----------
        labels_true, labels_pred : arrays
            Classes and clusters. Rows of the `ignore_index` that the mapping was fitted with are dropped.
        classes : collection of labels, optional
            Score only the rows of these classes.

        Examples
        --------
        >>> import xclust
        >>> match = xclust.match_labels([0, 0, 7, 7], [2, 2, 1, 1])
        >>> match.score([0, 0, 7], [2, 1, 1], classes=[0])
        0.5
        """
        table = tabulate(labels_true, labels_pred, self._ignore_index)
        table.require_rows()
        if classes is not None:
            listed = list(classes) if isinstance(classes, set | frozenset | type({}.keys())) else classes
            wanted = set(read_labels(listed, "classes").compact()[0].tolist())
            table = table.crop(0, np.array([name in wanted for name in table.classes.tolist()]))
            if table.n == 0:
                raise ValueError("labels_true has no row of any of `classes`; name a class that occurs")
        places = {name: place for place, name in enumerate(table.classes.tolist())}
        partner = np.array([places.get(self.mapping.get(name), -1) for name in table.clusters.tolist()])
        with guest(table.cells.sizes):
            cells = Pairs.of(table.cells.sparse())
        return int(cells.sizes[partner[cells.columns] == cells.rows].sum()) / table.n


def _dtype_for_both(dtype: np.dtype, label: Any) -> np.dtype:
    """A dtype that holds values of `dtype` and `label`, changing neither."""
    if dtype.kind == "U" and isinstance(label, str):
        return np.result_type(dtype, np.array(label))
    if dtype.kind in "bif" and isinstance(label, int | float) and np.array(label).dtype.kind in "bif":
        return np.result_type(dtype, label)
    return np.dtype(object)


def matching(table: Table, ignore_index: Any = None) -> Matching:
    table.require_rows()
    pairs = best_pairs(table, break_ties=True)
    order = np.argsort(pairs.columns)
    clusters, classes = table.clusters[pairs.columns[order]], table.classes[pairs.rows[order]]
    mapping = dict(zip(clusters.tolist(), classes.tolist(), strict=True))
    class_scores = np.zeros((2, len(table.classes)))
    class_scores[:, pairs.rows] = pairs.sizes / table.margins[0][pairs.rows], pairs.iou(table)
    return Matching(mapping, int(pairs.sizes.sum()) / table.n, table.classes, ignore_index, class_scores)


def accuracy(table: Table) -> float:
    table.require_rows()
    return int(best_pairs(table, break_ties=False).sizes.sum()) / table.n


def matched_iou(table: Table) -> float:
    table.require_rows()
    return math.fsum(best_pairs(table, break_ties=True, any_best=True).iou(table)) / len(table.classes)


def best_overlap(table: Table) -> float:
    table.require_rows()
    with guest(table.cells.sizes):
        cells = Pairs.of(table.cells.sparse())
    best = np.zeros(len(table.classes))
    np.maximum.at(best, cells.rows, cells.iou(table))
    return math.fsum(best) / len(best)


def purity(table: Table) -> float:
    table.require_rows()
    cells = table.cells
    with guest(cells.sizes):
        return int(namespace(cells.sizes).sum(cells.largest(1, cells.sizes))) / table.n


def cluster_accuracy_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """The share of rows that the best one-to-one matching of clusters to classes gets right.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import cluster_accuracy_score
    >>> round(cluster_accuracy_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.75
    """
    return accuracy(tabulate(labels_true, labels_pred, ignore_index))


def matched_iou_score(
    labels_true: Data,
    labels_pred: Data,
    *,
    ignore_index: IgnoreIndex | None = None,
    background: IgnoreIndex | None = None,
) -> float:
    """The mean over classes of intersection over union with the matched cluster, or 0 without one.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.
    background : label or labels, optional
        Such a class is not scored, but its rows stay in each cluster's union.

    Examples
    --------
    >>> from xclust.metrics import matched_iou_score
    >>> round(matched_iou_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.75
    """
    background = check_ignore_index(background, "background")
    return matched_iou(tabulate(labels_true, labels_pred, ignore_index).foreground(background))


def best_overlap_score(
    labels_true: Data,
    labels_pred: Data,
    *,
    ignore_index: IgnoreIndex | None = None,
    background: IgnoreIndex | None = None,
) -> float:
    """The mean over classes of the best intersection over union with any cluster, which they may share.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.
    background : label or labels, optional
        Such a class is not scored, but its rows stay in each cluster's union.

    Examples
    --------
    >>> from xclust.metrics import best_overlap_score
    >>> round(best_overlap_score([0, 0, 1, 2], [5, 7, 7, 7], background=0), 4)
    0.3333
    """
    background = check_ignore_index(background, "background")
    return best_overlap(tabulate(labels_true, labels_pred, ignore_index).foreground(background))


def purity_score(labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None) -> float:
    """The share of rows that belong to the largest class of their cluster.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import purity_score
    >>> round(purity_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    1.0
    """
    return purity(tabulate(labels_true, labels_pred, ignore_index))
