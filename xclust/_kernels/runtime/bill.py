"""When a job on a CPU should wait for its kernels.

The wait is worth it once the time that such jobs have spent on the portable path, in this process and in
earlier ones, plus what this job would save, exceeds it. Like renting until the rent equals the price, that is
never much worse than the best choice in hindsight.
"""

import re
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from xclust._kernels.runtime.cache import folder, is_compiled

# Seconds to compile each family of kernels, a third more than on a 3 GHz core: a needless wait is the worse
# mistake. These come for float32 and for float64, as "sums32" and "sums64".
_BY_FLOAT = {"panels": 4.5, "narrow": 4.5, "blocks": 2.8, "costs": 0.7, "sizes": 0.3, "sums": 1.4}
_BY_FLOAT |= {"shortlist": 2.2, "direct": 1.0, "pairs": 5.0, "shared": 3.0}
COMPILING = _BY_FLOAT | {"seeds": 1.6, "sparse": 3.0, "auction": 1.5, "count": 0.3, "range": 0.2}
_LABELS = "int32", "int64"
USUAL_KERNELS = (
    *(f"{name}{bits}" for bits in (32, 64) for name in _BY_FLOAT),
    *("seeds", "sparse", "auction"),
    *(f"range-{labels}" for labels in _LABELS),
    *(f"count-{true}-{predicted}" for true in _LABELS for predicted in _LABELS),
)
LOADING = 0.5  # seconds to import numba and read compiled kernels
_LOADING_MORE = 0.05  # once numba is there
_SAVED = 0.7  # the share of the portable path's time that kernels save
_WORTH_WRITING = 0.2  # seconds

loaded: set[str] = set()  # the kernels that this process has
_spent: defaultdict[tuple[str, ...], float] = defaultdict(float)  # in this process
_written: defaultdict[tuple[str, ...], float] = defaultdict(
    lambda: LOADING
)  # kernels save only what is beyond


def family(kernels: str) -> str:
    """The family of a name such as "panels32" or "count-int64-int32"."""
    return re.split(r"[-\d]", kernels)[0]


def _ledger(kernels: tuple[str, ...]) -> Path:
    return folder() / f"{'+'.join(kernels)}.spent"


def _recorded(kernels: tuple[str, ...]) -> float:
    try:
        return float(_ledger(kernels).read_bytes())
    except (OSError, ValueError):
        return 0.0


_spent_earlier = cache(_recorded)


class Bill:
    """One job's time without its `kernels`: at least `surely` seconds, and `likely` that many."""

    def __init__(self, kernels: tuple[str, ...], surely: float, likely: float | None = None) -> None:
        self.kernels, self._surely, self._likely = kernels, surely, likely or surely
        self._start = time.perf_counter()
        self._searches, self._searching, self._last_search = 0, 0.0, 0.0

    def note_search(self, seconds: float) -> None:
        """Count one portable search, which is the only part of a job that can go over to the kernels."""
        self._searches += 1
        self._searching += seconds
        self._last_search = seconds

    def _elapsed(self) -> float:
        # Time far beyond the estimate went to the caller's callback or disk, and no kernel would save it.
        return min(time.perf_counter() - self._start, 0.1 + 20 * self._likely)

    def is_due(self) -> bool:
        """Whether to get the kernels now. A job under way is taken to have half its searches to come."""
        if loaded.issuperset(self.kernels):
            return True
        # Searches get quicker as the centres come to rest, so the last one says more than the first ones.
        spent, ahead = _spent[self.kernels], min(self._searching, self._searches * self._last_search)
        loading = _LOADING_MORE if loaded else LOADING
        if spent + _SAVED * max(self._likely, ahead) <= loading:  # so a small job never reads the disk
            return False
        compiling = sum(COMPILING[family(name)] for name in self.kernels if not is_compiled(name))
        saving = _SAVED * max(self._surely, ahead)
        return not compiling or _spent_earlier(self.kernels) + spent + saving > loading + compiling

    def settle(self) -> None:
        """Record the job's time. Two processes that write at once lose an entry, which delays no more."""
        _spent[self.kernels] += self._elapsed()
        if (unwritten := _spent[self.kernels] - _written[self.kernels]) > _WORTH_WRITING:
            _spent_earlier(self.kernels)  # read before it holds this process's time
            _written[self.kernels] = _spent[self.kernels]
            with suppress(OSError):
                folder().mkdir(parents=True, exist_ok=True)
                _ledger(self.kernels).write_text(str(_recorded(self.kernels) + unwritten), "ascii")
