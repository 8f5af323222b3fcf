"""Keeps `torch.compile` out of xclust, without importing torch.

`torch.compiler.disable` needs torch when a function is defined, and wraps it in one more frame. Here a
function is marked in place instead, once torch's compiler is loaded, so a call costs and shows nothing.
"""

import sys
import warnings
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

_COMPILER = "torch._dynamo"
_unmarked: WeakSet[FunctionType] = WeakSet()


def keep_eager(*values: Any) -> None:
    """Make each call one graph break: to these functions, classes' methods and modules' public names."""
    _unmarked.update(function for value in values for function in _functions_of(value))
    if sys.modules.get(_COMPILER):
        _mark()


def _functions_of(value: Any) -> Iterator[FunctionType]:
    if isinstance(value, FunctionType):
        yield value
    elif isinstance(value, ModuleType):
        for name in value.__all__:
            yield from _functions_of(getattr(value, name))
    elif isinstance(value, type):
        for own in (kind for kind in value.__mro__ if kind.__module__.partition(".")[0] == "xclust"):
            for member in vars(own).values():
                yield from _functions_of(member)
    elif isinstance(value, classmethod | staticmethod):
        yield from _functions_of(value.__func__)
    elif isinstance(value, property):
        yield from _functions_of(value.fget)
    elif isinstance(value, cached_property):
        yield from _functions_of(value.func)


def _mark() -> None:
    try:
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        with_all_it_calls = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        while _unmarked:
            function = _unmarked.pop()
            vars(function)["_torchdynamo_disable"] = True  # a caller's graph ends here
            function.__code__ = function.__code__.replace()  # a decorator's code serves others' functions too
            frames.set_code_exec_strategy(function.__code__, with_all_it_calls)  # and no other one starts
    except (AttributeError, KeyError, TypeError) as error:  # raising would break the caller's import of torch
        warnings.warn(
            f"xclust cannot keep this version of torch.compile out of its code ({error!r}); "
            "call it from a function under torch.compiler.disable",
            stacklevel=1,
        )


class _CompilerWatch:
    """A finder that finds nothing: it only hears that the compiler is about to be imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        if name == _COMPILER:
            _mark()


if not sys.modules.get(_COMPILER):
    sys.meta_path.insert(0, _CompilerWatch)
