"""Making one graph of a run's launches, for the device to repeat without Python."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.dispatch import run_kernel
from imperative.core.dtypes import is_complex
from imperative.core.trees import leaves
from imperative.core.views import Detach, ReplaceValues
from imperative.ir.interpreter import Finished, cached_weight, is_on_cpu
from imperative.ir.program import Operation, Program, Value
from imperative.ops.creation import Constant
from imperative.ops.optimizers import Update


def _kernel_of(operation: Operation, kernels: Any) -> Callable[..., Any] | None:
    """None for an op that is Python of its own: a hook, a loop, or an exchange between ranks."""
    op = operation.op
    if op.compute is None:
        return getattr(kernels, op.kernel, None)
    return op.compute if issubclass(op, Update | Constant) else None


def _needs_host(operation: Operation, device: devices.Device) -> bool:
    """Such an op stays in Python, between two of a GPU's graphs."""
    dtypes = [value.spec.dtype for value in (*operation.reads(), *operation.outputs)]
    return device != devices.CPU and (operation.op.on_host or any(map(is_complex, dtypes)))


def can_record(program: Program, device: devices.Device) -> bool:
    """Whether each op has a kernel, on this device or on the host that it needs."""
    own, host = devices.kernels_on(device), devices.kernels_on(devices.CPU)
    return all(_kernel_of(op, host if _needs_host(op, device) else own) for op in program.ops)


def _in_python(operation: Operation, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """For a call that the graph cannot hold, or that has met a bad value and must name its op."""
    op = operation.op
    return run_kernel(op, arrays, attributes, is_on_cpu(op, arrays), None, operation)


def _copied(arrays: Sequence[Any], _: Any) -> Any:
    return devices.copied(*arrays)


class Graph(NamedTuple):
    launches: Any  # what the device's recorder made
    constants: list[Any]

    def run(self, sources: list[Any]) -> list[Any]:
        return self.launches.run(sources + self.constants)  # type: ignore[no-any-return]


class Recording:
    """Gets each op of an interpreted run, as soon as that has finished."""

    def __init__(
        self, device: devices.Device, sources: Mapping[Value, Any], caches: Mapping[Any, Any]
    ) -> None:
        self._device, self._kernels, self._caches = device, devices.kernels_on(device), caches
        self._recorder, self._constants = self._kernels.recorder(), list[Any]()
        self._handles: dict[Any, Any] = {v: self._recorder.input(x) for v, x in sources.items()}
        self._handles[None] = None

    def add(self, finished: Finished) -> None:
        operation, handles = finished.operation, self._handles
        given = [handles[value] for value in operation.inputs]
        for i in operation.updated.keys() - operation.in_place:
            given[i] = self._copy(given[i], finished.inputs[i])
        if operation.op in (Detach, ReplaceValues):  # a write to the result must reach the input
            made = given[-1:]
        elif operation.op is Constant:
            self._constants.append(constant := devices.copied(*finished.results))
            made = [self._copy(self._recorder.input(constant), constant)]
        else:
            made = self._call(finished, given)
        handles.update(zip(operation.outputs, made, strict=False))
        handles.update({new: given[i] for i, new in operation.updated.items()})

    def _copy(self, handle: Any, like: Any) -> Any:
        return self._recorder.call(self._kernels.copy, [handle], {"order": None}, like, _copied)

    def _call(self, finished: Finished, given: list[Any]) -> list[Any]:
        operation, attributes, _, results = finished
        op = operation.op
        if operation.buffer is not None:
            attributes = {**attributes, str(op.buffer): self._handles[operation.buffer]}
        if (weight := cached_weight(operation)) in self._caches:
            attributes = {**attributes, "cache": self._caches[weight]}
        like = None if op.writes and op.returns_written and len(results) == 1 else results
        fallback = functools.partial(_in_python, operation)
        on_host = _needs_host(operation, self._device)
        kernel = fallback if on_host else _kernel_of(operation, self._kernels)
        return list(leaves(self._recorder.call(kernel, given, attributes, like, fallback)))

    def commit(self) -> None:
        self._recorder.commit()

    def finish(self, outputs: Sequence[Value]) -> Graph:
        return Graph(self._recorder.finish([self._handles[x] for x in outputs]), self._constants)
