"""`xclust sweep`."""

import sys
from typing import Any

import xclust
from xclust._cli import missing, terminal
from xclust._cli.inputs import Request
from xclust._cli.jobs.shared import Notes, all_pairs_are_quick, quick_keys, read_for_fit
from xclust._cli.outputs import Outputs
from xclust._cli.readers.base import InputError, listing, require
from xclust._cli.summary import to_json
from xclust._kmeans.options import INIT_METHODS


@missing.naming_the_flag()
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
    read, _ = read_for_fit(request, ks, options, standardize)
    x, truth = read.features.x, read.truth
    quick = all_pairs_are_quick(x, notes.lines)
    notes.say(early=True)
    scores: Any = None if quick else quick_keys(truth)
    swept = xclust.sweep_k(x, ks, labels_true=truth, scores=scores, progress=sys.stderr.isatty(), **options)
    if unfinished := [k for k, result in swept.results.items() if not result.converged]:
        notes.lines.append(f"not converged within --max-iter: k = {listing(unfinished)}")
    if outputs.report:
        from xclust._cli.report import render_sweep

        notes.wrote(outputs.write({}, render_sweep(request.name, swept, read, standardize).encode()))
    notes.say()
    if as_json:
        print(to_json({"rows": [row | {"converged": row["k"] not in unfinished} for row in swept.rows]}))
    else:
        terminal.print_sweep(swept.rows)
