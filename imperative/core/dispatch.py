"""`apply`: the one door through which every computation goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import kernels_cpu as kernels
from imperative.core import tensor
from imperative.core.call import Call
from imperative.core.errors import refusal
from imperative.core.graph import link
from imperative.core.modes import modes
from imperative.core.op import Op, Spec
from imperative.core.storage import Storage

if TYPE_CHECKING:
    from imperative.core.arguments import Shape
    from imperative.core.dtypes import NumpyDType
    from imperative.core.tensor import Tensor

_MOST_CALLS = 4096
_calls: dict[tuple[Any, ...], Call] = {}


def wrap(data: kernels.Array, storage: Storage | None = None) -> Tensor:
    """A tensor that takes over an array, without a copy."""
    result = object.__new__(tensor.Tensor)
    result._data, result._storage = data, storage or Storage()
    return result


def _not_a_tensor(value: object) -> TypeError:
    return refusal(
        TypeError, f"expected a Tensor, got {type(value).__name__}; convert it with to_tensor"
    )


def shape_of(x: Tensor) -> Shape:
    try:
        return x._data.shape
    except AttributeError:
        raise _not_a_tensor(x) from None


def dtype_of(x: Tensor) -> NumpyDType:
    try:
        return x._data.dtype
    except AttributeError:
        raise _not_a_tensor(x) from None


def describe(op: type[Op], inputs: Sequence[Tensor | None], attributes: dict[str, Any]) -> Call:
    """Check a call by the op's shape rule, without running it."""
    specs = [None if x is None else Spec(shape_of(x), dtype_of(x)) for x in inputs]
    for name, spec in zip(op.inputs, specs, strict=False):
        if spec is None and "None" not in str(op.infer.__annotations__.get(name, None)):
            raise refusal(TypeError, f"{name} must be a Tensor, got None")
    return Call(op, specs, attributes)


def apply(op: type[Op], *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """Run an op that has one output."""
    return apply_all(op, inputs, attributes)[0]


def apply_all(
    op: type[Op], inputs: tuple[Tensor | None, ...], attributes: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Check the inputs, run the kernel, and keep a node if a gradient may be wanted.

    Attributes must be hashable: the checks are remembered for each combination of shapes.
    """
    arrays: list[kernels.Array | None] = []
    key: list[Any] = [op, *attributes.items()]
    may_need_grad = False
    for x in inputs:
        if x is None:
            arrays.append(None)
            key.append(None)
            continue
        try:
            data = x._data
        except AttributeError:
            raise _not_a_tensor(x) from None
        arrays.append(data)
        key += data.shape, data.dtype
        if not x._stop_gradient or x._view is not None:
            may_need_grad = True
    call = _calls.get(tuple(key))
    if call is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        call = _calls[tuple(key)] = describe(op, inputs, attributes)
    sources = None
    if may_need_grad and modes.grad:
        sources = [None if x is None else x._source() for x in inputs]
    if op.caches:
        attributes = {**attributes, "cache": _cache_slot(inputs[op.inputs.index(op.caches)])}

    try:
        result = getattr(kernels, op.kernel)(*arrays, **attributes)
    except (IndexError, ZeroDivisionError) as error:  # what only the values can show
        raise refusal(type(error), str(error)) from None

    outputs = tuple(map(wrap, result)) if type(result) is tuple else (wrap(result),)
    for position in call.written:
        if (x := inputs[position]) is not None:
            x._storage.written()
            if x._data is result:
                outputs[0]._storage = x._storage
    if sources is not None and (node := link(call, sources, inputs + outputs)):
        outputs[0]._node, outputs[0]._stop_gradient = node, False
    return outputs


def _cache_slot(weight: Tensor | None) -> dict[Any, kernels.Array] | None:
    """A weight in training is about to change, so a cache would only cost memory."""
    if weight is None or (modes.grad and not weight._stop_gradient):
        return None
    return weight._storage.cache_for(weight._data)
