"""Second builds of users' Numba functions, which check every index.

A checked build shares nothing with the user's dispatcher but the Python function, and is never
written to disk. It calls the checked builds of its helpers. It is serial, since Numba loses an
exception that is raised in a parallel loop.

Numba's own checks say neither where they failed nor on which index, skip `array.flat[i]`, and can
be caught by the kernel. So a failed check here also writes `_failure`, which the caller reads.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, config, lowering, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher

from kernels_cpu.runtime import compilation, streaming
from kernels_cpu.runtime.extensions import is_library, module_of
from kernels_cpu.runtime.simd import LANES

_WORD = ir.IntType(64)
_VECTOR_ACCESSES = streaming.read, streaming.write  # users know them as `load` and `store`
_numbas_check, _numbas_dispatcher = cgutils.do_boundscheck, types.Dispatcher.dispatcher


class StrayAccess(NamedTuple):
    file: str
    line: int
    index: int  # type: ignore[assignment]
    size: int
    axis: int  # -1 for a flat index


_sites: list[tuple[str, int]] = []  # the file and line of each check
_failure = np.zeros(4, np.int64)  # the site, counted from 1, and then the index, size and axis
_builds: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def take_stray_access() -> StrayAccess | None:
    """The access that a checked build has refused since the last call of this, if any."""
    site, *numbers = _failure.tolist()
    if not site:
        return None
    _failure[0] = 0
    return StrayAccess(*_sites[site - 1], *numbers)


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Numba's compiler is locked meanwhile, so no other compilation sees the change."""
    before = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, before)


class _CheckedLower(lowering.Lower):
    def lower(self) -> None:
        with _replaced(cgutils, "do_boundscheck", self._check):
            super().lower()

    def _check(self, context: Any, builder: Any, index: Any, size: Any, axis: Any = -1) -> None:
        if builder is not self.builder:  # Numba is compiling one of its own functions
            _numbas_check(context, builder, index, size, axis)
            return
        _sites.append((self.loc.filename, self.loc.line))
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
            words = builder.inttoptr(_WORD(_failure.ctypes.data), _WORD.as_pointer())
            axis = axis if isinstance(axis, ir.Value) else _WORD(-1 if axis is None else axis)
            for i, value in enumerate([_WORD(len(_sites)), index, size, axis]):
                builder.store(value, builder.gep(words, [_WORD(i)]))
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))

    def _check_flat(self, array: Any, index: Any) -> None:
        if isinstance(kind := self.typeof(array.name), types.NumpyFlatType):
            length = self.context.get_function(len, types.intp(kind))
            size = length(self.builder, [self.loadvar(array.name)])
            self._check(self.context, self.builder, self._cast_var(index, types.intp), size)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        self._check_flat(value, index)
        return super().lower_getitem(resty, expr, value, index, signature)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        self._check_flat(target, index)
        return super().lower_setitem(target, index, value, signature)

    def _lower_call_normal(self, fnty: Any, expr: Any, signature: Any) -> Any:
        if isinstance(fnty, types.Dispatcher) and _numbas_dispatcher.fget(fnty) in _VECTOR_ACCESSES:
            values = self.fold_call_args(fnty, signature, expr.args, expr.vararg, expr.kws)
            self._check_vector(signature.args[:3], values[:3])
        return super()._lower_call_normal(fnty, expr, signature)

    def _check_vector(self, kinds: Any, values: Any) -> None:
        """A negative count is taken as a whole vector, which is what AVX-512 would move."""
        context, builder = self.context, self.builder
        size = context.make_array(kinds[0])(context, builder, values[0]).nitems
        first, count = (context.cast(builder, values[i], kinds[i], types.intp) for i in (1, 2))
        count = builder.select(builder.icmp_unsigned("<", count, _WORD(LANES)), count, _WORD(LANES))
        with builder.if_then(builder.icmp_signed("!=", count, _WORD(0))):
            for index in first, builder.sub(builder.add(first, count), _WORD(1)):
                self._check(context, builder, index, size)


@register_pass(mutates_CFG=True, analysis_only=False)
class _CheckedLowering(typed_passes.NativeLowering):
    _name = "checked_lowering"
    lowering_class = _CheckedLower


def _with_checks(pipeline: Any) -> Any:
    def define_pipelines(self: Any) -> Any:
        managers = pipeline.define_pipelines(self)
        for manager in managers:
            manager.passes = [
                (_CheckedLowering if step is typed_passes.NativeLowering else step, description)
                for step, description in manager.passes
            ]
            manager.finalize()
        return managers

    return type("CheckedCompiler", (pipeline,), {"define_pipelines": define_pipelines})


def _checked_callee(kind: Any) -> Any:
    """Numba finds a callee through its type, be it a global, an argument or an overload."""
    dispatcher = _numbas_dispatcher.fget(kind)
    return checked_build(dispatcher) or dispatcher


class _CheckedBuild(CPUDispatcher):
    __call__ = Dispatcher.__call__

    def compile(self, sig: Any) -> Any:
        with (
            global_compiler_lock,
            compilation.without_collections(),
            _replaced(types.Dispatcher, "dispatcher", property(_checked_callee)),
            _replaced(config, "BOUNDSCHECK", config.BOUNDSCHECK or None),  # 0 would overrule ours
        ):
            return super().compile(sig)


def _needs_build(dispatcher: Any) -> bool:
    """Users' functions do, and so do those of our helpers that they call."""
    if not isinstance(dispatcher, CPUDispatcher) or isinstance(dispatcher, _CheckedBuild):
        return False
    is_our_kernel = type(dispatcher._cache).__module__ == compilation.__name__
    return not (is_our_kernel or is_library(module_of(dispatcher.py_func)))


def _build(dispatcher: Any) -> Any:
    options, pipeline = dispatcher.targetoptions, dispatcher._compiler.pipeline_class
    # A kernel that asks for Numba's checks is safe as it is, and its IndexError is a refusal.
    if not options.get("boundscheck") or options.get("parallel"):
        pipeline = _with_checks(pipeline or compiler.Compiler)
    options = {**options, "boundscheck": True, "parallel": False}
    return _CheckedBuild(dispatcher.py_func, dispatcher.locals, options, pipeline)


def checked_build(dispatcher: Any) -> Any:
    """The checked build of a dispatcher, or None for a built-in kernel or a library's function."""
    if dispatcher in _builds:
        return _builds[dispatcher]
    with global_compiler_lock:
        build = _build(dispatcher) if _needs_build(dispatcher) else None
        _builds[dispatcher] = build
        if build is not None and not dispatcher._can_compile:  # it has explicit signatures
            for signature in dispatcher.nopython_signatures:
                build.compile(signature)
            build.disable_compile()
    return build
