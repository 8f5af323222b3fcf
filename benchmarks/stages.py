"""Checks and benchmarks on a GPU in ten minutes, the most valuable first. It needs no network.

Each stage is a process with a time limit. As it ends, it adds to report.md, log.txt and figures.jsonl in DIR.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks import carry

BUDGET = 570  # seconds: ten minutes, less the time to start and to stop
_KERNEL_TESTS = [
    "tests/kernels",
    "tests/gpu",
    *(f"tests/kmeans/{name}" for name in ("test_hard_cases.py", "batch", "codebook")),
]
_MAIN_TESTS = [
    "tests/gpu/test_main_job.py",
    "tests/kmeans/lloyd/test_lloyd.py::test_iris_from_its_first_rows",
]
_TOY_TESTS = ["tests/kernels/counts/test_counts.py", "tests/gpu/test_libraries.py"]


class Stage(NamedTuple):
    seconds: float
    arguments: list[str]  # of `python -m`
    needs: str = "torch"


def all_stages(rehearse: bool, scratch: Path) -> dict[str, Stage]:
    toy = ["--toy"] * rehearse

    def tests(backends: list[str], *selection: str, parallel: bool = True) -> list[str]:
        names = ",".join("rehearsed-" * rehearse + name for name in backends)
        options = ["-q", "-rf", "--tb=short", "--require-gpu", "--backend-tests-only", "-pno:cacheprovider"]
        processes = ["--numprocesses=auto", "--maxprocesses=16", "--dist=worksteal"] * parallel
        return ["pytest", f"--backends={names}", *options, *processes, *selection]

    def figures(*suites: str) -> list[str]:
        return ["benchmarks", "gpu", *suites, f"--out={scratch}", *toy]

    fused = ["cuda-fused", *["cupy-fused"] * bool(find_spec("cupy"))]
    kernels = [
        *(_TOY_TESTS if rehearse else _KERNEL_TESTS),
        "-k",
        "not (nccl or without_a_build or main_job)",
    ]
    return {
        # These three end within three minutes.
        "check": Stage(50, ["benchmarks.check_gpu"]),
        "main": Stage(35, tests(["cuda", *fused], *_MAIN_TESTS, "-rfP")),
        "headline": Stage(90, figures("headline")),
        "kernels": Stage(70, tests(["cuda", "cuda-fused"], *kernels)),
        "compile": Stage(30, ["benchmarks.warm", *toy]),
        "peers": Stage(75, figures("workloads")),
        "cupy": Stage(55, tests(["cupy", "cupy-fused"], *kernels), needs="cupy"),
        "streaming": Stage(25, tests(fused, "tests/data/test_device.py", "-k", "stream or budget")),
        "nccl": Stage(
            20, tests(fused, "tests/data/test_device.py", "tests/gpu", "-k", "nccl", parallel=False)
        ),
        "batches": Stage(35, figures("batches", "codebooks")),
        "scores": Stage(30, figures("scores", "streaming")),
        "tiles": Stage(20, figures("tiles")),
        "rest": Stage(30, tests(["cuda-fused"], *(_TOY_TESTS if rehearse else ["tests"]), "-k", "not nccl")),
    }


def run_within(command: list[str], seconds: float, log: Path) -> str:
    """Run a command, whose output is added to `log`, and say how it ended."""
    with log.open("a") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        return "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "STOPPED at its time limit"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.wait()


def _record(name: str, outcome: str, output: str, out: Path, scratch: Path) -> None:
    shown = output.splitlines()[-50:]
    with (out / "report.md").open("a", encoding="utf-8") as report:
        print(f"## {name}: {outcome}\n\n```", *shown, "```\n", sep="\n", file=report)
    with (out / "figures.jsonl").open("a", encoding="utf-8") as lines:
        for path in scratch.glob("gpu-*.json"):
            with suppress(json.JSONDecodeError):  # stopped in mid-write: the log has the same rows
                print(json.dumps({"stage": name} | json.loads(path.read_text("utf-8"))), file=lines)
            path.unlink()
    print(f"{name}: {outcome}", flush=True)


def run_stages(stages: dict[str, Stage], python: list[str], budget: float, out: Path, scratch: Path) -> bool:
    """Whether all passed. The stages to come share the time that is left, in proportion to their limits."""
    deadline, log, passed = time.monotonic() + budget, out / "log.txt", True
    to_come = sum(stage.seconds for stage in stages.values())
    for name, stage in stages.items():
        start, read = time.monotonic(), log.stat().st_size if log.exists() else 0
        seconds, to_come = (deadline - start) * stage.seconds / to_come, to_come - stage.seconds
        if not find_spec(stage.needs):
            _record(name, f"not run, as {stage.needs} is not installed", "", out, scratch)
        else:
            outcome = run_within(python + stage.arguments, seconds, log)
            passed &= outcome == "passed"
            output = log.read_bytes()[read:].decode(errors="replace")
            _record(name, f"{outcome}, {time.monotonic() - start:.0f} s", output, out, scratch)
    return passed


def main() -> int:
    names = list(all_stages(False, Path()))
    parser = argparse.ArgumentParser("benchmarks/gpu.sh", description=__doc__)
    parser.add_argument("out", metavar="DIR", type=Path, nargs="?")
    parser.add_argument("stages", metavar="STAGE", nargs="*", help=f"default: {' '.join(names)}")
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, at toy sizes")
    parser.add_argument("--gather", action="store_true", help="fetch into .carry/ what a bare machine lacks")
    options = parser.parse_args()
    if options.gather:
        carry.gather()
        return 0
    if options.out is None or set(options.stages) - set(names):
        parser.error(f"pass a directory, and any of these stages: {' '.join(names)}")
    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(carry.ROOT)
    os.environ["PYTHONUNBUFFERED"] = "1"  # a stage that is stopped keeps what it has printed
    with tempfile.TemporaryDirectory() as scratch:
        carry.unpack(Path(scratch, "site"))
        stages = all_stages(options.rehearse, Path(scratch))
        python = [sys.executable, "-m", *["tests.rehearsal"] * options.rehearse]
        chosen = {name: stages[name] for name in options.stages or names}
        return int(
            not run_stages(chosen, python, BUDGET * (5 if options.rehearse else 1), out, Path(scratch))
        )


if __name__ == "__main__":
    sys.exit(main())
