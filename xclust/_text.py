"""Users' text, made safe to show."""

import re
import sys

# Controls, which a terminal would obey and XML forbids; line and direction changes; lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object, most: int | None = None) -> str:
    """`value` as one line of at most `most` characters, with control characters spelled out."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value))
    if most is None or len(text) <= most:
        return text
    tail = most // 3  # long names often differ only at the end
    return f"{text[: most - tail - 3]}...{text[-tail:]}"


def say(note: str) -> None:
    """Write one line to standard error."""
    print(printable(note), file=sys.stderr)
