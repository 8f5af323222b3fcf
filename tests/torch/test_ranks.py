"""Scores over three real gloo processes on loopback. They start once, and each runs every job."""

import os
import pickle
import subprocess
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xclust
from tests.metrics import definitions

torch = pytest.importorskip("torch")
pytest.importorskip("torchmetrics")
pytestmark = pytest.mark.slow

X, CLUSTERS = definitions.blobs(5000 + np.arange(5), m=20, sd=0.4, d=3)
CLASSES = np.where(np.arange(100) % 3, CLUSTERS, np.arange(100) % 7)
SHARDS = [slice(0, 0), slice(0, 30), slice(30, 100)]  # empty, uneven and sorted by cluster


def floats(scores):
    return {key: float(value) for key, value in scores.items()}


def sharded(rank, true=CLASSES, pred=CLUSTERS, x=X, convert=np.asarray, **options):
    true, pred, x = (convert(array[SHARDS[rank]]) for array in (true, pred, x))
    return xclust.evaluate(true, pred, x=x, process_group=torch.distributed.group.WORLD, **options)


def fed(metric, rank, first):
    for rows in torch.arange(100)[SHARDS[rank]].split(16) if rank else ():
        metric(torch.tensor(first)[rows], torch.tensor(CLASSES)[rows])
    return metric


def streamed(rank):
    metric = fed(xclust.torch.ClusteringScores(ignore_index=6), rank, CLUSTERS)
    metric.compute()
    if rank == 1:
        metric.update([9], [6])  # the other ranks have nothing new, and must still take part
    return floats(metric.compute()), metric.matching().mapping, metric.contingency().counts.tolist()


def one_rank_with_rows(rank):
    metric, i = xclust.torch.ClusteringScores("ari"), torch.arange(12)
    if rank == 0:
        metric.update(i % 3 * (i > 2), i % 3)
    return float(metric.compute())


def per_sample(rank):
    metric = xclust.torch.ClusteringScores(["ari", "mbo"], [4, 5], per_sample=True, background=0)
    true, pred = (labels[[slice(0), slice(1), slice(1, None)][rank]] for labels in definitions.masks())
    if rank:
        metric.update(pred, true)
    metric.compute()
    return floats(metric.compute())


def probe_of_two_widths(rank):
    probe = xclust.torch.KMeansProbe(2)
    probe.update(torch.ones(4, 2 + rank // 2), torch.arange(4))
    return probe.compute()


JOBS = {
    "numpy": lambda rank: sharded(rank, ignore_index=6),
    "torch": lambda rank: sharded(rank, convert=torch.tensor, ignore_index=6),
    "text": lambda rank: sharded(rank, CLASSES.astype(str), (10**CLUSTERS).astype(str), ignore_index="6"),
    "one cluster": lambda rank: sharded(rank, pred=np.zeros(100)),
    "no spread": lambda rank: sharded(rank, x=CLUSTERS[:, None] / 10, scores="calinski_harabasz"),
    "nan": lambda rank: sharded(rank, x=np.where(np.arange(100)[:, None] == 33, np.nan, X)),
    "width": lambda rank: sharded(rank, x=X[:, : 3 - rank // 2]),
    "scores": lambda rank: sharded(rank, scores=["nmi", "ari"][rank // 2]),
    "pairs": lambda rank: sharded(rank, scores=["nmi", "dunn"]),
    "streamed": streamed,
    "per sample": per_sample,
    "background": lambda rank: sharded(rank, scores="mbo", ignore_index={5, 6}, background=0),
    "one rank with rows": one_rank_with_rows,
    "probe": lambda rank: floats(fed(xclust.torch.KMeansProbe(5, random_state=0), rank, X).compute()),
    "unseeded probe": lambda rank: floats(fed(xclust.torch.KMeansProbe(30, n_init=1), rank, X).compute()),
    "few rows": lambda rank: str(float(fed(xclust.torch.KMeansProbe(101), rank, X).compute()["purity"])),
    "column order": lambda rank: sharded(
        rank, x=pd.DataFrame(X, columns=np.roll([7, 8, 9], rank)), convert=lambda part: part
    ),
    "probe option": lambda rank: fed(xclust.torch.KMeansProbe(2, n_init=0), rank, X).compute(),
    "probe width": probe_of_two_widths,
}


def run_jobs(rank, folder):
    warnings.filterwarnings("ignore", "The ``compute`` method")
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, timedelta(seconds=60), len(SHARDS), rank)
    results = {}
    for name, job in JOBS.items():
        try:
            results[name] = job(rank)
        except ValueError as error:
            results[name] = str(error)
    (folder / str(rank)).write_bytes(pickle.dumps(results))
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What each job returned or raised, after checking that it is the same on every rank."""
    folder = tmp_path_factory.mktemp("ranks")
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "tests.torch.test_ranks", str(folder)]
    ranks = [
        subprocess.Popen([*command, str(rank)], env=environment, cwd=Path(__file__).parents[2])
        for rank in range(len(SHARDS))
    ]
    try:
        assert [process.wait(180) for process in ranks] == [0] * len(ranks)
    finally:
        for process in ranks:
            process.kill()
    first, *others = (pickle.loads((folder / str(rank)).read_bytes()) for rank in range(len(ranks)))
    assert others == [first] * len(others)
    return first


@pytest.mark.parametrize("job", ["numpy", "torch", "text"])
def test_sharded_evaluate_gives_what_one_process_does(results, job):
    assert results[job] == pytest.approx(xclust.evaluate(CLASSES, CLUSTERS, x=X, ignore_index=6), rel=1e-12)


def test_degenerate_cases_across_ranks(results):
    assert results["one cluster"] == xclust.evaluate(CLASSES, np.zeros(100))
    assert results["no spread"] == {"calinski_harabasz": np.inf}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("nan", "on rank 2: x has NaN or infinity in row 3"),
        ("column order", "the columns of x have other names, or another order"),
        ("width", "the width of x is 2 on rank 2 but 3 on rank 0"),
        ("scores", "scores is ['ari'] on rank 2"),
        ("pairs", "dunn cannot be used with process_group"),
        ("probe option", "n_init must be at least 1"),
        ("probe width", "[2, 3] columns on different ranks"),
    ],
)
def test_bad_input_raises_on_every_rank(results, job, message):
    assert message in results[job]


def test_streamed_scores_give_what_one_process_does(results):
    table = xclust.contingency(CLASSES, CLUSTERS, ignore_index=6)
    mapping = xclust.match_labels(CLASSES, CLUSTERS, ignore_index=6).mapping
    assert results["streamed"] == (table.scores(), mapping, table.counts.tolist())
    assert results["one rank with rows"] == pytest.approx(0.4554455446)


def test_samples_and_backgrounds_across_ranks(results):
    found = [definitions.of_sample(*pair, [4, 5], 0) for pair in zip(*definitions.masks(), strict=True)]
    means = {key: np.mean([scores[key] for scores in found if scores]) for key in ("ari", "mbo")}
    assert results["per sample"] == pytest.approx(means, rel=1e-12)
    whole = definitions.of_sample(CLASSES, CLUSTERS, [5, 6], 0)
    assert results["background"] == pytest.approx({"mbo": whole["mbo"]})


def test_the_probe_gives_what_one_process_does(results):
    assert results["probe"] == xclust.evaluate(
        CLASSES, xclust.kmeans(torch.tensor(X), 5, random_state=0).labels
    )
    assert 0 < results["unseeded probe"]["nmi"] < 1
    assert results["few rows"] == "nan"


if __name__ == "__main__":
    run_jobs(int(sys.argv[2]), Path(sys.argv[1]))
