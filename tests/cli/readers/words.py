"""A small table with a word in each row, in several kinds of text."""

from pathlib import Path

import numpy as np
import pandas as pd

from xclust._cli.readers import DataFile
from xclust._cli.readers.base import Reading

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
