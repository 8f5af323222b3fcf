"""Files that invite a confident wrong answer give the right one, or a message."""

import csv
import io
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from xclust._cli.readers import DataFile
from xclust._cli.readers.base import InputError, Reading

X = (np.random.default_rng(1).normal(size=(14, 4)) + np.arange(14)[:, None] % 2 * 20).round(2)
WORDS = [f"w{letter}" for letter in "abcdefghijklmn"]
FRAME = pd.DataFrame(X, columns=list("abcd"))
IDS = np.arange(14) * 91 + 5


def lines(sep, words, *, end=""):
    return "".join(sep.join([word, *map(str, row)]) + f"{end}\n" for word, row in zip(words, X, strict=True))


def quoted(*places):
    return [dict(places).get(index, word) for index, word in enumerate(WORDS)]


def with_vectors(cells):
    return pd.DataFrame({"text": WORDS, "n_tokens": IDS % 7, "embedding": cells}).to_csv(index=False)


def read(name, text, **flags):
    Path(name).write_text(text, encoding="utf-8", newline="")
    return DataFile(name, Reading(**flags)).read(None)[0].x


RIGHT = {
    "one_quote.txt": lines(" ", quoted((2, '"'))),
    "two_quotes.txt": lines(" ", quoted((2, '"'), (9, 'so"'))),
    "spaces_in_a_word.txt": lines(" ", quoted((5, ". . ."))),
    "counts.vec": "14 4\n" + lines(" ", WORDS, end=" "),
    "lists.csv": with_vectors(X.tolist()),
    "arrays.csv": with_vectors(list(X)),
    "wrapped_arrays.csv": with_vectors([np.array2string(row, max_line_width=16) for row in X]),
    "tensors.csv": with_vectors([f"tensor({row}, dtype=torch.float64)" for row in X.tolist()]),
    "real_line_break.csv": FRAME.assign(text=quoted((3, "one, 2\nthree"))).to_csv(index=False),
    "lined_up.txt": "".join(
        "\t".join(map(str, row)).replace("\t", "\t\t", i % 3) + "\n" for i, row in enumerate(X)
    ),
} | {
    f"{name}.csv": FRAME.assign(**{name: IDS}).to_csv(index=False)
    for name in ("CustomerID", "ID#", "id_user")
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_numbers_are_found(name):
    np.testing.assert_array_equal(read(name, RIGHT[name]), X)


@pytest.mark.parametrize("name", ["grid", "humid", "Valid"])
def test_a_name_that_only_ends_in_id_is_a_feature(name):
    assert read("a.csv", FRAME.assign(**{name: IDS}).to_csv(index=False)).shape == (14, 5)


@pytest.mark.parametrize("sep", ["\t", ","])
def test_stray_quotes_swallow_no_rows(sep):
    text = sep.join("tabcd") + "\n" + lines(sep, quoted((2, '"so it'), (9, 'a 5" disk')))
    with pytest.raises(InputError, match=r"row 4: a quote is opened.*--no-quotes"):
        read("a.tsv", text)
    np.testing.assert_array_equal(read("a.tsv", text, no_quotes=True), X)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FRAME.map("{} kg".format).assign(n=IDS).to_csv(index=False), "numbers as text"),
        (with_vectors([" ".join(map(str, row)) for row in X]), "numbers as text"),
        (with_vectors([np.array2string(row, threshold=2, edgeitems=1) for row in X]), "saved with ..."),
        (FRAME[["a"]].assign(u=X.tolist(), v=X.tolist()).to_csv(index=False), "choose with --features"),
    ],
    ids=["units", "bare vectors", "shortened arrays", "two vectors"],
)
def test_a_minority_of_the_numbers_is_not_clustered(text, cause):
    with pytest.raises(InputError, match=cause):
        read("a.csv", text)


def test_a_short_vector_does_not_displace_many_columns(command):
    pytest.importorskip("pyarrow")
    FRAME.assign(place=list(X[:, :2])).to_parquet("a.parquet")
    assert "choose with --features" in command.error("fit", "a.parquet", "-k", 2)


def test_labels_that_differ_by_a_no_break_space_are_one_class(command):
    kinds = ["low one", "high"] * 6 + ["low\xa0one", "high"]
    FRAME.assign(kind=kinds).to_csv("a.csv", index=False)
    assert command.json("fit", "a.csv", "-k", 2, "--labels", "kind")["scores"]["accuracy"] == 1


def test_labels_that_differ_in_case_get_a_note(command):
    FRAME.assign(kind=["low", "high"] * 6 + ["Low.", "high"]).to_csv("a.csv", index=False)
    assert (
        "different classes: 'Low.' and 'low'" in command.ok("fit", "a.csv", "-k", 2, "--labels", "kind").err
    )


TEXTS = [
    "plain",
    "two words",
    "",
    '"',
    '"open',
    'shut"',
    '5" x',
    "a,b",
    "a;b",
    "a\tb",
    "it's",
    "# no",
    "l\nm",
]


def random_table(rng):
    """The text of a table, its numbers, and whether a CSV writer would have written it so."""
    count, width, sep = rng.choice([3, 12, 40, 130]), rng.integers(2, 5), rng.choice(list(",;\t| "))
    x = rng.normal(size=(count, width)).round(2) + 0.0625
    odd, place = rng.choice(TEXTS, 2), rng.integers(width + 1)
    rows = [[f"{value:.4f}" for value in row] for row in x]
    for index, row in enumerate(rows):
        row.insert(place, rng.choice(odd) if rng.random() < 0.2 else f"w{index}")
    if has_gap := rng.random() < 0.15:
        rows[rng.integers(count)][place - 1] = ""
    rows = [[f"c{j}" for j in range(width + 1)]] * rng.integers(2) + rows
    for _ in range(rng.integers(3)):
        rows.insert(rng.integers(len(rows) + 1), [])
    text, end = io.StringIO(), rng.choice(["\n", "\r\n"])
    if proper := rng.random() < 0.5:
        quoting = csv.QUOTE_ALL if sep == " " or rng.random() < 0.3 else csv.QUOTE_MINIMAL
        csv.writer(text, delimiter=sep, lineterminator=end, quoting=quoting).writerows(rows)
    else:
        text.writelines(sep.join(row).replace("\n", " ") + end for row in rows)
    return text.getvalue(), x, proper and not has_gap and count > 3


def test_a_random_table_is_read_with_all_its_rows_or_refused():
    outcomes = Counter()
    for seed in (*range(320), 1518):
        text, x, must_read = random_table(np.random.default_rng(seed))
        try:
            found = read("a.txt", text)
        except InputError:
            assert not must_read, seed
            outcomes["refused"] += 1
            continue
        assert len(found) == len(x), seed
        if must_read:
            np.testing.assert_allclose(found, x, err_msg=str(seed))
        outcomes["read"] += 1
    assert outcomes["read"] > outcomes["refused"] > 30
