"""The named arrays of one file, and the choice of features and labels among them."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xclust._backends import is_sparse
from xclust._cli.readers import base
from xclust._cli.readers.base import DROPPED, Features, InputError, NoRowsError, Origin, check_fits, listing
from xclust._cli.readers.cells import name_key, to_labels
from xclust._cli.readers.pairing import RowIds
from xclust._cli.readers.roles import Role, judge

_JUDGED_ROWS = 1000  # of a matrix, which may be mapped and far larger than the memory


@dataclass(frozen=True)
class ArrayEntry:
    """A dense or sparse array of which only the header has been read."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]
    mapped: bool = False
    size: int = 0  # in bytes, unless the shape and dtype give it

    @property
    def is_vector(self) -> bool:
        return sum(length != 1 for length in self.shape) == 1


def held(array: Any, *, mapped: bool = False) -> ArrayEntry:
    """An array that has been read already."""
    return ArrayEntry(array.shape, array.dtype, lambda: array, mapped, size=1)


@dataclass
class Bundle:
    """A file's arrays by name. The only array of a format without names is called ""."""

    path: Path
    arrays: dict[str, ArrayEntry]
    notes: list[str]
    first_index: int | None = None
    taken: dict[Any, str] = field(default_factory=dict)  # arrays or columns, and their role

    def contents(self, names: list[str] | None = None) -> str:
        shapes = (f"{n or 'an array of shape'} {self.arrays[n].shape}" for n in names or self.arrays)
        return listing(shapes, 40)

    def find(self, name: str) -> str | int | None:
        """The array of that name, in any letter case, or else the column at that position of the only one."""
        if name in self.arrays:
            return name
        for key in map(name_key, (name.lstrip("/"), f"obs/{name}", f"obsm/{name}")):  # AnnData's groups
            if len(found := [own for own in self.arrays if name_key(own) == key]) == 1:
                return found[0]
        shape = next(iter(self.arrays.values())).shape if len(self.arrays) == 1 else ()
        if len(shape) == 2 and name.removeprefix("-").isdecimal() and -shape[1] <= int(name) < shape[1]:
            return int(name) % shape[1]
        return None

    def _title(self, name: str) -> str:
        return f"{self.path}:{name}" if name else str(self.path)

    def _load(self, name: str) -> Any:
        stored, what = self.arrays[name], f"{self._title(name)} of shape {self.arrays[name].shape}"
        if not stored.mapped:
            check_fits(what, stored.size or math.prod(stored.shape) * stored.dtype.itemsize)
        with base.reading_file(self.path):
            if not is_sparse(array := stored.load()):
                return array
            check_fits(what, 16 * sum(stored.shape), "is its shape right?")
            if hasattr(array, "check_format"):
                array.check_format()  # SciPy's loops trust the indices
            return base.require("scipy.sparse", "reading sparse rows").csr_array(array)

    def _only(self, candidates: list[str], role: str, mend: str) -> str:
        if not candidates:
            raise InputError(f"{self.path} has no array that can be the {role}; it has {self.contents()}")
        if len(candidates) > 1:
            raise InputError(f"{self.path}: the {role} could be any of {self.contents(candidates)}; {mend}")
        return candidates[0]

    def get(self, name: str) -> Any:
        if (found := self.find(name)) is None:
            raise InputError(f"{self.path} has no array {name!r}; it has {self.contents()}")
        return found

    def get_all(self, names: str) -> list[Any]:
        """The arrays or columns in a list with commas between, where `2:5` stands for the columns 2 to 5."""
        found: list[Any] = []
        for name in [names] if self.find(names) is not None else map(str.strip, names.split(",")):
            ends = re.fullmatch(r"(\d+):(\d+)", name) if self.find(name) is None else None
            span = [self.get(end) for end in ends.groups()] if ends else []
            is_span = span and all(isinstance(end, int) for end in span) and span[0] <= span[1]
            found += range(span[0], span[1] + 1) if is_span else [self.get(name)]
        return found

    def ids(self, count: int) -> list[RowIds]:
        """The arrays, other than the labels, that may identify `count` rows."""
        found = []
        for name, entry in self.arrays.items():
            if (
                name
                and entry.shape in ((count,), (count, 1), (1, count))
                and self.taken.get(name) != "labels"
            ):
                with suppress(InputError):  # pickled objects are never loaded
                    values, own = self.column(name)[1], name.rpartition("/")[2]
                    role = judge(own, values if values.dtype.kind in "biuf" else values.astype(object)).role
                    if role not in (Role.FEATURE, Role.EMPTY):
                        found.append(RowIds(own, values, role is Role.IDENTIFIER))
        return found

    def column(self, name: str) -> tuple[str, np.ndarray]:
        whole = isinstance(found := self.get(name), str)
        values = self._load(found) if whole else self._load(next(iter(self.arrays)))[:, [found]]
        if sum(length != 1 for length in values.shape) > 1:
            raise InputError(f"{self._title(name)} has shape {values.shape}, which is not one value a row")
        values = np.ravel(values.toarray() if is_sparse(values) else values)
        return found if whole else f"column {found}", values

    def labels(self, name: str | None = None, count: int | None = None, *, exact: bool = False) -> np.ndarray:
        """The named array or column, or the only vector; of several, the only one of length `count`."""
        if name is None:
            vectors = [own for own, stored in self.arrays.items() if stored.is_vector]
            fitting = [own for own in vectors if max(self.arrays[own].shape) == count]
            name = self._only(fitting or vectors, "labels", f"name one as {self.path}:NAME")
        self.taken[self.get(name)] = "labels"
        return to_labels(self.column(name)[1], self._title(name), exact=exact)

    def features(self, names: str | None = None, like: Origin | None = None) -> Features:
        """The named array or columns, or the array that a model was fitted on, or else the only matrix."""
        name, positions = self._choose(names, like)
        stored, title = self.arrays[name], self._title(name)
        if stored.shape[:1] == (0,):
            raise NoRowsError(f"{title} has no rows: its shape is {stored.shape}")
        x, mapped = self._load(name), stored.mapped
        if x.dtype.kind not in "biuf" or 0 in x.shape or x.ndim == 0:
            raise InputError(f"{title} is {x.dtype} of shape {x.shape}, and not rows of real numbers")
        if names is None and like is None and len(self.arrays) == 1 and 0 in (positions or [0]):
            _check_first_column(x, title, positions)
        image_shape = x.shape[1:] if x.ndim > 2 else None
        if is_sparse(x) and positions:
            x = x[:, positions]
        elif positions is not None or not x.dtype.isnative or (x.ndim > 2 and not x.flags.c_contiguous):
            check_fits(f"rearranging {title}", x.nbytes, "save just the features, as a plain 2-D .npy")
            x = x if positions is None else np.asarray(x)[:, positions]
            x, mapped = np.array(x, x.dtype.newbyteorder("="), order="C"), False
        x = x if x.ndim == 2 else x.reshape(x.shape[0], -1)
        others = [own for own in self.arrays if own != name]
        left_out = [own + f" ({self.taken.get(own)})" * (own in self.taken) for own in others]
        note = f"{title}: {x.shape[0]:,} {'sparse ' * is_sparse(x)}rows of {x.shape[1]:,} {x.dtype} values"
        note += f", flattened from {' x '.join(map(str, image_shape))}" if image_shape else ""
        note += f"; used columns {listing(positions)}" if positions else ""
        self.notes.append(note + f"; left out {listing(left_out)}" * bool(others))
        width = stored.shape[1] if positions else None
        origin = Origin(None, positions, width, name or None, self.first_index)
        return Features(x, origin, image_shape, mapped, self.class_names())

    def class_names(self) -> Callable[[], np.ndarray] | None:
        """What loads the file's names for numbered classes, if it has any."""
        name = next((own for own in ("class_names", "target_names") if own in self.arrays), None)
        is_text = name and self.arrays[name].dtype.kind == "U" and len(self.arrays[name].shape) == 1
        return partial(self._load, name) if name and is_text else None

    def _choose(self, names: str | None, like: Origin | None) -> tuple[str, list[int] | None]:
        if names is not None:
            found = [own for own in self.get_all(names) if self.taken.get(own) != DROPPED]
            if not found:
                raise InputError("--drop leaves none of --features")
            if len(found) > 1 and any(isinstance(own, str) for own in found):
                raise InputError(f"{self.path}: --features takes one array, or columns of the only one")
            return (found[0], None) if isinstance(found[0], str) else (next(iter(self.arrays)), found)
        if like and like.array and like.array in self.arrays:
            name = like.array
        elif self.path.suffix.lower() == ".h5ad" and "X" in self.arrays:
            name = "X"
        else:
            free = [n for n in self.arrays if self.arrays[n].dtype.kind in "biuf" and n not in self.taken]
            free = [own for own in free if math.prod(self.arrays[own].shape) > 1] or free
            matrices = [own for own in free if not self.arrays[own].is_vector]
            alone = list(self.arrays) if len(self.arrays) == 1 else []
            name = self._only(matrices or free or alone, "data", "choose one with --features NAME")
        shape = self.arrays[name].shape
        if any(isinstance(found, int) for found in self.taken):
            if not (rest := [j for j in range(shape[1]) if j not in self.taken]):
                raise InputError(f"{self.path} has no columns left to cluster")
            return name, rest
        return name, like.positions if like and not like.names and shape[1:] == (like.width,) else None


def _check_first_column(x: Any, title: str, positions: list[int] | None) -> None:
    """Raise if a dense matrix starts with a column that numbers its rows, as a table's index does."""
    if x.ndim == 2 and x.shape[1] > 1 and not is_sparse(x):
        verdict = judge(None, np.asarray(x[:_JUDGED_ROWS, 0]))
        if verdict.role is Role.DOUBTFUL:
            every = ",".join(map(str, positions)) if positions else f"0:{x.shape[1] - 1}"
            mend = f"to use it, pass --features {every}; to leave it out, pass --drop 0"
            raise InputError(f"{title}: cannot tell whether to cluster column 0 ({verdict.doubt}); {mend}")
