"""Tables for the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from xclust._cli.summary import SCORES, SWEEP_ADVICE, Fit, figure, sweep_table
from xclust._text import printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """Columns aligned left (l) or right (r). No cell is wrapped or cut, so the output also suits a pipe."""
    cells = [[printable(cell) for cell in row] for row in [header, *rows] if row]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if header:
        cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [
            cell + gap if side == "l" else gap + cell
            for cell, gap, side in zip(row, gaps, align, strict=True)
        ]
        print("  ".join(padded).rstrip())


def print_scores(scores: dict[str, float], rows: int) -> None:
    def share(key: str) -> str:
        return f"{round(scores[key] * rows)}/{rows}" if key in ("accuracy", "purity") else ""

    table = [
        (SCORES[key].title, figure(value), SCORES[key].best, share(key)) for key, value in scores.items()
    ]
    print_table(("Score", "Value", "Best", "Rows" * ("accuracy" in scores)), table, "lrrr")


def print_mapping(mapping: dict[Any, Any]) -> None:
    print_table(("Cluster", "Matched class"), mapping.items(), "rl")


def print_fit(fit: Fit) -> None:
    fit = fit.with_class_names()
    result = fit.result
    ending = "" if result.converged else " (not converged)"
    replicates = len(result.replicate_inertia)
    facts = [
        ("Inertia", f"{figure(result.inertia)} ({result.metric}, best of {replicates})"),
        ("Iterations", f"{result.n_iter}{ending}"),
    ]
    print_table((), facts, "ll")
    header = ["Cluster", "Rows", "Inertia"]
    rows = [
        [cluster, int(size), figure(inertia)]
        for cluster, (size, inertia) in enumerate(zip(result.sizes, result.cluster_inertia, strict=True))
    ]
    if fit.truth is not None:
        header += ["Matched class", "Rows of it"]
        agreeing = fit.agreeing()
        for cluster, row in enumerate(rows):
            row += [fit.mapping.get(cluster, "(none)"), agreeing.get(cluster, "")]
    print()
    print_table(header, rows, "rrrlr"[: len(header)])
    if fit.scores:
        print()
        print_scores(fit.scores, len(result.labels))


def print_sweep(rows: list[dict[str, Any]]) -> None:
    header, table = sweep_table(rows)
    print_table(header, table, "r" * len(header))
    print(f"\n{SWEEP_ADVICE}")
