"""Labels keep their text, and a doubtful one is refused."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.readers.tables import plain, read_text
from xclust._cli.readers.base import InputError


@pytest.mark.parametrize(
    "labels",
    [
        ["NA", "None", "null"],
        ["007", "7", "07"],
        ["9007199254740993", "9007199254740992", "x"],
        ["a\nb", "c", "c"],
    ],
)
def test_labels_keep_their_text(labels):
    assert read_text(plain(pd.DataFrame({"v": [1.5, 2, 3], "y": labels})) + "\n", "y")[1] == labels


def test_labels_that_look_the_same_are_the_same():
    assert read_text(f"v,y\n1,é \n2, {unicodedata.normalize('NFD', 'é')}", "y")[1] == ["é", "é"]


@pytest.mark.parametrize(("cell", "cause"), [("", "the label is missing"), ("0.5", "0.5 is not a label")])
def test_bad_labels_are_named(cell, cause):
    with pytest.raises(InputError, match=f"column 'y', row 3: {cause}"):
        read_text(f"v,y\n1,1\n2,{cell}\n3,1", "y")


def test_a_line_break_in_a_label_is_the_same_under_any_line_ends():
    text = 'a,kind\n1.5,"wet\nwindy"\n2.5,dry\n'
    assert read_text(text.replace("\n", "\r\n"), "kind")[1] == ["wet\nwindy", "dry"]


def test_labels_that_differ_by_a_no_break_space_are_one_class():
    assert read_text("v,y\n1.5,low one\n2.5,low\xa0one", "y")[1] == ["low one"] * 2


@pytest.mark.parametrize("odd", ["Low", "low.", "l ow", "NA", "n/a", "?", "null", "NaN", "-"])
def test_a_doubtful_class_is_refused_until_spellings_are_exact(command, groups, odd):
    groups.loc[0, "kind"] = odd
    groups.assign(pred=[0, 1] * 6).to_csv("a.csv", index=False)
    fit = ("fit", "a.csv", "-k", 2, "--labels", "kind", "--drop", "pred")
    for arguments in (fit, ("score", "a.csv:kind", "a.csv:pred")):
        assert repr(odd) in command.error(*arguments)
        assert command.advised(*arguments)["scores"]["accuracy"] == 11 / 12


def test_spellings_are_compared_across_parts_and_in_arrays(command, groups):
    groups[:6].to_csv("a1.csv", index=False)
    groups[6:].assign(kind=groups.kind.str.upper()).to_csv("a2.csv", index=False)
    np.savez("a.npz", x=groups[["a", "b"]], kind=["low", "high"] * 3 + ["LOW", "HIGH"] * 3)
    for files in (["a1.csv", "a2.csv"], ["a.npz"]):
        assert command.advised("fit", *files, "-k", 2, "--labels", "kind")["scores"]["accuracy"] == 0.5


def test_two_first_rows_that_could_be_names_or_labels(command):
    Path("t.txt").write_text("rare\na\na\nb\n")
    Path("p.txt").write_text("x\ny\ny\nz\n")
    assert "--skip-rows 0" in command.error("score", "t.txt", "p.txt")
    assert len(command.json("score", "t.txt", "p.txt", "--skip-rows", 0)["mapping"]) == 3
