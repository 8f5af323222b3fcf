"""External scores over a stream of batches."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Unpack

import torch
from torch import Tensor

from xclust._backends import guest, move_like
from xclust._types import Data, ExternalScores, IgnoredClass, ProcessGroup
from xclust.metrics._external.contingency import EXTERNAL, Contingency, check_keys, external_scores
from xclust.metrics._external.matching import Matching, matching
from xclust.metrics._tables.labels import check_same_rows
from xclust.metrics._tables.table import Table, table_of_cells, tabulate
from xclust.torch._base import ExactMetric, MetricKeywords, check_ignored_class, integer_labels

# Counting waits for the device, so batches queue up to this many rows, and on a GPU at least this many deep.
_QUEUED_ROWS_ON_HOST, _QUEUED_ROWS_ON_DEVICE, _FEWEST_QUEUED_ON_DEVICE = 1 << 20, 1 << 22, 4
_ROWS_PER_TENSOR = 64  # what a queued tensor costs by itself


class ClusteringScores(ExactMetric):
    """External clustering scores as a `torchmetrics.Metric`, whose state is the contingency table.

    It needs no count of classes or clusters, and its memory does not grow with the rows seen. Under DDP,
    every rank must call `compute`, `contingency` and `matching`, even one that has seen no batch.

    Parameters
    ----------
    scores : list of str or str, optional
        External keys of `xclust.evaluate`; by default all. `compute` returns a dict of float64 tensors, or
        for one bare name that one tensor, so that Lightning can log the metric object itself.
    ignore_index : int, optional
        Drop the rows whose target is this.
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

    def __init__(
        self,
        scores: ExternalScores | None = None,
        ignore_index: IgnoredClass | None = None,
        **kwargs: Unpack[MetricKeywords],
    ) -> None:
        super().__init__(**kwargs)
        self.score_names = check_keys("all" if scores is None else scores, EXTERNAL)
        self.ignore_index = check_ignored_class(ignore_index)
        self._returns_one = isinstance(scores, str) and scores != "all"
        self._queued_rows = 0
        # Ignored rows are counted too: a MetricCollection shares one state among metrics that begin equal.
        self.add_state("cells", [], dist_reduce_fx="cat")
        self.add_state("queue", [], dist_reduce_fx=None)

    def update(self, preds: Data, target: Data) -> None:
        """Add a batch: the cluster (`preds`) and class (`target`) of each row, in arrays of one shape."""
        clusters, classes = integer_labels(preds, "preds"), integer_labels(target, "target")
        check_same_rows(tuple(clusters.shape), tuple(classes.shape), "preds", "target")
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
        if not self.queue:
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
        if len(self.cells) > 1:
            self.cells = [_cell_rows(table_of_cells(*self._joined_cells().T))]

    def _table(self) -> Table:
        self._count_queue()
        return table_of_cells(*self._joined_cells().T).trimmed(self.ignore_index)

    def compute(self) -> Any:
        """The scores of all the rows seen. Without any, they are NaN, with a warning."""
        table = self._table()
        if table.n:
            found = self._as_tensors(external_scores(table, self.score_names))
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
        """The table of all the rows seen."""
        return Contingency(self._table_of_all_ranks())

    def matching(self) -> Matching:
        """The best matching of clusters to classes over all the rows seen."""
        return matching(self._table_of_all_ranks(), self.ignore_index)

    def _table_of_all_ranks(self) -> Table:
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
        """Join the states of all ranks. Only tables travel."""
        if not self._is_synced:
            self._count_queue()
            self.cells = [self._joined_cells()]  # a rank with no batches must send this shape and dtype too
        super().sync(dist_sync_fn, process_group, should_sync, distributed_available)

    def __getstate__(self) -> dict[str, Any]:
        self._count_queue()
        return super().__getstate__()


def _cell_rows(table: Table) -> Tensor:
    with guest(table.cells.sizes):
        cells = table.cells.sparse()
        labels = (move_like(names, cells.sizes) for names in (table.classes, table.clusters))
        return torch.stack([*(cells.spread(*pair) for pair in enumerate(labels)), cells.sizes], dim=1)
