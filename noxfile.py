"""`nox` runs every check. `nox -s torch -- -k silhouette` runs one session, with arguments for pytest."""

import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.options.default_venv_backend = "virtualenv"
nox.options.reuse_venv = "yes"

TORCH = "torch==2.13.0"  # pinned, as private names of it are in use: raise it with tests/test_structure.py
CAN_REHEARSE = sys.platform == "linux" and platform.machine() == "x86_64"
# Two runs share the cores. Each process imports and compiles for itself, so more would not pay.
PROCESSES = min(4, (os.cpu_count() or 1) // 2)
THIN = (
    "torch,strict,strict-no-float64,auto,torch-fused,jax"  # the first three share the portable path's cases
)
# The other two backends run the same kernels and the same portable code: what is new is how arrays get there.
REHEARSED = "cuda-fused or (rehearsed-cupy and not cupy-fused) or gpu or test_device.py or torch"
SHORT_PASS = [  # between them, every kernel
    "tests/gpu/test_first_use.py::test_check_fails_and_names_a_wrong_kernel",
    "tests/kernels/nearest/test_nearest.py::test_caches_follow_centres_that_creep_jump_and_rest",
    "tests/kernels/test_kmeans_kernels_compile.py::test_fusing_does_not_follow_tritons_default",
]


def install(session: nox.Session, *requirements: str) -> None:
    """Compiling every module takes most of an install, so leave it to the first import of those in use."""
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install("--no-compile", *requirements)


def pytest(session: nox.Session, backends: str, *options: str, thin: str = "", **environment: str) -> None:
    """The `thin` backends take a third of each test's cases, unless `--thin=` follows on the command line."""
    # By file, or each process would launch the ranks that a file's tests share.
    processes = [f"--numprocesses={PROCESSES}", "--dist=loadfile"] * (PROCESSES > 1)
    arguments = [f"--backends={','.join(filter(None, (backends, thin)))}", f"--thin={thin}", *processes]
    # Idle threads would otherwise spin on the other processes' cores.
    environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    environment["DISABLE_PTXAS_OPT"] = "1"  # the assembler must accept the PTX, but its output is never run
    codes = [0, 5] if session.posargs else [0]  # with arguments, a session may rightly find no test
    command = "pytest", "-q", *arguments, *options, *session.posargs
    print(session.run(*command, env=environment, success_codes=codes, silent=True), flush=True)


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
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["plot"], *extras["files"]]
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
        ignored = "--ignore=tests/test_docs.py", "--ignore=tests/test_examples.py"
        pytest(session, "", *ignored, *not_twice, thin="numpy")


@nox.session
def torch(session: nox.Session) -> None:
    """The pinned torch, and every other library and extra at its newest; beside that, the rehearsal."""
    others = "lightning", "polars", "jax", "dask", "zarr", "faiss-cpu"
    install(session, TORCH, *others, "-e", ".[test,all,torch]")
    if CAN_REHEARSE:
        install(session, "triton~=3.6.0", "cupy-cuda13x")
    with ThreadPoolExecutor(1) as beside:
        rehearsal = beside.submit(rehearse, session) if CAN_REHEARSE else None
        pytest(session, "numpy-fused", thin=THIN)
    if rehearsal:
        rehearsal.result()


def rehearse(session: nox.Session) -> None:
    """On Triton 3.6, and briefly on the newest. A rehearsed GPU has one thread."""
    selection = "--backend-tests-only", "-k", REHEARSED
    thin = "rehearsed-cuda-fused,rehearsed-cupy-fused,rehearsed-cuda"
    pytest(session, "rehearsed-cupy", *selection, thin=thin, OMP_NUM_THREADS="1")
    newest = Path(session.create_tmp(), "newest").resolve()
    install(session, "--no-deps", "--upgrade", f"--target={newest}", "triton")
    environment = {"PYTHONPATH": str(newest), "XCLUST_REHEARSED_CAPABILITY": "80", "OMP_NUM_THREADS": "1"}
    pytest(session, "", *SHORT_PASS, thin="rehearsed-cuda-fused", **environment)
