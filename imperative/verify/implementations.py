"""Comparing a `CustomOp`'s CPU kernel with its CUDA kernel and its `decompose`, on one call."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.api import grad
from imperative.core import devices
from imperative.core.dispatch import apply_all, decomposed
from imperative.core.dtypes import is_inexact
from imperative.core.instrumentation import Origin
from imperative.core.kernel_checks import spare_emulator
from imperative.core.modes import changed, modes
from imperative.core.tensor import Tensor, dtype_of, wrap
from imperative.verify.eager import random_like, same_draws
from imperative.verify.report import Tolerance, TraceMismatch
from imperative.verify.rounding import Arrays, Pair, Results, on_trial
from imperative.verify.samples import Sample

IN_RANGE = (
    "If such values cannot occur, give the valid ones in ranges=, or pass fresh_inputs=False."
)


class OpCall(NamedTuple):
    op: Any
    inputs: Arrays
    attributes: dict[str, Any]
    origin: Origin
    sample: Sample


class Limits(NamedTuple):
    """Elements are counted in a call's largest input."""

    batch_elements: int  # a larger batch is cut
    most_elements: int  # a call that is still larger is not run
    emulator_seconds: float  # for all launches of one check


FULL, QUICK = Limits(1 << 16, 1 << 21, 5.0), Limits(1 << 12, 1 << 18, 0.2)


def has_alternatives(op: Any) -> bool:
    return any(each is not None for each in (op.decompose, op.cuda_kernel, op.cuda_grad_kernel))


def _size(inputs: Arrays) -> int:
    return max((x.size for x in inputs if x is not None), default=0)


def _run(
    call: OpCall, device: devices.Device | None, with_gradients: bool, inputs: Arrays
) -> Results:
    """The results or else the gradients, from the kernels for a device, or with None, `decompose`.

    Gradients go through the backward pass, so each kernel gets what its own forward kernel saved.
    """
    op, place = call.op, device or devices.CPU
    named = inspect.signature(op.cpu_grad_kernel).parameters if with_gradients else ()

    def placed(array: Any) -> Tensor:
        return wrap(devices.moved(np.array(array, order="C"), place))

    tensors = tuple(None if x is None else placed(x) for x in inputs)
    trained = {
        name: x
        for name, x in zip(op.inputs, tensors, strict=False)
        if x is not None and f"d{name}" in named and is_inexact(dtype_of(x))
    }
    for x in trained.values():
        x.stop_gradient = False
    pairs = zip(inputs, call.inputs, strict=True)
    is_double = any(x is not None and x.dtype != original.dtype for x, original in pairs)
    with devices.on(place), same_draws(), changed(modes, "widened", is_double):
        outputs = (apply_all if device else decomposed)(op, tensors, call.attributes)
        results = dict(zip(op.outputs, outputs, strict=True))
        if not with_gradients:
            return {name: x.numpy() for name, x in results.items()}
        random = np.random.default_rng(1)
        weights = {
            x: placed(np.asarray(random_like(x, random), dtype_of(x)))
            for name, x in results.items()
            if f"d{name}" in named and is_inexact(dtype_of(x))
        }
        ends = [x for x in weights if not x.stop_gradient]
        found: list[Any] = [None] * len(trained)
        if ends:
            found = grad(ends, [*trained.values()], [weights[x] for x in ends], allow_unused=True)
    return {
        f"d{name}": np.zeros(x.shape, dtype_of(x)) if each is None else each.numpy()
        for (name, x), each in zip(trained.items(), found, strict=True)
    }


def _smaller_batches(inputs: Arrays, most: int) -> Iterator[Arrays]:
    """Guesses at the same call on fewer rows, halved until an input has `most` elements.

    The batch is the largest input's first axis. Other inputs with that length are cut too, or else
    only those of its rank, since a weight may have the length by chance.
    """
    if _size(inputs) <= most:
        return
    largest = max((x for x in inputs if x is not None), key=np.size)
    rows = len(largest)
    while rows > 1 and rows * largest[0].size > most:
        rows //= 2
    for rank in dict.fromkeys([1, largest.ndim]) if rows < len(largest) else ():
        yield [
            x[:rows] if x is not None and x.ndim >= rank and len(x) == len(largest) else x
            for x in inputs
        ]


class Implementations:
    """Compares the calls of one check. `notes` has what it has had to leave out."""

    def __init__(self, tolerance: Tolerance, quick: bool) -> None:
        self._tolerance, self._quick = tolerance, quick
        self._limits = QUICK if quick else FULL
        self._seconds_left = self._limits.emulator_seconds
        self.notes: dict[str, None] = {}

    def compare(self, call: OpCall) -> None:
        op, small = call.op, functools.cache(lambda: self._small(call))
        if op.decompose and not self._quick:
            self._compare(call, call.inputs, None)
        elif op.decompose and (inputs := small()) is not None:
            self._compare(call, inputs, None)
        if op.cuda_kernel is None and op.cuda_grad_kernel is None:
            return
        if problem := devices.missing_extra():
            self._note(op, f"CUDA kernels were not run, since {problem}")
        elif (gpu := devices.current()) != devices.CPU and gpu.name != "emulator":
            self._compare(call, call.inputs, gpu)
        elif (inputs := small()) is not None:
            with self._emulating(op) as emulator:
                self._compare(call, inputs, emulator)

    def _note(self, op: Any, text: str) -> None:
        self.notes[f"{op.__name__}: {text}"] = None

    def _small(self, call: OpCall) -> Arrays | None:
        """The inputs, or the first rows of large ones if the CPU kernel takes those."""
        limits, inputs = QUICK if call.sample.is_invented else self._limits, call.inputs
        for cut in _smaller_batches(call.inputs, limits.batch_elements):
            with on_trial():  # an index may point at a row that is gone
                _run(call, devices.CPU, False, cut)
                inputs = cut
                break
        if _size(inputs) <= self._limits.most_elements:
            return inputs
        left_out = "kernels were not compared" if self._quick else "CUDA kernels were not run"
        self._note(call.op, f"{left_out} on so large an input; check it on a smaller one too")
        return None

    @contextlib.contextmanager
    def _emulating(self, op: Any) -> Iterator[devices.Device]:
        emulator = spare_emulator()
        emulator.seconds_left = self._seconds_left
        try:
            yield emulator
        except TimeoutError:
            self._note(op, "the emulator ran out of time; check it on a smaller input too")
        except NotImplementedError as error:
            self._note(op, f"CUDA kernels were not run, since {error}")
        finally:
            self._seconds_left = emulator.seconds_left

    def _compare(self, call: OpCall, inputs: Arrays, other: devices.Device | None) -> None:
        """The CPU's kernels with those for a GPU, or with None, with `decompose`."""
        op = call.op
        stages = {
            False: ("cpu_kernel", "cuda_kernel" if other else "decompose"),
            True: ("cpu_grad_kernel", "cuda_grad_kernel" if other else "decompose's gradient"),
        }
        for with_gradients, sides in stages.items():
            if any(getattr(op, name, True) is None for name in sides):
                continue
            left, right = (
                functools.partial(_run, call, device, with_gradients)
                for device in (devices.CPU, other)
            )
            pair = Pair(
                left, right, sides, self._tolerance, call.sample.is_invented, with_gradients
            )
            results = []
            for side, function in zip(sides, (left, right), strict=True):
                try:
                    results.append(function(inputs))
                except Exception as error:
                    if side.startswith("cuda") and type(error) in (
                        TimeoutError,
                        NotImplementedError,
                    ):
                        raise
                    if call.sample.is_invented:  # which it is entitled to refuse
                        return
                    headline = f"{op.__name__}'s {side} fails."
                    value = f"{type(error).__name__}: {error}"
                    raise _mismatch(headline, call, inputs, value=value) from error
            if difference := pair.difference(inputs, *results):
                raise _disagreement(call, inputs, sides, difference)


def _mismatch(headline: str, call: OpCall, inputs: Arrays, **fields: str) -> TraceMismatch:
    shapes = ", ".join(str(list(x.shape)) for x in inputs if x is not None)
    on = call.sample.label + f", with the op's inputs cut to {shapes}" * (inputs is not call.inputs)
    return TraceMismatch(headline, call.origin.location, layer=call.origin.layer, on=on, **fields)


def _disagreement(
    call: OpCall, inputs: Arrays, sides: tuple[str, str], difference: str
) -> TraceMismatch:
    cause = "they compute different things, by more than rounding explains"
    if sides[1].startswith("cuda") and call.op.decompose:
        cause += f"; decompose agrees with {sides[0]}"
    return _mismatch(
        f"{call.op.__name__}'s {sides[1]} differs from its {sides[0]}.",
        call,
        inputs,
        value=difference,
        cause=cause,
        fix="correct the one that is wrong" + f". {IN_RANGE}" * call.sample.is_invented,
    )
