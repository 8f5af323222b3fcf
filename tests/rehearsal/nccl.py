"""An "nccl" group on gloo: it takes only tensors on a GPU."""

import torch.distributed as distributed

from tests.rehearsal.torch_cuda import Cuda, plain

_nccl_worlds = []


def _is_nccl():
    return distributed.group.WORLD in _nccl_worlds


def _on_host(tensors):
    if isinstance(tensors, list):
        return [_on_host(tensor) for tensor in tensors]
    if _is_nccl() and not isinstance(tensors, Cuda):
        raise RuntimeError("No backend type associated with device type cpu")
    return plain(tensors)


def install():
    start, configuration = distributed.init_process_group, distributed.get_backend_config
    all_reduce, all_gather = distributed.all_reduce, distributed.all_gather

    def init_process_group(backend, **options):
        start("gloo", **options)
        if backend == "nccl":
            _nccl_worlds.append(distributed.group.WORLD)

    vars(distributed).update(
        is_nccl_available=lambda: True,
        init_process_group=init_process_group,
        get_backend_config=lambda group=None: "cuda:nccl" if _is_nccl() else configuration(group),
        all_reduce=lambda tensor, *rest, **options: all_reduce(_on_host(tensor), *rest, **options),
        all_gather=lambda into, tensor, *rest, **options: all_gather(
            _on_host(into), _on_host(tensor), *rest, **options
        ),
    )
