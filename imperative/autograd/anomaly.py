"""Finding the op that first made a NaN."""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core import devices, instrumentation
from imperative.core.dtypes import is_inexact, is_native
from imperative.core.instrumentation import Origin
from imperative.core.op import Op
from imperative.ops.formulas import Fused


def _has_nan(array: Any) -> bool:
    if array is None or not is_inexact(array.dtype) or not array.size:
        return False
    kernels = devices.kernels_of(array)
    if not is_native(array.dtype):
        return bool(((values := kernels.to_host(array)) != values).any())
    highest = kernels.reduce_max(array, axes=tuple(range(array.ndim)), keepdim=False)
    return bool((value := kernels.to_host(highest)) != value)


def _culprit(formula: Any, arrays: Sequence[Any]) -> tuple[str, list[Any], Any]:
    """The step from which a formula's NaN comes: its kernel, its operands and its line."""
    kernels, values = devices.kernels_of(arrays[0]), list(arrays)
    for step in formula.steps:
        run = getattr(kernels, step.kernel)
        values.append(run(*[values[i] for i in step.operands], **dict(step.attributes)))
    spoiled, found = formula.outputs, ("fused", list(arrays), None)
    while (first := next((i for i in spoiled if _has_nan(values[i])), -1)) >= formula.inputs:
        step = formula.steps[first - formula.inputs]
        spoiled = step.operands
        found = step.kernel, [values[i] for i in spoiled], step.location
    return found


def _check(op: type[Op], arrays: Sequence[Any], origin: Origin, run: Callable[[], Any]) -> Any:
    was_given = any(map(_has_nan, arrays))
    result = run()
    if not arrays or not any(map(_has_nan, result if isinstance(result, tuple) else [result])):
        return result
    name = op.kernel
    if op is Fused:
        name, arrays, location = _culprit(origin.formula, arrays)
        origin = origin._replace(location=location or origin.location)
    title = name if origin.gradient_of is None else f"the gradient of {origin.gradient_of}"
    cause = "was given a NaN that no op made, so check the data" if was_given else "made a NaN"
    lines = [f"{title} {cause}"]
    if origin.location is not None:
        lines.append(f"  from    {origin.location.quoted()}")
    elif origin.gradient_of is not None:
        lines.append("  from    a line that is unknown; detect anomalies in the forward pass too")
    lines += [f"  layer   {origin.layer}"] * bool(origin.layer)
    inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays if x is not None)
    raise FloatingPointError("\n".join([*lines, f"  op      {name}({inputs})"]))


def _switch(mode: bool) -> bool:
    """Returns what it was."""
    was_on = _check in instrumentation.op_hooks
    if mode != was_on:
        (instrumentation.op_hooks.append if mode else instrumentation.op_hooks.remove)(_check)
    return was_on


class set_detect_anomaly:  # noqa: N801 - PyTorch's name
    """Have the first op that gives a NaN, forward or backward, raise FloatingPointError.

    It acts at once, in all threads, and slows every op. In a `with` block, the old mode returns at
    the end.
    """

    def __init__(self, mode: bool) -> None:
        self._outer = _switch(bool(mode))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(self._outer)


def detect_anomaly() -> set_detect_anomaly:
    """`set_detect_anomaly(True)`, for a `with` block."""
    return set_detect_anomaly(True)
