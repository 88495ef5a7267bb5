"""`apply`: the one door through which every computation goes."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imperative.core import placement, tensor, watching
from imperative.core.call import Call
from imperative.core.errors import refusal
from imperative.core.graph import Node, link
from imperative.core.modes import building, modes
from imperative.core.op import Op, Spec
from imperative.core.placeholder import Placeholder
from imperative.core.scope import global_scope
from imperative.core.storage import Storage
from imperative.core.watching import watchers
from kernels_cpu import Array, kernels

if TYPE_CHECKING:
    from imperative.core.arguments import Shape
    from imperative.core.dtypes import NumpyDType
    from imperative.core.tensor import Tensor

_MOST_CALLS = 4096
_HOST_ARRAY, _new = np.ndarray, object.__new__
_calls: dict[tuple[Any, ...], Call] = {}


def wrap(data: Array, storage: Storage | None = None) -> Tensor:
    """A tensor that takes over an array, without a copy."""
    result = _new(tensor.Tensor)
    result._data, result._storage = data, storage or Storage()
    return result


def _not_a_tensor(value: object) -> TypeError:
    return refusal(
        TypeError, f"expected a Tensor, got {type(value).__name__}; convert it with to_tensor"
    )


def shape_of(x: Tensor) -> Shape:
    """In a program or trace, sizes may be symbolic."""
    try:
        return x._shape or x._data.shape
    except AttributeError:
        raise _not_a_tensor(x) from None


def size_of(x: Tensor) -> int:
    return math.prod(shape_of(x))


def dtype_of(x: Tensor) -> NumpyDType:
    try:
        return x._data.dtype
    except AttributeError:
        raise _not_a_tensor(x) from None


def spec_of(x: Tensor) -> Spec:
    """With the real sizes, even in a trace."""
    return Spec(x._data.shape, x._data.dtype)


def describe(op: type[Op], inputs: Sequence[Tensor | None], attributes: dict[str, Any]) -> Call:
    """Check a call by the op's shape rule, without running it."""
    for name, x in zip(op.inputs, inputs, strict=False):
        if x is None and "None" not in str(op.infer.__annotations__.get(name, None)):
            raise refusal(TypeError, f"{name} must be a Tensor, got None")
    return Call(op, [None if x is None else spec_of(x) for x in inputs], attributes)


def _default_builder() -> Any:
    from imperative.core.variable import default_builder  # which imports this module

    return default_builder()


def builder_for(*inputs: Tensor | None) -> Any:
    """The builder that a call on these inputs goes to, or None if it runs eagerly."""
    builder = modes.builder
    for x in inputs:
        if x is None:
            continue
        data: Any = getattr(x, "_data", None)
        if data is None:
            raise _not_a_tensor(x)
        if type(data) is Placeholder and not (builder and builder.is_static):
            if data.builder is not None:
                return data.builder
            if data.startup is not None and data.startup._is_fluid and not (builder or modes.fluid):
                return _default_builder()  # as in `2 * parameter`, which no fluid function wraps
            # A static layer is being used eagerly. From here on it shares the scope's memory.
            stored = global_scope()._resolve(x)
            x._data, x._storage = stored._data, stored._storage
    return builder


def train_or_test(
    x: Tensor, training: Callable[[], Tensor], testing: Callable[[], Tensor]
) -> Tensor:
    """`training()`. A static program also notes `testing()`, for `clone(for_test=True)`."""
    if (builder := builder_for(x)) is None:
        return training()
    with building(builder):
        return builder.train_or_test(training, testing)  # type: ignore[no-any-return]


def apply(op: type[Op], *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """Run an op that has one output."""
    return apply_all(op, inputs, attributes)[0]


def apply_all(
    op: type[Op], inputs: tuple[Tensor | None, ...], attributes: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Check the inputs, run the kernel, and keep a node if a gradient may be wanted.

    Attributes must be hashable: the checks are remembered for each combination of shapes.
    """
    if modes.builder is not None:
        return _build(op, inputs, attributes)
    arrays: list[Array | None] = []
    key: list[Any] = [op, *attributes.items()]
    sources: list[Node | None] = []
    is_on_cpu, is_tracked = op.follows_inputs, False
    for x in inputs:
        if x is None:
            arrays.append(None)
            key.append(None)
            sources.append(None)
            continue
        try:
            data: Any = x._data
        except AttributeError:
            raise _not_a_tensor(x) from None
        if type(data) is not _HOST_ARRAY:
            if type(data) is Placeholder:
                return _build(op, inputs, attributes)
            is_on_cpu = False
        arrays.append(data)
        key += data.shape, data.dtype
        source = x._source() if x._view else None if x._stop_gradient else x._node
        sources.append(source)
        if source is not None:
            is_tracked = True
    call = _calls.get(tuple(key))
    if call is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        call = describe(op, inputs, attributes)
        if is_on_cpu or not op.follows_inputs:
            call.expect_room()
        _calls[tuple(key)] = call
    if op.caches:
        attributes = {**attributes, "cache": _cache_slot(inputs[op.inputs.index(op.caches)])}

    try:
        if watchers:
            result = watching.run(op, arrays, attributes, watching.origin())
        elif is_on_cpu:
            result = getattr(kernels, op.kernel)(*arrays, **attributes)
        else:
            result = placement.run(op, arrays, attributes)
    except (IndexError, ZeroDivisionError) as error:  # what only the values can show
        raise refusal(type(error), str(error)) from None

    outputs = tuple(map(wrap, result)) if type(result) is tuple else (wrap(result),)
    for position in call.written:
        if (x := inputs[position]) is not None:
            x._storage.written()
            if x._data is result:
                outputs[0]._storage = x._storage
    if is_tracked and modes.grad and (node := link(call, sources, inputs + outputs)):
        outputs[0]._node, outputs[0]._stop_gradient = node, False
        if modes.fluid:
            node.holder = weakref.ref(outputs[0])
        if watchers:
            node.origin = watching.origin()
        if not is_on_cpu:
            node.homes = [getattr(array, "device", None) for array in arrays]
    return outputs


def repeat_binary(op: type[Op], x: Any, y: Any) -> Tensor | None:
    """A short way through `apply` for the operators, since on small tensors it is their main cost.

    It gives None unless this is a plain eager call on the CPU, like one that was checked before.
    The op has no attributes, and only computes one output.
    """
    if not (isinstance(x, kind := tensor.Tensor) and isinstance(y, kind)):
        return None
    a, b = x._data, y._data
    if not type(a) is type(b) is _HOST_ARRAY or watchers or modes.builder is not None:
        return None
    if (call := _calls.get((op, a.shape, a.dtype, b.shape, b.dtype))) is None:
        return None
    out = _new(kind)
    out._data, out._storage = getattr(kernels, op.kernel)(a, b), Storage()
    if modes.grad and (node := link(call, (x._source(), y._source()), (x, y, out))):
        out._node, out._stop_gradient = node, False
        if modes.fluid:
            node.holder = weakref.ref(out)
    return out


def _build(
    op: type[Op], inputs: tuple[Tensor | None, ...], attributes: dict[str, Any]
) -> tuple[Tensor, ...]:
    run = functools.partial(apply_all, op, inputs)
    builder = builder_for(*inputs)
    return run(attributes) if builder is None else builder.call(op, inputs, attributes, run)


def _cache_slot(weight: Tensor | None) -> dict[Any, Array] | None:
    """A weight in training is about to change, so a cache would only cost memory."""
    if weight is None or (modes.grad and not weight._stop_gradient):
        return None
    return weight._storage.cache_for(weight._data)
