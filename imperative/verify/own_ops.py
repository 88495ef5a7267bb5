"""Watching users' kernels and `CustomOp`s while a check runs their code."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from imperative.core import devices, instrumentation
from imperative.core.autocast import call_under
from imperative.core.dtypes import is_half
from imperative.core.errors import raising_location
from imperative.core.instrumentation import Origin
from imperative.core.kernel_checks import KernelFault, listener, watching_kernels
from imperative.core.modes import changed, modes
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Placeholder, Tensor, resolved
from imperative.verify.implementations import IN_RANGE, Implementations, OpCall, has_alternatives
from imperative.verify.report import Tolerance, TraceMismatch
from imperative.verify.samples import GIVEN, Sample, running

# How many combinations of shapes, dtypes and attributes are kept, for each op and input set.
_MOST_GIVEN, _MOST_INVENTED = 8, 2


def _host_copy(x: Tensor) -> Any:
    """As the kernel gets it: half precision arrives as float32."""
    array = devices.moved(resolved(x)._data, devices.CPU)
    return np.array(array, np.float32 if is_half(array.dtype) else None)


class OwnOps:
    """Keeps the inputs of some calls of each `CustomOp`, and the first fault of any kernel."""

    def __init__(self, tolerance: Tolerance, quick: bool) -> None:
        self._implementations = Implementations(tolerance, quick)
        self._quick = quick
        # This thread's state, since a kernel may fail in another.
        self._running, self._listener = vars(running), vars(listener)
        self._origins: dict[Any, Origin] = {}  # of each op's latest call
        self._signatures: dict[tuple[Any, ...], set[Any]] = {}
        self._calls: list[OpCall] = []
        self._compared: OpCall | None = None
        self._fault: tuple[KernelFault, Any, Sample, bool] | None = None

    def _sample(self) -> Sample:
        return self._running.get("sample") or Sample(GIVEN, [])

    def on_apply(self, op: Any, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        origin = self._origins[op] = instrumentation.origin()
        tensors = [x for x in inputs if x is not None]
        has_values = all(
            isinstance(x, Tensor) and not isinstance(x._data, Placeholder) for x in tensors
        )
        if modes.widened or not (has_values and has_alternatives(op)):
            return
        sample, attributes = self._sample(), op.defaults | hints(attributes)
        signature = *attributes.items(), *[(x._data.shape, x._data.dtype) for x in tensors]
        seen = self._signatures.setdefault((op,) if self._quick else (op, sample.label), set())
        most = 1 if self._quick else _MOST_INVENTED if sample.is_invented else _MOST_GIVEN
        if signature not in seen and len(seen) < most:
            seen.add(signature)
            arrays = [None if x is None else _host_copy(x) for x in inputs]
            self._calls.append(OpCall(op, arrays, attributes, origin, sample))

    def on_fault(self, fault: KernelFault) -> None:
        sample = self._compared.sample if self._compared else self._sample()
        if sample.branches:  # the test that was overruled may be what guards the kernel
            raise IndexError(str(fault))
        op = self._listener.get("running_op")
        self._fault = self._fault or (fault, op, sample, modes.widened)

    def compare(self) -> list[str]:
        """Compare each op's implementations on its calls so far. Returns notes for the report."""
        with changed(listener, "on_apply", None):
            while self._calls:
                call = self._calls.pop(0)
                self._origins[call.op] = call.origin
                with changed(self, "_compared", call):
                    call_under(None, self._implementations.compare, call)
        return list(self._implementations.notes)

    def raise_fault(self) -> None:
        if self._fault is None:
            return
        fault, op, sample, is_widened = self._fault
        origin = self._origins.get(op) or Origin(raising_location(fault), "")
        owner = f" of {op.__name__}" if op else ""
        is_stray = "out-of-bounds" in fault.what or not fault.is_cuda
        what = "accesses memory out of bounds" if is_stray else "has undefined results"
        fix = "correct the kernel"
        if is_stray:
            fix = "the op should validate its inputs before the kernel runs, or clamp its indices"
        raise TraceMismatch(
            f"a {'CUDA ' * fault.is_cuda}kernel{owner} {what}.",
            origin.location,
            layer=origin.layer,
            kernel=fault.kernel + (fault.place and f", at {fault.place}"),
            on=sample.label + ", in float64" * is_widened,
            value=fault.what,
            cause="outside a check nothing stops this, so it can crash or give wrong results",
            fix=fix + f". {IN_RANGE}" * sample.is_invented,
        ) from None


@contextlib.contextmanager
def checking_own_ops(tolerance: Tolerance, quick: bool = False) -> Iterator[OwnOps]:
    """Users' kernels check their bounds in this block, and a fault ends it with a mismatch.

    That holds even if the user's code has caught the fault, or has lost it in a thread.
    """
    own_ops = OwnOps(tolerance, quick)
    try:
        with (
            watching_kernels(own_ops.on_fault),
            changed(listener, "on_apply", own_ops.on_apply),
            changed(running, "sample", None),
        ):
            yield own_ops
    finally:
        own_ops.raise_fault()
