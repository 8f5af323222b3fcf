"""Reading a table as the command does, and writing Iris as text."""

from pathlib import Path

import numpy as np
import pandas as pd

from xclust._cli.readers import DataFile
from xclust._cli.readers.base import Reading


def read(path, labels=None, features=None, **flags):
    reading = Reading(**flags)
    data, found = DataFile(str(path), reading).read(features, *[labels] * (labels is not None))
    return data.x, found[0].tolist() if found else None, "\n".join(reading.notes)


def read_text(text, *arguments, **flags):
    Path("t.csv").write_bytes(text.encode())
    return read("t.csv", *arguments, **flags)


def assert_is_iris(iris, x, labels):
    np.testing.assert_array_equal(x, iris.iloc[:, :4].to_numpy())
    assert labels == iris.species.tolist()


def plain(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def with_line(text, at, line):
    lines = text.splitlines()
    return "\n".join([*lines[:at], line, *lines[at:]])


def two_levels(iris):
    return iris.set_axis(pd.MultiIndex.from_arrays([[1, 1, 2, 2, 3], [*"lwlw", "species"]]), axis=1)
