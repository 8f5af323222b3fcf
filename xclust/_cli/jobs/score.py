"""`xclust score`."""

from dataclasses import replace
from typing import Any

import numpy as np

import xclust
from xclust._cli import missing, prepare, terminal
from xclust._cli.inputs import Request
from xclust._cli.jobs.shared import Notes, all_pairs_are_quick, quick_scores
from xclust._cli.readers import read_label_files, split_name
from xclust._cli.readers.base import Features, InputError, Origin, Reading
from xclust._cli.readers.cells import check_spellings
from xclust._cli.summary import class_names, named, to_json
from xclust._inputs.checks import check_finite
from xclust.metrics._candidates import check_scoring, score_candidates
from xclust.metrics._indices.partition import check_metric
from xclust.metrics._indices.sample import Sampling


@missing.naming_the_flag()
def score(
    names: list[str],
    data: str | None,
    features: str | None,
    metric: str | None,
    reading: Reading,
    as_json: bool,
) -> None:
    """`names` are those of the true labels, if there are any, and of the clusters."""
    x = None
    if data is not None:
        read = Request([data], reading, features, names).read()
        labels, rows = read.labels, replace(read.features, mapped=False)
        x = prepare.suited(rows, metric or "euclidean", False, reading.notes).x
        load_names = rows.class_names
    elif features is not None or metric is not None or reading.drop or reading.skip_footer:
        raise InputError(
            "--features, --drop, --skip-footer and --metric are about the rows of --data; pass that too"
        )
    else:
        labels, load_names = read_label_files(names[0], names[1], reading)
        for name, own in zip(names, labels, strict=True) if not reading.exact_labels else ():
            check_spellings(own, name)
    classes = class_names(load_names, labels[0]) if len(labels) > 1 else None
    if (clustered := _clustered_rows(names[-1], labels[-1], reading)) is not None:
        labels = [own[clustered] for own in labels]
        x = None if x is None else missing.only(Features(x, Origin()), clustered).x
    truth = labels[0] if len(labels) > 1 else None
    if x is None:
        scores = xclust.evaluate(truth, labels[-1])
    else:
        scores = _scores_with_rows(x, truth, labels[-1], metric or "euclidean", reading.notes)
    mapping = xclust.match_labels(labels[0], labels[1]).mapping if len(labels) > 1 else {}
    Notes(reading.notes).say()
    if as_json:
        print(to_json({"mapping": mapping, "scores": scores}))
        return
    if mapping:
        terminal.print_mapping(named(mapping, classes))
        print()
    terminal.print_scores(scores, len(labels[0]))


def _clustered_rows(name: str, clusters: np.ndarray, reading: Reading) -> np.ndarray | None:
    """Which rows have a cluster, if some have the -1 that `--drop-missing` writes."""
    if clusters.dtype.kind != "i" or (clustered := clusters != missing.NO_CLUSTER).all():
        return None
    if reading.drop_missing:
        reading.notes.append(f"{name}: passed over {(~clustered).sum():,} of the rows, for cluster -1")
        return clustered
    if split_name(name)[0].name == "labels.csv" and not reading.exact_labels:
        raise InputError(
            f"{name} has cluster -1, which marks the rows that a fit passed over; to score it as a cluster, "
            "pass --exact-labels; to pass over those rows, pass --drop-missing"
        )
    return None


def _scores_with_rows(
    x: Any, truth: np.ndarray | None, clusters: np.ndarray, metric: str, notes: list[str]
) -> dict[str, float]:
    if not all_pairs_are_quick(x, notes):
        scores = quick_scores(x, truth, clusters, metric)
    elif metric in ("cosine", "correlation", "hamming"):  # as a sweep scores them
        check_finite(x, "the data")
        keys = check_scoring(x, truth, "all")
        (scores,) = score_candidates(x, [clusters], truth, keys, metric, Sampling.of(None, None))
    else:
        scores = xclust.evaluate(truth, clusters, x=x, scores="all", metric=check_metric(metric))
    if not scores:
        raise InputError("without true labels, scores need two clusters or more, and fewer than the rows")
    return scores
