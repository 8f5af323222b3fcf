"""External scores over a stream of batches."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from xclust._backends import guest, move_like
from xclust._migration import scores_state
from xclust._types import Data, ExternalScores, IgnoredClass, ProcessGroup
from xclust.metrics._batch import check_samples, sample_scores
from xclust.metrics._external.contingency import Contingency, check_external_keys, external_scores
from xclust.metrics._external.matching import Matching, matching
from xclust.metrics._tables.labels import check_same_rows, listed, read_pair
from xclust.metrics._tables.table import Table, table_of_cells, tabulate
from xclust.torch._base import ExactMetric, MetricKeywords, check_ignored_class, integer_labels

# Counting waits for the device, so batches queue up to this many rows, and on a GPU at least this many deep.
_QUEUED_ROWS_ON_HOST, _QUEUED_ROWS_ON_DEVICE, _FEWEST_QUEUED_ON_DEVICE = 1 << 20, 1 << 22, 4
_ROWS_PER_TENSOR = 64  # what a queued tensor costs by itself
# A sum of scores is two integers, in units of 1/_UNIT and 1/_UNIT**2. Unlike floats, these add alike in any
# order and on any device, Apple's too. They have room for 2**32 samples.
_UNIT = 2**26


class ClusteringScores(ExactMetric):
    """External clustering scores as a `torchmetrics.Metric`, whose state is the contingency table.

    It needs no count of classes or clusters, and its memory does not grow with the rows seen. Under DDP,
    every rank must call `compute`, `contingency` and `matching`, even one that has seen no batch.

    Parameters
    ----------
    scores : list of str or str, optional
        External keys of `xclust.evaluate`; by default all but "mbo". `compute` returns a dict of float64
        tensors, or for one bare name that one tensor, so that Lightning can log the metric object itself.
    ignore_index : int or list of int, optional
        Drop the rows that have such a target.
    per_sample : bool
        Score each sample along the first axis by itself, as `xclust.evaluate_batch` does, and return the mean
        over the samples that have a score. The state is then only their sum and number.
    background : int or list of int, optional
        Such a class is not scored, but its rows stay in a cluster's union for "mbo" and "miou".
    **kwargs
        The options of `torchmetrics.Metric`.

    Examples
    --------
    >>> import torch, xclust
    >>> metric = xclust.torch.ClusteringScores(["accuracy", "nmi"])
    >>> metric.update(torch.tensor([5, 5, 9]), torch.tensor([0, 0, 1]))
    >>> metric.update(torch.tensor([9]), torch.tensor([0]))
    >>> metric.compute()["accuracy"]
    tensor(0.7500, dtype=torch.float64)
    """

    cells: Any  # a list of tensors, or one while ranks are joined, with rows of (class, cluster, count)
    queue: list[Tensor]  # batches not yet counted, each (target, preds)
    sums: Tensor  # with `per_sample`, these two take the place of those two
    samples: Tensor

    def __init__(
        self,
        scores: ExternalScores | None = None,
        ignore_index: IgnoredClass | None = None,
        *,
        per_sample: bool = False,
        background: IgnoredClass | None = None,
        **kwargs: Unpack[MetricKeywords],
    ) -> None:
        super().__init__(**kwargs)
        self.score_names = check_external_keys(scores)
        self.ignore_index = check_ignored_class(ignore_index)
        self.background = check_ignored_class(background, "background")
        if not isinstance(per_sample, bool | np.bool_):
            raise TypeError(f"per_sample must be True or False, not {per_sample!r}")
        self.per_sample = bool(per_sample)
        self._returns_one = isinstance(scores, str) and scores != "all"
        self._queued_rows = 0
        if per_sample:
            self.add_state("sums", torch.zeros((2, len(self.score_names)), dtype=torch.int64), "sum")
            self.add_state("samples", torch.tensor(0), "sum")
            # A MetricCollection shares one state among metrics that begin equal, as sums may by chance.
            settings = repr((self.score_names, self.ignore_index, self.background)).encode()
            self.add_state("settings", torch.tensor(list(settings)), "max")
        else:
            # Ignored rows are counted too, so that a MetricCollection may share this state.
            self.add_state("cells", [], dist_reduce_fx="cat")
            self.add_state("queue", [], dist_reduce_fx=None)

    def update(self, preds: Data, target: Data) -> None:
        """Add a batch: the cluster (`preds`) and class (`target`) of each row, in arrays of one shape."""
        clusters, classes = integer_labels(preds, "preds"), integer_labels(target, "target")
        check_same_rows(tuple(clusters.shape), tuple(classes.shape), "preds", "target")
        if self.per_sample:
            self._add_samples(clusters, classes)
        else:
            self._enqueue(clusters, classes)

    def _add_samples(self, clusters: Tensor, classes: Tensor) -> None:
        check_samples(tuple(clusters.shape), tuple(classes.shape), "preds", "target")
        found = sample_scores(
            *read_pair(classes, clusters), self.score_names, self.ignore_index, self.background
        )
        coarse, rest = np.divmod(found[:, ~np.isnan(found[0])] * _UNIT, 1)
        sums = np.stack([coarse, np.rint(rest * _UNIT)]).astype(np.int64).sum(axis=2)
        self.sums, self.samples = self.sums + move_like(sums, self.sums), self.samples + coarse.shape[1]

    def _enqueue(self, clusters: Tensor, classes: Tensor) -> None:
        device = classes.device if clusters.is_cpu else clusters.device
        self.queue.append(torch.stack([classes.to(device).reshape(-1), clusters.to(device).reshape(-1)]))
        self._queued_rows += clusters.numel() + _ROWS_PER_TENSOR
        on_host = device.type == "cpu"
        full = self._queued_rows >= (_QUEUED_ROWS_ON_HOST if on_host else _QUEUED_ROWS_ON_DEVICE)
        # Merging costs as much as the table is large, so the queue may grow as large.
        if (
            full
            and self._queued_rows >= sum(map(len, self.cells))
            and (on_host or len(self.queue) >= _FEWEST_QUEUED_ON_DEVICE)
        ):
            self._count_queue()

    def _count_queue(self) -> None:
        """Empty the queue into `cells`. Nothing changes in place, because other metrics may share both."""
        if self.per_sample or not self.queue:
            return
        device = self.queue[-1].device
        batch = _cell_rows(
            tabulate(*torch.cat([queued.to(device) for queued in self.queue], dim=1), stay=True)
        )
        self.cells, self.queue, self._queued_rows = [*self.cells, batch.to(self.device)], [], 0
        self._merge_cells()

    def _joined_cells(self) -> Tensor:
        if isinstance(self.cells, Tensor):
            return self.cells
        no_cells = torch.zeros((0, 3), dtype=torch.int64, device=self.device)
        return torch.cat([no_cells, *(cells.to(self.device) for cells in self.cells)])

    def _merge_cells(self) -> None:
        if not self.per_sample and len(self.cells) > 1:
            self.cells = [_cell_rows(table_of_cells(*self._joined_cells().T))]

    def _table(self) -> Table:
        self._count_queue()
        return table_of_cells(*self._joined_cells().T).trimmed(self.ignore_index)

    def _pooled_scores(self) -> dict[str, float] | None:
        table = self._table().foreground(self.background)
        return external_scores(table, self.score_names) if table.n else None

    def _mean_scores(self) -> dict[str, float] | None:
        if not (count := int(self.samples)):
            return None
        sums = zip(self.score_names, *self.sums.tolist(), strict=True)
        return {key: (coarse * _UNIT + fine) / (count * _UNIT**2) for key, coarse, fine in sums}

    def compute(self) -> Any:
        """The scores of all the rows seen, or the samples' mean. Without rows, NaN with a warning."""
        if scores := self._mean_scores() if self.per_sample else self._pooled_scores():
            found = self._as_tensors(scores)
        else:  # one wholly ignored batch must not end a training run
            warnings.warn("ClusteringScores has no rows to score, so its scores are NaN", stacklevel=3)
            found = self._as_tensors(dict.fromkeys(self.score_names, math.nan))
        return found[self.score_names[0]] if self._returns_one else found

    def forward(self, preds: Data, target: Data) -> Any:
        """Add a batch, and return the scores of that batch alone."""
        found = super().forward(preds, target)
        self._merge_cells()
        return found

    def contingency(self) -> Contingency[Tensor]:
        """The table of all the rows seen, the background's too. It is not kept with `per_sample`."""
        return Contingency(self._table_of_all_ranks())

    def matching(self) -> Matching:
        """The best matching of clusters to classes over all the rows seen. Not with `per_sample`."""
        table = self._table_of_all_ranks().foreground(self.background)
        return matching(table, check_ignored_class(listed(self.ignore_index) + listed(self.background)))

    def _table_of_all_ranks(self) -> Table:
        if self.per_sample:
            raise ValueError(
                "per_sample=True keeps no table, as each sample has its own; "
                "use xclust.contingency or xclust.match_labels on one sample, or pass per_sample=False"
            )
        wanted = self.sync_on_compute and not self._is_synced
        with self.sync_context(self.dist_sync_fn, should_sync=wanted, should_unsync=wanted):
            return self._table()

    def sync(
        self,
        dist_sync_fn: Callable[..., list[Tensor]] | None = None,
        process_group: ProcessGroup | None = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Join the states of all ranks. Only tables or sums travel."""
        if not self._is_synced and not self.per_sample:
            self._count_queue()
            self.cells = [self._joined_cells()]  # a rank with no batches must send this shape and dtype too
        super().sync(dist_sync_fn, process_group, should_sync, distributed_available)

    def __getstate__(self) -> dict[str, Any]:
        self._count_queue()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(scores_state(state))


def _cell_rows(table: Table) -> Tensor:
    with guest(table.cells.sizes):
        cells = table.cells.sparse()
        labels = (move_like(names, cells.sizes) for names in (table.classes, table.clusters))
        return torch.stack([*(cells.spread(*pair) for pair in enumerate(labels)), cells.sizes], dim=1)
