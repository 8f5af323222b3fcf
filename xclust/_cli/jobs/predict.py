"""`xclust predict`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import xclust
from xclust._cli import missing, prepare, terminal
from xclust._cli.inputs import NamedColumns, Request
from xclust._cli.jobs.shared import Notes
from xclust._cli.model import load_fit
from xclust._cli.outputs import Outputs, Writer, csv_lines, labels_csv, plain_cells, with_results
from xclust._cli.readers.base import InputError, listing
from xclust._cli.readers.order import ORDER_FILE, dump_order
from xclust._cli.summary import to_json


@missing.naming_the_flag()
def predict(
    model: Path, request: Request, outputs: Outputs, *, device: str | None, top: int | None, as_json: bool
) -> None:
    """With `top`, so many nearest centres and their distances."""
    model, notes = prepare.model_path(model), Notes(request.reading.notes)
    outputs.check(["labels.csv", ORDER_FILE], [model, *request.paths])
    result, origin, scaling = load_fit(model)
    if top is not None and top > len(result.centers):
        raise InputError(f"--top {top} is more than the {len(result.centers):,} centres of {model}")
    read = replace(request, with_order=outputs.directory is not None).read(like=origin)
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
    x = prepare.suited(replace(data, mapped=False), result.metric, bool(scaling), notes.lines).x
    distances, nearest = (
        result.search(x, top, device=device) if top else (None, result.predict(x, device=device)[:, None])
    )
    labels, nearest = nearest[:, 0], missing.spread(nearest, read.complete)
    distances = None if distances is None else missing.spread(distances, read.complete)
    columns = with_results(read.kept, nearest, distances)
    scores = xclust.evaluate(read.labels[0], labels) if read.labels else {}
    files: dict[str, Writer] = {
        "labels.csv": labels_csv(columns),
        ORDER_FILE: lambda file: file.write(dump_order(read.order, nearest[:, 0])),
    }
    notes.wrote(outputs.write(files))
    notes.say()
    if as_json:
        record = {"labels": nearest[:, 0].tolist(), "sizes": np.bincount(labels, minlength=count).tolist()}
        print(to_json(record | {"scores": scores} | _asked_for(read.kept, nearest, distances)))
        return
    if not outputs.directory and (len(columns) > 1 or not scores):
        sys.stdout.writelines(csv_lines(columns, header=len(columns) > 1))
        print(end="\n" * bool(scores))
    if scores:
        terminal.print_scores(scores, len(labels))


def _asked_for(kept: NamedColumns, nearest: np.ndarray, distances: np.ndarray | None) -> dict[str, Any]:
    record: dict[str, Any] = {"kept": {name: plain_cells(values) for name, values in kept}} if kept else {}
    return (
        record
        if distances is None
        else record | {"nearest": nearest.tolist(), "distances": distances.tolist()}
    )
