"""word2vec, GloVe and fastText text."""

import numpy as np
import pytest

from tests.cli.readers.words import WORDS, X, lines, quoted, read
from xclust._cli.readers.base import InputError

RIGHT = {
    "one_quote.txt": lines(" ", quoted((2, '"'))),
    "two_quotes.txt": lines(" ", quoted((2, '"'), (9, 'so"'))),
    "spaces_in_a_word.txt": lines(" ", quoted((5, ". . ."))),
    "tabs.vec": "14 4\n" + lines("\t", WORDS),
    "counts.vec": "14 4\n" + lines(" ", WORDS, end=" "),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_numbers_are_found(name):
    np.testing.assert_array_equal(read(name, RIGHT[name]), X)


@pytest.mark.parametrize(("count", "cause"), [(40, "is cut short"), (13, "is too long")])
@pytest.mark.parametrize("sep", [" ", "\t"])
def test_the_count_of_rows_must_hold(count, cause, sep):
    with pytest.raises(InputError, match=f"{cause}: its first row counts {count} vectors, but it has 14"):
        read("a.vec", f"{count} 4\n" + lines(sep, WORDS))
