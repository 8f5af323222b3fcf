"""The values of flags that have a syntax of their own."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from xclust._analysis.sweep import MOST_KS
from xclust._cli.readers.base import InputError, Reading

_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


def reading(arguments: Mapping[str, Any]) -> Reading:
    """The `arguments` of a command that have the names of the fields of `Reading`, checked."""
    given = {own.name: arguments[own.name] for own in fields(Reading) if arguments.get(own.name) is not None}
    sep, decimal, encoding, keep = map(given.get, ("sep", "decimal", "encoding", "keep"))
    sep = _SEPARATOR_NAMES.get(sep, sep) if sep else None
    if sep and len(sep) != 1:
        raise InputError(f"--sep must be one character, 'tab' or 'space', not {sep!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}")
    if given.get("totals") not in (None, "drop", "keep"):
        raise InputError(f"--totals must be drop or keep, not {given['totals']!r}")
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown; try utf-8, cp1252 or utf-16") from None
    columns = dict.fromkeys(name.strip() for names in keep or () for name in names.split(","))
    given |= {"sep": sep, "encoding": None if codec == "utf-8" else codec, "keep": list(columns)}
    return Reading(**given)


def replicates(text: str) -> int | str:
    """The value of `--n-init`."""
    if text != "auto" and not re.fullmatch(r"\+?0*[1-9][0-9]{0,99}", text):
        raise InputError(f"--n-init must be auto or a whole number from 1 up, not {text!r}")
    return text if text == "auto" else int(text)


def cluster_counts(text: str) -> list[int]:
    """The numbers in `8,16,32`, `2:20` or `10:100:10`, in rising order."""
    spans = []
    for piece in text.split(","):
        ends = re.fullmatch(
            r"0*([1-9]\d{0,17})(?::(\d{1,18})(?::0*([1-9]\d{0,17}))?)?", piece.replace(" ", "")
        )
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            raise InputError(
                "-k must be a list, FROM:TO or FROM:TO:STEP with 1 <= FROM <= TO, "
                f"as in 8,16,32 or 2:20 or 10:100:10, not {text!r}"
            )
        spans.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1, int(ends[3] or 1)))
    if (count := sum(map(len, spans))) > MOST_KS:
        raise InputError(f"-k has {count:,} numbers of clusters, and the limit is {MOST_KS:,}; give a step")
    return sorted({k for span in spans for k in span})
