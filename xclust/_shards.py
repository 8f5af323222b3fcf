"""Totals over the ranks of a `torch.distributed` group, and their trivial form in one process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from xclust._backends import Array, backend_of

T = TypeVar("T")


class Shards:
    """The ranks that each hold a shard of the rows. Every rank must make the same calls in the same order."""

    def __init__(self, process_group: Any = None) -> None:
        self.group = process_group
        self.rank, self.size = 0, 1
        if process_group is None:
            return
        distributed = sys.modules.get("torch.distributed")
        if distributed is None or not isinstance(process_group, distributed.ProcessGroup):
            raise TypeError(
                "process_group must be a torch.distributed group that includes this rank, such as "
                f"torch.distributed.group.WORLD after init_process_group, not {process_group!r}"
            )
        self.rank, self.size = process_group.rank(), process_group.size()

    def total(self, array: Array) -> Array:
        """The sum of `array` over the ranks, in its library and on its device. `array` is not changed."""
        if self.group is None:
            return array
        import torch

        with backend_of(array).as_tensor(array) as tensor:
            summed = tensor.to(self.device_for(tensor), copy=True, memory_format=torch.contiguous_format)
            torch.distributed.all_reduce(summed, group=self.group)
            return backend_of(array).from_tensor(summed, array)

    def device_for(self, tensor: Array) -> Any:
        """Where `tensor` must be to travel: NCCL carries only what is on a GPU."""
        backends = str(sys.modules["torch.distributed"].get_backend_config(self.group))
        return tensor.device if tensor.device.type in backends else "cpu" if "cpu" in backends else "cuda"

    def gather(self, value: T) -> list[T]:
        """Each rank's `value`, a small host object, in rank order."""
        if self.group is None:
            return [value]
        import torch

        values: list[Any] = [None] * self.size
        with torch.inference_mode(False):
            torch.distributed.all_gather_object(values, value, group=self.group)
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Raise on every rank if the body, which must not communicate, refuses its input on any."""
        if self.group is None:
            yield
            return
        refusal = None
        try:
            yield
        except (TypeError, ValueError) as error:
            refusal = (TypeError if isinstance(error, TypeError) else ValueError, str(error))
        for rank, reported in enumerate(self.gather(refusal)):
            if reported is not None:
                raise reported[0](f"on rank {rank}: {reported[1]}")

    def require_same(self, settings: dict[str, Any]) -> None:
        """Raise on every rank unless all of them have these `settings`."""
        first, *others = self.gather(settings)
        for rank, other in enumerate(others, start=1):
            for name, value in first.items():
                if other.get(name) != value:
                    raise ValueError(
                        f"{name} is {other.get(name)} on rank {rank} but {value} on rank 0; "
                        "pass the same on every rank"
                    )
