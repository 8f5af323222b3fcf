"""Requests beyond the memory are refused by name, before anything of that size is made."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array

import xclust
from xclust._kmeans.batch import fit as batch_fit

X = np.random.default_rng(0).normal(size=(1000, 8))
WIDE = csr_array((np.ones(200), np.arange(200), np.arange(201)), shape=(200, 2**24))
REQUESTS = {
    "n_clusters=1000000000 is more than": lambda: xclust.kmeans(X, 10**9, size_max=5),
    "n_clusters=100000000 needs": lambda: xclust.kmeans_batch(X[None], 10**8),
    "n=1000000000 needs": lambda: xclust.KMeansResult.from_centers(X[:3]).exemplars(X, 10**9),
    "n_clusters=100 with the 16,777,216 columns": lambda: xclust.kmeans(WIDE, 100, n_init=1),
}


@pytest.mark.parametrize("message", REQUESTS)
def test_too_much_is_refused_at_once(message, monkeypatch):
    monkeypatch.setattr("xclust._inputs.checks.memory_bytes", lambda: 4 * 10**9)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            REQUESTS[message]()
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_batch_fits_no_more_clusters_than_it_has_rows(backend, monkeypatch):
    fitted, iterate = [], batch_fit.iterate
    monkeypatch.setattr(batch_fit, "iterate", lambda *job: fitted.append(job[1].shape[1]) or iterate(*job))
    x = backend.asarray(X[None, :12], "float32")
    with pytest.warns(UserWarning, match="empty clusters"):
        batch = xclust.kmeans_batch(x, 500, random_state=0)
    assert (fitted, tuple(batch.centers.shape)) == ([12], (1, 500, 8))
    assert backend.to_numpy(batch.sizes).tolist() == [[1] * 12 + [0] * 488]
    np.testing.assert_array_equal(backend.to_numpy(batch.predict(x)), backend.to_numpy(batch.labels))
