"""Working out sizes that a program holds in small tensors, as in `shape(x)[2:] * 2`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.symbolic_sizes import is_symbolic
from imperative.ir.program import Program, Value
from kernels_cpu import kernels

_MOST_ELEMENTS = 16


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


def folded(program: Program, value: Value) -> Any:
    """A size or a tuple of sizes, or None if the value depends on more than shapes."""
    if not _is_small(value):
        return None
    needed, ops = {value}, []
    for operation in reversed(program.ops):
        if operation.outputs[0] in needed:
            if operation.type not in _RULES or not all(map(_is_small, operation.reads())):
                return None
            needed = needed - {operation.outputs[0]} | set(operation.reads())
            ops.append(operation)
    if needed:
        return None
    arrays: dict[Any, Any] = {}
    for operation in reversed(ops):
        made = _RULES[operation.type](*map(arrays.get, operation.inputs), **operation.attributes)
        is_array = type(made) is np.ndarray
        arrays[operation.outputs[0]] = made if is_array else _full(shape=(), value=made, dtype=None)
    return tuple(arrays[value]) if value.spec.ndim else arrays[value].item()
