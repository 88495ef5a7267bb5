"""Finite differences in float64: the only comparison that can catch a wrong gradient rule."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import number
from imperative.core.dispatch import apply_all
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor
from imperative.ir.program import Operation, Value
from imperative.jit.observer import Observer
from imperative.ops.batch_norm import BatchNormOwnMoments
from imperative.ops.complex import conj
from imperative.ops.creation import to_tensor
from imperative.verify.arguments import FlatFunction, detached_of, ranges_of
from imperative.verify.causes import cuts
from imperative.verify.eager import EagerRun, checking, lend, random_like, sparing_inputs, widened
from imperative.verify.first_call import refusing_draws, settled_run
from imperative.verify.float64 import refuse_float64_faults
from imperative.verify.own_ops import checking_own_ops
from imperative.verify.progress import progress
from imperative.verify.report import Report, Tolerance, TraceMismatch, counted
from imperative.verify.rounding import nudge, scales

# Relative to the size of each element. A step that crosses a kink gives a wrong slope and a smaller
# one does not, whereas a wrong rule is wrong at every step. The last is for a noisy function.
_STEPS = 1e-6, 1e-7, 1e-8, 1e-9, 1e-4
_WATCHED = 4  # calls that are watched for draws; the rest have all but the same inputs
_ROUNDING = 100 * np.finfo(float).eps


class _Slopes:
    """Compares gradients with central differences, along a random direction for each tensor."""

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], tolerance: Tolerance
    ) -> None:
        self._function, self._inputs, self._tolerance = function, list(inputs), tolerance
        self._random = np.random.default_rng(2)
        self.run = EagerRun(function, inputs, Observer(is_eager=True))
        tensors = self.run.program.tensors_for(inputs)
        self.tensors = {value: x for value, x in tensors.items() if self.run.is_trained(value)}
        self._base = self._terms(self.run.outputs)
        self._counts = np.isfinite(self._base)

    def _terms(self, outputs: Sequence[Tensor]) -> Any:
        pairs = zip(outputs, self.run.weights, strict=True)
        terms = [(x * conj(w)).numpy().real.ravel() for x, w in pairs if w is not None]
        return np.concatenate([[], *terms])

    def _evaluate(self) -> Any:
        """None if the shapes are no longer the same, as when a mask has changed."""
        run = EagerRun(self._function, self._inputs, with_gradients=False)
        same = [x.shape for x in run.outputs] == [x.shape for x in self.run.outputs]
        return self._terms(run.outputs)[self._counts] if same else None

    def is_repeatable(self) -> bool:
        return np.array_equal(self._evaluate(), self._base[self._counts])

    def has_terms(self) -> bool:
        return bool(self._counts.any())

    def disagreement(self, source: Value) -> str | None:
        x, grad = self.tensors[source], self.run.grads.get(source)
        start = x.numpy()
        sizes = scales(start)
        direction = sizes * random_like(x, self._random)
        gradient = np.zeros(start.shape) if grad is None else grad.numpy()
        with np.errstate(all="ignore"):
            claimed, size = (
                float(np.sum(gradient.conj() * direction).real),
                float(np.linalg.norm(gradient * sizes)),
            )
        noise, found = _ROUNDING * float(np.linalg.norm(self._base[self._counts])), []
        try:
            for step in _STEPS:
                ends = []
                for signed in step, -step:
                    lend(x, start + signed * direction)
                    ends.append(self._evaluate())
                if ends[0] is not None and ends[1] is not None:
                    with np.errstate(all="ignore"):
                        found.append(float(np.sum(ends[0] - ends[1])) / (2 * step))
                    allowed = self._tolerance.atol + self._tolerance.rtol * size + noise / _STEPS[0]
                    if abs(found[-1] - claimed) <= allowed + min(noise / step, 1e-3 * size):
                        return None
        finally:
            lend(x, start)
        measured = f"{found[0]:.8g}" if found else "nothing, as every step changes a shape"
        return f"the gradient gives a slope of {claimed:.8g}, finite differences {measured}"


def _is_wrong(operation: Operation, run: EagerRun, tolerance: Tolerance) -> bool:
    """Whether an op's own rule fails, on the inputs that it had."""
    operands = [None if value is None else run.value(value) for value in operation.inputs]
    pairs = list(zip(operation.inputs, operands, strict=True))
    is_alone = operation.op is not BatchNormOwnMoments and operation.is_differentiable
    is_used = any(value in run.grads for value in operation.outputs)
    if not is_alone or not is_used or any(value and x is None for value, x in pairs):
        return False
    varied = [i for i, value in enumerate(operation.inputs) if value in run.grads]

    def alone(*given: Tensor) -> Any:
        inputs = [x if x is None else x.detach().clone() for x in operands]
        for i, x in zip(varied, given, strict=True):
            inputs[i] = x
        outputs = apply_all(operation.op, tuple(inputs), hints(operation.attributes))
        return [
            x for x, value in zip(outputs, operation.outputs, strict=True) if value in run.grads
        ]

    slopes = _Slopes(alone, [to_tensor(operands[i]) for i in varied], tolerance)
    return any(slopes.disagreement(value) for value in slopes.run.program.inputs)


def _mismatch(name: str, difference: str, run: EagerRun, tolerance: Tolerance) -> TraceMismatch:
    value = f"along a random direction in {name}, {difference}"
    for position, operation in reversed(list(enumerate(run.program.ops))):
        if _is_wrong(operation, run, tolerance):
            return TraceMismatch(
                f"the gradient rule of op {position} ({operation.name}) disagrees with "
                "finite differences.",
                operation.location,
                layer=operation.layer,
                value=value,
                cause=f"the gradient of {operation.name} is not the derivative of its result",
                fix="correct its backward rule",
            )
    suspects = [(each.location, str(each)) for each in run.observer.graph_breaks]
    suspects += [
        (where, f"{where} {what}") for where, what in cuts(run.program, run.observer.grad_calls)
    ]
    location, cause = (
        suspects[0] if suspects else (None, "a hook changes it, or the function jumps here")
    )
    return TraceMismatch(
        "a gradient disagrees with finite differences, although each op's own rule is right.",
        location,
        value=value,
        cause=cause,
        fix="keep it in the graph; this check is not for gradients that are cut on purpose",
    )


def _compare_in_float64(
    function: Callable[..., Any], inputs: Sequence[Tensor], first: EagerRun, tolerance: Tolerance
) -> int:
    own = [to_tensor(x) for x in inputs]
    tensors = first.program.tensors_for(own)
    with widened(list(tensors.values())):
        # Zeros and ties sit exactly on kinks, where no slope exists. Move a little way off them.
        random = np.random.default_rng(3)
        ranges = dict(zip(first.program.inputs, ranges_of(function), strict=False))
        for value, x in tensors.items():
            if first.is_trained(value):
                values = x.numpy()
                shift, valid = nudge(values, random), ranges.get(value)
                lend(x, values + shift if valid is None else valid.nudged(values, shift))
        slopes = _Slopes(function, own, tolerance)
        if not slopes.is_repeatable():
            raise TraceMismatch(
                "two calls on the same inputs differ, so there is no slope to measure.",
                cause="Python state, or random numbers from NumPy",
                fix="check_trace finds the line",
            )
        # Not those that each call makes anew, such as the results of a `grad` within it.
        lasting = set(tensors.values()) - {own[i] for i in detached_of(function)}
        checked = [v for v, x in slopes.tensors.items() if x in lasting and slopes.has_terms()]
        # A new graph that starts at a detached result, as in a gradient penalty, is cut on purpose.
        _, cut_off = slopes.run.program.slice_for(slopes.run.observer.new_leaves)
        checked = [value for value in checked if value not in cut_off] or checked
        with progress(len(checked)) as advance:
            for source in checked:
                advance(f"finite differences for {source.name}")
                if difference := slopes.disagreement(source):
                    raise _mismatch(source.name, difference, slopes.run, tolerance)
        return len(checked)


def compare_with_slopes(
    function: Callable[..., Any], inputs: Sequence[Tensor], tolerance: Tolerance
) -> int:
    """Returns how many tensors' gradients were checked."""
    first = EagerRun(function, inputs, with_gradients=False)
    try:
        count = _compare_in_float64(function, inputs, first, tolerance)
    except Exception:
        refuse_float64_faults(function, inputs, tolerance)
        raise
    if not count:  # a wrong kernel may have left no finite result
        refuse_float64_faults(function, inputs, tolerance)
    return count


def gradcheck(
    layer_or_function: Callable[..., Any],
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    ranges: Mapping[int | str, Any] | Sequence[Any] | None = None,
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> Report:
    """Check the gradient of each float or complex input and parameter against finite differences.

    The code runs in float64. For each tensor, the slope that its gradient gives along a random
    direction is compared with central differences, with random weights on the outputs. Values first
    move by up to 0.1%, so that none sits on a kink. The code may itself call `paddle.grad`. Your
    own Numba kernels run with bounds checks, and a `CustomOp`'s implementations are compared with
    one another. Weights, gradients, statistics and random states are left as they were.

    Args:
        inputs: A list of the positional arguments. Tensors and arrays may be nested in lists,
            tuples, dicts and other objects. Anything else is passed on as it is.
        kwargs: The keyword arguments, which may be nested too.
        ranges: The valid `(low, high)` of inputs, as for `check_trace`. Values are not moved
            outside them.
        rtol: Slopes may differ by `atol + rtol * norm(gradient * x)` for a tensor `x`, and by the
            rounding of the differences.

    Returns:
        A report to print.

    Raises:
        TraceMismatch: At the op whose gradient rule is wrong, or whose forward kernel is wrong in
            float64, or at the line where a gradient is cut.

    >>> paddle.gradcheck(lambda x, y: (x * y).tanh(), [paddle.randn([3]), paddle.randn([3])])
    gradient check passed: finite differences agree for 2 tensors
    """
    tolerance = Tolerance(number(rtol, "rtol", low=0), number(atol, "atol", low=0))
    with checking():
        function = FlatFunction(layer_or_function, inputs, kwargs, ranges=ranges)
        return sparing_inputs(function, lambda: _gradcheck(function, tolerance))


def _gradcheck(function: FlatFunction, tolerance: Tolerance) -> Report:
    with checking_own_ops(tolerance) as own_ops, refusing_draws(_WATCHED) as watch:
        settled_run(function, function.tensors, watch)
        notes = own_ops.compare()
        count = compare_with_slopes(function, function.tensors, tolerance)
    if not count:
        raise ValueError(
            "gradcheck: nothing to check; it needs a float input and a finite float output"
            + ", and an op has no gradient rule for these inputs" * bool(function.detached)
        )
    summary = f"gradient check passed: finite differences agree for {counted(count, 'tensor')}"
    return Report(summary, notes=notes)
