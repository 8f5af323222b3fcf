"""Quotes and line breaks in delimited text lose no rows."""

import csv
import io
from collections import Counter

import numpy as np
import pytest

from tests.cli.readers.words import FRAME, X, lines, quoted, read
from xclust._cli.readers.base import InputError

RIGHT = {
    "real_line_break.csv": FRAME.assign(text=quoted((3, "one, 2\nthree"))).to_csv(index=False),
    "lined_up.txt": "".join(
        "\t".join(map(str, row)).replace("\t", "\t\t", i % 3) + "\n" for i, row in enumerate(X)
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_numbers_are_found(name):
    np.testing.assert_array_equal(read(name, RIGHT[name]), X)


@pytest.mark.parametrize("sep", ["\t", ","])
def test_stray_quotes_swallow_no_rows(sep):
    text = sep.join("tabcd") + "\n" + lines(sep, quoted((2, '"so it'), (9, 'a 5" disk')))
    with pytest.raises(InputError, match=r"row 4: a quote is opened.*--no-quotes"):
        read("a.tsv", text)
    np.testing.assert_array_equal(read("a.tsv", text, no_quotes=True), X)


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
