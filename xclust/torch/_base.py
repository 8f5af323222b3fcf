"""The base class of the metrics, and the conversion of their labels to tensors."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypedDict, Unpack

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from xclust._backends import move_like, widest_float
from xclust._backends.dynamo import keep_eager
from xclust._shards import Shards
from xclust._types import ProcessGroup
from xclust.metrics._tables.labels import check_ignore_index, label_array, listed, read_labels


class MetricKeywords(TypedDict, total=False):
    """The keywords of `torchmetrics.Metric`."""

    compute_on_cpu: bool
    compute_with_cache: bool
    dist_sync_fn: Callable[..., list[Tensor]] | None
    dist_sync_on_step: bool
    distributed_available_fn: Callable[[], bool] | None
    process_group: ProcessGroup | None
    sync_on_compute: bool


class ExactMetric(Metric):
    """A metric whose state follows its model to a device, but not to a dtype."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    def __init__(self, **kwargs: Unpack[MetricKeywords]) -> None:
        # With a cached result, a rank that has seen no new batch would leave the others waiting for it.
        super().__init__(**{"compute_with_cache": False} | kwargs)
        keep_eager(self.update, self.compute)  # torchmetrics has wrapped both, for this one metric

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        keep_eager(self.update, self.compute)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        def keeping_dtype(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keeping_dtype, *args, **kwargs)

    def sync(
        self,
        dist_sync_fn: Callable[..., list[Tensor]] | None = None,
        process_group: ProcessGroup | None = None,
        should_sync: bool = True,
        distributed_available: Callable[[], bool] | None = None,
    ) -> None:
        """Join the states of all ranks, wherever the metric is."""
        super().sync(dist_sync_fn or _gather, process_group, should_sync, distributed_available)

    def _as_tensors(self, scores: dict[str, float]) -> dict[str, Tensor]:
        dtype = widest_float(torch.empty(0, device=self.device))
        values = torch.tensor(list(scores.values()), dtype=dtype, device=self.device)
        return dict(zip(scores, values, strict=True))


def _gather(tensor: Tensor, group: Any = None) -> list[Tensor]:
    """Each rank's `tensor`, on the device of this rank's."""
    way = Shards(group or torch.distributed.group.WORLD).device_for(tensor)
    return [part.to(tensor.device) for part in gather_all_tensors(tensor.to(way), group)]


def check_ignored_class(ignore_index: Any, name: str = "ignore_index") -> Any:
    """`check_ignore_index`, for labels that are numbers."""
    value = check_ignore_index(ignore_index, name)
    if not all(isinstance(label, Real) for label in listed(value)):
        raise TypeError(f"{name} must be an integer, a list of integers or None, not {ignore_index!r}")
    return value


def is_kept(classes: Tensor, ignore_index: Any) -> Tensor:
    """A mask of the `classes` that are not in a result of `check_ignored_class`."""
    kept = torch.ones_like(classes, dtype=torch.bool)
    for label in listed(ignore_index):
        kept &= classes != label
    return kept


def integer_labels(value: Any, name: str) -> Tensor:
    """Labels as an int64 tensor on their own device. Integer tensors are not read, so nothing waits."""
    if isinstance(value, Tensor) and value.dtype == torch.int64 and value.layout == torch.strided:
        return value
    array = label_array(value, name)
    if isinstance(array, Tensor) and not array.is_floating_point():
        return array.long()
    labels = read_labels(array, name)
    ids = (
        labels.ids if isinstance(labels.ids, Tensor) else move_like(labels.ids, torch.empty(0, device="cpu"))
    )
    if labels.names is not None:
        names = labels.names
        if names.dtype.kind not in "biuf" or not all(
            -(2**63) <= end.item() < 2**63 for end in (names.min(initial=0), names.max(initial=0))
        ):
            raise TypeError(f"{name} must hold whole numbers that fit int64; number its labels first")
        ids = move_like(names.astype("int64"), ids)[ids]
    return ids.long().reshape(labels.shape)
