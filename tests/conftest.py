import gzip
import importlib
import json
import os
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest

import xclust
from tests import rehearsal
from tests.backends import BACKENDS

DATA = Path(os.environ.get("XCLUST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        help=f"comma-separated, from: {', '.join(BACKENDS)}. A named one must import. Default: all that do.",
    )
    parser.addoption("--backend-tests-only", action="store_true", help="leave out tests that take no backend")
    parser.addoption(
        "--thin", default="", help="comma-separated backends that take a third of each test's cases"
    )
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, without a GPU")
    parser.addoption("--rehearse-anyway", action="store_true", help="also rehearse tests marked unrehearsed")


def backend_names(config):
    named = config.getoption("backends")
    return named.split(",") if named else [name for name in BACKENDS if not BACKENDS[name].rehearsed]


def pytest_configure(config):
    names = backend_names(config)
    if unknown := set(names) - set(BACKENDS):
        raise pytest.UsageError(f"unknown backends: {', '.join(unknown)}")
    if any(BACKENDS[name].rehearsed for name in names):
        if not all(BACKENDS[name].rehearsed for name in names):
            raise pytest.UsageError("a rehearsal takes over the whole process: run its backends alone")
        rehearsal.install()


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = backend_names(metafunc.config)
        if metafunc.definition.get_closest_marker("large"):
            names = [
                name for name in names if name in ("numpy", "numpy-fused", "torch") or BACKENDS[name].on_gpu
            ]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("backend_tests_only"):
        items[:] = [item for item in items if "backend" in getattr(item, "fixturenames", ())]
    kept = set(thinned(items, config.getoption("thin").split(",")))
    items[:] = [item for item in items if item in kept]


def thinned(items, names):
    """Each named backend keeps at least one case of every test, and the next one keeps other cases."""
    cases = defaultdict(list)
    for item in items:
        name = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if name in names and item.path.parent.name != "gpu":  # no CPU backend covers those
            cases[item.function, name].append(item)
        else:
            yield item
    for (_, name), own in cases.items():
        yield from own[names.index(name) % min(3, len(own)) :: 3]


@contextmanager
def jax_in_64_bits(jax):
    """As the shared tests expect, in every thread. adapters/test_jax.py has the default of 32."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def backend(request):
    """Run the test on each array library, device and path in turn."""
    chosen = BACKENDS[request.param]
    load = importlib.import_module if request.config.getoption("backends") else pytest.importorskip
    library = load(chosen.library)
    if chosen.on_gpu and not library.cuda.is_available():
        (pytest.fail if request.config.getoption("require_gpu") else pytest.skip)("no CUDA device")
    for name in chosen.needs:
        load(name)
    mark = request.node.get_closest_marker("unrehearsed")
    if mark and chosen.rehearsed and not request.config.getoption("rehearse_anyway"):
        pytest.skip(f"not rehearsed: {mark.args[0]}")
    with (
        xclust.use_kernels(chosen.kernels),
        jax_in_64_bits(library) if chosen.library == "jax" else nullcontext(),
    ):
        yield chosen


@pytest.fixture
def computes_itself(backend):
    """For tests of what lies below the public calls."""
    if backend.library == "jax":
        pytest.skip("xclust computes on a NumPy view of JAX's arrays")


@pytest.fixture
def gpu(backend):
    """The backend's library. Skips the test on a CPU."""
    if not backend.on_gpu:
        pytest.skip("needs a GPU")
    return importlib.import_module(backend.library)


@pytest.fixture(scope="session")
def data_file():
    """The path of a real data file by name. Skips the test when the file is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is absent: set XCLUST_DATA to its directory")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def reference(data_file):
    """Figures computed on the real data with scikit-learn and SciPy."""
    return json.loads(data_file("reference.json").read_text())


@pytest.fixture(scope="session")
def mnist(data_file):
    """The flattened uint8 images and the digits of MNIST's "train" or "t10k" part."""

    def load(part):
        images, digits = (
            np.frombuffer(gzip.decompress(data_file(f"mnist/{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
            for name in ("images-idx3", "labels-idx1")
        )
        return images[16:].reshape(-1, 784), digits[8:].astype(np.int64)

    return load
