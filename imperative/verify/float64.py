"""Finding a user's op whose forward pass is wrong in float64, where finite differences run it.

Its gradient would disagree with them although its rule is right, so this is looked for first.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.autograd.custom_op import CustomOp
from imperative.autograd.py_layer import PyForward
from imperative.core.dispatch import apply_all
from imperative.core.dtypes import FLOAT64, is_inexact, widest
from imperative.core.modes import changed, modes, no_grad
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.program import Operation
from imperative.jit.observer import Observer
from imperative.ops.creation import to_tensor
from imperative.verify.eager import EagerRun, same_draws
from imperative.verify.report import Tolerance, TraceMismatch
from imperative.verify.rounding import Arrays, Pair, Results, in_double, nudged, on_trial, scales

# Relative steps that move a float32 by a few units in its last place. Over so short a way a smooth
# function is straight to seven digits, and one that rounds to float32 is a staircase.
_STEPS = (1e-7, 3e-7) * 4
_BENT = 1e-3  # a second difference, as a part of the first
_FLOAT64_NOISE = 1e-12  # of the largest magnitude

_ADVICE = "take each accumulator's, constant's and scratch array's dtype from the inputs"


def _forward(operation: Operation, is_widened: bool, inputs: Arrays) -> Results:
    """The op's float results."""
    attributes = hints(operation.attributes)
    if is_widened:
        inputs = in_double(inputs)
        if operation.op is PyForward:
            results = tuple(Spec(shape, widest(dtype)) for shape, dtype in attributes["results"])
            attributes = attributes | {"results": results}
    with changed(modes, "widened", is_widened), same_draws(), no_grad():
        tensors = tuple(None if x is None else to_tensor(x) for x in inputs)
        outputs = apply_all(operation.op, tensors, attributes)
    names: Sequence[str] = operation.op.outputs
    if operation.op is PyForward:
        names = ["token", *(f"result {i}" for i in range(len(outputs) - 1))]
    pairs = zip(names, outputs, strict=True)
    return {name: x.numpy() for name, x in pairs if is_inexact(dtype_of(x))}


def _is_staircase(function: Callable[[Arrays], Results], inputs: Arrays) -> bool:
    random = np.random.default_rng(5)
    floats = [i for i, x in enumerate(inputs) if x is not None and is_inexact(x.dtype)]
    start = nudged(in_double(inputs), random)
    middle = function(start)
    counts = {name: np.zeros(2) for name in middle}  # elements that move, and those that jump
    for step in _STEPS:
        shifts = {i: step * scales(start[i]) * random.normal(size=start[i].shape) for i in floats}
        above, below = (
            function([x + sign * shifts[i] if i in shifts else x for i, x in enumerate(start)])
            for sign in (1, -1)
        )
        for name, value in middle.items():
            up, down = above[name] - value, value - below[name]
            noise = _FLOAT64_NOISE * np.abs(value[np.isfinite(value)]).max(initial=0)
            move, bend = np.abs(up) + np.abs(down), np.abs(up - down)
            counts[name] += np.sum(move > noise), np.sum(bend > np.maximum(noise, _BENT * move))
    return any(10 * jumps > moves for moves, jumps in counts.values())


def _fault(operation: Operation, inputs: Arrays, tolerance: Tolerance) -> dict[str, str] | None:
    """The rows of a message, if the op is at fault."""
    narrow, wide = (functools.partial(_forward, operation, each) for each in (False, True))
    expected = narrow(inputs)
    again = narrow(inputs)
    if not all(np.array_equal(x, again[name], equal_nan=True) for name, x in expected.items()):
        return None  # it draws or counts, which is another fault
    try:
        found = wide(inputs)
    except Exception as error:
        return {
            "value": f"{type(error).__name__}: {error}",
            "cause": "it does not take float64",
            "fix": "let it take float64 too, as by leaving out Numba's explicit signature",
        }
    dtype = next((x.dtype for x in expected.values()), FLOAT64)
    pair = Pair(narrow, wide, (f"in {dtype}", "in float64"), tolerance, compares_dtypes=True)
    if difference := pair.difference(inputs, expected, found):
        return {
            "value": difference,
            "cause": "it computes something else in float64, as if it reads memory as float32",
            "fix": _ADVICE,
        }
    with on_trial():
        if _is_staircase(wide, inputs):
            return {
                "value": "its results jump when its inputs move by a few parts in 10 million",
                "cause": "it rounds to a narrower type inside, such as float32",
                "fix": _ADVICE,
            }
    return None


def refuse_float64_faults(
    function: Callable[..., Any], inputs: Sequence[Tensor], tolerance: Tolerance
) -> None:
    """Raise for the first of the user's ops that is at fault, on the inputs that it had."""
    run = EagerRun(function, inputs, Observer(is_eager=True), with_gradients=False)
    for position, operation in enumerate(run.program.ops):
        if not issubclass(operation.op, CustomOp | PyForward):
            continue
        operands = [None if value is None else run.value(value) for value in operation.inputs]
        if any(value and x is None for value, x in zip(operation.inputs, operands, strict=True)):
            continue
        with np.errstate(all="ignore"):
            rows = _fault(operation, [x if x is None else x.numpy() for x in operands], tolerance)
        if rows:
            part = "pass" if operation.op is PyForward else "kernel"
            raise TraceMismatch(
                f"the forward {part} of op {position} ({operation.name}) is wrong in float64, "
                "so finite differences cannot check its gradient.",
                operation.location,
                layer=operation.layer,
                **rows,
            ) from None
