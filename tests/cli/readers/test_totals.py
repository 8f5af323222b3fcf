"""A row of totals takes no cluster, and a row of data is never taken for one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.readers.tables import plain, read, read_text


@pytest.fixture
def shops(groups):
    return groups[["a", "b"]].set_axis(pd.Index([f"s{row}" for row in range(12)], name="shop"))


@pytest.mark.parametrize(
    "footer",
    [
        {"Total": ("sum", "sum")},
        {"Grand Total": ("sum", "mean")},
        {"TOTAL:": ("sum", None)},
        {"Total (12 shops)": ("sum", "sum")},
        {"Summe": ("sum", "sum"), "Average": ("mean", "mean"), "Max": ("max", "max")},
    ],
    ids=lambda footer: next(iter(footer)),
)
@pytest.mark.parametrize("numbered", [False, True])
def test_named_totals_are_passed_over(shops, footer, numbered):
    table = shops.set_axis(pd.Index(range(12), name="id")) if numbered else shops.copy()
    for name, ways in footer.items():
        table.loc[name] = [way and round(shops[j].agg(way), 2) for j, way in zip("ab", ways, strict=True)]
    np.testing.assert_array_equal(read_text(plain(table, index=True))[0], shops)


def test_subtotals_and_a_total_on_top(shops):
    def total(name, rows):
        return rows.sum().to_frame(name).T

    east, west = shops[:6], shops[6:]
    below = [east, total("East Total", east), west, total("West Total", west), total("Grand Total", shops)]
    for rows in (below, [total("Total", shops), shops]):
        np.testing.assert_array_equal(read_text(plain(pd.concat(rows), index=True))[0], shops)


def test_totals_in_a_workbook_and_in_a_later_part(command, shops):
    pytest.importorskip("openpyxl")
    shops.to_csv("a1.csv")
    table = pd.concat([shops, shops.sum().to_frame("Total").T])
    table.to_csv("a2.csv")
    table.to_excel("a.xlsx")
    assert command.json("fit", "a1.csv", "a2.csv", "-k", 2)["sizes"] == [12, 12]
    np.testing.assert_array_equal(read("a.xlsx")[0], shops)


@pytest.mark.parametrize("last", ["s12,{a},{b}", ",{a},{mean}", "Total,2.1,7.9"])
def test_a_doubtful_last_row_is_refused(command, shops, last):
    row = last.format(**shops.sum().round(2), mean=round(shops.b.mean(), 2))
    Path("a.csv").write_text(plain(shops, index=True) + row)
    assert "row 14" in command.error("fit", "a.csv", "-k", 2)
    assert command.advised("fit", "a.csv", "-k", 2)["sizes"] == [6, 6]
    assert sum(command.json("fit", "a.csv", "-k", 2, "--skip-footer", 0)["sizes"]) == 13


def test_a_class_or_a_title_with_such_a_name_is_data(groups):
    films = [*"abcdefghijk", "Total Recall"]
    assert len(read_text(plain(groups.assign(kind=["low", "average"] * 6, film=films)))[0]) == 12
    assert len(read_text(plain(groups.assign(name=[*"abcdefghijk", "Max"])))[0]) == 12


def test_totals_above_a_footnote(shops):
    text = plain(pd.concat([shops, shops.sum().to_frame("Total").T]), index=True) + "Source: the tills\n"
    np.testing.assert_array_equal(read_text(text, skip_footer=1)[0], shops)


@pytest.mark.parametrize("at", [0, 3, 9])
@pytest.mark.parametrize(("name", "share"), [("Total", 0.8), ("Gesamt EU", 0.8), ("Company", 1)])
def test_a_doubtful_row_is_refused_wherever_it_stands(command, shops, at, name, share):
    total = (share * shops.sum()).round(2).to_frame(name).T
    pd.concat([shops[:at], total, shops[at:]]).to_csv("a.csv")
    assert f"row {at + 2} " in command.error("fit", "a.csv", "-k", 2)
    assert command.json("fit", "a.csv", "-k", 2, "--totals", "drop")["sizes"] == [6, 6]
    assert sum(command.json("fit", "a.csv", "-k", 2, "--totals", "keep")["sizes"]) == 13


def test_stale_subtotals_and_a_total_above_a_target(command, shops):
    text = plain(shops[:6], index=True) + "East Total,25,26\n"
    Path("a.csv").write_text(text + shops[6:].to_csv(header=False) + "West Total,24,27\n", newline="")
    Path("b.csv").write_text(plain(shops, index=True) + "Total,50,52\nTarget,70,70\n")
    for file in ("a.csv", "b.csv"):
        assert command.advised("fit", file, "-k", 2)["sizes"] == [6, 6]


def test_a_total_in_a_name_of_an_ordinary_row_is_data(groups):
    assert len(read_text(plain(groups.assign(name=["Total", *"bcd", "Dim Sum", *"fghijkl"])))[0]) == 12
