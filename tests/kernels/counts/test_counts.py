import numpy as np
import pytest

from xclust._backends import guest
from xclust._kernels import counts
from xclust._kernels.counts import portable

pytestmark = pytest.mark.usefixtures("computes_itself")


@pytest.mark.parametrize(
    ("first_type", "second_type", "low"), [("int64", "int64", -(2**62)), ("int8", "uint8", -128)]
)
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (256, 200)])
def test_count_cells(backend, first_type, second_type, low, shape):
    rng = np.random.default_rng(0)
    first, second = (rng.integers(size, size=2 * 2500) for size in shape)
    first[:1200] = second[:1200] = 0  # more than a byte holds
    expected = np.zeros(shape, np.int64)
    for row, column in zip(first[::2], second[::2], strict=True):
        expected[row, column] += 1
    strided = backend.asarray(first + low, first_type)[::2], backend.asarray(second, second_type)[::2]
    found = counts.count_cells(*strided, range(low, low + shape[0]), range(shape[1]))
    np.testing.assert_array_equal(backend.to_numpy(found), expected, strict=True)


@pytest.mark.slow
def test_enough_labels_for_several_tiles_and_threads(backend):
    if backend.library == "array_api_strict":
        pytest.skip("counting by sorting is too slow at this size")
    i = np.arange(4_200_000)
    first, second = i % 7 - 3, i % 600
    first[-1] = 4
    ids = backend.asarray(first), backend.asarray(second)
    assert counts.integer_range(ids[0]) == range(-3, 5)
    expected = np.full((8, 600), 1000)
    expected[7], expected[6:, 599] = 0, [999, 1]
    np.testing.assert_array_equal(
        backend.to_numpy(counts.count_cells(*ids, range(-3, 5), range(600))), expected
    )


def test_totals_and_maxima_by_index(backend):
    index, amounts = backend.asarray([4, 1, 4, 4, 1]), backend.asarray([2**60, 3, 1, 0, 7])
    with guest(index):
        assert backend.to_numpy(portable.total_by_index(index, 6)).tolist() == [0, 2, 0, 0, 3, 0]
        assert backend.to_numpy(portable.total_by_index(index, 6, amounts)).tolist() == [
            0,
            10,
            0,
            0,
            2**60 + 1,
            0,
        ]
        assert backend.to_numpy(portable.largest_by_index(index, 6, amounts)).tolist() == [
            0,
            7,
            0,
            0,
            2**60,
            0,
        ]
