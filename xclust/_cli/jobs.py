"""What each command does."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import xclust
from xclust._cli import terminal
from xclust._cli.model import dump_fit, load_fit
from xclust._cli.outputs import Outputs, Writer, centers_csv, label_lines, labels_csv
from xclust._cli.readers import DataFile, read_label_files, split_name
from xclust._cli.readers.base import Features, InputError, Origin, Reading, check_fits, listing, require
from xclust._cli.scaling import Scaling
from xclust._cli.summary import Fit, to_json
from xclust._kernels.dispatch import paths_taken
from xclust._text import say
from xclust.metrics._external.contingency import EXTERNAL

MODEL_FILE = "model.npz"
ALL_PAIRS_ROWS = 50_000  # beyond this, the scores that visit all pairs of rows would take minutes
_FIT_FILES = ("labels.csv", "centers.csv", "scores.json", MODEL_FILE)


@dataclass(frozen=True)
class Request:
    """Which file to read, how, and what to take from it."""

    file: str
    reading: Reading
    features: str | None
    labels: str | None

    @property
    def paths(self) -> list[Path]:
        return [split_name(argument)[0] for argument in (self.file, self.labels) if argument]

    def read(self, like: Origin | None = None) -> tuple[Features, np.ndarray | None]:
        labels = [] if self.labels is None else [self.labels]
        data, found = DataFile(self.file, self.reading).read(self.features, *labels, like=like)
        return data, found[0] if found else None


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


def _prepare(
    request: Request, most_clusters: int, metric: str, standardize: bool
) -> tuple[Features, np.ndarray | None, Scaling | None]:
    if standardize and metric == "hamming":
        raise InputError("--metric hamming needs the zeros and ones as they are; leave out --standardize")
    data, truth = request.read()
    if most_clusters > len(data.x):
        raise InputError(f"-k {most_clusters} is more than the {len(data.x):,} rows of {request.file}")
    scaling = Scaling.of(data.x) if standardize else None
    if scaling:
        data = replace(data, x=scaling.apply(data.x), mapped=False)
    elif data.mapped and metric == "cityblock":
        check_fits(
            f"--metric cityblock cannot stream, so {request.file}", data.x.nbytes, "use another metric"
        )
        data = replace(data, x=np.array(data.x), mapped=False)
    return data, truth, scaling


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
    request: Request, k: int, options: dict[str, Any], standardize: bool, outputs: Outputs, as_json: bool
) -> None:
    outputs.check(_FIT_FILES, request.paths)
    if outputs.report:
        require("matplotlib", "plot", "--report")
    notes = Notes(request.reading.notes)
    done = _cluster(request.file, *_prepare(request, k, options["metric"], standardize), k, options, notes)
    origin = done.data.origin
    writers: list[Writer] = [
        labels_csv(done.result.labels),
        centers_csv(done.centers, origin.names or origin.positions or range(done.data.x.shape[1])),
        lambda file: file.write(f"{to_json(done.record())}\n".encode()),
        partial(dump_fit, done),
    ]
    page = None
    if outputs.report:
        from xclust._cli.report import render

        page = render(done).encode()
    written = outputs.write(dict(zip(_FIT_FILES, writers, strict=True)), page)
    notes.lines += [f"wrote {listing(written)}"] if written else []
    _show(done, notes, as_json)


def score(
    true: str, pred: str, data: str | None, features: str | None, reading: Reading, as_json: bool
) -> None:
    x = None
    if data is not None:
        rows, (labels_true, labels_pred) = DataFile(data, reading).read(features, true, pred)
        x = rows.x
    elif features is not None:
        raise InputError("--features chooses among the columns of --data; pass that too")
    else:
        labels_true, labels_pred = read_label_files(true, pred, reading)
    all_pairs = x is not None and _all_pairs_are_quick(x, reading.notes)
    scores = xclust.evaluate(labels_true, labels_pred, x=x, scores="all" if all_pairs else None)
    mapping = xclust.match_labels(labels_true, labels_pred).mapping
    Notes(reading.notes).say()
    if as_json:
        print(to_json({"mapping": mapping, "scores": scores}))
    else:
        terminal.print_mapping(mapping)
        print()
        terminal.print_scores(scores, len(labels_true))


def _all_pairs_are_quick(x: np.ndarray, notes: list[str]) -> bool:
    if len(x) > ALL_PAIRS_ROWS:
        notes.append(
            f"over {ALL_PAIRS_ROWS:,} rows: left out the scores that visit all pairs, as silhouette does"
        )
    return len(x) <= ALL_PAIRS_ROWS


def sweep(request: Request, span: str, options: dict[str, Any], standardize: bool, as_json: bool) -> None:
    ends = re.fullmatch(r"(\d+):(\d+)", span.strip())
    if not ends or not 1 <= int(ends[1]) <= int(ends[2]):
        raise InputError(f"-k must be FROM:TO with 1 <= FROM <= TO, as in 2:20, not {span!r}")
    ks = range(int(ends[1]), int(ends[2]) + 1)
    notes = Notes(request.reading.notes)
    data, truth, _ = _prepare(request, ks[-1], options["metric"], standardize)
    quick = _all_pairs_are_quick(data.x, notes.lines)
    notes.say(early=True)
    scores = None if quick else [*([] if truth is None else EXTERNAL), "davies_bouldin", "calinski_harabasz"]
    swept = xclust.sweep_k(
        data.x, ks, labels_true=truth, scores=scores, progress=sys.stderr.isatty(), **options
    )
    notes.say()
    if as_json:
        print(to_json({"rows": swept.rows}))
    else:
        terminal.print_sweep(swept.rows)


def predict(model: Path, request: Request, device: str | None, outputs: Outputs, as_json: bool) -> None:
    model = model / MODEL_FILE if model.is_dir() else model
    outputs.check(["labels.csv"], [model, *request.paths])
    result, origin, scaling = load_fit(model)
    data, truth = request.read(like=origin)
    count, width = result.centers.shape
    if data.x.shape[1] != width:
        raise InputError(
            f"the model has {width:,} features{f' ({listing(origin.names)})' if origin.names else ''}, but "
            f"{request.file} gave {data.x.shape[1]:,}; choose them with --features"
        )
    notes = Notes(request.reading.notes)
    if origin.names and not data.origin.names:
        notes.lines.append(
            f"{request.file} has no column names: took its columns for {listing(origin.names)}"
        )
    labels = result.predict(scaling.apply(data.x) if scaling else data.x, device=device)
    scores = {} if truth is None else xclust.evaluate(truth, labels)
    written = outputs.write({"labels.csv": labels_csv(labels)})
    notes.lines += [f"wrote {listing(written)}"] if written else []
    notes.say()
    if as_json:
        sizes = np.bincount(labels, minlength=count).tolist()
        print(to_json({"labels": labels.tolist(), "sizes": sizes, "scores": scores}))
    elif scores:
        terminal.print_scores(scores, len(labels))
    elif not written:
        print(label_lines(labels), end="")
