"""Fails a kernel, a trial or a fused primitive that writes to what it was given to read."""

import functools
import threading
from contextlib import contextmanager
from dataclasses import is_dataclass
from importlib import import_module

import torch

from tests.rehearsal.gpus import memory, read_only

# Each way into a fused primitive, with the position of the one argument that it is there to change.
_PRIMITIVES = {
    "costs.cuda": {"adapt": None, "row_costs": None},
    "counts.cuda": {"count_cells": None},
    "nearest.cuda.search": {"TensorCoreSearch.__init__": 0, "TensorCoreSearch.assign": 3},
    "pairs.cuda": {"reduce_pairs": None},
    "seeds.cuda": {"choose": None},
    "shortlist.cuda": {"Screened.find": None},
    "update.cuda": {"FixedPointSums.move": None},
}
_as_plain_tensors = torch._C.DisableTorchFunctionSubclass


def _storages(value):
    """Those of the tensors in nested tuples, lists and dataclasses."""
    if isinstance(value, torch.Tensor):
        with _as_plain_tensors():
            return {id(value.untyped_storage())} & memory.storages if value.layout == torch.strided else set()
    parts = vars(value).values() if is_dataclass(value) else value if isinstance(value, tuple | list) else ()
    return set().union(*map(_storages, parts))


@contextmanager
def _reading_only(name, storages):
    key = threading.get_ident(), name, id(storages)
    read_only[key] = storages
    try:
        yield
    finally:
        del read_only[key]


def _check_write(writer, target):
    for (thread, name, _), storages in list(read_only.items()):
        if thread == threading.get_ident() and storages & _storages(target):
            raise AssertionError(f"{writer} writes to an input of {name}")


def check_operator(function, args, kwargs):
    """For one of torch's operators, whose schema says what it changes."""
    if read_only and function._schema.is_mutable:
        for position, parameter in enumerate(function._schema.arguments):
            if parameter.is_write:
                _check_write(function, args[position] if position < len(args) else kwargs.get(parameter.name))


def _contents(tensor):
    with _as_plain_tensors():
        return tensor.as_subclass(torch.Tensor).reshape(-1).view(torch.uint8).numpy().tobytes()


@contextmanager
def launch_checked(kernel, arguments):
    """A kernel may change only the tensors that it declares, and those only if its caller may."""
    named = zip(kernel.function.arg_names, arguments, strict=False)
    tensors = {name: value for name, value in named if torch.is_tensor(value) and value.numel()}
    _check_write(kernel.name, [tensors.pop(name, None) for name in kernel.writes])
    before = {name: _contents(tensor) for name, tensor in tensors.items() if tensor.is_contiguous()}
    yield
    for name, contents in before.items():
        if _contents(tensors[name]) != contents:
            raise AssertionError(f"{kernel.name} writes to its input {name}")


def _guarded(function, changed):
    @functools.wraps(function)
    def call(*arguments):
        given = [value for position, value in enumerate(arguments) if position != changed]
        with _reading_only(function.__qualname__, _storages(given)):
            return function(*arguments)

    return call


def install():
    """Call it before the kernels' modules import `passes_first_use`."""
    trials = import_module("xclust._kernels.runtime.trials")
    passes = trials.passes_first_use

    def passes_and_leaves_no_trace(signature, trial):
        def checked():
            with _reading_only("a trial", set(memory.storages)):  # all that was there before it
                trial()

        return passes(signature, checked)

    trials.passes_first_use = passes_and_leaves_no_trace
    for module, entries in _PRIMITIVES.items():
        for path, changed in entries.items():
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, import_module(f"xclust._kernels.{module}"))
            setattr(owner, name, _guarded(getattr(owner, name), changed))
