"""Working out sizes that a program holds in small tensors, as in `shape(x)[2:] * 2`."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.symbolic_sizes import is_symbolic
from imperative.ir.program import Operation, Program, Value
from kernels_cpu import kernels

_MOST_ELEMENTS = 16

# A program that is being built is asked again and again, so what is found is kept.
_makers: weakref.WeakKeyDictionary[Program, dict[Value, Operation]] = weakref.WeakKeyDictionary()
_arrays: weakref.WeakKeyDictionary[Program, dict[Value, Any]] = weakref.WeakKeyDictionary()


def _full(*, shape: tuple[int, ...], value: Any, dtype: Any) -> Any:
    out = np.empty(shape, object)
    out.fill(value if is_symbolic(value) else int(value))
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


def _is_small(value: Value) -> bool:
    shape = value.spec.shape
    is_fixed = len(shape) <= 1 and not any(map(is_symbolic, shape))
    return value.spec.dtype.kind == "i" and is_fixed and sum(shape) <= _MOST_ELEMENTS


def maker_of(program: Program, value: Value) -> Operation | None:
    """The op whose first output this is."""
    makers, new = _makers.setdefault(program, {}), {}
    for operation in reversed(program.ops):
        if makers.get(operation.outputs[0]) is operation:
            break
        new[operation.outputs[0]] = operation
    makers |= new
    return makers.get(value)


def folded(program: Program, value: Value) -> Any:
    """A size or a tuple of sizes, or None if the value depends on more than shapes."""
    arrays, todo = _arrays.setdefault(program, {}), [value]
    while value not in arrays:
        operation = maker_of(program, todo[-1]) if _is_small(todo[-1]) else None
        if operation is None or operation.type not in _RULES:
            return None
        if unknown := [x for x in operation.reads() if x not in arrays]:
            todo.append(unknown[0])
            continue
        inputs = [x and arrays[x] for x in operation.inputs]
        made = _RULES[operation.type](*inputs, **operation.attributes)
        is_array = type(made) is np.ndarray
        arrays[todo.pop()] = made if is_array else _full(shape=(), value=made, dtype=None)
    return tuple(arrays[value]) if value.spec.ndim else arrays[value].item()
