"""Parquet files."""

import pandas as pd
import pytest

from tests.cli.readers.binary import save_parquet
from tests.cli.readers.words import FRAME


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_a_bad_vector_in_parquet_is_named(command, bad):
    save_parquet("a.parquet", pd.DataFrame({"v": [[1.0, 2.0], [3.0, 4.0], bad]}))
    line = command.error("fit", "a.parquet", "-k", 1)
    assert "row 3" in line
    assert "column 'v'" in line


def test_a_short_vector_does_not_displace_many_columns(command):
    pytest.importorskip("pyarrow")
    FRAME.assign(place=list(FRAME.to_numpy()[:, :2])).to_parquet("a.parquet")
    assert "choose with --features" in command.error("fit", "a.parquet", "-k", 2)
