"""How numba compiles a kernel, and keeps it on disk."""

import operator
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import caching, codegen, compiler, datamodel
from numba.core.runtime import rtsys
from numba.extending import intrinsic, typeof_impl

from xclust._kernels.runtime.cache import folder, machine
from xclust._threads import uninterrupted

unsaved: list[Exception] = []  # why kernels could not be written to disk, if any could not


class _Locator:
    """Tells numba where a kernel is kept. The folder's name already stands for the source."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._module = file, function.__module__.removeprefix("xclust._kernels.")

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(folder() / machine())

    def ensure_cache_path(self) -> None:
        (folder() / machine()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> None:
        return None

    def get_disambiguator(self) -> str:
        return self._module


class _Located(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _ForgivingCache(caching.FunctionCache):
    """A cache only saves time, so one that is damaged or full must not cost the answer."""

    _impl_class = _Located

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all that it can compile, which takes as long as the rest of loading.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # a cut or garbled pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # saving first reads the index too
            if not unsaved:
                unsaved.append(error)
                advice = "set NUMBA_CACHE_DIR to a folder that can be written"
                warnings.warn(f"xclust cannot keep its compiled kernels ({error}); {advice}", stacklevel=2)


class _OptimisedOnce(codegen.JITCodeLibrary):
    """numba would optimise each function alone, and then all of them twice, for the same machine code."""

    unrolls = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = str(self.codegen.target_data)

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = self.unrolls
        builder = llvm.create_pass_builder(self.codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Unrolled(_OptimisedOnce):
    unrolls = True


class _LinkedOnly(_OptimisedOnce):
    """Code that runs only inside the kernels that call it, and is optimised and assembled there.

    numba would do both for it alone, and again at each level of calls.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        for function in self.get_defined_functions():
            function.linkage = "available_externally"  # for which LLVM emits no code


class _WholeArguments(datamodel.ArgPacker):
    """numba would take a tuple of arrays apart at each call, which was a quarter of all a kernel's code."""

    def __init__(self, models: Any, types: Any) -> None:
        self._types = tuple(models[each].get_value_type() for each in types)

    @property
    def argument_types(self) -> tuple[Any, ...]:
        return self._types

    def as_arguments(self, builder: Any, values: Any) -> tuple[Any, ...]:
        return tuple(values)

    from_arguments = as_arguments

    def assign_names(self, arguments: Any, names: Any) -> None:
        pass


def _packer(models: Any, types: Any) -> Any:
    """Only kernels take named tuples, so calls of numba's own functions stay as they were compiled."""
    ours = any(isinstance(each, numba.types.BaseNamedTuple) for each in types)
    return (_WholeArguments if ours else datamodel.ArgPacker)(models, types)


class _OuterCompiler(compiler.Compiler):
    library_type = _OptimisedOnce

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.targetctx = context.subtarget(get_arg_packer=partial(_packer, context.data_model_manager))
        self.state.library = self.library_type(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _UnrollingCompiler(_OuterCompiler):
    library_type = _Unrolled


class _InnerCompiler(_OuterCompiler):
    library_type = _LinkedOnly


def _choice_of_two(prefers: Callable[[Any, Any], bool]) -> Any:
    @intrinsic
    def choose(typing: Any, first: Any, second: Any) -> Any:
        both = typing.unify_types(numba.types.unliteral(first), numba.types.unliteral(second))

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            test = context.get_function(prefers, numba.types.boolean(both, both))
            return builder.select(test(builder, values[::-1]), values[1], values[0])

        return both(both, both), build

    return choose


# Python's, for two numbers. numba would compile a function of its own for each pair of types.
_BUILTINS = {"min": _choice_of_two(operator.lt), "max": _choice_of_two(operator.gt)}


class CpuKernel:
    """A function that runs without the GIL. Python calls its `outer` form, and kernels its `inner` one."""

    outer_compiler = _OuterCompiler

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function, self._options = function, {"error_model": "numpy", "no_cfunc_wrapper": True} | options

    def _compile(self, **options: Any) -> Any:
        function = FunctionType(self._function.__code__, self._function.__globals__ | _BUILTINS)
        return numba.njit(function, **self._options, **options)

    @cached_property
    def outer(self) -> Any:
        dispatcher = self._compile(nogil=True, pipeline_class=self.outer_compiler)
        dispatcher._cache = _ForgivingCache(self._function)
        dispatcher._compile_for_args = partial(uninterrupted, dispatcher._compile_for_args)
        return dispatcher

    @cached_property
    def inner(self) -> Any:
        return self._compile(no_cpython_wrapper=True, pipeline_class=_InnerCompiler)

    def __call__(self, *arguments: Any) -> Any:
        return self.outer(*arguments)


def unrolled(kernel: CpuKernel) -> CpuKernel:
    """Lets LLVM unroll its loops. That takes a tenth longer to compile, and pays where loops are short."""
    kernel.outer_compiler = _UnrollingCompiler
    return kernel


@typeof_impl.register(CpuKernel)
def _type_of_kernel(kernel: CpuKernel, context: Any) -> Any:
    return numba.typeof(kernel.inner)


# A kernel that is lean or exact allocates nothing, so it is inlined and keeps no reference counts. One that
# is reordering or lean may reorder and fuse its sums, to use vectors.
_LEAN: dict[str, Any] = {"forceinline": True, "_nrt": False}
_REORDERING: dict[str, Any] = {"fastmath": {"reassoc", "contract"}}
Decorator = Callable[[Callable[..., Any]], CpuKernel]
kernel: Decorator = CpuKernel
reordering_kernel: Decorator = partial(CpuKernel, **_REORDERING)
lean_kernel: Decorator = partial(CpuKernel, **_LEAN, **_REORDERING)
exact_kernel: Decorator = partial(CpuKernel, **_LEAN, fastmath=False)  # or it would take its caller's


def check_cache() -> None:
    """Raises if numba would not keep kernels in our folder."""
    if CpuKernel(check_cache).outer.stats.cache_path != str(folder() / machine()):
        raise RuntimeError("numba does not keep kernels where it is told to")
    if not hasattr(_ForgivingCache, "_load_overload"):  # every kernel would seem damaged
        raise RuntimeError("numba's cache has no _load_overload")
