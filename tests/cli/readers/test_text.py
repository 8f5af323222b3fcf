"""Delimited text, as people save it, gives the clean file's values or a message with the cause."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.readers.tables import assert_is_iris, plain, read, read_text, two_levels, with_line
from xclust._cli.readers.base import InputError

SAVED = {
    "plain": plain,
    "no header": lambda f: plain(f, header=False),
    "tabs": lambda f: plain(f, sep="\t"),
    "bars": lambda f: plain(f, sep="|"),
    "semicolons": lambda f: plain(f, sep=";"),
    "decimal commas": lambda f: plain(f, sep=";", decimal=","),
    "decimal commas, no header": lambda f: plain(f, sep=";", decimal=",", header=False),
    "quoted decimal commas": lambda f: plain(f, decimal=","),
    "spaces": lambda f: plain(f, sep=" "),
    "aligned": lambda f: f.to_string(index=False, header=False),
    "numpy's comment header": lambda f: "# a b c d e\n" + plain(f, sep=" ", header=False),
    "title in words over spaces": lambda f: "Iris data 1936\n" + plain(f, sep=" ", header=False),
    "byte-order mark": lambda f: "\ufeff" + plain(f),
    "byte-order mark, no header": lambda f: "\ufeff" + plain(f, header=False),
    "CRLF": lambda f: plain(f, lineterminator="\r\n"),
    "CR": lambda f: plain(f, lineterminator="\r"),
    "all quoted": lambda f: plain(f, quoting=csv.QUOTE_ALL),
    "space after commas": lambda f: plain(f).replace(",", ", "),
    "space around commas": lambda f: plain(f).replace(",", " , "),
    "exponents": lambda f: plain(f, float_format="%.2E"),
    "full-width digit": lambda f: plain(f).replace("5.1", "\uff15.1"),
    "empty rows": lambda f: "\n\n" + with_line(with_line(plain(f), 120, ""), 1, "  ") + "\n,,,,\n\n",
    "late row of spaces": lambda f: with_line(plain(f, sep=";", decimal=","), 120, "  "),
    "mixed line ends": lambda f: plain(f[:120]) + plain(f[120:], header=False, lineterminator="\r"),
    "trailing separators": lambda f: plain(f).replace("\n", ",\n"),
    "trailing separators below the header": lambda f: re.sub(r"(?<!species)\n", ",\n", plain(f)),
    "title": lambda f: "Iris flowers\n" + plain(f),
    "padded title": lambda f: "Iris flowers,,,,\n,,,,\n" + plain(f),
    "title, no header": lambda f: "Iris flowers\n\n" + plain(f, header=False),
    "export details": lambda f: "Rows,150\nYear,1936\n" + plain(f),
    "Excel's sep line": lambda f: "sep=;\n" + plain(f, sep=";"),
    "groups above the names": lambda f: "sepal,sepal,petal,petal,\n" + plain(f),
    "line break in a name": lambda f: plain(f.rename(columns={"sepal width": "sepal\nwidth"})),
    "pandas' index": lambda f: plain(f, index=True),
    "pandas' index, twice": lambda f: plain(f.reset_index(names="Unnamed: 0"), index=True),
    "pandas' index, repeating": lambda f: plain(f.set_axis(np.arange(150) % 50), index=True),
    "pandas' numbered columns": lambda f: plain(f.set_axis(range(5), axis=1)),
    "numbered columns and index": lambda f: plain(f.set_axis(range(5), axis=1), index=True),
    "numbered columns and a name": lambda f: plain(f.set_axis([0, 1, 2, 3, "y"], axis=1)),
    "R's row names": lambda f: plain(f, index=True, index_label=False, sep=" "),
    "index, no header": lambda f: plain(f, index=True, header=False),
    "shuffled index, no header": lambda f: plain(
        f.set_axis(np.arange(150) * 7 % 150), index=True, header=False
    ),
    "comment at the end": lambda f: (
        plain(f) + "# end of export, 150 rows, 5 columns, by hand, at 9, in Ames\n"
    ),
    "comment below the names": lambda f: with_line(plain(f), 1, "# in cm"),
    "comments between": lambda f: with_line(with_line(plain(f), 120, "% more"), 51, "#versicolor"),
    "comments between spaces": lambda f: (
        "## group one of 3\n"
        + with_line(plain(f, sep=" ", header=False), 50, "## size of the second group: 50")
    ),
    "comments like rows": lambda f: with_line(plain(f, sep=" ", header=False), 120, "# this is group 3"),
    "levels that do not repeat": lambda f: plain(
        f.set_axis(pd.MultiIndex.from_arrays([[*"abcde"], ["mean"] * 5]), axis=1), index=True
    ),
    "names that look like comments": lambda f: plain(f.set_axis([f"# {i}" for i in f.index]), index=True),
    "a note at the side": lambda f: plain(f.assign(gap=None, note=pd.Series({3: "checked"}))).replace(
        "gap,note", ","
    ),
    "two levels of names": lambda f: plain(two_levels(f), index=True),
    "two levels, named": lambda f: plain(two_levels(f).rename_axis(columns=["part", "side"]), index=True),
    "two levels and an index": lambda f: plain(two_levels(f).rename_axis(index="id"), index=True),
    "long comments": lambda f: "# a remark\n" * 130 + plain(f),
    "Id column": lambda f: plain(f.set_axis(range(1, 151)), index=True, index_label="Id"),
    "text column": lambda f: plain(f.set_axis(["wet; windy"] * 150), index=True, index_label="note"),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_text(iris, way):
    x, labels, _ = read_text(SAVED[way](iris), "-1")
    assert_is_iris(iris, x, labels)


@pytest.mark.parametrize("name", ["iris.csv.gz", "IRIS.DATA.GZ"])
def test_gzipped(iris, name):
    Path(name).write_bytes(gzip.compress(plain(iris).encode()))
    assert_is_iris(iris, *read(name, "species")[:2])


def test_notes_say_what_was_used_and_passed_over(iris):
    text = "Flowers\n" + with_line(plain(iris.assign(site="a", blank=None), index=True), 9, "")
    notes = read_text(text, "SPECIES")[2]
    assert "used columns 'sepal length', 'sepal width', 'petal length', 'petal width'" in notes
    assert "left out 0 (an identifier), 'species' (labels), 'site' (text), 'blank' (empty)" in notes
    assert "row 1 above the table ('Flowers')" in notes
    assert "1 empty row" in notes


def test_a_header_of_numbers_above_numbered_labels(iris):
    with pytest.raises(InputError, match=r"'class' is the only text.*--skip-rows 1"):
        read_text("400,430,520,700,class\n" + plain(iris.assign(species=1), header=False), "-1")


def test_unquoted_decimal_commas(iris):
    with pytest.raises(InputError, match="5 names, but the rows below have 9 cells"):
        read_text(plain(iris).replace(".", ","))


def test_features_by_name_and_position(iris):
    x = read_text(plain(iris), None, "PETAL  width, 0")[0]
    np.testing.assert_array_equal(x, iris[["petal width", "sepal length"]])


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "inf", "#DIV/0!", "ca. 5", "?", "5,1"])
@pytest.mark.parametrize("row", [0, 1, 140])
@pytest.mark.parametrize("header", [True, False])
def test_a_bad_cell_is_named(iris, cell, row, header):
    iris = iris.astype(object)
    iris.iloc[row, 2] = cell
    column = "'petal length'" if header else "2"
    with pytest.raises(InputError, match=f"row {row + 1 + header}, column {column}: "):
        read_text(plain(iris, header=header))


@pytest.mark.parametrize("first", ["5.1,,,,setosa", "?,?,?,?,setosa", ",,,,setosa", "a,b,1.4,0.2,setosa"])
def test_a_damaged_first_row_is_not_taken_for_a_title_or_header(iris, first):
    with pytest.raises(InputError, match="row 1, column"):
        read_text(f"{first}\n" + plain(iris, header=False))


def test_a_mostly_missing_column_is_not_dropped(iris):
    iris.loc[3:, "sepal width"] = np.nan
    with pytest.raises(InputError, match="row 5, column 'sepal width': 'NA' is not a number"):
        read_text(plain(iris, na_rep="NA"))


def test_a_column_that_starts_late_is_not_dropped(iris):
    iris.loc[:120, "petal width"] = np.nan
    with pytest.raises(InputError, match="row 2, column 'petal width': the value is missing"):
        read_text(plain(iris.iloc[:, :4]))


@pytest.mark.parametrize("at", [1, 50, 130])
@pytest.mark.parametrize("line", ["1,2,3,4,a,5", "1,2,3,4,a,5,6,7", '1,2,3,4,"a', "1,2"])
def test_a_row_of_another_length_is_named(iris, at, line):
    with pytest.raises(InputError, match=f"row {at + 1}[:,]"):
        read_text(with_line(plain(iris), at, line))


@pytest.mark.parametrize(
    ("text", "flag", "flags", "expected"),
    [
        ("a;b\n1,234;5\n2,500;6", "--decimal", {"decimal": ","}, [[1.234, 5], [2.5, 6]]),
        ("a;b\n1,234;5\n2,500;6", "--decimal", {"decimal": "."}, [[1234, 5], [2500, 6]]),
        ("a;b\n1.234;5\n2.500;6", "--decimal", {"decimal": ","}, [[1234, 5], [2500, 6]]),
        ("a\n1,5\n2,25", "--sep", {"sep": ";", "decimal": ","}, [[1.5], [2.25]]),
        ("a\n1,5\n2,25", "--sep", {"sep": ","}, [[1, 5], [2, 25]]),
        ("0,1\n5,7\n6,9", "--skip-rows 0", {"skip_rows": 0}, [[0, 1], [5, 7], [6, 9]]),
        ("n,2019,2020\na,5,7\nb,6,9", "--skip-rows 1", {"skip_rows": 1}, [[5, 7], [6, 9]]),
        ("id,4.5,5.0,5.5\na,1,5,2\nb,6,9,0", "--skip-rows 1", {"skip_rows": 1}, [[1, 5, 2], [6, 9, 0]]),
        ("a,b\ncm,kg\n1.5,2\n3,4", "--skip-rows 2", {"skip_rows": 2}, [[1.5, 2], [3, 4]]),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(text, flag, flags, expected):
    with pytest.raises(InputError, match=flag):
        read_text(text)
    assert read_text(text, **flags)[0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n4,5,6", [[1, 2, 3], [4, 5, 6]]),
        (",0\n0,7\n1,9", [[7], [9]]),
        ("7\n8\n9", [[7], [8], [9]]),
        ("v\n7.5\n8", [[7.5], [8]]),
        ('a,b\n"1,234.5",−2\n3.5,4', [[1234.5, -2], [3.5, 4]]),
        ("a;b\n1.234,5;2\n3,5;4", [[1234.5, 2], [3.5, 4]]),
        ("a,b\nTrue,1\n\nFalse,0", [[1, 1], [0, 0]]),
    ],
)
def test_small_tables(text, expected):
    assert read_text(text)[0].tolist() == expected


@pytest.mark.parametrize(("at", "line"), [(1, "-,-,-,-,"), (151, "Source: Fisher")])
def test_units_and_footnotes_are_named_as_such(iris, at, line):
    with pytest.raises(InputError, match=f"row {at + 1}, .*units or a note"):
        read_text(with_line(plain(iris), at, line), "species")


def test_an_empty_column_keeps_its_position_and_is_mentioned():
    _, labels, notes = read_text("1.5,,7\n2.5,,8", "2")
    assert labels == [7, 8]
    assert "left out 1 (empty), 2 (labels)" in notes


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding):
    Path("t.csv").write_bytes("v,y\n1,é\n2,ü".encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read("t.csv", "y")
    assert read("t.csv", "y", encoding=encoding)[1] == ["é", "ü"]


@pytest.mark.parametrize("text", ["", "\n\n", ",,\n", "a,b\n"])
def test_no_data(text):
    with pytest.raises(InputError, match=r"empty|no rows"):
        read_text(text)


@pytest.fixture(scope="module")
def long_table():
    """Large enough that pandas 3.1 splits it between threads."""
    values = np.random.default_rng(0).integers(10**9, size=(150_000, 4)) / 8
    return values, plain(pd.DataFrame(values, columns=list("abcd")).assign(kind="é"))


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_long_file_is_read_whole_and_in_order(long_table, mark, end):
    values, text = long_table
    x, labels, notes = read_text(mark + with_line(text, 90_000, "").replace("\n", end), "kind")
    np.testing.assert_array_equal(x, values)
    assert set(labels) == {"é"}
    assert "1 empty row" in notes


@pytest.mark.parametrize("line", ["1,2,3,4,a,5", "1,2,3,4,a,5,6,7", '1,2,3,4,"a', "1,2", "1,2,x,4,a"])
def test_a_fault_deep_in_a_long_file_is_named(long_table, line):
    with pytest.raises(InputError, match=r"row 100001[:,]"):
        read_text(with_line(long_table[1], 100_000, line))


def test_a_slipped_cell_is_no_note_at_the_side(iris):
    text = with_line(plain(iris).replace("\n", ",\n"), 120, "1,5,2,3,4,setosa,")
    with pytest.raises(InputError, match="row 121: it has more cells"):
        read_text(text, "species")


def test_a_footnote_names_the_flag_that_passes_it_over(command, groups):
    Path("a.csv").write_text(plain(groups) + "Source: a survey\n\nPrinted today\n")
    assert command.advised("fit", "a.csv", "-k", 2, "--labels", "kind")["sizes"] == [6, 6]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_that_is_offered_works(command, groups, encoding):
    groups.assign(kind=["é", "ü"] * 6).to_csv("a.txt", sep="\t", encoding=encoding, index=False)
    assert set(command.advised("fit", "a.txt", "-k", 2, "--labels", "kind")["mapping"].values()) == {"é", "ü"}


@pytest.mark.parametrize("index", [False, True])
def test_files_joined_end_to_end_repeat_their_header(groups, index):
    text = groups[:5].to_csv(index=index) + "\ufeff" + groups[5:].to_csv(index=index)
    x, labels, notes = read_text(text, "kind")
    np.testing.assert_array_equal(x, groups[["a", "b"]])
    assert labels == groups.kind.tolist()
    assert "row 7 (the header again)" in notes
