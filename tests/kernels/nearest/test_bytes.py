"""A CPU's products of bytes, on vectors that push their int16 sums to the limit."""

import numpy as np
import pytest

from xclust._data.block import Block

pytest.importorskip("numba")


@pytest.mark.parametrize("d", [64, 67, 200])
def test_scores_bound_the_distances_between_aligned_and_spiked_vectors(d):
    from xclust._kernels.costs.cpu import points_of
    from xclust._kernels.nearest.cpu import hamerly, hamerly_kernels

    if not hamerly.suits_bytes(d):
        pytest.skip("this processor does not multiply bytes")
    rng, places = np.random.default_rng(0), np.arange(d)
    flat = [np.ones(d), places % 4 < 2, places % 4 >= 2, places % 2 - 0.5, places >= d - 3]
    spiked = [places < 2, places == 0, (places < 2) + 0.02 * rng.normal(size=d)]
    x = np.concatenate([flat, spiked, rng.normal(size=(12, d)), rng.standard_cauchy((12, d))])
    x = np.float32(np.concatenate([x, -x]))
    centers, frame, every = np.float64(x), (np.zeros(d), 1.0), np.arange(len(x))
    rows = hamerly.encoded(points_of(Block(x)), *frame, in_bytes=True)
    targets = hamerly.as_targets(centers, *frame, True, every, -1.0)
    scratch = hamerly_kernels.new_block_scratch(rows.pairs.shape[1], len(targets.clusters), d)
    hamerly_kernels.pack_block(rows, every, scratch)
    hamerly_kernels.score_block(targets, scratch)
    floors = np.float64(scratch.scores[every]) + rows.low
    halves = np.square(centers[:, None] - centers).sum(axis=2) / 2
    assert (floors <= halves).all()
    assert (halves <= floors + rows.slack + targets.coded.slack[every, None]).all()
