"""Centres as images, the spread of replicates, and the sweep over k."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xclust._analysis.sweep import Sweep
from xclust._inputs.checks import check_matrix
from xclust._inputs.lazy import in_memory
from xclust._kmeans.result import KMeansResult
from xclust._types import Data, Score
from xclust.plot._canvas import axes, host_floats, panels, size_in_points

_SWEPT = {
    "inertia": "inertia (look for a bend)",
    "silhouette": "silhouette (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "davies_bouldin_pairwise": "Davies-Bouldin, pairwise (lower)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "dunn": "Dunn (higher is better)",
}


def is_picture(shape: Sequence[int]) -> bool:
    """Whether `shape` is that of a grey or colour image, with its channels first or last."""
    return len(shape) == 2 or (len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3}))


def centers(
    result: KMeansResult | Data, shape: Sequence[int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw each centre as an image, all on one scale, under its cluster's number.

    Parameters
    ----------
    result : KMeansResult or array of shape (k, d)
        A fit, or centres.
    shape : tuple of int, optional
        (height, width), or that with 1 or 3 channels first or last. By default a square.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xclust
    >>> len(xclust.plot.centers([[0, 1, 1, 0], [1, 0, 0, 1]], (2, 2)).images)
    1
    """
    values = host_floats(
        in_memory(check_matrix(result.centers if isinstance(result, KMeansResult) else result, "result"))
    )
    count, width = values.shape
    shape = (math.isqrt(width),) * 2 if shape is None else tuple(shape)
    if not is_picture(shape) or math.prod(shape) != width:
        raise ValueError(
            f"centres of {width} values are not images of shape {shape}; pass shape=(height, width)"
        )
    images = ((values - values.min()) / (np.ptp(values) or 1)).reshape(count, *shape)
    if len(shape) == 2:
        images = images[..., None]
    elif shape[2] not in (1, 3):
        images = np.moveaxis(images, 1, -1)
    if images.shape[3] == 1:
        images = 1 - images  # ink on paper
    height, width = images.shape[1:3]
    columns = count if count <= 5 else math.ceil(math.sqrt(2 * count))
    rows, above, beside = math.ceil(count / columns), math.ceil(height / 4), math.ceil(width / 8)
    sheet = np.ones((rows * (above + height), columns * (width + beside) - beside, 3))
    corners = [
        (above + index // columns * (above + height), index % columns * (width + beside))
        for index in range(count)
    ]
    for image, (top, left) in zip(images, corners, strict=True):
        sheet[top : top + height, left : left + width] = image
    inches = min(11, 1.4 * columns)
    ax = axes(ax, (inches, float(np.clip(inches * sheet.shape[0] / sheet.shape[1], 1.5, 11))))
    ax.imshow(sheet, interpolation="nearest")
    size = min(11, 0.9 * above * min(size_in_points(ax) / sheet.shape[1::-1]))
    for index, (top, left) in enumerate(corners if size >= 5 else []):
        ax.text(
            left + (width - 1) / 2, top - 0.5, f"#{index}", ha="center", va="bottom", size=size, color="C0"
        )
    ax.set_axis_off()
    return ax


def replicates(result: KMeansResult, *, ax: Axes | None = None) -> Axes:
    """Draw the inertia at which each replicate ended, lowest first.

    Parameters
    ----------
    result : KMeansResult
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xclust
    >>> xclust.plot.replicates(xclust.kmeans([[0], [1], [9]], 2, n_init=4)).get_title()
    '4 of 4 replicates within 0.1% of the best'
    """
    if not isinstance(result, KMeansResult):
        raise TypeError(f"result must be what xclust.kmeans returns, not {type(result).__name__}")
    inertia = np.sort(host_floats(result.replicate_inertia))
    ax = axes(ax)
    ax.plot(np.arange(1, len(inertia) + 1), inertia, "o", markersize=6 if len(inertia) <= 50 else 3)
    ax.axhline(inertia[0], color="black", linestyle="--", linewidth=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    close = np.count_nonzero(inertia <= 1.001 * inertia[0])
    title = f"{close} of {len(inertia)} replicates within 0.1% of the best"
    ax.set(xlabel="replicates, lowest first", ylabel="inertia", title=title)
    return ax


def sweep(
    result: Sweep,
    *,
    scores: Sequence[Score | Literal["inertia", "n_iter"]] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw inertia and scores against k, one panel for each.

    Parameters
    ----------
    result : Sweep
    scores : list of str, optional
        Keys of its rows. By default inertia, the internal indices, accuracy and NMI, where it has them.
    ax : matplotlib.axes.Axes, optional
        The panels take its place. By default they fill a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import xclust
    >>> len(xclust.plot.sweep(xclust.sweep_k([[0], [1], [5], [6], [9]], [2, 3])).axes)
    4
    """
    if not isinstance(result, Sweep):
        raise TypeError(f"result must be what xclust.sweep_k returns, not {type(result).__name__}")
    rows = sorted(result.rows, key=lambda row: row["k"])
    known = {key for row in rows for key in row}
    keys = [key for key in (*_SWEPT, "accuracy", "nmi") if key in known] if scores is None else list(scores)
    if not keys or not known.issuperset(keys):
        raise ValueError(f"scores must be a list of some of {', '.join(sorted(known))}, not {scores!r}")
    figure, grid = panels(ax, len(keys), 3)
    for panel, key in zip(grid, keys, strict=True):
        panel.plot([row["k"] for row in rows], [row.get(key, np.nan) for row in rows], "o-", markersize=4)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        panel.set_title(_SWEPT.get(key, key), size=10)
        panel.set_xlabel("k")
    return figure
