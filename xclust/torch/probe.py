"""k-means on an epoch's embeddings, scored against their classes."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any, Unpack

import torch
from torch import Tensor

from xclust._backends import as_array, guest, move_like
from xclust._inputs.checks import check_choice, check_count, check_matrix
from xclust._inputs.columns import Columns, by_name, check_same_columns, feature_columns
from xclust._inputs.lazy import in_memory
from xclust._kmeans.fit import KMeansKeywords, kmeans
from xclust._kmeans.options import INIT_METHODS
from xclust._kmeans.rows.distances import distance_named
from xclust._migration import probe_state
from xclust._shards import Shards
from xclust._types import Data, IgnoredClass, ProcessGroup
from xclust.metrics._evaluate import evaluate
from xclust.metrics._external.contingency import EXTERNAL
from xclust.metrics._tables.labels import check_same_rows
from xclust.torch._base import ExactMetric, check_ignored_class, integer_labels, is_kept


class KMeansProbe(ExactMetric):
    """Collect embeddings, cluster them on their device, and score the clusters against the classes.

    Under DDP every rank must call `compute`, even one that has seen no batch. The embeddings are gathered in
    rank order, so they must fit on one device, and every rank gets the same scores.

    Parameters
    ----------
    n_clusters : int
        With fewer rows than this, `compute` warns and every score is NaN.
    ignore_index : int or list of int, optional
        The rows that have such a target are neither clustered nor scored.
    **kmeans_options
        Passed to `xclust.kmeans`, apart from `process_group`, which names the ranks to gather from.

    Examples
    --------
    >>> import torch, xclust
    >>> probe = xclust.torch.KMeansProbe(2, random_state=0)
    >>> probe.update(torch.tensor([[0.0], [1.0], [8.0], [9.0]]), torch.tensor([3, 3, 4, 4]))
    >>> probe.compute()["accuracy"]
    tensor(1., dtype=torch.float64)
    """

    # Lists of batches, or one tensor each while the ranks' states are joined.
    embeddings: Any
    targets: Any
    _columns: Columns | None = None  # of the first frame among the batches

    def __init__(
        self,
        n_clusters: int,
        *,
        ignore_index: IgnoredClass | None = None,
        **kmeans_options: Unpack[KMeansKeywords],
    ) -> None:
        super().__init__(process_group=kmeans_options.pop("process_group", None))
        self.n_clusters, self.kmeans_options = check_count(n_clusters, "n_clusters"), kmeans_options
        self.ignore_index = check_ignored_class(ignore_index)
        try:
            inspect.signature(kmeans).bind(None, n_clusters, **kmeans_options)
        except TypeError as error:
            raise TypeError(f"KMeansProbe takes the options of xclust.kmeans, but {error}") from None
        # Or a misspelt choice would show only at the end of the first epoch.
        distance_named(kmeans_options.get("metric", "euclidean"))
        if isinstance(init := kmeans_options.get("init"), str):
            check_choice(init, "init", INIT_METHODS)
        self.add_state("embeddings", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_columns": self._columns and tuple(self._columns)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = probe_state(state)
        super().__setstate__(state | {"_columns": state["_columns"] and Columns(*state["_columns"])})

    def update(self, embeddings: Data, target: Data) -> None:
        """Keep a copy of a batch: `embeddings` of shape (n, d), and the class of each row."""
        embeddings = by_name(embeddings, self._columns, "embeddings", "the first batch")
        rows = in_memory(check_matrix(embeddings, "embeddings", allow_no_rows=True))
        classes = integer_labels(target, "target")
        check_same_rows((rows.shape[0],), tuple(classes.shape), "the first axis of embeddings", "target")
        if self.embeddings and rows.shape[1] != self.embeddings[0].shape[1]:
            raise ValueError(
                f"embeddings has {rows.shape[1]} columns, but earlier batches had "
                f"{self.embeddings[0].shape[1]}; call reset() before changing the width"
            )
        self._columns = self._columns or feature_columns(embeddings, rows.shape[1])
        if not isinstance(rows, Tensor):
            rows = move_like(rows, as_array(torch.empty(0, device=self.device)))
        self.embeddings.append(rows.clone(memory_format=torch.contiguous_format))
        self.targets.append(classes.reshape(-1).to(rows.device, copy=True))

    def forward(self, embeddings: Data, target: Data) -> None:
        """Keep a batch, as `update` does. One batch is not clustered by itself."""
        self.update(embeddings, target)

    def reset(self) -> None:
        """Forget the batches, and the names of their columns."""
        super().reset()
        self._columns = None

    def _shards(self) -> Shards:
        return Shards(self.process_group or torch.distributed.group.WORLD)

    def sync(
        self,
        dist_sync_fn: Callable[..., list[Tensor]] | None = None,
        process_group: ProcessGroup | None = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Join the batches of all ranks, after giving each rank one tensor of the common width and dtype."""
        if should_sync and not self._is_synced and self.distributed_available_fn():
            kinds = {(batch.shape[1], batch.dtype) for batch in self.embeddings}
            kinds = set().union(*self._shards().gather(kinds))
            widths = sorted({width for width, _ in kinds})
            if len(widths) != 1:
                raise (
                    _no_rows()
                    if not widths
                    else ValueError(
                        f"embeddings has {widths} columns on different ranks; pass one width on all"
                    )
                )
            check_same_columns(self._shards().gather(self._columns), "embeddings")
            dtype = reduce(torch.promote_types, sorted((dtype for _, dtype in kinds), key=str))
            # The batches say where to cluster: a metric is often left on the CPU.
            device = self.embeddings[-1].device if self.embeddings else self.device
            no_rows = torch.empty((0, widths[0]), dtype=dtype, device=device)
            self.embeddings = [_join([no_rows, *self.embeddings], device)]
            self.targets = [_join([no_rows[:, 0].long(), *self.targets], device)]
        super().sync(dist_sync_fn, process_group, should_sync, distributed_available)

    def compute(self) -> dict[str, Tensor]:
        """Every external score of `xclust.evaluate`, as float64 tensors."""
        shards, found = self._shards() if self._is_synced else Shards(), {}
        try:
            with shards.together():
                if shards.rank == 0:  # so that ranks agree without a seed, and across unlike devices
                    found = self._cluster_and_score()
        except (TypeError, ValueError):
            self.unsync(should_unsync=self._is_synced)
            raise
        return self._as_tensors(shards.gather(found)[0])

    def _cluster_and_score(self) -> dict[str, float]:
        if isinstance(self.embeddings, list) and not self.embeddings:
            raise _no_rows()
        rows, classes = (
            state if isinstance(state, Tensor) else _join(state, state[-1].device)
            for state in (self.embeddings, self.targets)
        )
        if self.ignore_index is not None:  # only now, since selecting rows waits for the device
            kept = is_kept(classes, self.ignore_index)
            rows, classes = rows[kept], classes[kept]
        if len(rows) >= self.n_clusters:
            options = self.kmeans_options.copy()
            if "init" in options:
                options["init"] = by_name(options["init"], self._columns, "init", "embeddings")
            return evaluate(classes, kmeans(rows, self.n_clusters, **options).labels)
        # A few batches, as in Lightning's sanity check, must not end a training run.
        warnings.warn(
            f"KMeansProbe has {len(rows)} rows, fewer than n_clusters={self.n_clusters}, "
            "so its scores are NaN",
            stacklevel=4,
        )
        return dict.fromkeys(EXTERNAL, math.nan)


def _join(batches: list[Tensor], device: torch.device) -> Tensor:
    moved = [batch.to(device) for batch in batches]
    with guest(moved[0]):
        return torch.cat(moved)


def _no_rows() -> ValueError:
    return ValueError("KMeansProbe has no embeddings to cluster; call update() before compute()")
