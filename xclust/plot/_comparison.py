"""The gaps between sets of embeddings."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from xclust._analysis.compare import Comparison
from xclust._text import printable
from xclust._types import ExternalScore
from xclust.plot._canvas import panels

_USUAL = ("accuracy", "nmi", "ari")


def comparison(
    rows: Sequence[Comparison], *, scores: Sequence[ExternalScore] | None = None, ax: Axes | None = None
) -> Figure:
    """Draw each set's gap to the first with its 95% interval, beside its mean, one panel for each score.

    Parameters
    ----------
    rows : list of dict
        What `compare` returns.
    scores : list of str, optional
        By default all that it has, or accuracy, NMI and ARI if it has those among more than six.
    ax : matplotlib.axes.Axes, optional
        The panels take its place. By default they fill a new figure.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import xclust
    >>> rows = xclust.compare([0, 0, 1], {"old": [[0], [8], [9]], "new": [[0], [1], [9]]}, repeats=2)
    >>> [panel.get_title() for panel in xclust.plot.comparison(rows).axes]
    ['accuracy', 'nmi', 'ari']
    """
    is_list = isinstance(rows, Sequence) and len(rows) > 0
    if not is_list or not all(
        isinstance(row, dict) and row.keys() >= Comparison.__required_keys__ for row in rows
    ):
        raise TypeError("rows must be the list of dicts that xclust.compare returns")
    known = list(dict.fromkeys(row["score"] for row in rows))
    usual = _USUAL if len(known) > 6 and set(_USUAL) <= set(known) else known
    keys: list[str] = list(usual if scores is None else [scores] if isinstance(scores, str) else scores)
    if not keys or not set(keys) <= set(known):
        raise ValueError(f"scores must be a list of some of {', '.join(known)}, not {scores!r}")
    figure, grid = panels(ax, len(keys), 3)
    for panel, key in zip(grid, keys, strict=True):
        _draw_gaps(panel, [row for row in rows if row["score"] == key])
        panel.set_title(key, size=10)
    return figure


def _draw_gaps(ax: Axes, rows: list[Comparison]) -> None:
    ax.axvline(0, color="black", linestyle="--", linewidth=1)
    for place, row in enumerate(rows):
        color = "gray" if row["gap_low"] <= 0 <= row["gap_high"] else "C0"
        ax.plot([row["gap_low"], row["gap_high"]], [place, place], "|-", color=color)
        ax.plot(row["gap"], place, "o", color=color, markersize=5)
    names = [f"{printable(row['name'], 20)}\n{row['mean']:.3f} ± {row['std']:.3f}" for row in rows]
    ax.set_yticks(range(len(rows)), names, size=min(9, 55 / len(rows)), parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator(3))
    ax.set_xlabel("gap, with 95% interval", size=9)
