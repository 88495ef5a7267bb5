"""Finding the op that first made a NaN, or left the range of float16."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.core import devices, instrumentation
from imperative.core.dtypes import finfo, is_floating, is_inexact, is_native
from imperative.core.errors import Location
from imperative.core.instrumentation import Origin
from imperative.core.op import OPS, Op
from imperative.ops.clipping import ScaleLoss, Unscale
from imperative.ops.formulas import Fused

_LARGEST = finfo("float16").max


class _Scaling(threading.local):
    """What the ops so far have shown of a `GradScaler`."""

    is_on = False  # the loss has been scaled, and the gradients not yet unscaled
    has_overflowed = False  # so the step will be skipped, and its NaNs do no harm


_scaling = _Scaling()


class _Ran(NamedTuple):
    """An op, or a step of a formula."""

    op: type[Op]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    location: Location | None


def _on_host(arrays: Sequence[Any]) -> list[Any]:
    """Those of floats."""
    floats = [x for x in arrays if x is not None and is_floating(x.dtype)]
    return [devices.kernels_of(x).to_host(x) for x in floats]


def _are_finite(arrays: Sequence[Any]) -> bool:
    return all(np.isfinite(x).all() for x in _on_host(arrays))


def _has_nan(array: Any) -> bool:
    if array is None or not is_inexact(array.dtype) or not array.size:
        return False
    kernels = devices.kernels_of(array)
    if not is_native(array.dtype):
        return bool(((values := kernels.to_host(array)) != values).any())
    highest = kernels.reduce_max(array, axes=tuple(range(array.ndim)), keepdim=False)
    return bool((value := kernels.to_host(highest)) != value)


def _steps(formula: Any, arrays: Sequence[Any]) -> Iterator[_Ran]:
    kernels, values = devices.kernels_of(arrays[0]), list(arrays)
    for step in formula.steps:
        operands = [values[i] for i in step.operands]
        values.append(getattr(kernels, step.kernel)(*operands, **dict(step.attributes)))
        yield _Ran(OPS[step.op], operands, values[-1:], step.location)


def _first_nan(ran: _Ran, formula: Any) -> _Ran:
    """The step from which a formula's NaN comes."""
    steps = list(_steps(formula, ran.inputs))
    values, spoiled = [*ran.inputs, *(step.outputs[0] for step in steps)], formula.outputs
    while (first := next((i for i in spoiled if _has_nan(values[i])), -1)) >= formula.inputs:
        ran = steps[first - formula.inputs]
        spoiled = formula.steps[first - formula.inputs].operands
    return ran


def _overflow(ran: _Ran, origin: Origin, is_scaled: bool) -> _Ran | None:
    """The op or step that left float16's range, or if its gradient `is_scaled`, any range."""
    if origin.precision == "float16" and not _are_finite(ran.outputs):
        is_beyond = any((abs(x[np.isfinite(x)]) > _LARGEST).any() for x in _on_host(ran.inputs))
        if is_beyond:
            return ran
    is_forward = origin.gradient_of is None and not is_scaled
    for out in _on_host([x for x in ran.outputs if is_scaled or x.dtype == np.float16]):
        # Masks such as -1e9 become -inf, and still do their job.
        is_new = out == np.inf if is_forward else np.isinf(out)
        if not is_new.any():
            continue
        if ran.op is Fused:
            found = (_overflow(x, origin, is_scaled) for x in _steps(origin.formula, ran.inputs))
            return next(filter(None, found), None)
        for x in _on_host(ran.inputs) if ran.op.is_elementwise else ():
            is_new = is_new & np.isfinite(x) & (x != 0)  # 1 / 0 is infinite in any dtype
        if is_new.any() and (ran.op.is_elementwise or _are_finite(ran.inputs)):
            return ran
    return None


def _error(ran: _Ran, origin: Origin, finding: str, fix: str = "") -> FloatingPointError:
    # Only a step of a user's own fused function has a line, and it is then a call of theirs.
    name = ran.op.kernel if ran.location else origin.function or ran.op.kernel
    location = ran.location or origin.location
    title = name if origin.gradient_of is None else f"the gradient of {origin.gradient_of}"
    lines = [f"{title} {finding}"]
    if location is not None:
        lines.append(f"  from    {location.quoted()}")
    lines += [f"  layer   {origin.layer}"] * bool(origin.layer)
    inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in ran.inputs if x is not None)
    if origin.gradient_of is not None:  # the op within the gradient
        name = ran.op.kernel if ran.op.is_elementwise else f"gradient of {origin.gradient_of}"
    lines += [f"  op      {name}({inputs})", *[f"  fix     {fix}"] * bool(fix)]
    return FloatingPointError("\n".join(lines))


def _check(op: type[Op], arrays: Sequence[Any], origin: Origin, run: Callable[[], Any]) -> Any:
    if op is ScaleLoss:
        _scaling.is_on, _scaling.has_overflowed = True, False
    elif op is Unscale:
        _scaling.has_overflowed |= not _are_finite(arrays)
    # Summing gradients, clipping them and the update are no op's gradient, and are in no layer.
    may_see_gradients = origin.gradient_of is not None or not (origin.layer or op is ScaleLoss)
    is_scaled = may_see_gradients and (_scaling.is_on or op is Unscale)
    _scaling.is_on &= op is not Unscale
    was_given = any(map(_has_nan, arrays))
    is_expected = (is_scaled and was_given) or (
        may_see_gradients and _scaling.has_overflowed and not _are_finite(arrays)
    )
    if is_scaled or any(x is not None and x.dtype == np.float16 for x in arrays):
        arrays = [x if x is None else devices.copied(x) for x in arrays]  # it may overwrite one
    result = run()
    if is_expected or not arrays:
        return result
    ran = _Ran(op, arrays, result if isinstance(result, tuple) else [result], None)
    if culprit := _overflow(ran, origin, is_scaled):
        if is_scaled:
            _scaling.has_overflowed = True
            return result
        finding = f"overflowed float16, whose largest number is {_LARGEST:.0f}"
        raise _error(culprit, origin, finding, "use bfloat16, or keep this part in float32")
    if any(map(_has_nan, ran.outputs)):
        finding = (
            "was given a NaN that no op made, so check the data" if was_given else "made a NaN"
        )
        raise _error(_first_nan(ran, origin.formula) if op is Fused else ran, origin, finding)
    return result


def _switch(mode: bool) -> bool:
    """Returns what it was."""
    was_on = _check in instrumentation.op_hooks
    if mode != was_on:
        (instrumentation.op_hooks.append if mode else instrumentation.op_hooks.remove)(_check)
        _scaling.is_on = _scaling.has_overflowed = False
    return was_on


class set_detect_anomaly:  # noqa: N801 - PyTorch's name
    """Have the first op that makes a NaN or overflows float16 raise `FloatingPointError`.

    The error names the function that was called, its line and its layer. Both the forward and the
    backward pass are checked, except for gradients that a `GradScaler` has scaled, which are
    expected to overflow. Other infinities pass, since masks use them.

    The mode acts at once, in all threads, and slows every op. In a `with` block, the old mode
    returns at the end.
    """

    def __init__(self, mode: bool) -> None:
        self._outer = _switch(bool(mode))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._outer)


def detect_anomaly() -> set_detect_anomaly:
    """`set_detect_anomaly(True)` for a `with` block, in which the first NaN raises an error.

    >>> with paddle.autograd.detect_anomaly():  # doctest: +ELLIPSIS
    ...     to_tensor([-1.0]).sqrt()
    Traceback (most recent call last):
    FloatingPointError: sqrt made a NaN...
    """
    return set_detect_anomaly(True)
