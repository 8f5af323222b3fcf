"""Fills Triton's disk cache for the GPU benchmarks on every core, where a first call would use one."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks import tiles
from benchmarks.kmeans_gpu import WORKLOADS, fixed_fit, loaded, starting_rows


def _warm(name: str, variant: str, toy: bool) -> None:
    for x, workload in loaded([name], toy):
        if variant in tiles.VARIANTS:
            tiles.variants_of(x, workload)[variant]()
        else:
            x = x.to(getattr(torch, variant))
            fixed_fit(x, workload, starting_rows(x, workload))
    torch.cuda.empty_cache()


def main(toy: bool) -> None:
    jobs = [(name, dtype, toy) for dtype in ("float32", "float16") for name in WORKLOADS]
    jobs += [(name, variant, toy) for variant, (names, _) in tiles.VARIANTS.items() for name in names]
    # Forked before anything has touched the GPU.
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), multiprocessing.get_context("fork")) as pool:
        list(pool.map(_warm, *zip(*jobs, strict=True)))
    print(f"{len(jobs)} jobs compiled")


if __name__ == "__main__":
    main("--toy" in sys.argv)
