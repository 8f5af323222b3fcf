"""Timing shared by the benchmarks: contenders take turns on one input, and the result is a ratio."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("XCLUST_DATA", Path(__file__).parents[2] / "shared" / "data"))
LONG_CALL = 5  # seconds: on a CPU, another run would say little more


@dataclass
class Row:
    """One workload's outcome. A peer whose time is None was not run."""

    workload: str
    seconds: float
    first_call: float
    peers: dict[str, float | None]
    checks: dict[str, Any] = field(default_factory=dict)


def python_call(*arguments: str) -> Callable[[], bytes]:
    """A call that runs a fresh interpreter and returns its output."""
    return lambda: subprocess.check_output([sys.executable, *arguments])


def race(
    workload: str,
    ours: Callable[[], Any],
    peers: dict[str, Callable[[], Any] | None],
    *,
    rounds: int = 3,
    rest: float = 0.25,
    wait: Callable[[], None] | None = None,
    long_call: float = LONG_CALL,
) -> tuple[Row, dict[str, Any]]:
    """The median time of each contender after a first call, and what each returned, ours as "xclust".

    `wait` blocks until the GPU is idle. On a CPU, a contender whose first is a `long_call` runs only once.
    """
    calls = {"xclust": ours} | {name: call for name, call in peers.items() if call is not None}
    answers: dict[str, Any] = {}

    def timed(name: str) -> float:
        if wait:
            wait()
        start = time.perf_counter()
        answers[name] = calls[name]()
        if wait:
            wait()
        return time.perf_counter() - start

    def turn(name: str, least_seconds: float) -> float:
        if wait is None:
            time.sleep(rest)  # lets the last contender's worker threads stop spinning
        seconds = [timed(name)]
        while sum(seconds) < least_seconds:
            seconds.append(timed(name))
        return statistics.median(seconds)

    first = {}
    for name in calls:
        try:
            first[name] = turn(name, 0)
        except Exception as error:  # a peer's failure must not cost the other figures
            if name == "xclust":
                raise
            print(f"{name} failed on {workload}: {error!r}", file=sys.stderr)
    repeated = [name for name in first if first[name] <= long_call or wait]
    # Taking turns spreads a machine's slow spells over all the contenders.
    turns = [{name: turn(name, 0.1) for name in repeated} for _ in range(rounds)]
    medians = first | {name: statistics.median(each[name] for each in turns) for name in repeated}
    row = Row(workload, medians["xclust"], first["xclust"], {name: medians.get(name) for name in peers})
    return row, answers
