"""A GPU kernel that is wrong or cannot be built costs speed and one warning, never the answer."""

import os
import re
import subprocess
import sys
import warnings
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest

import xclust
from tests.kmeans.support import distances, mixture, naive_lloyd
from tests.metrics import definitions
from xclust._cli import main
from xclust._kernels import dispatch
from xclust._kernels.runtime import policy, trials

X = mixture(300, 12, 4, spread=0.7)
# Each kernel's output, and what is wrong with it. None of these sends a later kernel out of bounds.
FAULTS = {
    "encode_rows": ("values", lambda values: values.neg_()),
    "encode_centers": ("values", lambda values: values.neg_()),
    "screen": ("current", lambda labels: labels.clamp_(max=2)),
    "recheck": ("current", lambda labels: labels.bitwise_and_(-2)),
    "link_moves": ("links", lambda links: links.fill_(-1)),
    "add_lists": ("sums", lambda sums: sums[..., 0].zero_()),
    "divide_sums": ("centers", lambda centers: centers.mul_(1.001)),
    "fill_costs": ("costs", lambda costs: costs.mul_(1 + 1e-8)),
    "measure_candidates": ("distances", lambda distances: distances.bitwise_xor_(1 << 12)),
    "take_and_draw": ("closest", lambda closest: closest.clamp_(min=9)),
    "rank_nearest": ("labels", lambda labels: labels.bitwise_and_(-2)),
    "add_pairs": ("tables", lambda tables: tables[0, 0, 0].add_(1)),
    "visit_columns": ("totals", lambda totals: totals[:, 1].mul_(1.001)),
}


@pytest.fixture
def launch(backend, gpu, monkeypatch):
    """The launcher, in a process that has yet to use a kernel."""
    if not backend.fused:
        pytest.skip("concerns the fused path")
    monkeypatch.setattr(trials, "_passed", set())
    with patch.dict(policy.failures, clear=True):
        yield import_module("xclust._kernels.runtime.launch")


@pytest.fixture
def spoil(launch, monkeypatch):
    def make_wrong(name):
        (output, damage), call = FAULTS[name], launch.GpuKernel.__call__

        def wrongly(kernel, grid, *arguments, **constants):
            call(kernel, grid, *arguments, **constants)
            if kernel.name == name:
                damage(arguments[kernel.function.arg_names.index(output)])

        monkeypatch.setattr(launch.GpuKernel, "__call__", wrongly)

    return make_wrong


def assert_a_job_is_right(backend):
    x, classes = backend.asarray(X), np.arange(len(X)) % 3
    seeded = xclust.kmeans(x, 4, n_init=1, max_iter=1, random_state=0).labels.tolist()
    with xclust.use_kernels("portable"):
        assert seeded == xclust.kmeans(X, 4, n_init=1, max_iter=1, random_state=0).labels.tolist()
    result = xclust.kmeans(x, 4, init=X[:4], max_iter=3)
    scores = xclust.evaluate(classes, result.labels, x=x, scores=["purity", "silhouette"])
    labels, _, inertia, _ = naive_lloyd(X, X[:4], max_iter=3)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), labels)
    nearest = np.argsort(distances(X[:9], backend.to_numpy(result.centers)))[:, :2]
    np.testing.assert_array_equal(backend.to_numpy(result.search(x[:9], 2)[1]), nearest)
    assert result.inertia == pytest.approx(inertia, rel=1e-9)
    assert scores["purity"] == sum(np.bincount(classes[labels == j]).max() for j in range(4)) / len(X)
    assert scores["silhouette"] == pytest.approx(
        definitions.silhouettes(X, labels, "euclidean").mean(), rel=1e-5
    )


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_kernel_is_named_and_left(backend, spoil, name):
    spoil(name)
    with xclust.use_kernels("fused"), pytest.raises(RuntimeError, match=f"asked for.*{name}.*disagrees"):
        assert_a_job_is_right(backend)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert_a_job_is_right(backend)
        assert_a_job_is_right(backend)
    (warning,) = seen
    assert re.search(f"{name}.*disagrees.*portable path", str(warning.message))


def test_check_fails_and_names_a_wrong_kernel(backend, spoil, capsys, monkeypatch):
    place = "CuPy" if backend.library == "cupy" else "torch, CUDA"
    monkeypatch.setattr("xclust._cli.check.places", lambda: {place: backend.asarray([0])})
    spoil("add_pairs")
    assert main(["check"]) == 1
    printed = capsys.readouterr().out
    assert re.findall(r"^(.+?)  +(\w+)  +(.+?)  +FAIL", printed, re.MULTILINE) == [
        (place, "fused", "label scores")
    ]
    assert "(add_pairs) disagrees" in printed


def test_a_trial_runs_once(backend, launch, rehearsed):
    def launches():
        with rehearsed.logged() as log:
            xclust.kmeans(backend.asarray(X), 4, init=X[:4], max_iter=1)
        return [event[:2] for event in log].count(("launch", "screen"))

    assert [launches(), launches()] == [4, 2]


def test_out_of_memory_is_an_error_and_no_reason_to_leave_the_path(backend, launch, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("Triton Error [CUDA]: out of memory")

    points = import_module("xclust._kernels.costs.cuda")
    with monkeypatch.context() as patch:
        patch.setattr(points.fill_costs, "_binaries", {})
        patch.setattr(points.fill_costs, "compile", fail)
        with pytest.raises(RuntimeError, match="out of memory"):
            xclust.kmeans(backend.asarray(X), 4)
    with dispatch.paths_taken() as taken:
        xclust.kmeans(backend.asarray(X), 4, init=X[:4], max_iter=1)
    assert taken == ["triton"]


WITHOUT_A_BUILD = """
import sys, warnings, torch, xclust
from xclust._cli import check, main
x = torch.tensor([[0.0], [2.0], [9.0], [11.0]], device="cuda")
check.places = lambda: {"torch, CUDA": x}
print("status", main(["check"]))
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    print("inertia", [xclust.kmeans(x, 2, random_state=0).inertia for _ in range(2)])
print("warned", len(seen), seen[0].message)
"""


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["compiler", "cache"])
def test_without_a_build_auto_warns_and_check_fails(backend, launch, fault, tmp_path):
    if backend.library != "torch":
        pytest.skip("torch launches the kernels for CuPy too")
    (tmp_path / "file").touch()
    broken = {"CC": "false"} if fault == "compiler" else {"TRITON_CACHE_DIR": str(tmp_path / "file/cache")}
    code = "from tests import rehearsal; rehearsal.install()" * backend.rehearsed + WITHOUT_A_BUILD
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)} | broken
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert re.search(r"cannot build the GPU kernel add_pairs.*^status 1$", printed, re.MULTILINE | re.DOTALL)
    assert "inertia [4.0, 4.0]" in printed
    assert re.search(r"^warned 1 Triton cannot build the GPU kernel \w+ \(\w+Error", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("spoiled", "error", "message"),
    [
        (
            lambda labels: labels.repeat(2)[::2],
            ValueError,
            r"first contiguous on cuda:0, not with strides \(2,\)",
        ),
        (lambda labels: labels.cpu(), ValueError, "first contiguous on cuda:0, not .* on cpu"),
        (lambda labels: labels.float(), TypeError, r"add_pairs needs first as .*\*i64, not \*fp32"),
    ],
    ids=["strides", "device", "dtype"],
)
def test_the_launcher_refuses_a_tensor_that_it_would_misread(launch, spoiled, error, message):
    zeros = launch.torch.zeros(4, dtype=launch.torch.int64, device="cuda")
    add_pairs = import_module("xclust._kernels.counts.cuda").add_pairs
    with pytest.raises(error, match=message):
        add_pairs((1,), spoiled(zeros), zeros, zeros, zeros.clone(), 4, 1, 1, 1, BLOCK=1024)
