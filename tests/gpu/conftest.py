import pytest

from tests.rehearsal import gpus


@pytest.fixture
def rehearsed(backend, gpu):
    """The rehearsal's log and memory. Skips the test on a real GPU, which keeps no such record."""
    if not backend.rehearsed:
        pytest.skip("reads the rehearsal's records")
    return gpus


@pytest.fixture
def cupy(backend, gpu):
    if backend.library != "cupy":
        pytest.skip("concerns only CuPy")
    return gpu


@pytest.fixture
def device(backend, gpu):
    """What a caller passes as `device=` to compute on the backend."""
    return gpu.cuda.Device() if backend.library == "cupy" else "cuda"
