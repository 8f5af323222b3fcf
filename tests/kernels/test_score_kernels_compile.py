from importlib import import_module

import pytest

torch = pytest.importorskip("torch")
GPUTarget = pytest.importorskip("triton.backends.compiler").GPUTarget
all_pairs, counting = (import_module(f"xclust._kernels.{name}.cuda") for name in ("pairs", "counts"))

pytestmark = pytest.mark.slow
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


@pytest.mark.parametrize("capability", [86])  # the least shared memory; 8.0 and 9.0 are rehearsed
@pytest.mark.parametrize(
    ("metric", "values", "width"),
    [
        ("euclidean", "*fp32+", 128),
        ("cosine", "*fp64+", 800),
        ("euclidean", "*fp64+", 0),
        ("cityblock", "*fp32+", 0),
    ],
)
def test_all_pairs_compiles(capability, metric, values, width):
    screen = ("*fp16+", "*fp32+") if width else ("constexpr", "constexpr")
    types = (values, *screen, "*i32+", "*i64+", "*fp64+", "i32", "i32", "fp32", "fp32")
    constants = all_pairs.kernel_constants(metric, width, torch.float32 if "32" in values else torch.float64)
    binary = all_pairs.visit_columns.compile(types, constants, GPUTarget("cuda", capability, 32))
    assert binary.metadata.shared <= SHARED_MEMORY[capability]
    assert ("mma" in binary.asm["ptx"]) == bool(width)
    assert "tf32" not in binary.asm["ptx"]


@pytest.mark.parametrize("capability", [86])  # the least shared memory; 8.0 and 9.0 are rehearsed
def test_counting_compiles(capability):
    types = ("*i64+", "*u8", "*i64+", "*i64+", "i64", "i32", "i32", "i32")
    binary = counting.add_pairs.compile(types, {"BLOCK": counting.BLOCK}, GPUTarget("cuda", capability, 32))
    assert binary.metadata.shared <= SHARED_MEMORY[capability]
