"""`nox` runs every check. `nox -s torch -- -k silhouette` runs one session, with arguments for pytest."""

import os
import platform
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "virtualenv"
nox.options.reuse_venv = "yes"

TORCH = "torch==2.13.0"
CAN_REHEARSE = sys.platform == "linux" and platform.machine() == "x86_64"
ARRIVAL_TESTS = ["tests/gpu", "tests/data/test_device.py", "tests/torch"]
SHORT_PASS = (
    "check_fails_and_names or (caches_follow and 3-40) or fusing_does_not"  # between them, every kernel
)


def install(session: nox.Session, *requirements: str) -> None:
    """Compiling every module takes most of an install, so leave it to the first import of those in use."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-compile", *requirements)


def pytest(session: nox.Session, backends: str, *options: str, thin: str = "") -> None:
    """The `thin` backends take a third of each test's cases, unless `--thin=` follows on the command line."""
    processes = ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
    arguments = [
        f"--backends={backends},{thin}".rstrip(","),
        f"--thin={thin}",
        *processes,
        *options,
        *session.posargs,
    ]
    # Idle threads would otherwise spin on the other processes' cores.
    session.env.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    # With arguments, a session may rightly find no test.
    session.run("pytest", "-q", *arguments, success_codes=[0, 5] if session.posargs else [0])


@nox.session
def lint(session: nox.Session) -> None:
    """ruff's rules and formatting, on all code."""
    install(session, "ruff~=0.17.0")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """mypy, on the source."""
    install(session, "mypy~=2.5.0", "-e", ".[plot]")
    session.run("mypy")


@nox.session
def oldest(session: nox.Session) -> None:
    """The wheel, on the lowest versions that it declares: briefly with numba, then without."""
    declared = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    install(session, ".[test]", *(requirement.replace(">=", "==", 1) for requirement in declared))
    away = Path(session.create_tmp())  # from the source tree, which would be imported in place of the wheel
    for name in ("tests", "benchmarks"):
        shutil.rmtree(away / name, ignore_errors=True)
        shutil.copytree(name, away / name)
    shutil.copy("pyproject.toml", away)
    session.env["XCLUST_DATA"] = os.environ.get("XCLUST_DATA", str(Path("../shared/data").resolve()))
    with session.chdir(away):
        pytest(session, "numpy-fused", "tests/kernels", "-k", "too and coarse or damaged or limit_on_threads")
        session.run("pip", "uninstall", "--quiet", "--yes", "numba")
        session.run("xclust", "demo")
        not_twice = "-k", "not slow or numpy and not large"  # the torch session has the other slow tests
        pytest(session, "numpy", "--ignore=tests/test_docs.py", "--ignore=tests/test_examples.py", *not_twice)


@nox.session
def torch(session: nox.Session) -> None:
    """Every library and extra at its newest; then the GPU backends, rehearsed."""
    others = "lightning", "polars", "jax", "dask", "zarr", "faiss-cpu"
    install(session, TORCH, *others, "-e", ".[test,all,torch]")
    if CAN_REHEARSE:
        install(session, "triton~=3.6.0", "cupy-cuda13x")
    if not session.posargs:
        session.run("python", "-m", "tests.compile_kernels")
    session.env["DISABLE_PTXAS_OPT"] = "1"  # the assembler must accept the PTX, but its output is never run
    # By file, or each process would launch the ranks that a file's tests share.
    pytest(
        session, "numpy-fused", "--dist=loadfile", thin="torch,strict,auto,torch-fused,strict-no-float64,jax"
    )
    if not CAN_REHEARSE:
        return
    session.env["OMP_NUM_THREADS"] = "1"  # a rehearsed GPU has one thread, so each core takes a process
    pytest(session, "rehearsed-cupy", "--backend-tests-only", thin="rehearsed-cuda-fused")
    # The other two run the same kernels and the same portable code: what is new is how arrays get there.
    pytest(session, "rehearsed-cuda", "--backend-tests-only", *ARRIVAL_TESTS, thin="rehearsed-cupy-fused")

    newest = Path(session.create_tmp(), "newest").resolve()
    install(session, "--no-deps", "--upgrade", f"--target={newest}", "triton")
    session.env.update(PYTHONPATH=str(newest), XCLUST_REHEARSED_CAPABILITY="80")
    pytest(session, "rehearsed-cuda-fused", "tests/gpu", "tests/kernels", "-k", SHORT_PASS)
