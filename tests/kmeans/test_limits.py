"""Requests beyond the memory are refused by name, before anything of that size is made."""

import os
import subprocess
import sys

import numpy as np
import pytest

import xclust
from xclust._kmeans.batch import fit as batch_fit

X = np.random.default_rng(0).normal(size=(1000, 8))
CAPPED = """
import resource, tracemalloc
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import numpy as np, xclust
from scipy.sparse import csr_array

x = np.random.default_rng(0).normal(size=(1000, 8))
wide = csr_array((np.ones(200), np.arange(200), np.arange(201)), shape=(200, 2**24))
xclust.kmeans, xclust.kmeans_batch, xclust.KMeansResult  # tracing their imports would be slow
tracemalloc.start()
for request in [
    lambda: xclust.kmeans(x, 10**9, size_max=5),
    lambda: xclust.kmeans_batch(x[None], 10**8),
    lambda: xclust.KMeansResult.from_centers(x[:3]).exemplars(x, 10**9),
    lambda: xclust.kmeans(wide, 100, n_init=1),
]:
    try:
        request()
    except ValueError as error:
        print(error)
print(tracemalloc.get_traced_memory()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the cap is absent or not enforced")
def test_too_much_is_refused_at_once_under_a_cap():
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves address space
    output = subprocess.check_output([sys.executable, "-c", CAPPED], env=one_thread, text=True)
    clusters, batch, exemplars, columns, peak = output.splitlines()
    assert clusters.startswith("n_clusters=1000000000 is more than")
    assert batch.startswith("n_clusters=100000000 needs")
    assert exemplars.startswith("n=1000000000 needs")
    assert columns.startswith("n_clusters=100 with the 16,777,216 columns")
    assert all("the memory, 2.0 GB" in message for message in (batch, exemplars, columns))
    assert int(peak) < 10**8


def test_a_batch_fits_no_more_clusters_than_it_has_rows(backend, monkeypatch):
    fitted, iterate = [], batch_fit.iterate
    monkeypatch.setattr(batch_fit, "iterate", lambda *job: fitted.append(job[1].shape[1]) or iterate(*job))
    x = backend.asarray(X[None, :12], "float32")
    with pytest.warns(UserWarning, match="empty clusters"):
        batch = xclust.kmeans_batch(x, 500, random_state=0)
    assert (fitted, tuple(batch.centers.shape)) == ([12], (1, 500, 8))
    assert backend.to_numpy(batch.sizes).tolist() == [[1] * 12 + [0] * 488]
    np.testing.assert_array_equal(backend.to_numpy(batch.predict(x)), backend.to_numpy(batch.labels))
