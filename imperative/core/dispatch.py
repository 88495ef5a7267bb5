"""`apply`, through which every computation goes, and `run_kernel`, which calls every kernel."""

import functools
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from imperative.core import devices, instrumentation
from imperative.core.autocast import Policy, call_under, policies
from imperative.core.deferred import Deferred
from imperative.core.devices import CPU, Device
from imperative.core.errors import op_error
from imperative.core.grad_node import Node, new_node
from imperative.core.instrumentation import Site, op_hooks
from imperative.core.locks import locks
from imperative.core.modes import (
    broadcasts_plainly,
    building,
    call_with_grad,
    changed,
    eagerly,
    modes,
    rare_modes,
)
from imperative.core.op import Call, Op, Spec, are_as_promised
from imperative.core.prepared import Prepared, placement
from imperative.core.storage import Storage, announce_write, count_write
from imperative.core.tensor import (
    Placeholder,
    Tensor,
    dtype_of,
    not_a_tensor,
    resolved,
    shape_of,
    spec_of,
    wrap,
)
from imperative.core.trees import leaves, map_leaves
from kernels_cpu import Array, kernels
from kernels_cpu.faults import DomainError
from kernels_cpu.formula import SMALL

Inputs = tuple[Tensor | None, ...]
# Runs an op eagerly, given its attributes with plain integers for sizes.
RunOp = Callable[[dict[str, Any]], tuple[Tensor, ...]]
# Gives an op's outputs by way of other ops.
Lowering = Callable[[type[Op], Inputs, dict[str, Any]], tuple[Tensor, ...]]

# By `dtype.char`, from an op to its lowering if it has one. `ops/lowering.py` fills this in.
lowerings: dict[str, Callable[[type[Op]], Lowering | None]] = {}

_MOST_CALLS = 4096
# A call with this many inputs is wide. An optimizer's takes half a megabyte to remember, and is a
# new one at each step if its momentum follows a schedule.
_WIDE, _MOST_WIDE_CALLS = 64, 64
_HOST_ARRAY, _new = np.ndarray, object.__new__
_calls: dict[tuple[Any, ...], Prepared] = {}
_wide_keys: deque[tuple[Any, ...]] = deque()
_cpu_kernels = vars(kernels)


class Builder(Protocol):
    """All that the core knows of programs. `ir/builder.py` describes each member."""

    is_static: bool

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]: ...
    def train_or_test(self, training: Callable[[], Any], testing: Callable[[], Any]) -> Tensor: ...


@functools.cache
def _is_optional(infer: Callable[..., Any], name: str) -> bool:
    return bool(re.search("None|Optional", str(infer.__annotations__.get(name))))


def describe(op: type[Op], inputs: Sequence[Tensor | None], attributes: dict[str, Any]) -> Call:
    """Check a call by the op's shape rule, without running it."""
    for name, x in zip(op.inputs, inputs, strict=False):
        if x is None and not _is_optional(op.infer, name):
            raise op_error(TypeError, f"{name} must be a Tensor, got None")
    return Call(op, [None if x is None else spec_of(x) for x in inputs], attributes)


def _lowering(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> Lowering | None:
    """It is only asked for calls that are not remembered, so other dtypes pay nothing for it."""
    for dtype in [*[x._data.dtype for x in inputs if x is not None], attributes.get("dtype")]:
        if (find := lowerings.get(getattr(dtype, "char", ""))) and (lower := find(op)):
            return lower
    return None


def expect_room(call: Call) -> None:
    """Before a kernel builds tables or temporaries that are as large. A GPU's pool checks."""
    if call.op.shares is None and devices.current() == CPU:
        for spec in call.outputs:
            devices.expect_room(*spec)


def builder_for(*inputs: Tensor | None) -> Any:
    """The Builder that a call on these inputs goes to, or None if it runs eagerly."""
    builder = modes.builder
    for x in inputs:
        if x is None:
            continue
        data: Any = getattr(x, "_data", None)
        if data is None:
            raise not_a_tensor(x)
        if isinstance(data, Placeholder) and not (builder and builder.is_static):
            if data.builder is not None:
                return data.builder
            if data.dialect is not None and not (builder or modes.dialect):
                return data.dialect.default_builder()
            # A static layer is being used eagerly. From here on it shares the scope's memory.
            stored = data.resolve(x)
            x._data, x._storage = stored._data, stored._storage
    return builder


def train_or_test(
    x: Tensor, training: Callable[[], Tensor], testing: Callable[[], Tensor]
) -> Tensor:
    """`training()`. A static program also notes `testing()`, for `clone(for_test=True)`."""
    builder: Builder | None = builder_for(x)
    if builder is None:
        return training()
    with building(builder):
        return builder.train_or_test(training, testing)


def apply(op: type[Op], *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """Run an op, and give its first output."""
    return apply_all(op, inputs, attributes)[0]


def apply_all(
    op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: Callable[[], Any] | None = None
) -> tuple[Tensor, ...]:
    """Check the inputs, run the kernel, and keep a node if a gradient may be wanted.

    Attributes must be hashable: the checks are remembered for each combination of shapes.
    `run` takes the kernel's place.
    """
    if policies and (policy := modes.autocast):
        if policy.governs(op, inputs):
            return call_under(None, _autocast, policy, op, inputs, attributes, run)
        if op.is_product:
            attributes = policy.permit(op, getattr(inputs[0], "_data", None), attributes)
    if op.defaults:
        attributes = op.defaults | attributes
    if modes.builder is not None:
        return _build(op, inputs, attributes)
    arrays: list[Any] = []
    sources: list[Node | None] = [None] * len(inputs)
    key: list[Any] = [op, *attributes.items()] if attributes else [op]
    has_grad, tracked = modes.grad, 0  # a bit for each input that has a source
    for x in inputs:
        if x is None:
            arrays.append(None)
            key.append(None)
            continue
        try:
            data: Any = x._data
        except AttributeError:
            raise not_a_tensor(x) from None
        if type(data) is not _HOST_ARRAY:
            if isinstance(data, Placeholder):
                return _build(op, inputs, attributes)
            if type(data) is Deferred and run is None:
                return _after_deferred(op, inputs, attributes)
            if data.device != CPU:
                key.append(data.device)
        if has_grad and (x._source() if x._view else not x._stop_gradient and x._node):
            sources[len(arrays)] = x._node
            tracked |= 1 << len(arrays)
        arrays.append(data)
        key += data.shape, data.dtype
    key.append(tracked)
    if not op.follows_inputs:
        key.append(devices.current())
    if (prepared := _calls.get(tuple(key))) is None:
        if lower := _lowering(op, inputs, attributes):
            return lower(op, inputs, attributes)
        prepared = _prepare(describe(op, inputs, attributes), arrays, sources, tuple(key))
    if prepared.decomposes:
        return decomposed(op, inputs, attributes)
    weight: Any = None if prepared.cached is None else inputs[prepared.cached]
    if has_grad and weight is not None and not weight._stop_gradient:
        weight = None  # it is about to change, so a cache would only cost memory
    if prepared.written:
        outputs = _overwrite(prepared, inputs, arrays, attributes, weight)
    else:
        if run is None:
            result = run_kernel(op, arrays, attributes, prepared.is_on_cpu, weight, None, prepared)
        else:
            result = run()
        outputs = tuple(map(wrap, result)) if type(result) is tuple else (wrap(result),)
    if prepared.recipe is not None:
        for position in prepared.stopped:
            sources[position] = None
        node = new_node(prepared.call, prepared.recipe, sources, inputs + outputs)
        if prepared.call.has_ports or op_hooks or (rare_modes and modes.dialect):
            attach(node, inputs, outputs)
        else:
            outputs[0]._node, outputs[0]._stop_gradient = node, False
            if not prepared.is_on_cpu:
                node.input_devices = prepared.input_devices
        if op.keeps_inputs:
            node.keep_saved()
    if prepared.share:
        prepared.share(inputs[0], outputs[0], attributes)
    return outputs


def _autocast(
    policy: Policy, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: Any
) -> tuple[Tensor, ...]:
    converted, attributes = policy.adapted(op, inputs, attributes)
    return apply_all(op, converted, attributes, run if converted is inputs else None)


def _prepare(call: Call, arrays: list[Any], sources: list[Node | None], key: Any) -> Prepared:
    prepared = Prepared(call, arrays, sources)
    if prepared.is_on_cpu or not call.op.follows_inputs:
        expect_room(call)
    if len(_calls) >= _MOST_CALLS:
        _calls.clear()
    if not call.op.is_opaque:
        _calls[key] = prepared
        if len(arrays) >= _WIDE:
            _wide_keys.append(key)
            if len(_wide_keys) > _MOST_WIDE_CALLS:
                _calls.pop(_wide_keys.popleft(), None)
    return prepared


def _overwrite(
    prepared: Prepared, inputs: Any, arrays: list[Any], attributes: dict[str, Any], weight: Any
) -> tuple[Tensor, ...]:
    """Run an op that writes in place."""
    op, storages = prepared.call.op, [inputs[i]._storage for i in prepared.written]
    with locks.write:
        announce_write(storages)
        try:
            result = run_kernel(op, arrays, attributes, prepared.is_on_cpu, weight, None, prepared)
            count_write(storages)
        except KeyboardInterrupt:  # most likely as the kernel returns, having written
            count_write(storages)
            raise
    if type(result) is tuple:
        return tuple(map(wrap, result))
    for position in prepared.written:
        if arrays[position] is result:
            return (wrap(result, inputs[position]._storage),)
    return (wrap(result),)


def apply_deferred(
    fused: type[Op], op: type[Op], *inputs: Tensor | None, **attributes: Any
) -> Tensor:
    """`apply`, for an op whose result is like its first input. `fused` does the work, later.

    That also takes a residual as its last input, and `relu` or the formula of an `activation`.
    """
    like: Any = getattr(inputs[0], "_data", None)
    is_small = type(like) is _HOST_ARRAY and like.size < SMALL
    if is_small or op_hooks or builder_for(*inputs) is not None:
        return apply_all(op, inputs, attributes)[0]
    arrays: list[Any] = [None if x is None else resolved(x)._data for x in inputs]
    like = arrays[0]
    if like.size < SMALL or len({x.device for x in arrays if x is not None}) > 1:
        return apply_all(op, inputs, attributes)[0]

    def run(residual: Any = None, activation: Any = None, **relu: bool) -> Any:
        how = {**attributes, **relu, "activation": activation and activation.forward}
        return run_on_arrays(fused, [*arrays, residual], how)

    def defer() -> Deferred:
        return Deferred(like, run, [x._storage for x in inputs if x is not None], True)

    return apply_all(op, inputs, attributes, defer)[0]


def prepared_for(op: type[Op], arrays: list[Any], attributes: dict[str, Any]) -> Prepared:
    """For a call on arrays, which has no gradient."""
    key = [devices.current(), op, *attributes.items()]
    for x in arrays:
        key += (None,) if x is None else (x.shape, x.dtype, x.device)
    if (prepared := _calls.get(tuple(key))) is None:
        specs = [None if x is None else Spec(x.shape, x.dtype) for x in arrays]
        prepared = _prepare(Call(op, specs, attributes), arrays, [], tuple(key))
    return prepared


def run_on_arrays(op: type[Op], arrays: list[Any], attributes: dict[str, Any]) -> Any:
    prepared = prepared_for(op, arrays, attributes)
    return run_kernel(op, arrays, attributes, prepared.is_on_cpu, None, None, prepared)


def deferred_copy(data: Any) -> Deferred | None:
    """Of a large broadcast on the CPU, or else None. It keeps only the values that repeat."""
    if type(data) is not _HOST_ARRAY or data.size < 4 * SMALL or modes.builder or op_hooks:
        return None
    source = data[tuple([slice(None if step else 1) for step in data.strides])]
    if data.size < 4 * source.size:
        return None
    return copy_when_needed(np.broadcast_to(source.copy(), data.shape))


def copy_when_needed(view: Array, *owner: Storage) -> Deferred:
    """Until then, or until its `owner` is written, ops that can do so read the view."""
    copy = Deferred(view, lambda: kernels.copy(view, order=None), list(owner))
    copy.view = view
    return copy


def readable(x: Tensor) -> Array:
    """An array with the values of `x`, to read at once and not to keep."""
    array: Array | None = _uncopied(x)
    return resolved(x)._data if array is None else array


def _uncopied(x: Any) -> Any:
    """A tensor's data. If that is yet to be made: the view that it will copy, or else None."""
    data = getattr(x, "_data", None)
    return data.view if type(data) is Deferred and data.run else data


def _deferred_sum(x: Any, y: Any) -> Deferred | None:
    for first, second in (x, y), (y, x):
        if type(data := getattr(first, "_data", None)) is Deferred and data.takes_residual:
            is_eager = isinstance(second, Tensor) and not isinstance(second._data, Placeholder)
            if is_eager and (total := data.plus(resolved(second)._data, second._storage)):
                return total
    return None


def _after_deferred(op: type[Op], inputs: Any, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    arrays = list(map(_uncopied, inputs))
    if len(inputs) == 1 and op.absorbed_as and not op_hooks and arrays[0] is None:
        run = inputs[0]._data.run
        if run and (activation := op.absorbed_as(spec_of(inputs[0]), **attributes)):
            (out,) = apply_all(op, inputs, attributes, functools.partial(run, **activation))
            if out._node is not None:
                out._node.absorbed_as = activation
            return (out,)
    kinds = {type(array) for array, x in zip(arrays, inputs, strict=True) if x is not None}
    if (op.is_elementwise or op.reads_views) and not op_hooks and kinds == {_HOST_ARRAY}:
        return apply_all(op, inputs, attributes, lambda: run_on_arrays(op, arrays, attributes))
    if op.name == "add" and not op_hooks and (total := _deferred_sum(*inputs)):
        return apply_all(op, inputs, attributes, lambda: total)
    for x in inputs:
        if type(getattr(x, "_data", None)) is Deferred:
            resolved(x)
    return apply_all(op, inputs, attributes)


def attach(node: Node, inputs: Inputs, outputs: Sequence[Tensor]) -> None:
    """Put the outputs of a node's call into the gradient graph."""
    assert node.call is not None
    node.input_devices = [None if x is None else x._data.device for x in inputs]
    if op_hooks:
        node.origin = instrumentation.origin()
    for i in node.call.carriers:
        outputs[i]._node, outputs[i]._stop_gradient = node.output(i), False
        if modes.dialect is not None:
            modes.dialect.on_result(outputs[i])


def repeat_binary(op: type[Op], x: Any, y: Any) -> Tensor | None:
    """The fast path through `apply` for the operators: on small tensors it is their main cost.

    It gives None unless this is a plain eager call on the CPU, like one that was checked before.
    The op has no attributes, and only computes one output.
    """
    if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
        return None
    a, b = x._data, y._data
    if not type(a) is type(b) is _HOST_ARRAY or op_hooks or modes.builder is not None:
        return None
    if policies and (policy := modes.autocast) and policy.lists(op.name):
        return None
    first = second = None
    if modes.grad:
        first = x._source() if x._view else None if x._stop_gradient else x._node
        second = y._source() if y._view else None if y._stop_gradient else y._node
    tracked = (1 if first else 0) | (2 if second else 0)
    prepared = _calls.get((op, a.shape, a.dtype, b.shape, b.dtype, tracked))
    if prepared is None or prepared.stopped:
        return None
    out, kernel, planned = _new(Tensor), _cpu_kernels[op.kernel], prepared.planned
    out._data = planned.call(kernel, (a, b), {}) if planned and planned.launches else kernel(a, b)
    out._storage = _new(Storage)
    if prepared.recipe is not None:
        out._node = new_node(prepared.call, prepared.recipe, (first, second), (x, y, out))
        out._stop_gradient = False
        if rare_modes and modes.dialect is not None:
            modes.dialect.on_result(out)
    return out


def remembered(op: type[Op], x: Array, source: Node | None, attribute: Any) -> Prepared | None:
    """A call on one array on the CPU, with one attribute's name and value, if it is known."""
    return _calls.get((op, attribute, x.shape, x.dtype, 1 if source else 0))


def _build(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    builder: Builder | None = builder_for(*inputs)
    if builder is None:
        return apply_all(op, inputs, attributes)
    if lower := _lowering(op, inputs, attributes):
        with building(builder):
            return lower(op, inputs, attributes)
    is_tracked = builder.is_static or any(x._source() for x in inputs if x is not None)
    if is_tracked and modes.grad and op.decompose and not op.rules:
        with building(builder):
            return decomposed(op, inputs, attributes)
    return builder.call(op, inputs, attributes, functools.partial(apply_all, op, inputs))


@broadcasts_plainly
def decomposed(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    """What `op.decompose` gives, as tensors of their own, checked against the shape rule.

    The products among the parts of a product inherit its `precision`.
    """
    assert op.decompose is not None
    specs = [None if x is None else Spec(shape_of(x), dtype_of(x)) for x in inputs]
    promised = eagerly(Call, op, specs, attributes).outputs
    own = dict(attributes)
    policy = Policy(own.pop("precision")) if op.is_product and "precision" in own else None
    with changed(modes, "shows_symbols", True):
        outputs = list(leaves(call_under(policy, op.decompose, *inputs, **own)))
    real = [Spec(shape_of(x), dtype_of(x)) for x in outputs]
    if not eagerly(are_as_promised, real, promised):
        raise TypeError(f"{op.__name__}.decompose gives {real}, and its infer {list(promised)}")
    for i in map(op.outputs.index, op.auxiliary):
        outputs[i] = outputs[i].detach()
    taken = {x._storage for x in inputs if x is not None}
    return tuple(unshared(x, taken) for x in outputs)


def unshared(x: Tensor, taken: set[Storage]) -> Tensor:
    """`x`, or a copy if it is a view or its memory is `taken`, which from now on it is."""
    x = x.clone() if x._logical is not None or x._storage in taken else x
    taken.add(x._storage)
    return x


def run_kernel(
    op: type[Op],
    arrays: Sequence[Any],
    attributes: dict[str, Any],
    is_on_cpu: bool,
    weight: Tensor | None = None,
    site: Site | None = None,
    prepared: Prepared | None = None,
) -> Any:
    """`is_on_cpu` is a promise that nothing needs placing. `weight` is one to keep a cache for."""
    if weight is not None:
        attributes = {**attributes, "cache": weight._storage.cache_for(weight._data)}
    try:
        if is_on_cpu and not op_hooks and (kernel := _cpu_kernels.get(op.kernel) or op.compute):
            if prepared and (planned := prepared.planned) and planned.launches:
                return planned.call(kernel, arrays, attributes)
            return kernel(*arrays, **attributes)
        gpu = None if prepared is None or op_hooks else prepared.gpu
        if gpu and (kernel := getattr(devices.kernels_on(gpu), op.kernel, op.compute)):
            return kernel(*arrays, **attributes)
        call: Callable[[], Any] = functools.partial(_run_placed, op, arrays, attributes)
        for hook in list(op_hooks):
            origin = site.origin() if site else instrumentation.origin()
            origin = origin._replace(
                formula=attributes.get("formula") if op.decompose else None,
                precision=attributes.get("precision") if op.is_product else None,
            )
            call = functools.partial(hook, op, arrays, origin, call)
        return call()
    except (IndexError, ZeroDivisionError, DomainError) as error:  # what only values can show
        kind = ValueError if isinstance(error, DomainError) else type(error)
        if site is None:
            raise op_error(kind, str(error)) from None
        raise kind(f"{site.culprit()}: {error}") from None


def _run_placed(op: type[Op], arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Inputs that are elsewhere are copied over, and copied back if the op writes them."""
    home, device, needed = placement(op, arrays, attributes)
    inputs: list[Any] = [
        x if x is None else devices.moved(x, there) for x, there in zip(arrays, needed, strict=True)
    ]
    if (buffer := attributes.get(op.buffer or "")) is not None:
        attributes = {**attributes, str(op.buffer): devices.moved(buffer, device)}
    if op.compute is None and (kernel := getattr(devices.kernels_on(device), op.kernel, None)):
        result = kernel(*inputs, **attributes)
    else:
        with devices.on(device):
            result = (op.compute or functools.partial(_by_parts, op, device))(*inputs, **attributes)
    for position in op.written_positions(len(arrays)):
        if inputs[position] is not arrays[position]:
            devices.assign(arrays[position], inputs[position])
    return result if device == home else map_leaves(lambda x: devices.moved(x, home), result)


def _by_parts(op: type[Op], device: Device, /, *arrays: Any, **attributes: Any) -> Any:
    """Takes the place of a kernel that the device lacks."""
    if op.decompose is None or op.buffer == "accumulate" or op.writes:
        raise NotImplementedError(
            f"{op.name} has no kernel on {device}. Register one with @implements({op.kernel!r}), "
            "or give the op a decompose or on_host = True."
        )
    own = {name: value for name, value in attributes.items() if name not in ("cache", op.buffer)}
    inputs = tuple(None if x is None else wrap(x) for x in arrays)
    return tuple(x._data for x in eagerly(call_with_grad, False, decomposed, op, inputs, own))
