"""A random sample of the rows, for the indices whose time grows as n²."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from xclust._backends import guest, move_like, to_host
from xclust._inputs.checks import check_count
from xclust._inputs.generators import check_random_state, generator_from
from xclust._inputs.sparse import subset
from xclust._kernels.counts.portable import distinct_index, total_by_index
from xclust._kernels.pairs.points import Magnitudes
from xclust.metrics._indices.partition import Partition


@dataclass(frozen=True)
class Sampling:
    """The caller's `sample_size` and `random_state`, checked."""

    size: int | None
    random_state: Any

    @classmethod
    def of(cls, sample_size: Any, random_state: Any) -> "Sampling":
        if sample_size is None:
            return cls(None, None)
        size = check_count(sample_size, "sample_size")
        try:
            return cls(size, check_random_state(random_state))
        except TypeError as error:  # callers of silhouette_score catch ValueError, as for scikit-learn's
            raise ValueError(str(error)) from None

    def fixed(self) -> "Sampling":
        """One that draws the same rows each time that it is applied."""
        if self.size is None or isinstance(self.random_state, Integral):
            return self
        return Sampling(self.size, int(generator_from(self.random_state).integers(2**32)))

    def apply(self, partitions: list[Partition], metric: str) -> list[Partition]:
        """Partitions of one matrix, all cut down to the same rows."""
        if self.size is None:
            return partitions
        x, sampled = partitions[0].x, []
        with guest(x):
            chosen = move_like(self._generator().permutation(x.shape[0])[: self.size].astype(np.int64), x)
            rows = x[chosen[:, None], chosen[None, :]] if metric == "precomputed" else subset(x, chosen)
            magnitudes = Magnitudes.of(rows)
            for whole in partitions:
                present, codes = distinct_index(whole.codes[chosen])
                sizes = to_host(total_by_index(codes, present.shape[0]))
                sampled.append(Partition(rows, whole.names[to_host(present)], codes, sizes, magnitudes))
        return sampled

    def _generator(self) -> np.random.RandomState | np.random.Generator:
        """scikit-learn's, for each `random_state` that it takes, so that both draw the same rows."""
        state = self.random_state
        if isinstance(state, Integral) and int(state) < 2**32:
            return np.random.RandomState(int(state))
        return state if isinstance(state, np.random.RandomState) else generator_from(state)
