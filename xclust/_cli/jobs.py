"""What each command does."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import xclust
from xclust._backends import pick, tiles
from xclust._checks import check_finite
from xclust._cli import prepare, terminal
from xclust._cli.inputs import Columns, Dataset, Request, note_lookalikes
from xclust._cli.model import dump_fit, load_fit
from xclust._cli.outputs import Outputs, Writer, centers_csv, csv_lines, labels_csv, plain_cells, with_results
from xclust._cli.prepare import INIT_METHODS, MODEL_FILE
from xclust._cli.readers import read_label_files, split_name
from xclust._cli.readers.base import Features, InputError, Origin, Reading, check_fits, listing, require
from xclust._cli.scaling import Scaling
from xclust._cli.summary import Fit, to_json
from xclust._kernels.dispatch import paths_taken
from xclust._text import say
from xclust.metrics._candidates import check_scoring, score_candidates
from xclust.metrics._external.contingency import EXTERNAL
from xclust.metrics._indices.sample import Sampling

ALL_PAIRS_ROWS = 50_000  # beyond this, the scores that visit all pairs of rows would take minutes
_FIT_FILES = ("labels.csv", "centers.csv", "scores.json", MODEL_FILE)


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


def _prepare(
    request: Request,
    ks: Sequence[int],
    options: dict[str, Any],
    standardize: bool,
    *,
    with_texts: bool = False,
) -> tuple[Dataset, Scaling | None]:
    if standardize and options["metric"] == "hamming":
        raise InputError("--metric hamming needs the zeros and ones as they are; leave out --standardize")
    read = request.read(with_texts=with_texts)
    count, width = read.features.x.shape
    if max(ks) > count:
        raise InputError(f"-k {max(ks)} is more than the {count:,} rows of {request.title}")
    size = options["n_init"] * (4 * max(ks) * width + min(count, options["train_size"] or count))
    what = f"--n-init {options['n_init']} with -k {max(ks)} on {count:,} x {width:,} values"
    check_fits(what, size, "lower them")
    data = prepare.suited(read.features, options["metric"], standardize, request.reading.notes)
    scaling = Scaling.of(data.x) if standardize else None
    return replace(read, features=prepare.scaled(data, scaling)), scaling


def _truth(read: Dataset) -> np.ndarray | None:
    return read.labels[0] if read.labels else None


def _cluster(
    source: str,
    data: Features,
    truth: np.ndarray | None,
    scaling: Scaling | None,
    k: int,
    options: dict[str, Any],
    notes: Notes,
) -> Fit:
    notes.say(early=True)
    with paths_taken() as taken:
        result = xclust.kmeans(data.x, k, progress=sys.stderr.isatty(), **options)
    path = "portable" if taken[0] == "portable" else f"fused ({taken[0]})"
    backend = f"device {options['device']}" if options.get("device") else "NumPy on the CPU"
    notes.say(f"backend: {backend}; path: {path}", early=True)
    scores = xclust.evaluate(truth, result.labels, x=data.x)
    mapping = {} if truth is None else xclust.match_labels(truth, result.labels).mapping
    return Fit(source, data, truth, scaling, result, scores, mapping, notes.lines)


def demo(as_json: bool) -> None:
    with resources.files("xclust._cli").joinpath("digits.npz").open("rb") as file, np.load(file) as digits:
        data, truth = Features(digits["images"].reshape(-1, 64), Origin()), digits["digit"]
    credit = [
        f"{len(truth):,} handwritten digits of 8 x 8 pixels: Optical Recognition of Handwritten Digits,",
        "by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0)",
    ]
    notes = Notes(credit, say if as_json else print)
    _show(_cluster("digits", data, truth, None, 10, {"n_init": 10, "random_state": 0}, notes), notes, as_json)


def _show(done: Fit, notes: Notes, as_json: bool) -> None:
    notes.say()
    if as_json:
        print(to_json(done.record()))
    else:
        terminal.print_fit(done)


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
    if outputs.report:
        require("matplotlib", "--report", "plot")
    read, scaling = _prepare(request, [k], options, standardize, with_texts=bool(outputs.report))
    data, notes = read.features, Notes(request.reading.notes)
    if start is not None:
        options = options | {"init": prepare.starting_centers(start, data, scaling, request.reading)}
    done = _cluster(request.title, data, _truth(read), scaling, k, options, notes)
    distances = _own_distances(done.result, data.x, options["device"])[:, None] if distance else None
    writers: list[Writer] = [
        labels_csv(with_results(read.kept, done.result.labels[:, None], distances)),
        centers_csv(done.centers, data.origin.names or data.origin.positions or range(data.x.shape[1])),
        lambda file: file.write(f"{to_json(done.record())}\n".encode()),
        partial(dump_fit, done),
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


def score(
    names: list[str],
    data: str | None,
    features: str | None,
    metric: str | None,
    reading: Reading,
    as_json: bool,
) -> None:
    """`names` are those of the true labels, if there are any, and of the clusters."""
    if data is not None:
        read = Request([data], reading, features, names).read()
        labels, metric = read.labels, metric or "euclidean"
        x = prepare.suited(replace(read.features, mapped=False), metric, False, reading.notes).x
        scores = _scores_with_rows(
            x, labels[0] if len(labels) > 1 else None, labels[-1], metric, reading.notes
        )
    elif features is not None or metric is not None:
        raise InputError("--features and --metric are about the rows of --data; pass that too")
    else:
        labels = read_label_files(names[0], names[1], reading)
        note_lookalikes(labels, reading.notes)
        scores = xclust.evaluate(labels[0], labels[1])
    mapping = xclust.match_labels(labels[0], labels[1]).mapping if len(labels) > 1 else {}
    Notes(reading.notes).say()
    if as_json:
        print(to_json({"mapping": mapping, "scores": scores}))
        return
    if mapping:
        terminal.print_mapping(mapping)
        print()
    terminal.print_scores(scores, len(labels[0]))


def _scores_with_rows(
    x: Any, truth: np.ndarray | None, clusters: np.ndarray, metric: str, notes: list[str]
) -> dict[str, float]:
    if not _all_pairs_are_quick(x, notes):
        own = "euclidean" if metric in ("correlation", "hamming") else metric  # these scores use neither
        scores = xclust.evaluate(truth, clusters, x=x, metric=own)
    elif metric in ("correlation", "hamming"):  # as a sweep scores them
        check_finite(x, "the data")
        keys = check_scoring(x, truth, "all")
        (scores,) = score_candidates(x, [clusters], truth, keys, metric, Sampling.of(None, None))
    else:
        scores = xclust.evaluate(truth, clusters, x=x, scores="all", metric=metric)
    if not scores:
        raise InputError("without true labels, scores need two clusters or more, and fewer than the rows")
    return scores


def _all_pairs_are_quick(x: Any, notes: list[str]) -> bool:
    if x.shape[0] > ALL_PAIRS_ROWS:
        notes.append(
            f"over {ALL_PAIRS_ROWS:,} rows: left out the scores that visit all pairs, as silhouette does"
        )
    return x.shape[0] <= ALL_PAIRS_ROWS


def sweep(
    request: Request,
    ks: list[int],
    options: dict[str, Any],
    outputs: Outputs,
    *,
    standardize: bool,
    as_json: bool,
) -> None:
    outputs.check([], request.paths)
    if options["init"] not in INIT_METHODS:
        raise InputError(
            f"--init must be one of {', '.join(INIT_METHODS)} in a sweep, not {options['init']!r}"
        )
    if outputs.report:
        require("matplotlib", "--report", "plot")
    notes = Notes(request.reading.notes)
    read, _ = _prepare(request, ks, options, standardize)
    x, truth = read.features.x, _truth(read)
    quick = _all_pairs_are_quick(x, notes.lines)
    notes.say(early=True)
    scores = None if quick else [*([] if truth is None else EXTERNAL), "davies_bouldin", "calinski_harabasz"]
    swept = xclust.sweep_k(x, ks, labels_true=truth, scores=scores, progress=sys.stderr.isatty(), **options)
    if outputs.report:
        from xclust._cli.report import render_sweep

        notes.wrote(outputs.write({}, render_sweep(request.title, swept, notes.lines, standardize).encode()))
    notes.say()
    if as_json:
        print(to_json({"rows": swept.rows}))
    else:
        terminal.print_sweep(swept.rows)


def predict(
    model: Path, request: Request, outputs: Outputs, *, device: str | None, top: int | None, as_json: bool
) -> None:
    """With `top`, so many nearest centres and their distances."""
    model, notes = prepare.model_path(model), Notes(request.reading.notes)
    outputs.check(["labels.csv"], [model, *request.paths])
    result, origin, scaling = load_fit(model)
    if top is not None and top > len(result.centers):
        raise InputError(f"--top {top} is more than the {len(result.centers):,} centres of {model}")
    read = request.read(like=origin)
    data, result = prepare.aligned(read.features, result, origin, scaling)
    count, width = result.centers.shape
    if data.x.shape[1] != width:
        raise InputError(
            f"the model has {width:,} features{f' ({listing(origin.names)})' if origin.names else ''}, but "
            f"{request.title} gave {data.x.shape[1]:,}; choose them with --features"
        )
    if origin.names and not data.origin.names:
        notes.lines.append(
            f"{request.title} has no column names: took its columns for {listing(origin.names)}"
        )
    data = prepare.suited(replace(data, mapped=False), result.metric, bool(scaling), notes.lines)
    x = prepare.scaled(data, scaling).x
    distances, nearest = (
        result.search(x, top, device=device) if top else (None, result.predict(x, device=device)[:, None])
    )
    labels, columns = nearest[:, 0], with_results(read.kept, nearest, distances)
    scores = xclust.evaluate(read.labels[0], labels) if read.labels else {}
    notes.wrote(outputs.write({"labels.csv": labels_csv(columns)}))
    notes.say()
    if as_json:
        record = {"labels": labels.tolist(), "sizes": np.bincount(labels, minlength=count).tolist()}
        print(to_json(record | {"scores": scores} | _asked_for(read.kept, nearest, distances)))
        return
    if not outputs.directory and (len(columns) > 1 or not scores):
        sys.stdout.writelines(csv_lines(columns, header=len(columns) > 1))
        print(end="\n" * bool(scores))
    if scores:
        terminal.print_scores(scores, len(labels))


def _asked_for(kept: Columns, nearest: np.ndarray, distances: np.ndarray | None) -> dict[str, Any]:
    record: dict[str, Any] = {"kept": {name: plain_cells(values) for name, values in kept}} if kept else {}
    return (
        record
        if distances is None
        else record | {"nearest": nearest.tolist(), "distances": distances.tolist()}
    )
