"""The information scores as functions of two labellings."""

from xclust._types import AverageMethod, Data, IgnoreIndex
from xclust.metrics._external.information import (
    adjusted_mutual_information,
    completeness,
    homogeneity,
    mutual_information,
    normalized_mutual_information,
    v_measure,
)
from xclust.metrics._tables.matrices import read_matrix
from xclust.metrics._tables.table import table_to_score


def mutual_info_score(
    labels_true: Data | None,
    labels_pred: Data | None,
    *,
    contingency: Data | None = None,
    ignore_index: IgnoreIndex | None = None,
) -> float:
    """The mutual information of two labellings, in nats.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    contingency : matrix of counts, dense or SciPy sparse, optional
        Score this table, and do not read the labels.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import mutual_info_score
    >>> round(mutual_info_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.6931
    """
    if contingency is None:
        return mutual_information(table_to_score(labels_true, labels_pred, ignore_index))
    if ignore_index is not None:
        raise ValueError("ignore_index cannot be used with contingency; leave that class out of the matrix")
    return mutual_information(read_matrix(contingency))


def normalized_mutual_info_score(
    labels_true: Data,
    labels_pred: Data,
    *,
    average_method: AverageMethod = "arithmetic",
    ignore_index: IgnoreIndex | None = None,
) -> float:
    """Mutual information over the mean of the two entropies, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    average_method : {"arithmetic", "geometric", "min", "max"}
        Which mean of the two entropies to divide by.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import normalized_mutual_info_score
    >>> round(normalized_mutual_info_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.8
    """
    return normalized_mutual_information(
        table_to_score(labels_true, labels_pred, ignore_index), average_method
    )


def adjusted_mutual_info_score(
    labels_true: Data,
    labels_pred: Data,
    *,
    average_method: AverageMethod = "arithmetic",
    ignore_index: IgnoreIndex | None = None,
) -> float:
    """Mutual information adjusted for chance: 1 for the same partition, about 0 for unrelated ones.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    average_method : {"arithmetic", "geometric", "min", "max"}
        Which mean of the two entropies to divide by.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import adjusted_mutual_info_score
    >>> round(adjusted_mutual_info_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.5714
    """
    return adjusted_mutual_information(table_to_score(labels_true, labels_pred, ignore_index), average_method)


def homogeneity_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """Measure how nearly each cluster holds only one class, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import homogeneity_score
    >>> round(homogeneity_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    1.0
    """
    return homogeneity(table_to_score(labels_true, labels_pred, ignore_index))


def completeness_score(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None
) -> float:
    """Measure how nearly each class lies in only one cluster, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import completeness_score
    >>> round(completeness_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.6667
    """
    return completeness(table_to_score(labels_true, labels_pred, ignore_index))


def v_measure_score(
    labels_true: Data, labels_pred: Data, *, beta: float = 1.0, ignore_index: IgnoreIndex | None = None
) -> float:
    """The weighted harmonic mean of homogeneity and completeness, from 0 to 1.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    beta : float
        Above 1 completeness weighs more, below 1 homogeneity.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import v_measure_score
    >>> round(v_measure_score([0, 0, 1, 1], [5, 5, 7, 9]), 4)
    0.8
    """
    return v_measure(table_to_score(labels_true, labels_pred, ignore_index), beta)


def homogeneity_completeness_v_measure(
    labels_true: Data, labels_pred: Data, *, beta: float = 1.0, ignore_index: IgnoreIndex | None = None
) -> tuple[float, float, float]:
    """Homogeneity, completeness and V-measure, from one count of the rows.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster.
    beta : float
        Above 1 completeness weighs more, below 1 homogeneity.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.

    Examples
    --------
    >>> from xclust.metrics import homogeneity_completeness_v_measure
    >>> homogeneity_completeness_v_measure([0, 0, 1, 1], [5, 5, 7, 7])
    (1.0, 1.0, 1.0)
    """
    table = table_to_score(labels_true, labels_pred, ignore_index)
    return homogeneity(table), completeness(table), v_measure(table, beta)
