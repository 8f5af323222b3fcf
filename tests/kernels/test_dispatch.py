"""The choice between portable and fused kernels, and what `show_config` says of it."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

import xclust
from xclust._kernels import dispatch
from xclust._kernels.runtime.bill import Bill

X = np.eye(4)
needs_numba = pytest.mark.skipif(not find_spec("numba"), reason="needs numba")


@pytest.fixture(autouse=True)
def _no_setting(monkeypatch):
    monkeypatch.delenv("XCLUST_KERNELS", raising=False)


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        check=False,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def large_job():
    with dispatch.chosen_path(X, Bill((), 1e3)) as path:
        return path


def test_a_fit_and_predict_take_the_path_that_was_asked_for(backend):
    if backend.kernels == "auto" and not backend.on_gpu:
        pytest.skip("asks for none")
    x = backend.asarray(np.float32(X))
    with dispatch.paths_taken() as taken:
        xclust.kmeans(x, 2, n_init=1).predict(x)
    fused = "triton" if "triton" in backend.needs else "numba"
    assert taken == [fused if backend.fused else "portable"] * 2


@needs_numba
def test_a_block_overrides_the_environment_until_it_ends(monkeypatch):
    assert large_job() == "numba"
    monkeypatch.setenv("XCLUST_KERNELS", "portable")
    assert large_job() == "portable"
    with xclust.use_kernels("auto"):
        with pytest.raises(KeyError), xclust.use_kernels("portable"):
            raise KeyError
        assert large_job() == "numba"
    assert large_job() == "portable"


@needs_numba
def test_a_block_does_not_reach_other_threads():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # a thread started inside the block may inherit its context
        with xclust.use_kernels("portable"):
            assert (large_job(), pool.submit(large_job).result()) == ("portable", "numba")


def test_an_unknown_mode_is_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="mode must be one of 'auto'"), xclust.use_kernels("fast"):
        pass
    monkeypatch.setenv("XCLUST_KERNELS", "fast")
    with pytest.raises(ValueError, match="XCLUST_KERNELS must be one of 'auto'"):
        xclust.kmeans(X, 2)


def test_fused_raises_for_a_library_without_kernels():
    x = pytest.importorskip("array_api_strict").eye(4)
    with xclust.use_kernels("fused"), pytest.raises(RuntimeError, match="none for array_api_strict arrays"):
        xclust.kmeans(x, 2)


def test_without_numba_auto_is_portable_and_fused_names_it():
    printed = python("""
import sys
sys.modules["numba"] = None
import numpy as np, xclust
from xclust._kernels.dispatch import Bill, chosen_path
with chosen_path(np.eye(4), Bill(("sums64",), 1e3)) as path:
    print("took", path)
xclust.show_config()
try:
    with xclust.use_kernels("fused"):
        xclust.kmeans(np.eye(4), 2)
except RuntimeError as error:
    print("raised", error)
""")
    assert "took portable" in printed
    assert re.search(r"^numba +not found", printed, re.MULTILINE)
    assert re.search(r"^NumPy +portable; no fused kernels: .*install numba", printed, re.MULTILINE)
    assert re.search(r"^raised .*install numba", printed, re.MULTILINE)


@needs_numba
def test_a_kernel_that_fails_is_not_replaced_in_silence(monkeypatch):
    def broken(*arguments):
        raise ArithmeticError

    assert dispatch.has_kernels(("blocks64",))
    monkeypatch.setattr("xclust._kernels.nearest.cpu.hamerly.run_ranges", broken)
    with pytest.raises(ArithmeticError), xclust.use_kernels("fused"):
        xclust.kmeans(np.random.default_rng(0).random((20_000, 4)), 1000, init="random", max_iter=1)


@needs_numba
def test_show_config_gives_versions_and_paths(capsys):
    xclust.show_config()
    with xclust.use_kernels("portable"):
        xclust.show_config()
    printed = capsys.readouterr().out
    assert re.search(rf"^numpy +{re.escape(np.__version__)}$", printed, re.MULTILINE)
    assert re.findall(r"^NumPy +(.*)", printed, re.MULTILINE) == [
        "fused (numba)",
        "portable; no fused kernels: the portable path was asked for",
    ]
