"""Helpers for all plots: axes, colours, and a sample of the rows on the host."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure

from xclust._backends import Array, as_array, guest, pick, to_host
from xclust._inputs.checks import check_finite, check_matrix
from xclust._inputs.sparse import SparseRows
from xclust._kmeans.result import KMeansResult
from xclust._text import printable
from xclust.metrics._tables.labels import check_same_rows, read_labels

_DENSE_ELEMENTS = 1 << 25  # of sparse rows, which are projected as dense ones


def new_figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot  # only here, so that drawing on the caller's axes needs no backend

    return pyplot.figure(figsize=size, layout="constrained")


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.8)) -> Axes:
    return new_figure(size).add_subplot() if ax is None else ax


def panels(ax: Axes | None, count: int, most_columns: int) -> tuple[Any, list[Axes]]:
    """A figure, and a grid of `count` axes that fills it or the place of `ax`."""
    rows = math.ceil(count / most_columns)
    columns = math.ceil(count / rows)
    if ax is None:
        figure = new_figure((3.2 * columns, 2.6 * rows))
        return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    ax.set_axis_off()
    places = (divmod(index, columns) for index in range(count))
    boxes = [((j + 0.15) / columns, 1 - (i + 0.85) / rows, 0.8 / columns, 0.7 / rows) for i, j in places]
    return ax.figure, [ax.inset_axes(box) for box in boxes]


def size_in_points(ax: Axes) -> np.ndarray:
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def palette(count: int) -> np.ndarray:
    """`count` RGB colours, of which neighbours differ most."""
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    index = np.arange(count)
    hue = index * 0.381966 % 1  # the golden angle never returns to a hue
    return hsv_to_rgb(np.column_stack([hue, 0.85 - 0.35 * (index % 2), 0.92 - 0.16 * (index % 3)]))


def name_places(ax: Axes, places: np.ndarray, names: np.ndarray) -> None:
    """Put each name on its place, or on a short leader where another name is in the way."""
    size = 9 if len(places) <= 20 else 7
    spans = np.array([np.ptp(ax.get_xlim()), np.ptp(ax.get_ylim())])
    turns = np.arange(60)
    offsets = size * np.sqrt(turns)[:, None] * np.column_stack([np.cos(2.4 * turns), np.sin(2.4 * turns)])
    taken = np.empty((0, 2))
    for place, color, name in zip(places, palette(len(places)), names, strict=True):
        if not np.isfinite(place).all():
            continue
        spots = place / spans * size_in_points(ax) + offsets
        free = (np.abs(spots[:, None] - taken) > (1.8 * size, 1.5 * size)).any(axis=2).all(axis=1)
        turn = int(free.argmax())
        taken = np.vstack([taken, spots[turn]])
        ax.annotate(
            printable(name, 24),
            place,
            offsets[turn],
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=size,
            bbox={"boxstyle": "round,pad=0.2,rounding_size=0.5", "fc": "white", "ec": color, "lw": 1.6},
            arrowprops={"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 0} if turn else None,
            parse_math=False,
            zorder=4,
        )


def sample(x: Any, most: int) -> tuple[np.ndarray, np.ndarray, int]:
    """At most `most` rows as float64 on the host, their indices, and how many there were to draw from."""
    x = check_matrix(x)
    count = x.shape[0]
    if isinstance(x, SparseRows):
        most = min(most, max(2, _DENSE_ELEMENTS // x.shape[1]))
    rows = np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, False))
    with guest(x):
        check_finite(x)
        return to_host(pick(x, rows)).astype(np.float64), rows, count


def sampled_labels(clustering: Any, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The clusters' names, and the place among them of each of `rows`."""
    is_fit = isinstance(clustering, KMeansResult)
    labels = read_labels(clustering.labels if is_fit else clustering, "clustering")
    check_same_rows((count,), labels.shape, "the first axis of x", "clustering")
    with guest(labels.ids):
        names, places = labels.compact()
        places = to_host(pick(places, rows))
    return (np.arange(clustering.centers.shape[0]), names[places]) if is_fit else (names, places)


def host_floats(array: Array) -> np.ndarray:
    return to_host(as_array(array)).astype(np.float64)


def sample_note(shown: int, count: int) -> str:
    return f" (a sample of {shown:,} of {count:,} rows)" if shown < count else ""
