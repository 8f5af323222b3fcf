"""The types of the public signatures. `tests/test_types.py` holds each choice to what the code accepts.

Other libraries' objects are described by their members, so that a checker needs none of those libraries.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

Metric: TypeAlias = Literal[
    "euclidean", "l2", "cosine", "correlation", "cityblock", "l1", "manhattan", "hamming"
]
BatchMetric: TypeAlias = Literal["euclidean", "l2", "cosine"]
ScoreMetric: TypeAlias = Literal[
    "euclidean", "l2", "sqeuclidean", "cosine", "cityblock", "l1", "manhattan", "precomputed"
]
InitName: TypeAlias = Literal["auto", "merge", "k-means++", "random", "tree"]
BatchInitName: TypeAlias = Literal["merge", "k-means++", "random"]
Replicates: TypeAlias = int | Literal["auto"]
KernelMode: TypeAlias = Literal["auto", "portable", "fused"]
AverageMethod: TypeAlias = Literal["arithmetic", "geometric", "min", "max"]
ExternalScore: TypeAlias = Literal[
    "accuracy", "purity", "nmi", "ami", "mi", "homogeneity", "completeness", "v_measure",
    "rand", "ari", "fmi", "jaccard", "miou", "mbo",
]  # fmt: skip
InternalScore: TypeAlias = Literal[
    "davies_bouldin", "calinski_harabasz", "silhouette", "dunn", "davies_bouldin_pairwise"
]
Score: TypeAlias = ExternalScore | InternalScore
Scores: TypeAlias = Literal["all"] | Score | Iterable[Score]
ExternalScores: TypeAlias = Literal["all"] | ExternalScore | Iterable[ExternalScore]

# The array type of a result. Without its default, a strict checker would refuse a bare `KMeansResult`.
if TYPE_CHECKING:
    import typing_extensions  # checkers bring their own

    ArrayT = typing_extensions.TypeVar("ArrayT", bound="_Shaped", default=Any)
else:
    ArrayT = TypeVar("ArrayT")
OtherT = TypeVar("OtherT", bound="_Shaped")  # for a result's methods, whose `x` may be of another library
_ArrayT_co = TypeVar("_ArrayT_co", covariant=True)


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


class _Convertible(Protocol):
    def __array__(self) -> Any: ...


class _Listed(Protocol):
    """A sequence other than a string, whose `__contains__` takes only strings."""

    def __contains__(self, value: object, /) -> bool: ...
    def count(self, value: Any, /) -> int: ...


class _Tensor(_Shaped, Protocol[_ArrayT_co]):
    def __dlpack_device__(self) -> Any: ...
    def contiguous(self) -> _ArrayT_co: ...


class _JaxArray(_Shaped, Protocol[_ArrayT_co]):
    def block_until_ready(self) -> _ArrayT_co: ...


class _TorchGenerator(Protocol):
    def initial_seed(self) -> int: ...


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


class _NumberedDevice(Protocol):
    @property
    def id(self) -> int: ...


class ForeignDType(Protocol):
    """A `torch.dtype`. Those of CuPy and JAX are NumPy's."""

    @property
    def is_floating_point(self) -> bool: ...


class ProcessGroup(Protocol):
    """A `torch.distributed.ProcessGroup`."""

    def rank(self) -> int: ...
    def size(self) -> int: ...


# An array of any library, a sparse matrix, a frame, a column or a list.
Data: TypeAlias = _Shaped | _Convertible | _Listed
# Data whose results are arrays of `ArrayT`. Its overload comes before that for `Data`, which gives NumPy's.
# CuPy declares no types, so its arrays and their results are `Any`.
Native: TypeAlias = _Tensor[ArrayT] | _JaxArray[ArrayT] | Sequence[_Tensor[ArrayT] | _JaxArray[ArrayT]]
Init: TypeAlias = InitName | Data
Label: TypeAlias = int | float | str | bytes | date | timedelta | _Shaped  # the last is an array's scalar
LabelSet: TypeAlias = Collection[Label] | Data
IgnoreIndex: TypeAlias = Label | LabelSet
IgnoredClass: TypeAlias = int | Collection[int] | _Shaped  # the metrics of `xclust.torch` take only numbers
Seed: TypeAlias = int | np.integer[Any] | np.random.Generator | np.random.RandomState | _TorchGenerator
Device: TypeAlias = str | _TorchDevice | _NumberedDevice
