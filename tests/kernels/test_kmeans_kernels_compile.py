"""Every k-means kernel compiles for the tightest architecture, with the arguments that a fit gives it."""

import re
import subprocess
from importlib import import_module
from unittest.mock import Mock

import numpy as np
import pytest

from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.state import Assignment, Frame, Precision, Rule

torch = pytest.importorskip("torch")
GPUTarget = pytest.importorskip("triton.backends.compiler").GPUTarget
launch, points, search, bounds, sums = (
    import_module(f"xclust._kernels.{name}")
    for name in ("runtime.launch", "costs.cuda", "nearest.cuda.search", "nearest.cuda.hamerly", "update.cuda")
)

pytestmark = pytest.mark.slow
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}


def launches(monkeypatch, n, d, k, replicates, dtype=torch.float32, plain=True, capability=90):
    """The kernel, types and constants of each launch in one iteration. Nothing runs."""
    seen = []

    def record(kernel, grid, *arguments, **constants):
        seen.append((kernel, launch.describe(arguments)[0], constants))

    monkeypatch.setattr(launch.GpuKernel, "__call__", record)
    monkeypatch.setattr(search, "device_limits", lambda device: (100, SHARED_MEMORY[capability]))
    monkeypatch.setattr(torch.cuda, "Event", Mock)
    monkeypatch.setattr(bounds, "IDLE_PASSES", 0)
    vector = None if plain else torch.empty(n, dtype=torch.float64)
    block = Block(torch.empty(n, d, dtype=dtype), vector, vector, vector)
    centers = torch.empty(replicates, k, d, dtype=torch.float64)
    labels = Assignment(*(torch.empty(replicates, n, dtype=torch.int32) for _ in range(2)), may_cache=True)
    active = Active(np.arange(replicates), centers)
    search.TensorCoreSearch(block, Frame(centers[0, 0], 1.0)).assign(centers, active, labels)
    update = sums.FixedPointSums(centers, Precision(plain, n, 1.0, 0.1), Rule.MEAN)
    update.move(block, labels, active)
    update.recenter(centers, active, lambda own: own)
    points._fused_costs(block, centers, labels.current, active)
    return seen


@pytest.mark.parametrize("capability", [86])  # the least shared memory; 8.0 and 9.0 are rehearsed
@pytest.mark.parametrize(
    ("d", "k", "replicates", "dtype", "plain"),
    [
        (784, 10, 50, torch.uint8, True),
        (128, 1024, 1, torch.float32, True),
        (301, 200, 2, torch.float64, False),
    ],
)
def test_an_iteration_compiles(monkeypatch, capability, d, k, replicates, dtype, plain):
    monkeypatch.setattr(bounds, "LEAST_WORK", 0)
    for kernel, types, constants in launches(monkeypatch, 100, d, k, replicates, dtype, plain, capability):
        binary = kernel.compile(types, constants, GPUTarget("cuda", capability, 32))
        assert binary.metadata.shared <= SHARED_MEMORY[capability]
        assert ("mma" in binary.asm["ptx"]) == (
            kernel in (search.screen, search.recheck, bounds.list_open_rows)
        )


@pytest.mark.parametrize(
    ("name", "capability", "d", "k"),
    [*(("screen", each, 784, 10) for each in (80, 89, 90, 120)), ("list_open_rows", 89, 784, 1024)],
)
def test_no_registers_spill(monkeypatch, name, capability, d, k, tmp_path):
    """With 10 centres the screen is packed."""
    monkeypatch.setattr(bounds, "LEAST_WORK", 0)
    seen = launches(monkeypatch, 100, d, k, 8, capability=capability)
    ((kernel, types, constants),) = (each for each in seen if each[0].name == name)
    ptx = kernel.compile(types, constants, GPUTarget("cuda", capability, 32)).asm["ptx"]
    (tmp_path / "screen.ptx").write_text(ptx)
    # Assembled anew, since the tests have Triton do that without optimising.
    assembler = import_module("triton.backends.nvidia.compiler").get_ptxas(capability).path
    command = [assembler, "-v", "--gpu-name=" + re.search(r"\.target (\w+)", ptx)[1], "screen.ptx"]
    report = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
    assert re.findall(r"(\d+) bytes spill", report) == ["0", "0"]


def test_a_new_n_or_k_compiles_nothing_new(monkeypatch):
    first = launches(monkeypatch, 5000, 96, 200, 1)
    assert len(first) > 5
    for n, k, replicates in [(1, 129, 1), (4096, 1024, 16), (7001, 5001, 3)]:
        assert launches(monkeypatch, n, 96, k, replicates) == first


@pytest.mark.filterwarnings("error")
def test_fusing_does_not_follow_tritons_default(monkeypatch):
    kernel, types, constants = launches(monkeypatch, 100, 8, 3, 1)[-1]
    for default in (None, "0"):
        if default:
            monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", default)
        assert kernel.compile(types, constants, GPUTarget("cuda", 90, 32)).metadata.enable_fp_fusion
