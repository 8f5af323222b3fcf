"""Data beyond memory: mapped files' speed and private memory, and two ranks against one.

The files go in the temporary directory (`TMPDIR`), which needs 17 GB free on a disk.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import xclust
from benchmarks import data
from benchmarks.timing import Row, race
from xclust._cli import main

K, ITERATIONS = 1024, 5
STATUS = Path("/proc/self/status")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def in_processes(job: str, path: Path, count: int = 1, **environment: str) -> list[dict[str, Any]]:
    """What the function `job` of this module returns in each of `count` fresh processes."""
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.large", job, str(path), str(rank), str(count)],
            cwd=Path(__file__).parents[1],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
        )
        for rank in range(count)
    ]
    return [json.loads(process.communicate()[0].splitlines()[-1]) for process in processes]


def streaming_row(folder: Path) -> Row:
    x = data.embeddings(1_000_000, 128)
    np.save(folder / "x.npy", x)
    file, options = (
        np.load(folder / "x.npy", mmap_mode="r"),
        {"init": x[:K], "max_iter": ITERATIONS, "tol": 0},
    )
    row, answers = race(
        f"Mapped file in the page cache, 1,000,000×128, k={K:,}, {ITERATIONS} iterations",
        lambda: xclust.kmeans(file, K, **options).labels,
        {"xclust in memory": lambda: xclust.kmeans(x, K, **options).labels},
    )
    row.checks["labels that differ"] = int(np.sum(answers["xclust"] != answers["xclust in memory"]))
    return row


def fit_shard(path: Path, rank: int, size: int) -> dict[str, Any]:
    from torch import distributed

    store = distributed.FileStore(str(path.with_name(f"store-{size}")), size)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    x, seconds = np.load(path), []
    shard, options = np.array_split(x, size)[rank], {"init": x[:K], "max_iter": 2 * ITERATIONS, "tol": 0}
    for _ in range(4):
        distributed.barrier()
        start = time.perf_counter()
        result = xclust.kmeans(shard, K, process_group=distributed.group.WORLD, **options)
        seconds.append(time.perf_counter() - start)
    distributed.destroy_process_group()
    return {"first": seconds[0], "seconds": statistics.median(seconds[1:]), "inertia": result.inertia}


def ranks_row(folder: Path) -> Row:
    np.save(folder / "x.npy", data.embeddings(200_000, 128))
    environment = ONE_THREAD | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    one, two = (in_processes("fit_shard", folder / "x.npy", size, **environment)[0] for size in (1, 2))
    return Row(
        f"Two single-threaded ranks, 200,000×128, k={K:,}, {2 * ITERATIONS} iterations",
        two["seconds"],
        two["first"],
        {"one rank": one["seconds"]},
        {"relative difference in inertia": abs(two["inertia"] / one["inertia"] - 1)},
    )


def private_bytes() -> int:
    """This process's memory that no file backs."""
    fields = dict(line.split(":", 1) for line in STATUS.read_text().splitlines())
    return 1024 * sum(int(fields[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap"))


def watched(fit: Callable[[], Any]) -> dict[str, Any]:
    readings, done = [private_bytes()], threading.Event()

    def watch() -> None:  # the kernel keeps a peak only for the total, which counts the file's pages
        while not done.wait(0.005):
            readings.append(private_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    fit()
    done.set()
    return {"seconds": time.perf_counter() - start, "peak": max(readings)}


def fit_files(path: Path, rank: int, size: int) -> dict[str, Any]:
    parts = [np.load(file, mmap_mode="r") for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    x = parts if path.is_dir() else parts[0]
    return watched(lambda: xclust.kmeans(x, 100, init="k-means++", n_init=1, max_iter=5, random_state=0))


def fit_by_command(path: Path, rank: int, size: int) -> dict[str, Any]:
    flags = ["-k", "100", "--init", "k-means++", "--n-init", "1", "--max-iter", "5", "--seed", "0", "--json"]
    return watched(lambda: main(["fit", str(path), *flags]))


def memory_rows(folder: Path) -> Iterator[Row]:
    piece, count = data.embeddings(40_800, 768), 64
    file = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (count * len(piece), 768))
    (folder / "shards").mkdir()
    for index, part in enumerate(np.split(file, count)):
        part[...] = piece + np.float32(1e-4 * index)
        np.save(folder / "shards" / f"part-{index:02}.npy", part)
    file.flush()
    os.sync()
    for caller, job in {"Python": "fit_files", "the command": "fit_by_command"}.items():
        # The second run of each has its files in the page cache.
        one, shards = (
            [in_processes(job, folder / name)[0] for _ in range(2)] for name in ("x.npy", "shards")
        )
        yield Row(
            f"{count} shards, {file.nbytes / 1e9:.1f} GB: {len(file):,}×768, k=100, from {caller}",
            shards[1]["seconds"],
            shards[0]["seconds"],
            {"one mapped file": one[1]["seconds"]},
            {"peak private GB": shards[1]["peak"] / 1e9, "for one file": one[1]["peak"] / 1e9},
        )


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        yield streaming_row(folder)
        if find_spec("torch"):
            yield ranks_row(folder)
        if STATUS.exists() and shutil.disk_usage(folder).free > 17e9:
            yield from memory_rows(folder)


if __name__ == "__main__":
    job, path, rank, size = sys.argv[1:]
    print(json.dumps(globals()[job](Path(path), int(rank), int(size))))
