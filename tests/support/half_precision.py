"""The op table in half precision: its problems, and how far a result may be from float64's.

Rounding to nearest changes a number by at most u = eps / 2 of itself. The inputs and the output
weights are exact, and kernels accumulate in float32. So beyond what the row is allowed in float32:

- The last rounding moves each element by at most u of itself, or half a subnormal step. A single
  op, or a function that works in float32, has no other, and must be correctly rounded.
- Each of the n roundings before it is taken to move an element by at most u of the largest. They
  are independent, each with a deviation of at most u / sqrt(3), so 3 u sqrt(n) is five deviations.

n is counted, not chosen: it is how many ops round on the way to that result. A product also counts
for its two operands if they are float32, under `auto_cast`, or made within it, as attention's are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import imperative as paddle
from imperative.core import devices, instrumentation
from imperative.core.dtypes import is_half
from imperative.ops.formulas import Fused
from imperative.ops.manipulation import Cast
from kernels_cpu.formula import analysed
from support.case import exact
from support.helpers import assert_within
from support.op_table import gradient_atols, gradients_of, value_atols


def results(case, arrays, dtype):
    """The outputs, then the gradients."""
    outputs = case.run(*(tensors := case.tensors(arrays, dtype)))
    if not case.differentiable:
        return outputs
    return outputs + gradients_of(replace(case, op=lambda *_: outputs), tensors, weigh=exact)


def roundings_within(formula, arrays):
    """A mark for each value that a formula rounds and does not store, as the unfused ops would."""
    dtypes = analysed(formula, *[(x.shape, x.dtype) for x in arrays]).dtypes
    inner = (i for i, _ in formula.numbered() if i not in formula.outputs)
    return {object() for i in inner if is_half(dtypes[i])}


def count_roundings(run, has_exact_operands):
    """For each tensor that `run` gives, how many ops have rounded on the way to it."""
    before = {}  # by an array's id: the array, which keeps the id its own, and those ops' results

    def roundings(array):
        if id(array) in before:
            return before[id(array)][1]
        is_number = array is not None and is_half(array.dtype) and not array.shape
        return {id(array)} if is_number else set()  # one of Python's, which was rounded

    def follow(op, arrays, origin, call):
        result = call()
        earlier = set().union(*map(roundings, arrays))
        if op is Fused:
            earlier |= roundings_within(origin.formula, arrays)
        for out in result if isinstance(result, tuple) else [result]:
            rounds = is_half(out.dtype) and (op is Cast or not op.moves_data)
            own = {id(out)} if rounds else set()
            if origin.precision and not has_exact_operands:
                own |= {(id(out), operand) for operand in "xy"}
            before[id(out)] = out, earlier | own
        return result

    instrumentation.op_hooks.append(follow)
    try:
        return [len(roundings(x._data)) for x in run()]
    finally:
        instrumentation.op_hooks.remove(follow)


class Expected(NamedTuple):
    values: np.ndarray  # in float64
    atol: float | np.ndarray  # of the row in float32
    roundings: int

    def check(self, got, dtype):
        limits, sizes = paddle.finfo(dtype), np.abs(self.values * 1.0)
        largest = sizes[np.isfinite(sizes)].max(initial=0)
        last = limits.eps * sizes / 2 + limits.smallest_subnormal / 2
        before = max(self.roundings - (got.dtype == dtype), 0)  # a wider result has no last one
        earlier = 3 * limits.eps / 2 * np.sqrt(before) * largest
        in_float32 = self.atol + 2e-5 * (sizes + 0.01)
        assert_within(got, self.values, last + earlier + in_float32)


def expected(case, arrays, dtype):
    """For each of the `results` in this dtype."""
    wanted, atols = case.expected(arrays), value_atols(case)
    with devices.on("cpu"):
        if case.differentiable:
            grads = gradients_of(case, case.tensors(arrays, "float64"), weigh=exact)
            wanted, atols = wanted + [x.numpy() for x in grads], atols + gradient_atols(case)
        is_exact = case.is_linear and dtype != "float32"
        counts = count_roundings(lambda: results(case, arrays, dtype), is_exact)
    return [Expected(*each) for each in zip(wanted, atols, counts, strict=True)]
