"""No kernel or trial writes to an input. The rehearsal watches every test for that; here it is provoked."""

from importlib import import_module

import numpy as np
import pytest

import xclust
from tests.kmeans.support import mixture
from xclust._kernels.runtime import trials

X = mixture(100, 12, 4, spread=0.7)


@pytest.fixture
def kernels(backend, rehearsed):
    if not backend.fused:
        pytest.skip("concerns the fused path")
    return lambda primitive: import_module(f"xclust._kernels.{primitive}.cuda")


def test_a_kernel_that_writes_what_it_does_not_declare_fails(backend, kernels, monkeypatch):
    monkeypatch.setattr(
        import_module("xclust._kernels.nearest.cuda.search").screen,
        "writes",
        ["current", "queues", "limits", "queue_lengths"],
    )
    with pytest.raises(AssertionError, match="screen writes to its input previous"):
        xclust.kmeans(backend.asarray(X), 4, init=X[:4], max_iter=1)


def test_a_trial_that_writes_to_anything_older_fails(kernels):
    ids = import_module("torch").zeros(4, device="cuda").long()
    corner, add_pairs = ids[:2].clone(), kernels("counts").add_pairs
    for trial in (
        lambda: ids[1:].long().add_(1),
        lambda: add_pairs((1,), corner, corner, corner, ids, 2, 1, 1, 1, BLOCK=1024),
    ):
        with pytest.raises(AssertionError, match="writes to an input of a trial"):
            trials.passes_first_use(trial, trial)
    assert not ids.any()


def test_a_primitive_that_writes_to_an_argument_fails(backend, kernels, monkeypatch):
    monkeypatch.setattr(kernels("costs"), "row_major", lambda x: x.float().neg_())
    with pytest.raises(AssertionError, match=r"neg_.* writes to an input of adapt"):
        xclust.kmeans(backend.asarray(np.eye(16, dtype=np.float32)), 4)
