"""Tables with a vector in each cell of a column."""

import numpy as np
import pytest

from tests.cli.readers.words import FRAME, IDS, X, read, with_vectors
from xclust._cli.readers.base import InputError

RIGHT = {
    "lists.csv": with_vectors(X.tolist()),
    "arrays.csv": with_vectors(list(X)),
    "wrapped_arrays.csv": with_vectors([np.array2string(row, max_line_width=16) for row in X]),
    "tensors.csv": with_vectors([f"tensor({row}, dtype=torch.float64)" for row in X.tolist()]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_numbers_are_found(name):
    np.testing.assert_array_equal(read(name, RIGHT[name]), X)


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
