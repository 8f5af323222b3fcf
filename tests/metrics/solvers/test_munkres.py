import itertools
from math import inf, nan

import numpy as np
import pytest

import xclust


@pytest.mark.parametrize(
    ("cost", "total", "columns"),
    [
        (
            [
                [17, 24, 1, 8, 15],
                [23, 5, 7, 14, 16],
                [4, 6, 13, 20, 22],
                [10, 12, 19, 21, 3],
                [11, 18, 25, 2, 9],
            ],
            15,
            [2, 1, 0, 4, 3],
        ),
        (
            [[12, 7, 9, 7, 9], [8, 9, 6, 6, 6], [7, 17, 12, 14, 9], [15, 14, 6, 6, 10], [4, 10, 7, 10, 9]],
            32,
            None,
        ),
        ([[2, 15, 13, 4], [10, 4, 14, 15], [9, 14, 16, 13], [7, 8, 11, 9]], 28, [3, 1, 0, 2]),
        ([[8, 1, 5, 7], [8, 5, 3, 3], [4, 4, 7, 8], [0, 9, 5, 3]], 11, None),
        ([[9, 8], [1, 7], [6, 2], [5, 5]], 3, [0, 1]),
        ([[inf, 2, 9], [4, inf, 1], [3, 8, inf]], 6, [1, 2, 0]),
        ([[1, inf, 5], [inf, inf, inf], [2, inf, 9]], 7, [2, 0]),
        ([[inf, inf]], 0, []),
        (np.zeros((0, 3)), 0, []),
    ],
)
@pytest.mark.parametrize("maximize", [False, True])
def test_worked_examples(backend, cost, total, columns, maximize):
    cost = np.array(cost, np.float32)
    found = xclust.munkres(backend.asarray(-cost if maximize else cost), maximize=maximize)
    assert cost[found].sum() == total
    assert columns is None or found[1].tolist() == columns


def test_agrees_with_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(200):
        cost = rng.integers(-9, 9, rng.integers(1, 6, 2)).astype(float)
        cost[rng.random(cost.shape) < rng.choice([0, 0.6])] = inf
        usable = cost[np.isfinite(cost).any(axis=1)][:, np.isfinite(cost).any(axis=0)]
        wide = usable if usable.shape[0] <= usable.shape[1] else usable.T
        choices = itertools.permutations(range(wide.shape[1]), len(wide))
        least = min(sum(wide[row, column] for row, column in enumerate(choice)) for choice in choices)
        if least == inf:
            with pytest.raises(ValueError, match="infeasible"):
                xclust.munkres(cost)
        else:
            rows, columns = xclust.munkres(cost)
            assert len(set(rows)) == len(set(columns)) == len(rows) == len(wide)
            assert cost[rows, columns].sum() == least


@pytest.mark.parametrize(
    "cost",
    [
        np.array([[1, 0], [0, 1]]) + 2**62,
        np.array([[1, 0], [0, 1]]) - 2**62,
        np.array([[255, 0], [0, 255]], np.uint8),
        np.array([[True, False], [False, True]]),
        np.array([[1.7e308, -1.7e308], [1e308, 1.7e308]]),
    ],
)
def test_extreme_costs(cost):
    assert xclust.munkres(cost)[1].tolist() == [1, 0]
    assert xclust.munkres(cost, maximize=True)[1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("cost", "maximize", "message"),
    [
        ([[3, inf, inf], [4, inf, inf], [5, 6, 7]], False, "cost is infeasible"),
        ([[1, 2], [nan, 3]], False, "NaN in row 1, column 0"),
        ([[1, -inf]], False, "has -inf in row 0, column 1; use a number, or inf"),
        ([[1, inf]], True, "has inf in row 0, column 1; use a number, or -inf"),
        ([1, 2], False, "cost must be 2-D"),
    ],
)
def test_bad_costs(cost, maximize, message):
    with pytest.raises(ValueError, match=message):
        xclust.munkres(cost, maximize=maximize)
