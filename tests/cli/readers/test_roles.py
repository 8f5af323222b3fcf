"""Measurements are clustered, identifiers are not, and a doubtful column is refused with flags that work."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.readers.tables import plain, read, read_text

SCATTERED = np.array([615, 211, 330, 902, 478, 127, 756, 843, 569, 239, 731, 663]) * 100 + 7
REPEATED, COUNTER = SCATTERED[np.arange(12) // 2], np.arange(12)
INCOMES = np.array([30_000, 90_000] * 6) + COUNTER * 137
FIT = ("-k", 2, "--seed", 0, "--n-init", 2, "--labels", "kind")


def save(frame, name):
    if name.endswith(".csv"):
        frame.to_csv(name, index=False)
    elif name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        pytest.importorskip("pyarrow" if name.endswith(".parquet") else "openpyxl")
        (frame.to_parquet if name.endswith(".parquet") else frame.to_excel)(name, index=False)


def inertia(frame):
    """Of the split by kind."""
    return (frame.groupby("kind").var(ddof=0) * 6).to_numpy().sum()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[(name, REPEATED) for name in ("patient_id", "CustomerID", "userid", "Store ID", "uuid")],
        *[(name, SCATTERED) for name in ("ID#", "id_user", "Unnamed: 0.1", "__index_level_0__")],
        *[(name, COUNTER[::-1]) for name in ("node", "No.", "row_number", "sample index")],
        ("index", COUNTER**2),
        ("id", [*SCATTERED[:11], None]),
        ("id", [*SCATTERED[:11], "X-1"]),
    ],
)
def test_a_certain_identifier_is_left_out(groups, name, values):
    np.testing.assert_array_equal(read_text(plain(groups.assign(**{name: values})))[0], groups[["a", "b"]])


@pytest.mark.parametrize(
    "name",
    ["number_of_rooms", "zip_strength", "income", "grid", "humid", "Valid", "cluster_size", "y", "year"],
)
def test_a_measurement_needs_no_flag(groups, name):
    assert read_text(plain(groups.assign(**{name: SCATTERED})))[0][:, 2].tolist() == SCATTERED.tolist()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *[
            (name, SCATTERED)
            for name in ("Customer Key", "account_number", "InvoiceNo", "zip", "it's, a code")
        ],
        *[(name, COUNTER % 3 * 40) for name in ("cluster", "kmeans_label", "Class", "subject")],
        ("day", COUNTER + 100),
        ("obs", COUNTER + COUNTER // 5),
        ("tweetid", SCATTERED),
        ("labels_k3", COUNTER % 3),
        ("branch", [f"{value:07}" for value in SCATTERED]),
    ],
)
def test_both_answers_to_a_doubt_can_be_pasted(command, groups, name, values):
    frame = groups.assign(**{name: values})
    save(frame, "a.csv")
    use, leave = map(shlex.split, re.findall(r"pass (--[^;]+)", command.error("fit", "a.csv", *FIT)))
    assert command.json("fit", "a.csv", *FIT, *leave)["inertia"] == pytest.approx(inertia(groups))
    total = frame.drop(columns="kind").astype(float).var(ddof=0).sum() * 12
    assert command.json("fit", "a.csv", *FIT, *use, "-k", 1)["inertia"] == pytest.approx(total)


@pytest.mark.parametrize("file", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_every_format_judges_alike(command, groups, file):
    save(groups.assign(patient_id=REPEATED, account_number=SCATTERED, cluster=COUNTER % 3), file)
    assert command.error("fit", file, *FIT).endswith("pass --drop account_number,cluster")
    assert command.advised("fit", file, *FIT)["inertia"] == pytest.approx(inertia(groups))


def test_ids_without_a_header(command, groups):
    np.savetxt("a.txt", np.column_stack([SCATTERED, groups[["a", "b"]]]), fmt="%g")
    np.save("a.npy", np.column_stack([COUNTER * 1.0, groups[["a", "b"]]]))
    for file in ("a.txt", "a.npy"):
        assert command.advised("fit", file, "-k", 2)["inertia"] == pytest.approx(inertia(groups))


def test_advice_for_a_wide_table_goes_by_position(command):
    x = np.random.default_rng(0).random((12, 40))
    save(pd.DataFrame(x).add_prefix("x").assign(x7=COUNTER), "a.csv")
    assert "pass --features 0:39;" in command.error("fit", "a.csv", "-k", 2)
    np.testing.assert_allclose(read("a.csv", None, "0:6,8:39")[0], np.delete(x, 7, axis=1))


@pytest.mark.parametrize(
    ("spell", "sep"),
    [
        ("${:,.2f}".format, ","),
        ("£{}".format, ","),
        (lambda value: f"{value:,},00 €".replace(",", ".", 1), ";"),
    ],
)
def test_money_is_a_measurement(spell, sep):
    frame = pd.DataFrame({"income": map(spell, INCOMES), "age": 30, "kids": 1})
    assert read_text(plain(frame, sep=sep))[0][:, 0].tolist() == INCOMES.tolist()


def test_debts_and_other_currencies(command):
    assert read_text("v\n-$1.50\n($2.50)\n$-3\n$4")[0].ravel().tolist() == [-1.5, -2.5, -3, 4]
    Path("a.csv").write_text("v,w\n$1.50,1\n$2.50,1\n€3.50,1\n")
    assert "row 4, column 'v': '€3.50' is not a number in the unit" in command.error("fit", "a.csv", "-k", 1)


@pytest.mark.parametrize(
    ("file", "name", "form"),
    [
        ("a.csv", "v", "{} kg"),
        ("a.csv", "v", "{}%"),
        ("a.csv", "v", "{} sq ft"),
        ("a.csv", "v", "USD {}"),
        ("a.csv", "price index", "{}"),
        ("a.parquet", "v", "{}"),
    ],
)
def test_a_measurement_is_never_left_out_unasked(command, groups, file, name, form):
    frame = groups.assign(**{name: INCOMES})
    save(frame.assign(**{name: list(map(form.format, INCOMES))}), file)
    assert command.advised("fit", file, *FIT)["inertia"] == pytest.approx(inertia(frame))


def test_one_paste_settles_doubts_faults_and_gaps(command, groups):
    frame = groups.assign(key=SCATTERED, ticket=[*SCATTERED[:9], "A/5", "PC 1", "C.A. 2"], cabin=1.5)
    frame.loc[3, "b"] = np.nan
    save(frame, "a.csv")
    assert sorted(command.advised("fit", "a.csv", *FIT, "--drop", "cabin")["sizes"]) == [5, 6]


def test_drop_serves_parts_and_narrows_features(command, groups):
    save(groups.assign(extra=SCATTERED), "a1.csv")
    save(groups, "a2.csv")
    assert command.json("fit", "a1.csv", "a2.csv", *FIT, "--drop", "extra")["sizes"] == [12, 12]
    fit = command.json("fit", "a1.csv", *FIT, "--features", "a,b,extra", "--drop", "extra")
    assert fit["inertia"] == pytest.approx(inertia(groups))
    assert "no column 'extar'" in command.error("fit", "a1.csv", *FIT, "--drop", "extar")
