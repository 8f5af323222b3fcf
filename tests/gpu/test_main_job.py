"""The job that xclust is tuned for: MNIST 3,000 × 784, k = 10 and 50 replicates, then accuracy and NMI."""

import numpy as np
import pytest
import scipy.io

import xclust
from tests.kmeans.support import assert_nearest
from xclust._kernels.dispatch import paths_taken


@pytest.mark.slow
@pytest.mark.unrehearsed("it takes minutes; pass --rehearse-anyway")
def test_the_main_job(backend, gpu, data_file, reference):
    stored = scipy.io.loadmat(data_file("mnist3000.mat"))
    x, expected = np.float32(stored["X"]), reference["kmeans"]["mnist3000"]["from_first_ten_rows"]
    rows, digits = backend.asarray(x), backend.asarray(stored["Y"].ravel(), "int64")
    starts = x[:500].reshape(50, 10, 784)  # the first are the reference's
    with paths_taken() as taken:
        result = xclust.kmeans(rows, 10, init=starts, tol=0)
        labels = xclust.KMeansResult.from_centers(result.replicate_centers[0]).predict(rows)
        first, best = (
            xclust.evaluate(digits, own, scores=["accuracy", "nmi"]) for own in (labels, result.labels)
        )
    inertia = backend.to_numpy(result.replicate_inertia)
    print(f"first replicate: inertia {inertia[0]}, {first}; best: inertia {result.inertia}, {best}")
    assert set(taken) == {"triton" if backend.fused else "portable"}
    assert inertia[0] == pytest.approx(expected["inertia"], rel=1e-9)
    assert np.bincount(backend.to_numpy(labels)).tolist() == expected["cluster_sizes"]
    assert first == pytest.approx({"accuracy": expected["acc"], "nmi": expected["nmi"]}, rel=1e-12)
    assert_nearest(x, backend.to_numpy(result.centers), backend.to_numpy(result.labels))
    with xclust.use_kernels("portable"):
        on_host = xclust.kmeans(x, 10, init=starts, tol=0)
    np.testing.assert_array_equal(backend.to_numpy(result.replicate_centers), on_host.replicate_centers)
    np.testing.assert_array_equal(backend.to_numpy(result.labels), on_host.labels)
