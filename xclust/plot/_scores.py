"""The matched confusion matrix, and silhouettes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm

from xclust._kmeans.result import KMeansResult
from xclust._text import printable
from xclust._types import Data, IgnoreIndex, Metric, ScoreMetric
from xclust.metrics import silhouette_samples
from xclust.metrics._external.matching import matching
from xclust.metrics._tables.table import tabulate
from xclust.plot._canvas import axes, palette, sample, sample_note, sampled_labels, size_in_points

_MOST_CELLS_ACROSS = 1000
_MOST_SILHOUETTES = 5_000


def _name_ticks(axis: Axis, places: Any, names: Any, room: float, *, may_turn: bool = False) -> None:
    """Name as many of the places as `room`, in points, can show in legible type."""
    step = int(np.ceil(len(names) * 6 / room))
    size = float(np.clip(0.85 * room * step / len(names), 5.5, 10))
    texts = [printable(name, 28 if size > 9 else 40) for name in names[::step]]
    crowded = may_turn and max(map(len, texts)) * 0.7 * size * len(texts) > room
    axis.set_ticks(places[::step], texts, fontsize=size, rotation=90 * crowded, parse_math=False)


def confusion(
    labels_true: Data, labels_pred: Data, *, ignore_index: IgnoreIndex | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the rows that each class shares with each cluster, with matched pairs on the diagonal.

    Parameters
    ----------
    labels_true, labels_pred : arrays of one shape
        Each row's class and cluster. Unmatched ones come last. Beyond 1,000, neighbours share a cell.
    ignore_index : label or labels, optional
        Drop the rows that have such a true label.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xclust
    >>> xclust.plot.confusion(["a", "a", "b", "b"], [1, 1, 1, 0]).get_title()
    'Accuracy 75.0% (3/4)'
    """
    table = tabulate(labels_true, labels_pred, ignore_index)
    match = matching(table)
    cluster_of = {name: cluster for cluster, name in match.mapping.items()}
    classes = sorted(table.classes.tolist(), key=lambda name: name not in cluster_of)
    clusters = [cluster_of[name] for name in classes if name in cluster_of]
    clusters += [cluster for cluster in table.clusters.tolist() if cluster not in match.mapping]

    def cell_of(own: np.ndarray, ordered: list[Any]) -> np.ndarray:
        place = {name: index for index, name in enumerate(ordered)}
        across = min(len(ordered), _MOST_CELLS_ACROSS)
        return np.array([place[name] for name in own.tolist()]) * across // len(ordered)

    rows, columns = cell_of(table.classes, classes), cell_of(table.clusters, clusters)
    counts = np.zeros((rows.max() + 1, columns.max() + 1), dtype=np.int64)
    cells = table.moved_like(counts).cells.sparse()
    np.add.at(counts, (rows[cells.index[0]], columns[cells.index[1]]), cells.sizes)

    ax = axes(ax, (11, 10) if max(counts.shape) > 20 else (6.4, 4.8))
    norm = PowerNorm(0.5, vmin=0)  # a square root, so that a few strays still show
    extent = (-0.5, len(clusters) - 0.5, len(classes) - 0.5, -0.5)
    image = ax.imshow(counts, cmap="Blues", norm=norm, aspect="auto", extent=extent, interpolation="nearest")
    width, height = size_in_points(ax)
    size = min(10, 0.6 * height / len(classes), 1.2 * width / len(clusters) / len(str(counts.max())))
    if size >= 6:
        for row, column in zip(*np.nonzero(counts), strict=True):
            color = "white" if counts[row, column] > 0.35 * counts.max() else "black"
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", size=size, color=color)
    else:
        ax.figure.colorbar(image, ax=ax, label="rows", shrink=0.5, pad=0.02)
    _name_ticks(ax.xaxis, range(len(clusters)), clusters, 0.85 * width, may_turn=True)
    _name_ticks(ax.yaxis, range(len(classes)), classes, height)
    title = f"Accuracy {match.accuracy:.1%} ({round(match.accuracy * table.n)}/{table.n})"
    ax.set(xlabel="cluster", ylabel="class", title=title)
    return ax


def silhouettes(
    x: Data,
    clustering: KMeansResult | Data,
    *,
    metric: Metric | ScoreMetric | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row's silhouette, cluster by cluster from best to worst row, and their mean.

    Parameters
    ----------
    x : array of shape (n, d)
        Of over 5,000 rows, the silhouettes within a fixed sample are drawn.
    clustering : KMeansResult or array of shape (n,)
        A fit of `x`, or labels.
    metric : str, optional
        By default that of the fit, or Euclidean for labels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xclust
    >>> xclust.plot.silhouettes([[0], [1], [2], [10], [11], [12]], [0, 0, 0, 1, 1, 1]).get_title()
    'Mean silhouette 0.866'
    """
    fit = clustering if isinstance(clustering, KMeansResult) else None
    points, rows, count = sample(fit._rows(x) if fit else x, _MOST_SILHOUETTES)
    names, labels = sampled_labels(clustering, rows, count)
    metric = metric or (fit.metric if fit else "euclidean")
    if metric == "correlation":
        points, metric = points - points.mean(axis=1, keepdims=True), "cosine"
    values = silhouette_samples(points, labels, metric="cityblock" if metric == "hamming" else metric)

    ax = axes(ax, (11, 4) if len(names) > 20 else (6.4, 4.8))
    present, colors = np.unique(labels), palette(len(names))
    for slot, cluster in enumerate(present):
        own = np.sort(values[labels == cluster])[::-1]
        edges = slot + np.linspace(-0.45, 0.45, len(own) + 1)  # equal widths keep small clusters visible
        ax.fill_between(edges, np.append(own, own[-1]), step="post", color=colors[cluster], linewidth=0)
    ax.axhline(values.mean(), color="black", linestyle="--", linewidth=1)
    _name_ticks(ax.xaxis, range(len(present)), names[present], size_in_points(ax)[0], may_turn=True)
    title = f"Mean silhouette {values.mean():.3f}{sample_note(len(rows), count)}"
    ax.set(xlabel="cluster", ylabel="silhouette", xlim=(-0.6, len(present) - 0.4))
    ax.set_title(title, size=10 if len(rows) < count else None)
    return ax
