"""`fuse`: a function of tensors as one generated kernel."""

import functools
from collections.abc import Callable
from typing import Any

from imperative.core import devices
from imperative.core.modes import modes
from imperative.core.op import Op
from imperative.core.tensor import Tensor, resolved
from imperative.ops.formulas import Fused, Recorder


def fuse(function: Callable[..., Any]) -> Any:
    """Run a function of tensors and numbers as one kernel, and its gradients as one more.

    It may use elementwise ops, and sums, means, maxima and minima over the last axes. Its Python
    runs at every call, on tensors with no values. `function.source(*args)` gives the kernel's code.

    >>> swiglu = fuse(lambda a, b: a * sigmoid(a) * b)
    >>> swiglu(to_tensor([0.0, 50.0]), 2).tolist()
    [0.0, 100.0]
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"fuse needs a function, got {function!r:.80}")
    name = getattr(function, "__name__", type(function).__name__)

    def run(args: Any, kwargs: Any, before: Callable[..., None] | None = None) -> Any:
        recorder = Recorder(name, is_strict=True)
        return recorder.record(function, *args, **kwargs).run(recorder.inputs, before)

    def fused(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if type(modes.builder) is Recorder else run(args, kwargs)

    def source(*args: Any, **kwargs: Any) -> str:
        """Call the function, and give the kernels that large tensors like these would get."""
        found = []

        def note(op: type[Op], inputs: tuple[Tensor, ...], attributes: dict[str, Any]) -> None:
            if op is Fused and inputs:
                arrays = [resolved(x)._data for x in inputs]
                found.append(devices.kernels_of(arrays[0]).fused_source(*arrays, **attributes))

        run(args, kwargs, note)
        return "\n".join(filter(None, found))

    functools.update_wrapper(fused, function, updated=())
    fused.source = source  # type: ignore[attr-defined]
    return fused
