"""Digests of a file's ids, by which its order of rows is known again where the ids were not copied."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xclust._cli.readers.base import reading_file

ORDER_FILE = "row_order.json"


@dataclass(frozen=True)
class Fingerprint:
    """What is known of a column without its text."""

    ordered: str  # a digest of the cells in their order
    unordered: int  # a checksum that is the same in any order
    is_index: bool
    like_ids: bool
    position: int | None  # among a table's columns


def digests(cells: Sequence[object]) -> tuple[str, int]:
    """The fields `ordered` and `unordered`."""
    texts = [str(cell).encode(errors="replace") for cell in cells]
    return hashlib.sha256(b"\0".join(texts)).hexdigest(), sum(map(zlib.crc32, texts))


def _digest_of(clusters: np.ndarray) -> str:
    return hashlib.sha256(clusters.astype("<i8").tobytes()).hexdigest()


def dump_order(columns: Sequence[Fingerprint], clusters: np.ndarray) -> bytes:
    return json.dumps({"clusters": _digest_of(clusters), "columns": list(map(vars, columns))}).encode()


def recorded_order(path: Path, clusters: np.ndarray) -> list[Fingerprint]:
    """The ids that a run saw, if `path` is its labels.csv and still has its clusters."""
    if path.name != "labels.csv" or clusters.dtype.kind != "i" or not path.with_name(ORDER_FILE).is_file():
        return []
    with reading_file(path.with_name(ORDER_FILE)):
        record = json.loads(path.with_name(ORDER_FILE).read_bytes())
        is_current = record["clusters"] == _digest_of(clusters)
        return [Fingerprint(**column) for column in record["columns"]] if is_current else []
