"""The GPU script keeps what it can when a stage fails or hangs, or data is missing."""

import re
import sys

import pytest

from benchmarks import data
from benchmarks.stages import Stage, run_stages


def test_a_stage_that_fails_or_hangs_does_not_stop_the_next(tmp_path):
    stages = {
        "fails": Stage(20, ["raise KeyError('the cause')"], "numpy"),
        "hangs": Stage(1, ["import time; time.sleep(600)"], "numpy"),
        "lacks": Stage(1, ["pass"], "no_such_library"),
        "reads": Stage(20, [f"print(open({str(tmp_path / 'report.md')!r}).read().count('## '))"], "numpy"),
    }
    assert not run_stages(stages, [sys.executable, "-c"], 42, tmp_path, tmp_path)
    report = (tmp_path / "report.md").read_text()
    outcomes = [("fails", "FAILED"), ("hangs", "STOPPED"), ("lacks", "not"), ("reads", "passed")]
    assert re.findall(r"^## (\w+): (\w+)", report, re.MULTILINE) == outcomes
    assert "KeyError: 'the cause'" in report
    assert report.endswith("```\n3\n```\n\n")  # the earlier stages' results were there already


@pytest.mark.parametrize("load", [data.mnist_3000, data.mnist, data.banking77, data.iris])
def test_missing_data_raises_what_the_benchmarks_pass_over(load, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "DATA", tmp_path)
    with pytest.raises(FileNotFoundError):
        load()
