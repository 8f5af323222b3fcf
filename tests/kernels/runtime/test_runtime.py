"""numba's kernels as guests in a process: its limits on threads, its interrupts, and a cache that fails."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import xclust
from tests.kmeans.support import mixture
from xclust import _threads

numba = pytest.importorskip("numba")

# The quickest job to compile.
COUNT = """
import numpy as np, xclust
def count():
    with xclust.use_kernels("fused"):
        return xclust.metrics.purity_score(np.arange(2_000_000) % 2, np.arange(2_000_000) % 3)
"""


def python(code, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", COUNT + code], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


@pytest.mark.parametrize(
    ("path", "limit"),
    [("fused", limit) for limit in ("none", "threadpoolctl", "torch", "numba")]
    + [("portable", limit) for limit in ("none", "threadpoolctl", "OPENBLAS_NUM_THREADS")],
)
def test_a_limit_on_threads_is_kept(path, limit, monkeypatch, request):
    threadpoolctl, x, helpers = pytest.importorskip("threadpoolctl"), mixture(40_000, 8, 5), []
    if min(numba.config.NUMBA_NUM_THREADS, os.cpu_count()) < 2:
        pytest.skip("needs two cores")
    for library in ("OMP", "OPENBLAS", "MKL"):
        monkeypatch.delenv(f"{library}_NUM_THREADS", raising=False)
    if limit.endswith("THREADS"):
        monkeypatch.setenv(limit, "1")
    with xclust.use_kernels(path):  # compiling and importing have a thread of their own
        first = xclust.kmeans(x, 5, n_init=2, max_iter=3, random_state=0)
    monkeypatch.setattr(_threads, "submit", lambda pool, *task: helpers.append(task) or pool.submit(*task))
    if limit in ("torch", "numba"):
        library = pytest.importorskip(limit)
        x, before = library.from_numpy(x) if limit == "torch" else x, library.get_num_threads()
        request.addfinalizer(lambda: library.set_num_threads(before))
        library.set_num_threads(1)
    with (
        threadpoolctl.threadpool_limits(1 if limit == "threadpoolctl" else 2, "blas"),
        xclust.use_kernels(path),
    ):
        again = xclust.kmeans(x, 5, n_init=2, max_iter=3, random_state=0)
    assert bool(helpers) == (limit == "none")
    assert again.inertia == first.inertia


def test_a_damaged_or_full_cache_costs_at_most_a_warning(tmp_path):
    full = """
from numba.core.caching import IndexDataCacheFile
def refuse(*arguments):
    raise OSError(28, "No space left on device")
save, IndexDataCacheFile.save = IndexDataCacheFile.save, refuse
print(count())
IndexDataCacheFile.save = save
from xclust._kernels.counts import cpu
cpu._count.outer.recompile()
"""
    printed, errors = python(full, tmp_path)
    assert (printed, errors.count("No space left")) == (["0.5000005"], 1)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    assert python("print(count())", tmp_path) == (["0.5000005"], "")


def test_the_cache_follows_the_text_of_every_kernel_and_nothing_else(tmp_path, monkeypatch):
    shutil.copytree(xclust.__path__[0], tmp_path / "xclust", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    folder, head = tmp_path / "xclust/_kernels/counts", "from xclust._kernels.runtime.jit import kernel\n"
    (folder / "deep").mkdir()
    (folder / "outer.py").write_text(
        f"{head}from .deep.inner import inner\n@kernel\ndef outer(): return inner()"
    )
    run = "from xclust._kernels.counts.outer import outer; print(outer(), len(outer.outer.stats.cache_hits))"
    for value in (1, 22):
        (folder / "deep/inner.py").write_text(f"{head}@kernel\ndef inner(): return {value}")
        assert python(run, tmp_path / "cache")[0] == [str(value), "0"]
    # A new install of the same files, in another place and with other times.
    shutil.copytree(tmp_path / "xclust", tmp_path / "again/xclust", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path / "again")
    assert python(run, tmp_path / "cache")[0] == ["22", "1"]


def test_a_thread_may_outlive_the_main_one(tmp_path):
    code = """
import threading
def late():
    threading.main_thread().join()
    print(count())
threading.Thread(target=late).start()
"""
    assert python(code, tmp_path) == (["0.5000005"], "")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_while_numba_loads_or_compiles(tmp_path):
    code = """
import signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.1)
def interrupted():
    try:
        count()
    except KeyboardInterrupt:
        print("interrupted")
class Loading:
    def find_spec(self, name, *rest):
        if name == "numba.core.decorators":
            interrupt()
sys.meta_path.insert(0, Loading())
interrupted()
import numba  # waits for the import that goes on
from numba.core.codegen import JITCodeLibrary as Library
hook = Library._object_compiled_hook
def once(*arguments):  # LLVM calls it through ctypes, which swallows exceptions
    if not done:
        done.append(interrupt())
    return hook(*arguments)
done, Library._object_compiled_hook = [], staticmethod(once)
interrupted()
print(count())
"""
    assert python(code, tmp_path) == (["interrupted", "interrupted", "0.5000005"], "")
