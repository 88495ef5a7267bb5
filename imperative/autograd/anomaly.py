"""Finding the op that first made a NaN."""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core import devices, instrumentation
from imperative.core.dtypes import is_floating
from imperative.core.instrumentation import Origin
from imperative.core.op import Op


def _has_nan(array: Any) -> bool:
    if array is None or not is_floating(array.dtype) or not array.size:
        return False
    kernels = devices.kernels_of(array)
    highest = kernels.reduce_max(array, axes=tuple(range(array.ndim)), keepdim=False)
    return bool((value := kernels.to_host(highest)) != value)


def _check(op: type[Op], arrays: Sequence[Any], origin: Origin, run: Callable[[], Any]) -> Any:
    was_given = any(map(_has_nan, arrays))
    result = run()
    if not arrays or not any(map(_has_nan, result if isinstance(result, tuple) else [result])):
        return result
    name = op.kernel if origin.gradient_of is None else f"the gradient of {origin.gradient_of}"
    cause = "was given a NaN that no op made, so check the data" if was_given else "made a NaN"
    lines = [f"{name} {cause}"]
    if origin.location is not None:
        lines.append(f"  from    {origin.location.quoted()}")
    elif origin.gradient_of is not None:
        lines.append("  from    a line that is unknown; detect anomalies in the forward pass too")
    lines += [f"  layer   {origin.layer}"] * bool(origin.layer)
    inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays if x is not None)
    raise FloatingPointError("\n".join([*lines, f"  op      {op.kernel}({inputs})"]))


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
