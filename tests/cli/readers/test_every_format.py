"""Each binary format gives the values that were saved, and a bad file gets one line."""

import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.readers.binary import FORMATS, MAPPED, X, Y, read
from xclust._cli.readers import base


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_values_and_fit(command, name):
    save, has_labels = FORMATS[name]
    save(name)
    np.savetxt("y.txt", Y, fmt="%d")
    labels = "y" if has_labels else "y.txt"
    data, (found,) = read(name, labels)
    np.testing.assert_array_equal(data.x, X)
    np.testing.assert_array_equal(found, Y)

    np.save("plain.npy", X.astype(np.float64))
    expected = command.json("fit", "plain.npy", "-k", 3, "--seed", 0, "--labels", "y.txt")
    fit = command.json("fit", name, "-k", 3, "--seed", 0, "--labels", labels)
    assert (fit["sizes"], fit["mapping"]) == (expected["sizes"], expected["mapping"])
    assert fit["inertia"] == pytest.approx(expected["inertia"], rel=1e-6)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("damage", ["half", "stub", "noise"])
def test_a_damaged_file_gets_one_line(command, name, damage):
    FORMATS[name][0](name)
    data = Path(name).read_bytes()
    noise = np.random.default_rng(0).bytes(len(data))
    Path(name).write_bytes({"half": data[: len(data) // 2 + 1], "stub": data[:3], "noise": noise}[damage])
    assert name in command.error("fit", name, "-k", 2)


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in MAPPED])
def test_more_than_memory_is_refused_with_the_sizes(command, monkeypatch, name):
    FORMATS[name][0](name)
    monkeypatch.setattr(base, "memory_bytes", lambda: 100)
    assert "of memory, and there are 100" in command.error("fit", name, "-k", 2)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.h5", "h5py", "files"),
        ("a.xlsx", "openpyxl", "files"),
        ("a.parquet", "pyarrow.parquet", "files"),
        ("a.safetensors", "safetensors", "files"),
        ("a.pt", "torch", "torch"),
    ],
)
def test_a_missing_extra_is_named(command, monkeypatch, name, module, extra):
    Path(name).write_bytes(b"anything")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"xclust[{extra}]" in command.error("fit", name, "-k", 2)
