"""What a GPU machine without a network lacks, beyond Python 3.12, NumPy, SciPy, pytest, torch and Triton."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from benchmarks.timing import DATA

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".carry"
LIMIT = 60e6  # bytes
_WITH_DEPENDENCIES = [
    "array-api-compat",
    "typer",
    "pandas",
    "pytest-xdist",
    "ml-dtypes",
    "scikit-learn",
    "tqdm",
]
_WITHOUT = ["torchmetrics", "lightning-utilities", "flashlib", "flash-kmeans"]  # theirs would bring torch
_PLATFORMS = [
    "manylinux_2_28_x86_64",
    "manylinux_2_27_x86_64",
    "manylinux_2_24_x86_64",
    "manylinux2014_x86_64",
]


def gather() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    download = [sys.executable, "-m", "pip", "download", "-q", f"--dest={FOLDER}", "--only-binary=:all:"]
    download += ["--python-version=3.12", *(f"--platform={name}" for name in _PLATFORMS)]
    for wanted in (_WITH_DEPENDENCIES, ["--no-deps", *_WITHOUT]):
        subprocess.run(download + wanted, check=True)
    for present in ("numpy", "scipy", "pytest"):
        next(FOLDER.glob(f"{present}-*.whl")).unlink()
    if DATA.exists():
        for path in filter(Path.is_file, DATA.rglob("*")):
            copy = FOLDER / "data" / path.relative_to(DATA)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    else:
        print(f"{DATA} is absent, so jobs on real data will not run; set XCLUST_DATA")
    size = sum(path.stat().st_size for path in FOLDER.rglob("*"))
    print(f"{FOLDER} holds {size / 1e6:.0f} MB")
    if size > LIMIT:
        sys.exit(f"That is more than {LIMIT / 1e6:.0f} MB")


def unpack(site: Path) -> None:
    """Let the processes that this one starts find the data, and the wheels that are not installed."""
    for wheel in FOLDER.glob("*.whl"):
        if not any(metadata.distributions(name=wheel.name.partition("-")[0])):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", str(ROOT))])
    if (FOLDER / "data").exists():
        os.environ.setdefault("XCLUST_DATA", str(FOLDER / "data"))
