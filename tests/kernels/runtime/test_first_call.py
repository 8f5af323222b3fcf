"""When a CPU waits for its compiler, and what happens if that fails."""

import os
import subprocess
import sys
from collections import defaultdict
from functools import cache

import numpy as np
import pytest

import xclust
from tests.kmeans.support import mixture
from xclust._kernels import dispatch
from xclust._kernels.runtime import bill, compiling
from xclust._kernels.runtime.bill import Bill

pytest.importorskip("numba")

# The quickest job to compile.
COUNT = """
import sys, warnings
import numpy as np, xclust
from xclust._kernels import counts, dispatch
counts._COUNTED = 1  # so that it seems to take hours without its kernel
def count():
    with dispatch.paths_taken() as taken:
        return xclust.metrics.purity_score(np.arange(6) % 2, np.arange(6) % 3), *taken
"""


def python(code, folder, **options):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "XCLUST_KERNELS": "auto"}
    done = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env=environment, **options
    )
    assert done.returncode == 0
    return done.stdout.splitlines()


class Machine:
    """A clock, a cache folder and a process of the test's own."""

    def __init__(self, monkeypatch, folder):
        self.now, self.compiled, self.patch = 0.0, set(), monkeypatch
        monkeypatch.setattr(bill, "time", self)
        monkeypatch.setattr(bill, "folder", lambda: folder)
        monkeypatch.setattr(bill, "is_compiled", self.compiled.__contains__)
        monkeypatch.setitem(bill.COMPILING, "sums", 8.0)
        self.restart()

    def perf_counter(self):
        return self.now

    def restart(self):
        self.patch.setattr(bill, "loaded", set())
        self.patch.setattr(bill, "_spent", defaultdict(float))
        self.patch.setattr(bill, "_written", defaultdict(lambda: bill.LOADING))
        self.patch.setattr(bill, "_spent_earlier", cache(bill._recorded))

    def jobs_before_kernels(self, seconds, restart=False, expected=None):
        for done in range(1000):
            if (own := Bill(("sums32",), expected or seconds)).is_due():
                return done
            self.now += seconds
            own.settle()
            if restart:
                self.restart()
        return None


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return Machine(monkeypatch, tmp_path)


# Compiling takes 8 s and loading 0.5, and kernels save 70% of a job.
@pytest.mark.parametrize(
    ("seconds", "restart", "compiled", "jobs"),
    [
        (20, False, False, 0),
        (10, False, False, 1),  # 7 s would not pay for 8.5
        (0.125, False, False, 68),
        (2.5, True, False, 4),  # a script: each run could have saved 2 s, and the fifth saves 1.75
        (0.125, True, False, None),  # loading would cost each run more than it saves
        (1, False, True, 0),
        (0.125, False, True, 4),
    ],
)
def test_kernels_come_once_they_pay(machine, seconds, restart, compiled, jobs):
    machine.compiled.update(["sums32"] * compiled)
    assert machine.jobs_before_kernels(seconds, restart) == jobs


@pytest.mark.parametrize(
    ("start", "searches", "due"),
    [
        (0, [0.1] * 8, True),
        (0, [0.1] * 7, False),
        (5, [0.01] * 8, False),
        (0, [0.3, 0.3, 0.1, 0.1, 0.05], False),
    ],
    ids=["steady", "too soon", "after a long start", "coming to rest"],
)
def test_a_fit_under_way_loads_kernels_only_for_the_searches_ahead(machine, start, searches, due):
    machine.compiled.add("sums32")
    own = Bill(("sums32",), 0.3)
    machine.now += start + sum(searches)
    for seconds in searches:
        own.note_search(seconds)
    assert own.is_due() == due


def test_time_in_a_callback_does_not_count(machine):
    assert machine.jobs_before_kernels(60, expected=0.001) > 50


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_long_fit_goes_over_to_the_kernels_and_keeps_its_bits(metric, library, monkeypatch):
    from xclust._kernels.nearest.cpu.search import CpuSearch

    x = pytest.importorskip(library).asarray(mixture(900, 33, 3).astype(np.float16))
    job = {"n_init": 3, "init": "random", "metric": metric, "tol": 0, "random_state": 0}
    with xclust.use_kernels("portable"):
        expected = xclust.kmeans(x, 9, **job)
    passes, fused, assign = [], [], CpuSearch.assign
    assert dispatch.has_kernels(("panels32",))
    monkeypatch.setattr(Bill, "is_due", lambda self: len(passes) >= 2)
    monkeypatch.setattr(CpuSearch, "assign", lambda *arguments: fused.append(assign(*arguments)))
    with xclust.use_kernels("auto"):
        found = xclust.kmeans(x, 9, callback=passes.append, **job)
    assert 2 < len(fused) < len(passes) + 1
    assert (found.labels == expected.labels).all()
    assert (found.replicate_centers == expected.replicate_centers).all()


def test_a_first_call_of_ordinary_size_neither_imports_numba_nor_compiles(tmp_path):
    code = """
import sys
import numpy as np, xclust
x = np.random.default_rng(0).random((4000, 64))
labels = xclust.kmeans(x, 20, n_init=10, max_iter=3, random_state=0).predict(x)
xclust.evaluate(np.arange(len(x)) % 3, labels, x=x, scores="all")
print("numba" in sys.modules)
"""
    assert python(code, tmp_path) == ["False"]


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_wait_for_the_compiler_says_so_on_a_terminal_in_one_line(tmp_path):
    ours, theirs = os.openpty()
    for _ in range(2):  # the second finds it compiled
        assert python(COUNT + "print(*count())", tmp_path, stderr=theirs) == ["0.5 numba"]
    os.close(theirs)
    assert os.read(ours, 1000).splitlines() == [b"xclust: compiling kernels for this CPU, once (about 1 s)"]
    os.close(ours)


@pytest.mark.parametrize(
    "fault",
    [
        "del numba.core.caching.FunctionCache",
        "del numba.core.dispatcher._DispatcherBase._compile_for_args",
        "del numba.core.codegen.CodeLibrary.enable_object_caching",
    ],
)
def test_a_numba_that_has_changed_costs_one_warning(fault, tmp_path):
    code = f"""
import numba
{fault}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(*count(), *count(), *(each.message for each in caught), len(caught))
with xclust.use_kernels("fused"), __import__("pytest").raises(RuntimeError, match="cannot build"):
    count()
"""
    printed = " ".join(python(COUNT + code, tmp_path))
    assert printed.startswith("0.5 portable 0.5 portable numba cannot build")
    assert printed.endswith(" 1")


@pytest.mark.slow
def test_no_job_compiles_more_than_its_warm_up(monkeypatch):
    from numba.core.event import install_recorder

    sparse = pytest.importorskip("scipy.sparse")
    names, has_kernels = set(), dispatch.has_kernels

    def warmed(wanted):
        before = len(compiled.buffer)
        for name in set(wanted) - names:
            compiling.compile_kernels(name)
        names.update(wanted)
        del compiled.buffer[before:]
        return has_kernels(wanted)

    monkeypatch.setattr(dispatch, "has_kernels", warmed)
    with install_recorder("numba:compile") as compiled, xclust.use_kernels("fused"):
        for n, d, k in (300, 40, 5), (5000, 3, 30), (600, 70, 200):
            x = mixture(n, d, 5).astype(np.float32)
            result = xclust.kmeans(x, k, max_iter=4, metric="cosine", sample_weight=np.ones(n))
            for rows in 1, 20, 300:
                result.search(x[:rows], 2)
        xclust.kmeans_batch(x.reshape(3, -1, d), 4)
        xclust.kmeans(sparse.csr_array(x), 4)
        xclust.evaluate(np.arange(n) % 3, result.labels, x=x, scores="all")
    assert [event.data["dispatcher"].py_func.__name__ for _, event in compiled.buffer] == []
    assert names <= set(bill.USUAL_KERNELS)


def test_cached_kernels_run_without_numbas_compiler():
    names = "panels32", "narrow32", "blocks32", "costs32", "sums32", "seeds", "sparse", "pairs32"
    for name in names:
        compiling.compile_kernels(name)
    code = f"""
import sys, xclust
from xclust._kernels.runtime.compiling import compile_kernels
print(all(map(compile_kernels, {names})), "numba.cpython.heapq" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]
