"""Excel workbooks, as people and pandas save them."""

import pandas as pd
import pytest

from tests.cli.readers.tables import assert_is_iris, read, two_levels
from xclust._cli.readers.base import InputError

WORKBOOKS = {
    "plain": lambda f, book: f.to_excel(book, index=False),
    "index": lambda f, book: f.to_excel(book),
    "no header": lambda f, book: f.to_excel(book, index=False, header=False),
    "offset": lambda f, book: f.to_excel(book, index=False, startrow=2, startcol=2),
    "numbers as text": lambda f, book: f.astype(str).to_excel(book, index=False),
    "decimal commas as text": lambda f, book: f.map(lambda v: str(v).replace(".", ",")).to_excel(book),
    "title": lambda f, book: [
        pd.DataFrame(["Flowers"]).to_excel(book, index=False, header=False),
        f.to_excel(book, index=False, startrow=2),
    ],
    "two levels of names": lambda f, book: two_levels(f).to_excel(book),
    "notes first": lambda f, book: [
        pd.DataFrame([["Year", 1936]]).to_excel(book, sheet_name="notes"),
        f.to_excel(book, index=False),
    ],
}


@pytest.mark.parametrize("way", WORKBOOKS)
def test_ways_of_saving_workbooks(iris, way):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        WORKBOOKS[way](iris, book)
    assert_is_iris(iris, *read("t.xlsx", "-1")[:2])


def test_several_sheets_are_listed(iris):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        iris[::-1].to_excel(book, sheet_name="old", index=False)
        iris.to_excel(book, sheet_name="new", index=False)
    with pytest.raises(InputError, match=r"'old', 'new'; name one as t\.xlsx:SHEET"):
        read("t.xlsx")
    assert_is_iris(iris, *read("t.xlsx:New", "species")[:2])


def test_a_stray_cell_in_a_workbook_is_named(command, iris):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("a.xlsx", engine="openpyxl") as book:
        iris[:12].to_excel(book, index=False)
        book.book.active["XFD1048576"] = "x"
    line = command.error("fit", "a.xlsx", "-k", 2)
    assert "cell XFD1048576" in line
    assert "limit" in line


@pytest.mark.parametrize("place", ["F4", "H4", "H1", "H200"])
def test_a_note_beside_the_table(iris, place):
    pytest.importorskip("openpyxl")
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        iris.to_excel(book, index=False)
        book.book.active[place] = "checked"
    assert_is_iris(iris, *read("t.xlsx", "species")[:2])


def test_formulas_that_were_never_computed_are_no_empty_column(iris):
    pytest.importorskip("openpyxl")
    iris.assign(area="=A2*B2").to_excel("t.xlsx", index=False, engine="openpyxl")
    with pytest.raises(InputError, match="cell F2 has no saved value"):
        read("t.xlsx")
