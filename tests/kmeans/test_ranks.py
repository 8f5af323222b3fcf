"""k-means over real gloo processes on loopback. Three start once, and run every job in groups of 2 and 3."""

import os
import pickle
import re
import subprocess
import sys
import warnings
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xclust
from tests.kmeans.support import (
    assert_nearest,
    blobs,
    distances,
    mapped,
    mixture,
    naive_lloyd,
    same_partition,
)
from xclust._backends import to_host

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

X = mixture(900, 6, 7, spread=0.8)
X = X[np.argsort(X[:, 0])]  # no shard is a fair sample
START, WEIGHTS = X[50::130], np.arange(900.0) % 4 * (np.arange(900) > 200)
PINS = np.where(np.arange(900) < 200, np.arange(900) % 3 - 1, -1)  # the last rank has none
BLOBS, PLANTED = blobs([0, 10, 20, 30, 40], m=1800, d=2)  # sorted by class, and enough to be sampled from
CUTS = {"two": [0, 0.5, 1], "three uneven": [0, 0.002, 0.3, 1], "three, the first empty": [0, 0, 0.6, 1]}
KERNELS = ["portable", "fused"] if find_spec("numba") else ["portable"]
LAYOUTS = sorted({*zip(CUTS, [KERNELS[-1], "portable", "portable"], strict=True), ([*CUTS][2], KERNELS[-1])})


class Rank:
    """One process's part in a layout of shards."""

    def __init__(self, group, cuts, folder):
        self.group, self.cuts, self.folder = group, cuts, folder
        self.index, self.is_last = group.rank(), group.rank() == group.size() - 1

    def own(self, array):
        start, stop = (round(cut * len(array)) for cut in self.cuts[self.index : self.index + 2])
        return array[start:stop]

    def kmeans(self, x=X, k=7, convert=np.asarray, **options):
        for name in options.keys() & {"sample_weight", "pinned"}:
            options[name] = self.own(options[name])
        return xclust.kmeans(convert(self.own(x)), k, process_group=self.group, **{"tol": 0} | options)


def streamed(rank):
    folder = rank.folder / f"{rank.index}"
    folder.mkdir(exist_ok=True)
    with patch("xclust._data.residency.STREAMED_BLOCK", 600), patch("xclust._data.transfer.MAPPED_BUDGET", 0):
        return rank.kmeans(init=START, convert=lambda x: mapped(x, folder) if len(x) else x)


def mixed_kernels(rank):
    with xclust.use_kernels(KERNELS[-1] if rank.is_last else "portable"):
        return rank.kmeans(init=START)


def resumed(rank):
    states = []
    rank.kmeans(init=START, max_iter=3, callback=states.append if rank.is_last else None)
    checkpoint = [states[-1].centers if states else None]
    torch.distributed.broadcast_object_list(checkpoint, rank.group.size() - 1, rank.group)
    return rank.kmeans(init=checkpoint[0])


def traffic(rank):
    """The elements in each collective of one more iteration."""
    counts = []
    for max_iter in (3, 4):
        with (
            patch("torch.distributed.all_reduce", wraps=torch.distributed.all_reduce) as sums,
            patch(
                "torch.distributed.all_gather_object", wraps=torch.distributed.all_gather_object
            ) as gathers,
        ):
            rank.kmeans(init=np.stack([START, START + 0.1]), max_iter=max_iter)
        counts.append([sums.call_count + gathers.call_count, sum(c.args[0].numel() for c in sums.mock_calls)])
    return np.subtract(counts[1], counts[0])


def spoiled(value):
    x = X.copy()
    x[-1] = value
    return x


FROM_START = {
    "numpy": lambda rank: rank.kmeans(init=START),
    "torch": lambda rank: rank.kmeans(init=START, convert=torch.tensor),
    "sparse": lambda rank: rank.kmeans(init=START, convert=sparse.csr_array),
    "streamed": streamed,
    "mixed kernels": mixed_kernels,
    "resumed": resumed,
}
REFUSED = {
    "nan": (lambda rank: rank.kmeans(spoiled(np.nan)), "on rank {last}: x has NaN or infinity in row"),
    "zero row": (lambda rank: rank.kmeans(spoiled(0), metric="cosine"), "on rank {last}: row .* zero length"),
    "width": (lambda rank: rank.kmeans(X[:, rank.is_last :]), "columns of x is 5 on rank {last} but 6"),
    "columns": (
        lambda rank: rank.kmeans(
            convert=lambda x: pd.DataFrame(x, columns=sorted("abcdef", reverse=rank.is_last))
        ),
        "columns of x have other names, or another order",
    ),
    "k": (lambda rank: rank.kmeans(k=7 + rank.is_last), "n_clusters is 8 on rank {last} but 7"),
    "1-D": (lambda rank: rank.kmeans(X[:, 0] if rank.is_last else X), "on rank {last}: x must be 2-D"),
    "dtype": (
        lambda rank: rank.kmeans(np.float64(X) if rank.is_last else X),
        "precision of x is float64 on rank {last}",
    ),
    "tol": (lambda rank: rank.kmeans(tol=rank.is_last / 8), "tol is 0.125 on rank {last}"),
    "train_size": (lambda rank: rank.kmeans(train_size=50 + rank.is_last), "train_size is 51 on rank {last}"),
    "starts": (lambda rank: rank.kmeans(init=START + rank.is_last), "on rank {last}: init differs"),
    "starts in another order": (
        lambda rank: rank.kmeans(init=START[::-1] if rank.is_last else START),
        "on rank {last}: init differs",
    ),
    "nan start": (
        lambda rank: rank.kmeans(init=START * (np.nan if rank.is_last else 1)),
        "on rank {last}: init has NaN",
    ),
    "weights": (
        lambda rank: rank.kmeans(sample_weight=899 - np.arange(1, 901)),
        "on rank {last}: sample_weight",
    ),
    "device": (
        lambda rank: rank.kmeans(device="abacus" if rank.is_last else None),
        "on rank {last}: device=",
    ),
    "too few rows": (lambda rank: rank.kmeans(X[:5]), "n_clusters=7 is more than the n_samples=5"),
    "no rows": (lambda rank: rank.kmeans(X[:0]), "n_clusters=7 is more than the n_samples=0"),
    "refine": (lambda rank: rank.kmeans(refine=True), "refine=True does not work with process_group"),
    "bounds": (lambda rank: rank.kmeans(size_max=900), "size_max cannot be combined with process_group"),
    "cityblock": (
        lambda rank: rank.kmeans(metric="cityblock"),
        "metric='cityblock' does not work with process",
    ),
}
JOBS = (
    FROM_START
    | {name: job for name, (job, _) in REFUSED.items()}
    | {
        "weighted": lambda rank: rank.kmeans(init=START, sample_weight=WEIGHTS + 1),
        "zero weights": lambda rank: rank.kmeans(n_init=2, sample_weight=WEIGHTS, random_state=1),
        "cosine": lambda rank: rank.kmeans(init=START, metric="cosine"),
        "correlation": lambda rank: rank.kmeans(init=START, metric="correlation"),
        "hamming": lambda rank: rank.kmeans(X > 0, 2, init=np.eye(6)[:2], metric="hamming"),
        "early stop": lambda rank: rank.kmeans(init=START, tol=1e-2),
        "k-means++": lambda rank: rank.kmeans(n_init=2, init="k-means++", random_state=1),
        "merge": lambda rank: rank.kmeans(n_init=2, init="merge", random_state=1, train_size=300),
        "labels": lambda rank: rank.kmeans(init=rank.own(PINS), random_state=1),
        "random": lambda rank: rank.kmeans(n_init=2, init="random", random_state=1),
        "sampled": lambda rank: rank.kmeans(n_init=2, random_state=1, train_size=90, sample_weight=WEIGHTS),
        "pinned": lambda rank: rank.kmeans(n_init=2, random_state=1, pinned=PINS, max_iter=4),
        "tree": lambda rank: rank.kmeans(n_init=2, init="tree", random_state=1, max_iter=0),
        "unseeded": lambda rank: rank.kmeans(BLOBS, 5, n_init=1),
        "repair": lambda rank: rank.kmeans(BLOBS, 5, init=np.repeat([[0], [10], [20], [30], [900]], 2, 1)),
        "duplicates": lambda rank: rank.kmeans(np.repeat([[5], [6], [9]], 20, axis=0), 5, n_init=2),
        "traffic": traffic,
    }
)


def join(folder, rank, size, timeout):
    store = torch.distributed.FileStore(str(folder / "store"), size)
    torch.distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=timeout)
    )


def run_jobs(rank, folder):
    warnings.filterwarnings("ignore", ".*clusters are empty")
    join(folder, rank, 3, 120)
    groups, found = {2: torch.distributed.new_group([0, 1]), 3: torch.distributed.group.WORLD}, {}
    for layout, kernels in LAYOUTS:
        if rank < len(cuts := CUTS[layout]) - 1:
            for name, job in JOBS.items():
                try:
                    with xclust.use_kernels(kernels):
                        found[layout, kernels, name] = job(Rank(groups[len(cuts) - 1], cuts, folder))
                except ValueError as error:
                    found[layout, kernels, name] = error
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(found))
    # Last, as it breaks the group: one rank is killed in the middle of a fit.
    die = (lambda state: os.kill(os.getpid(), 9)) if rank == 1 else None
    try:
        Rank(groups[3], CUTS["three uneven"], folder).kmeans(init=START, callback=die)
    except RuntimeError:
        os._exit(42)


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """What each rank found, and its exit status."""
    folder = tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.kmeans.test_ranks", str(rank), str(folder)],
            cwd=Path(__file__).parents[2],
            env=environment,
        )
        for rank in range(3)
    ]
    try:
        statuses = [process.wait(400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(3)], statuses


@pytest.fixture(params=LAYOUTS, ids=", ".join)
def outcomes(request, launched):
    """A job's outcome on each rank."""
    return lambda name: [found[key] for found in launched[0] if (key := (*request.param, name)) in found]


def whole(results):
    """All the labels, and a result whose other parts every rank has bit for bit."""
    first = results[0]
    for result in results:
        assert isinstance(result, xclust.KMeansResult), result
        assert (result.inertia, result.n_iter) == (first.inertia, first.n_iter)
        for name in ("replicate_centers", "replicate_inertia", "sizes", "cluster_inertia"):
            np.testing.assert_array_equal(to_host(getattr(result, name)), to_host(getattr(first, name)))
    labels = np.concatenate([to_host(result.labels) for result in results])
    assert labels.dtype == np.int64
    np.testing.assert_array_equal(to_host(first.sizes), np.bincount(labels, minlength=len(first.sizes)))
    return labels, first


@pytest.mark.parametrize(
    ("job", "naive"),
    [
        *((job, (X, START)) for job in FROM_START),
        ("weighted", (X, START, "euclidean", WEIGHTS + 1)),
        ("cosine", (X, START, "cosine")),
        ("correlation", (X, START, "correlation")),
        ("hamming", (X > 0, np.eye(6)[:2], "hamming")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shards_give_the_naive_answer(outcomes, job, naive):
    labels, result = whole(outcomes(job))
    expected, centers, inertia, _ = naive_lloyd(*naive)
    np.testing.assert_array_equal(labels, expected)
    np.testing.assert_allclose(to_host(result.centers), centers, atol=1e-6, rtol=0)
    assert result.inertia == pytest.approx(inertia, rel=1e-6)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("early stop", {"init": START, "tol": 1e-2}),
        ("k-means++", {"init": "k-means++"}),
        ("merge", {"init": "merge", "train_size": 300}),
        ("labels", {"init": PINS}),
        ("random", {"init": "random"}),
        ("zero weights", {"sample_weight": WEIGHTS}),
        ("sampled", {"train_size": 90, "sample_weight": WEIGHTS}),
        ("pinned", {"pinned": PINS, "max_iter": 4}),
        ("tree", {"init": "tree", "max_iter": 0}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shards_seed_and_stop_as_one_process_does(outcomes, job, options):
    labels, result = whole(outcomes(job))
    alone = xclust.kmeans(X, 7, **{"n_init": 2, "tol": 0, "random_state": 1} | options)
    np.testing.assert_array_equal(labels, alone.labels)
    np.testing.assert_allclose(result.replicate_inertia, alone.replicate_inertia, rtol=1e-6)
    assert result.n_iter == alone.n_iter
    free = options.get("pinned", np.full(len(X), -1)) < 0
    assert_nearest(X[free], result.centers, labels[free])


@pytest.mark.parametrize("job", ["unseeded", "repair"])
def test_seeding_and_repair_reach_every_shard(outcomes, job):
    labels, result = whole(outcomes(job))
    assert same_partition(labels, PLANTED)
    assert result.inertia == pytest.approx(distances(BLOBS, result.centers).min(axis=1).sum())


def test_too_few_distinct_rows_end_the_fit_on_every_rank(outcomes):
    _, result = whole(outcomes("duplicates"))
    assert (result.inertia, result.converged) == (0, True)


def test_an_iteration_is_one_collective_of_the_sums(outcomes):
    for collectives, elements in outcomes("traffic"):
        assert collectives == 1
        assert 2 * 7 * 6 <= elements <= 2 * 7 * (6 + 2)


@pytest.mark.parametrize("job", REFUSED)
def test_bad_input_on_one_rank_raises_on_all(outcomes, job):
    errors = outcomes(job)
    assert len(errors) > 1
    for error in errors:
        assert isinstance(error, ValueError)
        assert re.search(REFUSED[job][1].format(last=len(errors) - 1), str(error)), error


def test_the_others_raise_when_a_rank_is_killed(launched):
    assert launched[1] == [42, -9, 42]


if __name__ == "__main__":
    run_jobs(int(sys.argv[1]), Path(sys.argv[2]))
