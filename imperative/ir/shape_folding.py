"""Working out sizes that a program holds in small tensors, as in `shape(x)[2:] * 2`.

An entry that depends on values becomes a new symbol, which an op reads in each run.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.dispatch import apply
from imperative.core.modes import building
from imperative.core.symbolic_sizes import Dim, is_symbolic, signed
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.builder import ProgramBuilder
from imperative.ir.program import Operation, Program, Value
from imperative.ops.sizes import ReadSize
from kernels_cpu import kernels

_MOST_ELEMENTS = 16

# A program that is being built is asked again and again, so what is found is kept.
_makers: weakref.WeakKeyDictionary[Program, dict[Value, Operation]] = weakref.WeakKeyDictionary()
_arrays: weakref.WeakKeyDictionary[Program, dict[Value, Any]] = weakref.WeakKeyDictionary()


class _Unread:
    """An entry that depends on values, as does all that is computed from it."""

    def _absorb(self, other: Any) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = _absorb
    __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = _absorb


def _full(*, shape: tuple[int, ...], value: Any, dtype: Any) -> Any:
    out = np.empty(shape, object)
    out.fill(value if type(value) in (Dim, _Unread) else int(value))
    return out


def _replaced(x: Any, value: Any, *, index: Any = ()) -> Any:
    out = x.copy()
    kernels.subscript(out, index=index)[...] = value
    return out


# On arrays of Python objects, so that an element can be a symbolic size.
_RULES: dict[str, Callable[..., Any]] = {
    "full": _full,
    "constant": lambda *, value, dtype: value.array.astype(dtype).astype(object),
    **dict.fromkeys(["cast", "copy", "detach"], lambda x, **_: x),
    "replace_values": lambda x, new: new,
    "reshape": lambda x, *, shape: x.reshape(shape),
    "subscript": kernels.subscript,
    "assign": _replaced,
    "replace_slice": _replaced,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "floor_divide": np.floor_divide,
}


def _is_small(shape: tuple[int, ...], dtype: Any) -> bool:
    is_fixed = len(shape) <= 1 and not any(map(is_symbolic, shape))
    return dtype.kind == "i" and is_fixed and sum(shape) <= _MOST_ELEMENTS


def maker_of(program: Program, value: Value) -> Operation | None:
    """The op whose first output this is."""
    makers, new = _makers.setdefault(program, {}), {}
    for operation in reversed(program.ops):
        if makers.get(operation.outputs[0]) is operation:
            break
        new[operation.outputs[0]] = operation
    makers |= new
    return makers.get(value)


def _folded(program: Program, value: Value) -> Any:
    """An array of sizes."""
    arrays, todo = _arrays.setdefault(program, {}), [value]
    while value not in arrays:
        operation = maker_of(program, todo[-1])
        is_foldable = operation is not None and operation.type in _RULES
        if not (operation and is_foldable and all(_is_small(*x.spec) for x in operation.reads())):
            arrays[todo[-1]] = np.full(todo[-1].spec.shape, _Unread())
            todo.pop()
            continue
        if unknown := [x for x in operation.reads() if x not in arrays]:
            todo.append(unknown[0])
            continue
        inputs = [x and arrays[x] for x in operation.inputs]
        made = _RULES[operation.type](*inputs, **operation.attributes)
        is_array = type(made) is np.ndarray
        arrays[todo.pop()] = made if is_array else _full(shape=(), value=made, dtype=None)
    return arrays[value]


def sizes_in(builder: ProgramBuilder, x: Tensor, reads: bool) -> Any:
    """A size or a tuple of them. It is None unless `x` is a few integers that are known or read."""
    if not _is_small(shape_of(x), dtype_of(x)):
        return None
    value = builder.value_of(x)
    sizes = list(_folded(builder.program, value).flat)
    for i in [i for i, size in enumerate(sizes) if type(size) is _Unread]:
        if not reads:
            return None
        if (value, i) not in builder.read_sizes:
            with building(builder):
                builder.read_sizes[value, i] = signed(*shape_of(apply(ReadSize, x, position=i))[1:])
        sizes[i] = builder.read_sizes[value, i]
    return tuple(sizes) if x.ndim else sizes[0]
