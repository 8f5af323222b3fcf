"""`python -m benchmarks.plot RESULTS.json ... --out speed.png`: draw each peer's time over ours.

With `--inertia`, draw inertia against time from the results of the quality suite.
"""

import argparse
import json
import textwrap
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

PEERS = {"scikit-learn": "C0", "scikit-learn-intelex": "C9", "faiss": "C1", "torchmetrics": "C4"}
PEERS |= {
    "SuperKMeans": "C3",
    "faiss's SuperKMeans": "goldenrod",
    "flashlib": "C2",
    "flash-kmeans": "C8",
    "plain torch": "C7",
    "tiled torch.cdist": "C5",
    "cuML": "C6",
}
INERTIA = ": inertia, %"  # ends the name of each contender's check in the quality suite
CONTENDERS = {
    "xclust": ("black", "*", 150),
    "xclust, ten restarts": ("0.5", "D", 35),
    "bkmeans": ("C2", "s", 45),
    "scikit-learn": (PEERS["scikit-learn"], "o", 45),
    "faiss": (PEERS["faiss"], "^", 50),
}


def draw(rows: list[dict[str, Any]]) -> Figure:
    """A group of bars for each workload, from 1×, so that a loss points left."""
    figure = Figure(figsize=(9, 0.8 + 0.55 * len(rows)), layout="constrained")
    ax, legend = figure.subplots(), {}
    for place, row in enumerate(rows):
        ratios = {peer: row["peers"][peer] / row["seconds"] for peer in PEERS if row["peers"].get(peer)}
        height = 0.84 / max(3, len(ratios))
        for rank, (peer, ratio) in enumerate(ratios.items()):
            y = place + (rank - (len(ratios) - 1) / 2) * height
            legend[peer] = ax.barh(y, ratio - 1, height, left=1, color=PEERS[peer])
            label = f" {ratio:,.0f}×" if ratio >= 10 else f" {ratio:.2g}×"
            ax.text(max(ratio, 1), y, label, va="center", fontsize=8)
    ax.set_yticks(range(len(rows)), [textwrap.fill(row["workload"], 42) for row in rows], fontsize=9)
    ax.set(xscale="log", xlabel="The peer's time over xclust's", ylim=(len(rows) - 0.4, -0.6))
    ax.set_xlim(ax.get_xlim()[0] / 1.5, ax.get_xlim()[1] * 2)
    ax.xaxis.set_major_formatter("{x:,g}×")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(legend.values(), legend, frameon=False, loc="upper right")
    return figure


def draw_inertia(rows: list[dict[str, Any]]) -> Figure:
    """A panel for each workload with a point for each contender, so that the best is at the lower left."""
    rows = [row for row in rows if f"xclust{INERTIA}" in row["checks"]]
    lines = -(-len(rows) // 4)
    figure, legend = Figure(figsize=(11, 0.7 + 2.5 * lines), layout="constrained"), {}
    for place, row in enumerate(rows, start=1):
        ax = figure.add_subplot(lines, min(4, len(rows)), place)
        for name, seconds in ({"xclust": row["seconds"]} | row["peers"]).items():
            if seconds:
                color, marker, size = CONTENDERS[name]
                legend[name] = ax.scatter(seconds, row["checks"][name + INERTIA], size, color, marker=marker)
        ax.set_title(row["workload"], fontsize=10)
        ax.set_xscale("log")
        ax.margins(0.15)
        ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
        ax.yaxis.set_major_formatter("{x:+g}%")
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Seconds", fontsize=10)
    figure.supylabel("Inertia against ten restarts", fontsize=10)
    figure.legend(legend.values(), legend, frameon=False, loc="outside upper center", ncols=len(legend))
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--inertia", action="store_true")
    options = parser.parse_args()
    found = [row for path in options.results for row in json.loads(path.read_bytes())["rows"]]
    (draw_inertia if options.inertia else draw)(found).savefig(options.out, dpi=110)
