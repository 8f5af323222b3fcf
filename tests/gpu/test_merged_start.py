"""The merged start's launches, waits and memory on a GPU."""

import pytest

import xclust
from tests.kmeans.support import mixture
from xclust._kmeans import starts


@pytest.mark.parametrize(
    ("n", "launches", "waits"), [(1700, 450, 25), (200, 1550, 120)], ids=["merges", "moves"]
)
def test_replicates_share_a_budget_of_launches_and_waits(backend, rehearsed, monkeypatch, n, launches, waits):
    """From the seeds to the starts. Seeding has a budget of its own."""
    x, merge, logs = backend.asarray(mixture(n, 8, 16)), starts.merged_starts, []

    def logged(*arguments, **options):
        with rehearsed.logged() as log:
            found = merge(*arguments, **options)
        logs.append(log)
        return found

    monkeypatch.setattr(starts, "merged_starts", logged)
    for replicates in (1, 4, 1, 4):  # the first two pass their trials
        xclust.kmeans(x, 16, init="merge", n_init=replicates, max_iter=0, random_state=0)
    for log in logs[2:]:
        assert log.total("launch") <= launches * (0.8 if backend.fused else 1)
        assert log.total("wait") <= waits


def test_it_takes_little_more_memory_than_plain_seeding(backend, rehearsed, monkeypatch):
    """A million rows and 1,024 clusters, scaled down with the scratch and the sample."""
    if backend.library == "cupy":
        pytest.skip("only torch's tensors are counted")
    monkeypatch.setattr("xclust._backends.standard.DEVICE_TILE", 1 << 17)
    monkeypatch.setattr("xclust._kmeans.seeding.plus_plus.LEAST_SAMPLE", 0)
    monkeypatch.setattr("xclust._kmeans.seeding.merged._LEAST_SPARE", 0)
    x, memory = backend.asarray(mixture(4000, 128, 4)), rehearsed.memory

    def peak(rows, init):
        memory.peak = before = memory.held
        xclust.kmeans(rows, 4, init=init, n_init=1, max_iter=1, random_state=0)
        return memory.peak - before

    peak(x[:600], "merge")  # the first use's trials do not shrink with the job
    assert peak(x, "merge") < 1.3 * peak(x, "k-means++")
