"""`xclust fit` and `xclust demo`."""

import sys
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import xclust
from xclust._backends import pick, tiles
from xclust._cli import missing, prepare, terminal
from xclust._cli.inputs import MODEL_FILE, Dataset, Request
from xclust._cli.jobs.shared import Notes, quick_scores, read_for_fit
from xclust._cli.model import dump_fit
from xclust._cli.outputs import Outputs, Writer, centers_csv, labels_csv, with_results
from xclust._cli.readers import split_name
from xclust._cli.readers.base import Features, InputError, Origin, require
from xclust._cli.readers.order import ORDER_FILE, dump_order
from xclust._cli.scaling import Scaling
from xclust._cli.summary import Fit, to_json
from xclust._kernels.dispatch import paths_taken
from xclust._kmeans.options import INIT_METHODS
from xclust._text import say

_FIT_FILES = ("labels.csv", "centers.csv", "scores.json", MODEL_FILE, ORDER_FILE)


def _cluster(
    source: str, read: Dataset, scaling: Scaling | None, k: int, options: dict[str, Any], notes: Notes
) -> Fit:
    data, truth = read.features, read.truth
    notes.say(early=True)
    with paths_taken() as taken:
        result = xclust.kmeans(data.x, k, progress=sys.stderr.isatty(), **options)
    path = "portable" if taken[0] == "portable" else f"fused ({taken[0]})"
    backend = f"device {options['device']}" if options.get("device") else "NumPy on the CPU"
    notes.say(f"backend: {backend}; path: {path}", early=True)
    scores = quick_scores(data.x, truth, result.labels, result.metric)
    mapping = {} if truth is None else xclust.match_labels(truth, result.labels).mapping
    return Fit(source, data, truth, scaling, result, scores, mapping, read.texts, read.complete)


def demo(save: Path | None, overwrite: bool, as_json: bool) -> None:
    with resources.files("xclust._cli").joinpath("digits.npz").open("rb") as file, np.load(file) as digits:
        data, truth = Features(digits["images"].reshape(-1, 64), Origin()), digits["digit"]
    credit = [
        f"{len(truth):,} handwritten digits of 8 x 8 pixels: Optical Recognition of Handwritten Digits,",
        "by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0)",
    ]
    notes = Notes(credit, say if as_json else print)
    if save:
        pixels = [(f"pixel_{j}", column) for j, column in enumerate(data.x.T)]
        table = labels_csv([("id", np.arange(len(truth))), *pixels, ("digit", truth)])
        notes.wrote(Outputs(save.parent, None, overwrite).write({save.name: table}))
    # With ten replicates a few seeds end in a poorer clustering. With 30, any seed gives the typical one.
    _show(
        _cluster("digits", Dataset(data, [truth], []), None, 10, {"n_init": 30, "random_state": 0}, notes),
        notes,
        as_json,
    )


def _show(done: Fit, notes: Notes, as_json: bool) -> None:
    notes.say()
    if as_json:
        print(to_json(done.record()))
    else:
        terminal.print_fit(done)


@missing.naming_the_flag()
def fit(
    request: Request,
    k: int,
    options: dict[str, Any],
    outputs: Outputs,
    *,
    standardize: bool,
    distance: bool,
    as_json: bool,
) -> None:
    start = None if options["init"] in INIT_METHODS else options["init"]
    outputs.check(_FIT_FILES, request.paths + ([prepare.model_path(split_name(start)[0])] if start else []))
    if (request.reading.keep or distance) and not outputs.directory:
        raise InputError("--keep and --distance add columns to labels.csv; pass --out DIR to write it")
    if request.reading.text is not None and not outputs.report:
        raise InputError("--text shows a column in the report; pass --report FILE.html to write it")
    if outputs.report:
        require("matplotlib", "--report", "plot")
    request = replace(request, with_order=outputs.directory is not None)
    read, scaling = read_for_fit(request, [k], options, standardize)
    data, notes = read.features, Notes(request.reading.notes)
    if start is not None:
        options = options | {"init": prepare.starting_centers(start, data, scaling, request.reading)}
    done = _cluster(request.name, read, scaling, k, options, notes)
    distances = _own_distances(done.result, data.x, options["device"])[:, None] if distance else None
    distances = None if distances is None else missing.spread(distances, read.complete)
    clusters = missing.spread(done.result.labels[:, None], read.complete)
    writers: list[Writer] = [
        labels_csv(with_results(read.kept, clusters, distances)),
        centers_csv(done.centers, data.origin.names or data.origin.positions or range(data.x.shape[1])),
        lambda file: file.write(f"{to_json(done.record())}\n".encode()),
        partial(dump_fit, done),
        lambda file: file.write(dump_order(read.order, clusters)),
    ]
    page = None
    if outputs.report:
        from xclust._cli.report import render_fit

        page = render_fit(done).encode()
    notes.wrote(outputs.write(dict(zip(_FIT_FILES, writers, strict=True)), page))
    _show(done, notes, as_json)


def _own_distances(result: xclust.KMeansResult, x: Any, device: str | None) -> np.ndarray:
    """Each row's distance to its centre, which under bounds on size need not be the nearest."""
    distances, nearest = (found[:, 0] for found in result.search(x, device=device))
    moved = np.flatnonzero(nearest != result.labels)
    for tile in tiles(len(moved), max(result.centers.shape), distances):
        rows = moved[tile]
        distances[rows] = result.transform(pick(x, rows))[np.arange(len(rows)), result.labels[rows]]
    return distances
