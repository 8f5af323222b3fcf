"""`python -m benchmarks cpu` or `gpu`: print a table of ratios, and save it with its JSON."""

import argparse
import json
import os
import platform
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from benchmarks.timing import Row
from xclust._kernels.dispatch import fill_cache

SUITES = {
    "cpu": {
        "first-call": "first_call.rows",
        "kmeans": "kmeans_cpu.rows",
        "portable": "kmeans_cpu.portable_rows",
        "tables": "codebooks.table_rows",
        "lopsided": "codebooks.lopsided_rows",
        "search": "codebooks.search_rows",
        "huge": "codebooks.huge_rows",
        "batches": "batches.cpu_rows",
        "streams": "streams.rows",
        "bounds": "constraints.rows",
        "bounds-large": "constraints.large_rows",
        "sparse": "sparse.rows",
        "sparse-memory": "sparse.memory_rows",
        "cliffs": "cliffs.rows",
        "shapes": "kmeans_cpu.shape_rows",
        "scaling": "kmeans_cpu.scaling_rows",
        "quality": "quality.default_rows",
        "refine": "quality.other_rows",
        "large": "large.rows",
        "scores": "scores.cpu_rows",
        "command": "command.cpu_rows",
    },
    "gpu": {
        "headline": "kmeans_gpu.headline_rows",
        "streaming": "kmeans_gpu.streaming_rows",
        "workloads": "kmeans_gpu.other_rows",
        "batches": "batches.gpu_rows",
        "codebooks": "codebooks_gpu.rows",
        "scores": "scores.gpu_rows",
        "tiles": "tiles.rows",
    },
}
LIBRARIES = (
    *("numpy", "numba", "torch", "triton", "cupy", "scikit-learn", "torchmetrics"),
    *("faiss", "superkmeans", "k-means-constrained", "flash", "cuml", "vector-quantize"),
    *("bkmeans", "xclust"),
)


def machine(target: str) -> dict[str, str]:
    cpu = Path("/proc/cpuinfo")
    lines = cpu.read_text().splitlines() if cpu.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found = {"processor": f"{os.cpu_count()} × {names[0] if names else platform.processor()}"}
    if target == "gpu":
        found["GPU"] = import_module("torch").cuda.get_device_name()
    versions = {d.name: d.version for d in metadata.distributions() if d.name.startswith(LIBRARIES)}
    return found | {"Python": platform.python_version()} | dict(sorted(versions.items()))


def table_line(row: Row) -> str:
    peers = [
        f"{name} not run" if seconds is None else f"{name} {seconds / row.seconds:.3g}×"
        for name, seconds in row.peers.items()
    ]
    checks = [f"{name} {f'{v:.5g}' if isinstance(v, float) else v}" for name, v in row.checks.items()]
    cells = (row.workload, f"{row.seconds:.3g}", f"{row.first_call:.3g}", "; ".join(peers), "; ".join(checks))
    return f"| {' | '.join(cells)} |"


def run(target: str, suites: list[str], toy: bool) -> Iterator[Row]:
    if target == "cpu" and find_spec("numba"):
        fill_cache()  # figures are warm unless they say otherwise
    for suite in suites:
        module, function = SUITES[target][suite].split(".")
        rows = getattr(import_module(f"benchmarks.{module}"), function)
        yield from rows(toy) if target == "gpu" else rows()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=SUITES)
    parser.add_argument("suites", nargs="*", help="default: all of the target's")
    parser.add_argument("--toy", action="store_true", help="gpu: sizes that a rehearsed GPU can take")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES[options.target]):
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(SUITES[options.target])}")
    if options.target == "gpu" and not import_module("torch").cuda.is_available():
        parser.error("there is no CUDA device; `benchmarks/gpu.sh DIR --rehearse` needs none")
    described, rows = machine(options.target), []
    lines = [
        ", ".join(f"{name} {value}" for name, value in described.items()) + "\n",
        "| Workload | Seconds | First call | Peer's time over ours | Checks |",
        "| --- | --- | --- | --- | --- |",
    ]
    print(*lines, sep="\n")
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / "-".join([options.target, *options.suites])
    for row in run(options.target, options.suites or list(SUITES[options.target]), options.toy):
        rows.append(asdict(row))
        lines.append(table_line(row))
        print(lines[-1], flush=True)
        # Saved after each row, so that a run that is stopped keeps what it measured.
        report = json.dumps({"machine": described, "rows": rows}, indent=1, default=lambda v: v.item())
        stem.with_suffix(".json").write_text(report, "utf-8")
        stem.with_suffix(".md").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
