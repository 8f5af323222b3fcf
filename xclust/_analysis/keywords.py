"""The words most particular to each cluster, by the log-likelihood ratio of Dunning (1993).

A word that all clusters use alike scores nothing, so no language needs a list of stop words.
"""

import math
import re
import unicodedata
from collections import Counter
from typing import Any

import numpy as np

_JOINERS = "'_\u200c\u200d-"  # count only inside a word, as in "don't", "top-up" and much of Persian
_WORD = re.compile(f"[^ {_JOINERS}]+(?:[{_JOINERS}][^ {_JOINERS}]+)*")
_LEAST_OF_BEST = 0.05  # words that score less, beside the cluster's best, would only fill up its list


class _Letters(dict[int, str]):
    """A table for `str.translate` that blanks what is no part of a word.

    A regular expression's `\\w` would cut words at their vowel marks, in Hindi for one.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = character in _JOINERS or unicodedata.category(character)[0] in "LMN"
        return self.setdefault(code, character if is_kept else " ")


def check_texts(texts: Any, n: int) -> list[str]:
    """`texts` as n strings, of which a missing one is empty."""
    cells = np.asarray(texts, dtype=object)
    if cells.ndim == 0:
        raise TypeError(f"texts must be a list with a string for each row of x, not {type(texts).__name__}")
    if cells.shape not in ((n,), (n, 1)):
        raise ValueError(f"x has {n} rows but texts has shape {cells.shape}; pass one string for each row")
    return [_text_of(cell, row) for row, cell in enumerate(cells.ravel())]


def _text_of(cell: Any, row: int) -> str:
    if isinstance(cell, str | bytes):
        return cell if isinstance(cell, str) else cell.decode(errors="replace")
    if cell is None or str(cell) in ("nan", "<NA>"):
        return ""
    raise TypeError(f"texts has a {type(cell).__name__} in row {row}; pass strings, and None for no text")


def keywords(texts: list[str], labels: np.ndarray, k: int, most: int) -> list[list[str]]:
    """Up to `most` words for each cluster, best first. A word counts once for each row that has it."""
    letters = _Letters({ord("\u2019"): "'", ord("\u00ad"): ""})  # a curly apostrophe, and a soft hyphen
    counts: list[Counter[str]] = [Counter() for _ in range(k)]
    totals: Counter[str] = Counter()
    sizes = [0] * k  # rows without a word say nothing about any word
    for text, label in zip(texts, labels.tolist(), strict=True):
        words = set(_WORD.findall(unicodedata.normalize("NFC", text).lower().translate(letters)))
        counts[label].update(words)
        totals.update(words)
        sizes[label] += bool(words)
    n = sum(sizes)
    return [_best(own, totals, size, n - size)[:most] for own, size in zip(counts, sizes, strict=True)]


def _best(counts: Counter[str], totals: Counter[str], size: int, others: int) -> list[str]:
    """The keywords of a cluster of `size` rows, among that many `others`."""
    least = 2 if size > 2 else 1  # one row's word does not describe a cluster
    words = sorted(word for word, count in counts.items() if count >= least)
    if not words or not others:
        return []
    inside = np.array([counts[word] for word in words], np.float64)
    outside = np.array([totals[word] for word in words]) - inside
    ratio = (
        _likelihood(inside, size)
        + _likelihood(outside, others)
        - _likelihood(inside + outside, size + others)
    )
    # A keyword is at least twice as common inside as outside. Among many clusters the bar is higher, since
    # some of them use even "the" twice as often as the rest.
    lift = max(2, math.log(others / size))
    ratio[inside * others < lift * outside * size] = 0
    order = np.argsort(-ratio, kind="stable")
    return [words[place] for place in order[ratio[order] > _LEAST_OF_BEST * ratio.max()]]


def _likelihood(hits: np.ndarray, rows: int) -> np.ndarray:
    """The log-likelihood of `hits` among `rows`, at the rate that suits them best."""
    both = np.stack([hits, rows - hits])
    return (both * np.log(np.maximum(both, 1) / rows)).sum(axis=0)
