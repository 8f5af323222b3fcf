"""Input past a limit is refused by name, in a process that has too little memory to find out the hard way."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xclust

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
from xclust._cli import main
sys.exit(any(main(line.split()) != 1 for line in json.loads(sys.argv[1])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to the cap")
def test_each_limit_is_named_under_a_cap_of_2_gb(iris_csv):
    Path("a.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 300)
    Path("a.libsvm").write_text("1 1:1 2000000000:1\n1 2:1\n")
    causes = {
        "fit a.csv.gz -k 2": "a.csv.gz unpacks past the limit",
        "fit a.libsvm -k 2": "of memory, and there are 2,147,483,648 bytes",
        "fit iris.csv -k 2 --n-init 1000000000": "--n-init 1000000000",
        "sweep iris.csv -k 2:1000000000": "the limit is 10,000",
    }
    environment = os.environ | {"PYTHONPATH": str(Path(xclust.__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    arguments = [sys.executable, "-c", CAPPED, json.dumps(list(causes))]
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    for line, cause in zip(done.stderr.splitlines(), causes.values(), strict=True):
        assert cause in line


def test_a_model_with_short_extras_is_damaged(command, iris_csv):
    command.ok("fit", iris_csv, "-k", 2, "--standardize", "--out", "out")
    with np.load("out/model.npz") as file:
        header = json.loads(file["header"].tobytes())
        header["extras"]["standardize"]["mean"] = [0.0]
        np.savez("short.npz", **dict(file) | {"header": np.frombuffer(json.dumps(header).encode(), "u1")})
    assert "damaged" in command.error("predict", "short.npz", iris_csv)
