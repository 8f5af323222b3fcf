"""Rows and centres on the first two principal components."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.linalg import eigh

from xclust._files import atomic_write
from xclust._inputs.checks import check_count
from xclust._kmeans.codebook.codebook import Codebook
from xclust._kmeans.lloyd.snapshot import KMeansState
from xclust._kmeans.result import KMeansResult
from xclust._kmeans.rows.distances import distance_named
from xclust._types import Data, Metric
from xclust.plot._canvas import (
    axes,
    host_floats,
    name_places,
    palette,
    panels,
    sample,
    sample_note,
    sampled_labels,
)

_MOST_POINTS = 20_000
_MOST_PANEL_POINTS = 5_000
_MOST_NUMBERED = 150


class _Plane:
    """The plane of most variance in some points. With one or two columns, those columns as they are."""

    def __init__(self, points: np.ndarray) -> None:
        width = points.shape[1]
        self.origin, self.basis, self.titles = (
            np.zeros(width),
            np.eye(width, 2),
            ["column 0", "column 1" * (width > 1)],
        )
        if width <= 2:
            return
        self.origin = points.mean(axis=0)
        centered = points[:: max(1, len(points) // 2000) if width > 1000 else 1] - self.origin
        centered /= np.abs(centered).max() or 1
        wide = width > len(centered) > 1  # then the rows' products make the smaller matrix
        products = centered @ centered.T if wide else centered.T @ centered
        variances, vectors = eigh(products, subset_by_index=(len(products) - 2, len(products) - 1))
        basis = (centered.T @ vectors if wide else vectors)[:, ::-1]
        basis = basis / np.maximum(np.linalg.norm(basis, axis=0), np.finfo(float).tiny)
        self.basis = basis * np.sign(basis[np.abs(basis).argmax(axis=0), [0, 1]])  # the same on any LAPACK
        shares = np.maximum(variances[::-1], 0) / (np.trace(products) or 1)
        self.titles = [f"component {i + 1} ({share:.0%} of variance)" for i, share in enumerate(shares)]

    def project(self, points: np.ndarray) -> np.ndarray:
        if points.shape[-1] != len(self.origin):
            raise ValueError(
                f"x has {len(self.origin)} columns but the centres {points.shape[-1]}; pass the fit's x"
            )
        return (points - self.origin) @ self.basis


def _as_clustered(points: np.ndarray, metric: str) -> np.ndarray:
    """Points where their centres are: on the unit sphere, for the metrics that compare directions."""
    if metric == "correlation":
        points = points - points.mean(axis=1, keepdims=True)
    if metric in ("cosine", "correlation"):
        points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), np.finfo(float).tiny)
    return points


def _scatter(ax: Axes, points: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> None:
    colors = palette(len(centers))
    size = float(np.clip(12_000 / len(points), 3, 16))
    ax.scatter(points[:, 0], points[:, 1], size, colors[labels], alpha=0.75, linewidths=0, rasterized=True)
    size = 60 if len(centers) <= 20 else 16
    ax.scatter(centers[:, 0], centers[:, 1], size, colors, edgecolors="black", linewidths=0.9, zorder=3)


def clusters(x: Data, clustering: KMeansResult | Data, *, ax: Axes | None = None) -> Axes:
    """Draw the rows, coloured by cluster, and the centres, on the first two principal components.

    Parameters
    ----------
    x : array of shape (n, d)
        Of over 20,000 rows, a fixed sample is drawn. One or two columns are drawn as they are.
    clustering : KMeansResult or array of shape (n,)
        A fit of `x`, or labels. Each centre is drawn at the mean of its cluster's drawn rows.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import xclust
    >>> x = [[0, 0], [0, 1], [5, 5], [5, 6]]
    >>> xclust.plot.clusters(x, xclust.kmeans(x, 2)).get_title()
    '2 clusters'
    """
    fit = clustering if isinstance(clustering, KMeansResult) else None
    points, rows, count = sample(fit._rows(x) if fit else x, _MOST_POINTS)
    names, labels = sampled_labels(clustering, rows, count)
    points = _as_clustered(points, fit.metric) if fit else points
    plane = _Plane(points)
    flat = plane.project(points)
    sums = np.column_stack([np.bincount(labels, column, len(names)) for column in flat.T])
    sizes = np.bincount(labels, minlength=len(names))[:, None]
    # A fit's own centre can lie off its rows: under cosine it has length 1, and their mean is shorter.
    undrawn = plane.project(host_floats(fit.centers)) if fit else np.nan
    centers = np.where(sizes, sums / np.maximum(sizes, 1), undrawn)
    ax = axes(ax, (10, 7.5) if len(names) > 20 else (6.4, 4.8))
    _scatter(ax, flat, labels, centers)
    if len(names) <= _MOST_NUMBERED:
        name_places(ax, centers, names)
    title = f"{len(names)} cluster{'s' * (len(names) > 1)}{sample_note(len(rows), count)}"
    ax.set(xlabel=plane.titles[0], ylabel=plane.titles[1], title=title)
    return ax


class _Replay:
    """One replicate's iterations, ready to draw."""

    def __init__(
        self, x: Any, states: Sequence[KMeansState], replicate: int | None, metric: str | None
    ) -> None:
        if not isinstance(states, Sequence) or not states or not isinstance(states[0], KMeansState):
            raise ValueError("states must be a list of KMeansState; fill one with callback=states.append")
        final = host_floats(states[-1].inertia)
        replicate = int(final.argmin()) if replicate is None else check_count(replicate, "replicate", least=0)
        if replicate >= len(final):
            raise ValueError(
                f"replicate must be below {len(final)}, the number of replicates, not {replicate}"
            )
        # Other replicates may run on after this one has stopped.
        last = next((i for i, state in enumerate(states) if not state.active[replicate]), len(states) - 1)
        metric = distance_named(metric or states[0].metric or "euclidean").name
        self.states, self.replicate, self.metric = states[: last + 1], replicate, metric
        self.rows = sample(x, _MOST_PANEL_POINTS)[0]
        points = _as_clustered(self.rows, metric)
        self.plane = _Plane(points)
        self.points = self.plane.project(points)
        self.trails = np.stack([self.plane.project(self._centers(step)) for step in range(last + 1)])

    def _centers(self, step: int) -> np.ndarray:
        return host_floats(self.states[step].centers[self.replicate, ...])

    def draw(self, ax: Axes, step: int) -> None:
        state, centers = self.states[step], self._centers(step)
        labels = Codebook(centers, self.metric).predict(self.rows)
        _scatter(ax, self.points, labels, self.trails[step])
        ax.plot(*self.trails[: step + 1].transpose(2, 0, 1), color="black", linewidth=1)
        ax.update_datalim(self.trails.reshape(-1, 2))  # every step gets the same limits
        ax.autoscale_view()
        ax.set(xticks=[], yticks=[])
        ax.set_title(
            f"iteration {state.iteration}, inertia {float(state.inertia[self.replicate]):.6g}", size=10
        )


def iterations(
    x: Data,
    states: Sequence[KMeansState],
    *,
    replicate: int | None = None,
    metric: Metric | None = None,
    max_panels: int = 24,
    ax: Axes | None = None,
) -> Figure:
    """Draw one panel for each Lloyd iteration, with the path that each centre has taken.

    Parameters
    ----------
    x : array of shape (n, d)
        Of over 5,000 rows, a fixed sample is drawn.
    states : list of KMeansState
        What `kmeans` passed to its `callback`.
    replicate : int, optional
        By default, the one that ended lowest.
    metric : str, optional
        By default that of the fit.
    max_panels : int
        A longer run is thinned, more so towards its end, where less happens.
    ax : matplotlib.axes.Axes, optional
        The panels take its place. By default they fill a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import xclust
    >>> x, states = [[0], [1], [2], [9]], []
    >>> result = xclust.kmeans(x, 2, init=[[0], [1]], callback=states.append)
    >>> len(xclust.plot.iterations(x, states).axes) == len(states)
    True
    """
    history = _Replay(x, states, replicate, metric)
    count = len(history.states)
    shown = min(count, check_count(max_panels, "max_panels"))
    skipped = np.linspace(1, 0, shown)[::-1] ** 2 * (count - shown)
    figure, grid = panels(ax, shown, 4)
    for panel, step in zip(grid, np.arange(shown) + np.round(skipped).astype(int), strict=True):
        history.draw(panel, step)
    return figure


def animation(
    x: Data,
    states: Sequence[KMeansState],
    path: str | os.PathLike[str] | None = None,
    *,
    replicate: int | None = None,
    metric: Metric | None = None,
    ax: Axes | None = None,
) -> FuncAnimation:
    """Animate the Lloyd iterations, two a second, and write them as a GIF if given a path.

    Parameters
    ----------
    x, states, replicate, metric
        As for `iterations`.
    path : path, optional
        The GIF to write.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.animation.FuncAnimation

    Examples
    --------
    >>> import xclust
    >>> x, states = [[0], [1], [2], [9]], []
    >>> result = xclust.kmeans(x, 2, init=[[0], [1]], callback=states.append)
    >>> movie = xclust.plot.animation(x, states, "lloyd.gif")
    """
    history = _Replay(x, states, replicate, metric)
    screen = axes(ax)

    def show(step: int) -> list[Any]:
        screen.clear()
        history.draw(screen, step)
        screen.set(xlabel=history.plane.titles[0], ylabel=history.plane.titles[1])
        return []

    figure: Any = screen.figure
    movie = FuncAnimation(figure, show, frames=len(history.states), interval=500)
    if path is not None:
        with atomic_write(path) as file, tempfile.TemporaryDirectory() as directory:
            draft = Path(
                directory, "draft.gif"
            )  # matplotlib writes only to a name, whose end sets the format
            movie.save(draft, writer=PillowWriter(fps=2))
            file.write(draft.read_bytes())
    return movie
