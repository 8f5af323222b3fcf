"""A process's first call runs the kernels' trials, which every later one is spared."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import xclust
from tests.gpu.first_calls import answer


@pytest.mark.slow
def test_each_documented_call_is_right_as_the_first_of_its_process(backend, gpu, request, tmp_path):
    if not backend.fused:
        pytest.skip("concerns the fused path")
    pytest.importorskip("torchmetrics")
    path, own = tmp_path / "answers", request.node.callspec.params["backend"]
    subprocess.run([sys.executable, "-m", "tests.gpu.first_calls", own, path], check=True)
    for name, outcome in pickle.loads(path.read_bytes()).items():
        if isinstance(outcome, Exception):
            pytest.fail(f"{name}: {outcome!r}")
        found, paths = outcome
        with xclust.use_kernels("portable"):
            np.testing.assert_allclose(found, answer(name.removesuffix(" on a T4")), 1e-5, err_msg=name)
        assert ("triton" in paths) != name.endswith("T4"), name
