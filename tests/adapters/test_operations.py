"""What each library does in its own way, against NumPy and SciPy."""

from functools import partial

import numpy as np
import pytest

from tests.rehearsal import gpus
from xclust._backends import backend_of, chunks, cityblock_distances, pick, put, sum_by_label, to_host

pytestmark = pytest.mark.usefixtures("computes_itself")


@pytest.mark.parametrize(
    ("n", "width", "count"), [(0, 3, 2), (50, 1, 4), (50, 5, 70), (900, 2, 70), (900, 30, 9)]
)
@pytest.mark.parametrize("tile", [64, 1 << 19])
def test_sums_by_label(backend, n, width, count, tile, monkeypatch):
    monkeypatch.setattr("xclust._backends.standard.HOST_TILE", tile)
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(n, width)).astype(np.float32), rng.integers(count - 1, size=n)
    expected = np.zeros((count, width))
    np.add.at(expected, labels, values)
    found = to_host(sum_by_label(backend.asarray(values), backend.asarray(labels), count))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize(("entries", "count"), [(40, 5), (3000, 70)])
def test_sums_of_chosen_rows_with_factors(backend, entries, count):
    rng = np.random.default_rng(0)
    values, factors = rng.normal(size=(100, 7)), rng.normal(size=entries)
    rows, labels = np.sort(rng.integers(100, size=entries)), rng.integers(count, size=entries)
    expected = np.zeros((count, 7))
    np.add.at(expected, labels, values[rows] * factors[:, None])
    values, labels, rows, factors = map(backend.asarray, (values, labels, rows, factors))
    found = backend_of(values).sum_entries(values, labels, count, rows, factors)
    np.testing.assert_allclose(backend.to_numpy(found), expected, atol=1e-13, rtol=0)


def test_a_gpu_scatters_sums_without_a_product_or_a_wait(backend):
    if not backend.rehearsed:
        pytest.skip("only a rehearsal counts")
    values, places = backend.asarray(np.arange(12.0).reshape(4, 3)), backend.asarray(np.arange(4))
    labels, factors = backend.asarray([7, 0, 7, 0]), backend.asarray([1.0, 1, -1, 1])
    with gpus.logged() as log:
        found = backend_of(values).sum_entries(values, labels, 8, places, factors)
    assert backend.to_numpy(found)[[0, 7]].tolist() == [[12, 14, 16], [-6, -6, -6]]
    assert backend_of(values).scatters_floats
    assert (log.total("launch"), log.total("product"), log.total("wait")) == (4, 0, 0)


def test_taking_rows_is_one_launch(backend):
    if not backend.rehearsed:
        pytest.skip("only a rehearsal counts")
    values, rows = backend.asarray([5, 6, 7]), backend.asarray([2, 0, 2])
    with gpus.logged() as log:
        found = pick(values, rows)
    assert (backend.to_numpy(found).tolist(), log.total("launch")) == ([7, 5, 7], 1)


def test_sums_keep_what_float32_would_drop(backend):
    values = backend.asarray(np.float32([[2**24], [1], [1], [1]]))
    assert to_host(sum_by_label(values, backend.asarray([0] * 4), 1)).tolist() == [[2**24 + 3]]


@pytest.mark.parametrize("shape", [(6,), (6, 2, 3)])
def test_put(backend, shape):
    expected = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    target, values = backend.asarray(expected.copy()), -1 - expected[:3]
    put(target, backend.asarray([4, 0, 2]), backend.asarray(values))
    expected[[4, 0, 2]] = values
    np.testing.assert_array_equal(backend.to_numpy(target), expected)


def test_cityblock_distances(backend, monkeypatch):
    monkeypatch.setattr("xclust._backends.standard.HOST_TILE", 100)
    rows, others = np.split(np.random.default_rng(0).normal(size=(16, 5)), [9])
    found = cityblock_distances(backend.asarray(rows), backend.asarray(others))
    expected = [[sum(abs(row - other)) for other in others] for row in rows]
    np.testing.assert_allclose(backend.to_numpy(found), expected, rtol=1e-14)


@pytest.mark.parametrize(("setting", "bits"), [("ieee", None), ("tf32", 10), ("bf16", 7)])
def test_product_roundoff_covers_truncating_both_factors(backend, setting, bits, request):
    if backend.library != "torch" or (backend.on_gpu and setting == "bf16"):
        pytest.skip("this backend has no such setting")
    from torch import backends

    matmul = (backends.cuda if backend.on_gpu else backends.mkldnn).matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = setting
    one = backend.asarray(np.float32([1]))
    roundoff = backend_of(one).product_roundoff(one)
    assert roundoff == 0 if bits is None else (1 + 2.0**-bits) ** 2 - 1 <= roundoff < 2.0 ** (2 - bits)


@pytest.mark.parametrize(("d", "k", "n"), [(8, 16, 1), (8, 301, 1500), (100, 200, 700), (700, 36, 128)])
def test_held_rows_give_every_product(backend, d, k, n, monkeypatch):
    monkeypatch.setattr("xclust._backends.numpy._in_panels", lambda d: True)  # whatever this CPU is
    monkeypatch.setattr("xclust._backends.numpy._multiplies_unpacked", lambda: True)
    rng = np.random.default_rng(0)
    terms, rows = rng.integers(-9, 9, (k, d + 1)), rng.integers(-9, 9, (n, d))
    left, right = (backend.asarray(np.float32(each)) for each in (terms, rows))
    expected, adapter = terms[:, :d] @ rows.T + terms[:, d:], backend_of(left)
    held = adapter.held_rows(n, d, right, 10**6)
    for tile in chunks(n, 2 * max(held.unit, 64)):
        held.store(tile, right[tile, :])
    for tile in (slice(0, n), slice(n // 3, n - n // 5), slice(n - 1 - n // 50, n)):
        np.testing.assert_array_equal(backend.to_numpy(held.product(left, tile)), expected[:, tile])
    few = min(n, 90)
    found = adapter.product(left[None, :, :d], right[None, :few, :].mT)
    np.testing.assert_array_equal(backend.to_numpy(found), [terms[:, :d] @ rows[:few].T])
