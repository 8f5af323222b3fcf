"""`--report`: one HTML page that needs no other file and no network."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xclust import describe, plot
from xclust._analysis.describe import Description
from xclust._analysis.sweep import Sweep
from xclust._cli.inputs import Dataset
from xclust._cli.outputs import plain_cells
from xclust._cli.readers.base import Features, listing
from xclust._cli.readers.cells import clean
from xclust._cli.summary import SCORES, SWEEP_ADVICE, Fit, figure, sweep_table
from xclust._text import printable
from xclust.plot._fits import is_picture

_TYPICAL, _BORDERLINE = 3, 2  # rows shown for each cluster
_MOST_FEATURES = 6  # whose centres get columns
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# Text stays text in the pictures, so the browser's fonts serve every script.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "xclust", "text.usetex": False}


def render_fit(fit: Fit) -> str:
    fit = fit.with_class_names()
    plots = f'<div class="plots">{"".join(_plots(fit))}</div>'
    sections = {"Plots": plots, "Scores": _scores(fit), "Clusters": _clusters(fit)}
    title = f"{fit.source}: {len(fit.result.centers)} clusters"
    return _page(title, _headlines(fit), _notes(fit.data, fit.complete, fit.scaling is not None), sections)


def render_sweep(source: str, swept: Sweep, read: Dataset, standardized: bool) -> str:
    ks, (header, rows) = list(swept.results), sweep_table(swept.rows)
    result = swept.results[ks[0]]
    facts = [
        ("Rows × features", f"{len(result.labels):,} × {result.centers.shape[1]:,}"),
        ("Metric", result.metric),
    ]
    if scored := [row for row in swept.rows if "silhouette" in row]:
        facts.append(
            ("k of the highest silhouette", str(max(scored, key=lambda row: row["silhouette"])["k"]))
        )
    curves = _picture(lambda ax: plot.sweep(swept, ax=ax), SWEEP_ADVICE, (11, 6.5))
    sections = {
        "Curves": f'<div class="plots">{curves}</div>',
        "Scores": _table(header, rows, "r" * len(header)),
    }
    return _page(
        f"{source}: {ks[0]} to {ks[-1]} clusters",
        facts,
        _notes(read.features, read.complete, standardized),
        sections,
    )


def _page(title: str, facts: Iterable[tuple[str, str]], notes: str, sections: dict[str, str]) -> str:
    """All but the title is HTML."""
    title = _text(title)
    style = resources.files("xclust._cli").joinpath("report.css").read_text(encoding="utf-8")
    headlines = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in facts)
    body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items())
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
<dl>{headlines}</dl>
<ul class="notes">{notes}</ul>
{body}
</body>
</html>
"""


def _notes(data: Features, complete: np.ndarray | None, standardized: bool) -> str:
    """What was clustered. The terminal's notes stay out, since they quote paths and the file's text."""
    notes = [f"the features are {listing(data.origin.names, 40)}"] if data.origin.names else []
    notes += [] if complete is None else [f"rows passed over for a missing value: {(~complete).sum():,}"]
    notes += ["each column was scaled to mean 0 and variance 1"] * standardized
    return "".join(f"<li>{_text(note)}</li>" for note in notes)


def _text(value: object, most: int | None = None) -> str:
    return html.escape(printable(value, most))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """`rows` hold HTML. `align` has l or r for each column."""

    def line(cells: Sequence[str], tag: str) -> str:
        pairs = zip(cells, align, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{side}">{cell}</{tag}>' for cell, side in pairs) + "</tr>\n"

    body = "".join(line(row, "td") for row in rows)
    return (
        f'<div class="scroll"><table><thead>{line(header, "th")}</thead><tbody>{body}</tbody></table></div>'
    )


def _headlines(fit: Fit) -> Iterator[tuple[str, str]]:
    result, (count, width) = fit.result, fit.data.x.shape
    yield "Rows × features", f"{count:,} × {width:,}"
    yield f"Inertia ({result.metric})", figure(result.inertia)
    if fit.truth is not None:
        yield f"Accuracy ({sum(fit.agreeing().values())}/{count})", f"{fit.scores['accuracy']:.1%}"
        yield "NMI", f"{fit.scores['nmi']:.4f}"
    yield "Iterations" + ("" if result.converged else " (not converged)"), str(result.n_iter)


def _scores(fit: Fit) -> str:
    meaning = "What k-means lowers: the rows' distances to their centres, squared if Euclidean, summed."
    rows = [("Inertia", figure(fit.result.inertia), "lower", meaning)]
    rows += [(SCORES[key].title, figure(value), *SCORES[key][1:]) for key, value in fit.scores.items()]
    hint = "<p>With <code>--labels</code>, the clusters are also scored against true classes.</p>"
    return _table(("Score", "Value", "Best", "What it means"), rows, "lrrl") + hint * (fit.truth is None)


def _clusters(fit: Fit) -> str:
    texts = None if fit.texts is None else [clean(cell) for cell in plain_cells(fit.texts)]
    clusters = describe(fit.data.x, fit.result, labels_true=fit.truth, texts=texts)
    numbers = np.arange(fit.data.x.shape[0]) if fit.complete is None else np.flatnonzero(fit.complete)

    def line(row: int) -> str:
        label = "" if fit.truth is None else plain_cells(fit.truth[row : row + 1])[0]
        return (
            f'<span class="row">#{numbers[row]}</span> {_text(label if texts is None else texts[row], 140)}'
        )

    columns = [
        ("Cluster", "r", [str(own["cluster"]) for own in clusters]),
        ("Rows", "r", [f"{own['size']:,}" for own in clusters]),
    ]
    caption = (
        "A cluster's neighbour has the nearest centre. Its typical rows are nearest its own centre, and "
    )
    caption += "its borderline rows came closest to joining another."
    caption += " Its keywords, in bold, are the words most particular to it." * (texts is not None)
    caption += " #0 is the first row of data."
    if fit.truth is not None:
        columns += [
            ("Majority class", "l", [_class_of(own) for own in clusters]),
            ("Share", "r", [f"{own['majority_share']:.0%}" if own["size"] else "" for own in clusters]),
        ]
    if (names := fit.data.origin.names) and len(names) <= _MOST_FEATURES:
        caption += " The features' columns give the centre, in the file's units."
        for name, values in zip(names, fit.centers.T, strict=True):
            columns.append((_text(name), "r", [f"{value:.4g}" for value in values]))
    columns += [
        (
            "Typical rows" if texts is None else "Keywords and rows",
            "l",
            [_contents(own, line) for own in clusters],
        ),
        ("Neighbour", "l", [_neighbour(own, clusters) for own in clusters]),
    ]
    header, align, cells = zip(*columns, strict=True)
    return f"<p>{caption}</p>" + _table(header, zip(*cells, strict=True), "".join(align))


def _class_of(cluster: Description) -> str:
    return _text(cluster["majority"], 140) if cluster["size"] else "<i>none</i>"


def _keywords(cluster: Description, most: int | None = None) -> str:
    return ", ".join(_text(word, 40) for word in cluster.get("keywords", [])[:most])


def _contents(cluster: Description, line: Callable[[int], str]) -> str:
    """A cluster's keywords, and the `line` of each row that is shown. No row is shown twice."""
    typical = cluster["typical"][:_TYPICAL]
    borderline = [row for row in cluster["borderline"][:_BORDERLINE] if row not in typical]
    parts = [("keywords", words)] if (words := _keywords(cluster)) else []
    parts += [("typical", line(row)) for row in typical]
    parts += [("borderline", f"<i>borderline</i> {line(row)}") for row in borderline]
    return "".join(f'<div class="{kind}" dir="auto">{content}</div>' for kind, content in parts)


def _neighbour(cluster: Description, clusters: list[Description]) -> str:
    """Its number, and a hint of what it is that saves looking it up."""
    if (number := cluster["neighbour"]) is None:
        return "<i>none</i>"
    other = clusters[number]
    hint = _keywords(other, 3) or (_class_of(other) if "majority" in other else "")
    return f'{number} <span class="hint">{hint}</span>'


def _plots(fit: Fit) -> Iterator[str]:
    result, x = fit.result, fit.data.x
    k = len(result.centers)
    large = k > 20
    yield _picture(
        lambda ax: plot.clusters(x, result, ax=ax),
        "The rows, coloured by cluster, with the centres numbered. Clusters that overlap in these two "
        "directions may be apart in others.",
        (11, 8) if large else None,
    )
    if (truth := fit.truth) is not None:
        yield _picture(
            lambda ax: plot.confusion(truth, result.labels, ax=ax),
            "The rows that each class shares with each cluster. Matched pairs lie on the diagonal.",
            (11, 10) if large or len(np.unique(truth)) > 20 else None,
        )
    shape = fit.data.image_shape
    if shape and is_picture(shape):
        yield _picture(
            lambda ax: plot.centers(fit.centers, shape, ax=ax),
            "Each centre, drawn as an image under its cluster's number.",
            (11, 8) if large else None,
        )
    if 1 < np.count_nonzero(result.sizes) < x.shape[0]:
        yield _picture(
            lambda ax: plot.silhouettes(x, result, ax=ax),
            "Each row's silhouette: near 1 deep in its cluster, near 0 on a border, below 0 if misplaced.",
            (11, 4) if large else None,
        )
    if len(result.replicate_inertia) > 1:
        yield _picture(
            lambda ax: plot.replicates(result, ax=ax),
            "Where each start ended. If only one reached the lowest inertia, more starts may do better.",
            (11, 3) if large else None,
        )


def _picture(draw: Callable[[Axes], object], caption: str, wide: tuple[float, float] | None = None) -> str:
    svg = io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = Figure(figsize=wide or (5.4, 4.2), layout="constrained")
        draw(canvas.add_subplot())
        canvas.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    kind = ' class="wide"' if wide else ""
    image = f'<img src="{source}" alt="{_text(caption)}">'
    return f"<figure{kind}>{image}<figcaption>{caption}</figcaption></figure>\n"
