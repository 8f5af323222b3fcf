"""The steps that several commands have in common."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import xclust
from xclust._cli import prepare
from xclust._cli.inputs import Dataset, Request
from xclust._cli.readers.base import InputError, check_fits, listing
from xclust._cli.scaling import Scaling
from xclust._text import say
from xclust.metrics._candidates import check_scoring, score_candidates
from xclust.metrics._external.contingency import EXTERNAL
from xclust.metrics._indices.sample import Sampling

ALL_PAIRS_ROWS = 50_000  # beyond this, the scores that visit all pairs of rows would take minutes


class Notes:
    """Notes for standard error. Only a terminal sees them early: elsewhere a failure is one line."""

    def __init__(self, lines: list[str], write: Callable[[str], None] = say) -> None:
        self.lines, self._write, self._said = lines, write, 0

    def say(self, *more: str, early: bool = False) -> None:
        self.lines += more
        if not early or sys.stderr.isatty():
            for line in self.lines[self._said :]:
                self._write(line)
            self._said = len(self.lines)

    def wrote(self, paths: list[Path]) -> None:
        self.lines += [f"wrote {listing(paths)}"] if paths else []


def read_for_fit(
    request: Request, ks: Sequence[int], options: dict[str, Any], standardize: bool
) -> tuple[Dataset, Scaling | None]:
    """The rows, checked against the options of a fit, and scaled if `standardize` asks."""
    if standardize and options["metric"] == "hamming":
        raise InputError("--metric hamming needs the zeros and ones as they are; leave out --standardize")
    read = request.read()
    count, width = read.features.x.shape
    if max(ks) > count:
        raise InputError(f"-k {max(ks)} is more than the {count:,} rows of {request.title}")
    replicates = 1 if options["n_init"] == "auto" else options["n_init"]  # "auto" takes what fits
    size = replicates * (4 * max(ks) * width + min(count, options["train_size"] or count))
    what = f"--n-init {options['n_init']} with -k {max(ks)} on {count:,} x {width:,} values"
    check_fits(what, size, "lower them")
    data = prepare.suited(read.features, options["metric"], standardize, request.reading.notes)
    scaling = Scaling.of(data.x) if standardize else None
    return replace(read, features=prepare.scaled(data, scaling)), scaling


def all_pairs_are_quick(x: Any, notes: list[str]) -> bool:
    if x.shape[0] > ALL_PAIRS_ROWS:
        notes.append(
            f"over {ALL_PAIRS_ROWS:,} rows: left out the scores that visit all pairs, as silhouette does"
        )
    return x.shape[0] <= ALL_PAIRS_ROWS


def quick_scores(x: Any, truth: np.ndarray | None, clusters: np.ndarray, metric: str) -> dict[str, float]:
    """The scores that visit no pairs of rows. Those by the rows take them as `metric` compares them."""
    if metric not in ("cosine", "correlation"):
        return xclust.evaluate(truth, clusters, x=x)
    keys = check_scoring(x, truth, quick_keys(truth))
    return score_candidates(x, [clusters], truth, keys, metric, Sampling.of(None, None))[0]


def quick_keys(truth: np.ndarray | None) -> list[str]:
    return [*([] if truth is None else EXTERNAL), "davies_bouldin", "calinski_harabasz"]
