"""The GPU script keeps what it can when a stage fails or hangs, or data is missing."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import data
from benchmarks.stages import BUDGET, Stage, all_stages, run_stages
from xclust._cli.check import check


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


def test_the_headline_comes_within_three_minutes_though_every_stage_hangs(tmp_path, monkeypatch):
    clock, ends = SimpleNamespace(monotonic=lambda: ends[-1]), [0]
    monkeypatch.setattr("benchmarks.stages.time", clock)
    monkeypatch.setattr(
        "benchmarks.stages.run_within", lambda _, seconds, log: ends.append(ends[-1] + seconds)
    )
    stages = {name: stage._replace(needs="numpy") for name, stage in all_stages(False, tmp_path).items()}
    (tmp_path / "log.txt").touch()
    run_stages(stages, [], BUDGET, tmp_path, tmp_path)
    assert list(stages)[:3] == ["check", "main", "headline"]
    assert ends[3] < 180
    assert sum(stage.seconds for stage in stages.values()) < ends[-1] == pytest.approx(570)


def test_a_check_of_gpus_fails_where_there_is_none(monkeypatch, capsys):
    monkeypatch.setattr("xclust._cli.check.places", lambda: {"NumPy": np.empty(0)})
    assert check(gpu_only=True) == 1
    assert "no GPU" in capsys.readouterr().out


@pytest.mark.parametrize("load", [data.mnist_3000, data.mnist, data.banking77, data.iris])
def test_missing_data_raises_what_the_benchmarks_pass_over(load, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "DATA", tmp_path)
    with pytest.raises(FileNotFoundError):
        load()
