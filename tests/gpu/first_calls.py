"""`python -m tests.gpu.first_calls BACKEND FILE` makes each documented GPU call as the first of a process.

The processes are forked once everything is imported, and before anything has touched a GPU.
"""

import multiprocessing
import os
import pickle
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

import xclust
from tests import rehearsal
from tests.backends import BACKENDS
from tests.kmeans.support import mixture
from tests.rehearsal import gpus
from xclust._backends import as_array, to_host
from xclust._kernels.dispatch import paths_taken

X, CLASSES = mixture(160, 12, 4, spread=0.6), np.arange(160) % 4
FIT = {"n_init": 2, "max_iter": 2, "random_state": 0}


def sharded(a, device):
    """The script in the manual, on one rank."""
    if device is None:
        return xclust.kmeans(X, 4, **FIT).labels
    distributed = import_module("torch.distributed")
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        return xclust.kmeans(X, 4, device=device, process_group=distributed.group.WORLD, **FIT).labels
    finally:
        distributed.destroy_process_group()


def metric(name, first, *arguments, **options):
    def call(a, device):
        made = getattr(xclust.torch, name)(*arguments, **options)
        made.update(a(first), a(CLASSES))
        return made.compute()["nmi"]

    return call


# Each takes a function that puts an array on the GPU, and a value for `device=`.
CALLS = {
    "kmeans": lambda a, _: xclust.kmeans(a(X), 4, **FIT).labels,
    "device": lambda _, device: xclust.kmeans(X, 4, device=device, **FIT).labels,
    "process_group": sharded,
    "train_size": lambda a, _: xclust.kmeans(a(X), 4, train_size=80, **FIT).labels,
    "tree": lambda a, _: xclust.kmeans(a(X), 4, init="tree", max_iter=2, random_state=0).labels,
    "size_max": lambda a, _: xclust.kmeans(a(X), 4, size_max=40, **FIT).labels,
    "partial_fit": lambda a, _: xclust.KMeans(4, **FIT).partial_fit(a(X)).cluster_centers_,
    "kmeans_batch": lambda a, _: xclust.kmeans_batch(a(X.reshape(2, 80, 12)), 4, **FIT).labels,
    "predict": lambda _, device: xclust.KMeansResult.from_centers(X[:4]).predict(X, device=device),
    "search": lambda a, _: xclust.KMeansResult.from_centers(X[:4]).search(a(X), 2)[1],
    "sweep_k": lambda a, _: xclust.sweep_k(a(X), [4], **FIT).rows[0]["silhouette"],
    "evaluate": lambda a, _: list(xclust.evaluate(a(CLASSES), a(np.arange(160) % 6), x=a(X)).values()),
    "ClusteringScores": metric("ClusteringScores", np.arange(160) % 6),
    "KMeansProbe": metric("KMeansProbe", X, 4, **FIT),
}


def answer(name, a=np.asarray, device=None):
    return to_host(as_array(CALLS[name](a, device)))


def _first(backend, name, capability):
    warnings.simplefilter("error")  # leaving the fused path warns
    gpus.CAPABILITY = capability
    device = import_module("cupy").cuda.Device() if backend.library == "cupy" else "cuda"
    with paths_taken() as taken:
        return answer(name, backend.asarray, device), set(taken)


def in_a_new_process(*job):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        future = process.submit(_first, *job)
    return future.exception() or future.result()


def main(backend, path):
    if backend.rehearsed:
        rehearsal.install()
    import_module("xclust.torch")
    import_module("triton.runtime.cache").triton_key()  # it hashes all of Triton, once for every process
    # CuPy has the same kernels, so it takes only each way by which arrays reach them.
    names = CALLS if backend.library == "torch" else ("kmeans", "process_group", "evaluate")
    found = {name: in_a_new_process(backend, name, gpus.CAPABILITY) for name in names}
    if backend.rehearsed:
        found |= {
            f"{name} on a T4": in_a_new_process(backend, name, 75) for name in ("process_group", "sweep_k")
        }
    path.write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(BACKENDS[sys.argv[1]], Path(sys.argv[2]))
