import json
import shlex
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from xclust._cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Command:
    """Runs `xclust` in this process, in a directory of its own."""

    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *self._capsys.readouterr())

    def ok(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json").out, parse_constant=pytest.fail)

    def error(self, *arguments):
        """The one line that a failing command prints."""
        outcome = self.run(*arguments)
        assert outcome.status != 0
        assert outcome.out == ""
        (line,) = outcome.err.splitlines()
        assert line.startswith("xclust: error: ")
        return line

    def advised(self, *arguments):
        """The result of a refused command, once the flags that end its message are pasted after it."""
        return self.json(*arguments, *shlex.split(self.error(*arguments).rpartition("pass ")[2]))


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    return Command(capsys)


@pytest.fixture
def iris():
    """scikit-learn's copy of Iris as a frame: four measurements and the species."""
    bunch = load_iris(as_frame=True)
    frame = bunch.data.set_axis(["sepal length", "sepal width", "petal length", "petal width"], axis=1)
    return frame.assign(species=bunch.target_names[bunch.target])


@pytest.fixture
def iris_csv(iris):
    iris.to_csv("iris.csv", index=False)
    return "iris.csv"


@pytest.fixture
def groups():
    """Twelve rows that alternate between two far groups, in the columns a, b and kind."""
    x = np.array([[2, 8], [8, 2]] * 6) + np.random.default_rng(0).normal(0, 0.2, (12, 2))
    return pd.DataFrame(x.round(2), columns=["a", "b"]).assign(kind=["low", "high"] * 6)
