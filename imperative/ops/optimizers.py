"""Optimizer updates. Each is a formula, which runs as one pass over all weights and their state."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from imperative.core import devices
from imperative.core.dispatch import Inputs, apply_all
from imperative.core.dtypes import FLOAT64, NumpyDType, computed_in, finfo
from imperative.core.modes import eagerly
from imperative.core.op import Op, Spec, common_dtype, common_float, expect_shape
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.creation import scalar_like
from imperative.ops.recording import Recorder
from kernels_cpu import Array
from kernels_cpu.formula import InPlace
from kernels_cpu.plans import plannable

Results = tuple[Tensor | None, ...]

# All other inputs are like the weight.
_SCALARS = {"rate": ()} | dict.fromkeys(["beta1_power", "beta2_power", *"abcd", "skip"], (1,))
_MIXED_INPUTS = "rounded", "skip"


class Update(Op, abstract=True):
    """`rule` gives a new value for each input that the op `writes`, or None to leave it.

    The op takes a *row* of the rule's inputs for each weight, one row after another. Where float32
    is computed, those that are like the weight may be in half precision.

    Its twin `mixed` is for mixed precision, and takes two more inputs in a row, either optional.
    With `rounded`, the weight is a float32 *master weight*, and the model's own gets the rounded
    result. Where `skip` is not 0, nothing changes.
    """

    rule: ClassVar[Callable[..., Results]]
    mixed: ClassVar[type["Update"]]
    takes_half = True

    def __init_subclass__(cls, is_mixed: bool = False) -> None:
        @functools.wraps(cls.rule)
        def infer(*inputs: Any, **_: Any) -> Spec:
            for start in range(0, len(inputs), len(cls.inputs)):
                _check_row(cls, inputs[start : start + len(cls.inputs)], inputs)
            return inputs[0]  # type: ignore[no-any-return]

        cls.infer = infer
        super().__init_subclass__(abstract=is_mixed, savable=False)
        cls.follows_inputs = True
        if is_mixed:
            cls.inputs, cls.writes = (*cls.inputs, *_MIXED_INPUTS), (*cls.writes, "rounded")
            optional = dict.fromkeys(_MIXED_INPUTS, Tensor | None)
            infer.__annotations__ = infer.__annotations__ | optional
        else:
            path = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.mixed"}
            cls.mixed = type(f"Mixed{cls.__name__}", (cls,), path, is_mixed=True)

    @classmethod
    def written_positions(cls, count: int) -> list[int]:
        own = super().written_positions(count)
        return [start + i for start in range(0, count, len(cls.inputs)) for i in own]

    @classmethod
    @plannable
    def compute(cls, *arrays: Any, **settings: Any) -> Array:
        dtypes = tuple([None if x is None else x.dtype for x in arrays[: len(cls.inputs)]])
        for how in _recorded(cls, dtypes, **settings):  # type: ignore[arg-type]
            devices.kernels_of(arrays[0]).update(*arrays, how=how)
        return arrays[0]  # type: ignore[no-any-return]


def _check_row(op: type[Update], row: Sequence[Any], first_row: Sequence[Any]) -> None:
    computed = Spec(row[0].shape, computed_in(common_float(row[0])))
    for name, spec, first in zip(op.inputs, row, first_row[: len(row)], strict=True):
        if (spec is None) != (first is None):
            raise ValueError(f"{op.name} needs {name} for all weights or for none")
        if spec is not None:
            expect_shape(spec, name, _SCALARS.get(name, computed.shape))
            common_dtype(spec, first)
            widened = spec if name in _SCALARS else spec._replace(dtype=computed_in(spec.dtype))
            common_dtype(widened, Spec((), FLOAT64) if name == "rate" else computed)


def update(op: type[Update], rows: Sequence[Inputs], **settings: Any) -> None:
    """One op for all the rows, unless weights share memory, and so must take turns."""
    own = -2 if rows and "rounded" in op.inputs and rows[0][-2] is not None else 0
    are_apart = len({row[own]._storage for row in rows}) == len(rows)  # type: ignore[union-attr]
    for inputs in [tuple(itertools.chain(*rows))] if rows and are_apart else rows:
        apply_all(op, inputs, settings)


def unrounded(weight: Tensor, master: Tensor, half: NumpyDType) -> Tensor:
    """The master weight, except where the model's own has been given another value since."""
    limits = finfo(half)
    least = max(limits.tiny, math.sqrt(_negligible(master)))  # so that nothing is subnormal
    rounding = (master.abs() + least) * (limits.eps / 2)
    is_rounded: Tensor = (master - weight).abs() <= rounding
    return is_rounded.where(master, weight)


def _mixed_rule(
    op: type[Update], half: NumpyDType, /, *row: Any, **settings: Any
) -> list[Tensor | None]:
    weight, *others, rounded, skip = row
    start = weight if rounded is None else unrounded(rounded, weight, half)
    results: list[Any] = list(op.rule(start, *others, **settings))
    if rounded is not None:
        results += [None] * (len(others) + 1 - len(results)) + [results[0].clone()]
    if skip is None:
        return results
    pairs = zip(row, results, strict=False)
    return [None if new is None else (skip != 0).where(old, new) for old, new in pairs]


@functools.lru_cache(maxsize=256)
def _recorded(op: type[Update], dtypes: tuple[Any, ...], **settings: Any) -> list[InPlace]:
    """One kernel for all that is like the weights, then one for any scalars."""
    recorder, computed = eagerly(Recorder, op.name), computed_in(dtypes[0])
    shapes = [_SCALARS.get(each, (2,)) for each in op.inputs]
    stand_ins = [recorder.stand_in(Spec(shape, computed)) for shape in shapes]
    tensors = [None if dtype is None else x for x, dtype in zip(stand_ins, dtypes, strict=True)]
    rule = functools.partial(_mixed_rule, op, dtypes[-2]) if "skip" in op.inputs else op.rule
    plan, result = recorder.record(rule, *tensors, **settings)
    targets = {plan.results[new.number]: i for i, new in enumerate(result) if new is not None}
    return [
        InPlace(
            task.attributes["formula"],
            len(op.inputs),
            task.inputs,
            tuple(task.inputs.index(targets[n]) for n in task.outputs),
            tuple(shapes[i] != shapes[targets[task.outputs[0]]] for i in task.inputs),
            next((n for n, i in enumerate(task.inputs) if op.inputs[i] == "rate"), None),
        )
        for task in plan.tasks
    ]


def _negligible(like: Tensor) -> float:
    """Just above the subnormal numbers of its dtype."""
    return float(finfo(dtype_of(like)).tiny) * 100


def _flushed(state: Tensor) -> Tensor:
    """With no gradient, state decays into subnormal numbers and stays there. They are very slow."""
    return (state.abs() < _negligible(state)).where(0, state)


def _average(state: Tensor, rho: float, *factors: Tensor) -> Tensor:
    """The moving average of a product."""
    kept = scalar_like(state, rho)  # rounded first, so that the two weights add up to 1
    return _flushed(kept * state + functools.reduce(operator.mul, factors, 1 - kept))


def _decayed(gradient: Tensor, weight: Tensor, l2: float) -> Tensor:
    """Without decay, an infinite weight, such as a barred transition's, makes no NaN."""
    return gradient + l2 * weight if l2 else gradient


def _unless_frozen(weight: Tensor, rate: Tensor, new: Tensor) -> Tensor:
    """A rate of 0 freezes the weight, even if its gradient is infinite."""
    return (rate == 0).where(weight, new)


def _divided(x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    """With no epsilon to speak of, a weight that has had no gradient stays as it is."""
    return x / (scale if epsilon > 1e-30 else (scale != 0).where(scale, 1))


class Sgd(Update):
    writes = ("weight",)

    def rule(weight: Tensor, gradient: Tensor, rate: Tensor, *, l2: float) -> Results:
        return (_unless_frozen(weight, rate, weight - rate * _decayed(gradient, weight, l2)),)


class Momentum(Update):
    writes = "weight", "velocity"

    def rule(
        weight: Tensor,
        velocity: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        momentum: float,
        nesterov: bool,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        velocity = _flushed(momentum * velocity + gradient)
        step = momentum * velocity + gradient if nesterov else velocity
        return _unless_frozen(weight, rate, weight - rate * step), velocity


class Adam(Update):
    """The powers are those of this step, and are advanced. `decay` is AdamW's.

    Without `corrects_first`, epsilon is added before the second moment's bias is corrected.
    """

    writes = "weight", "moment1", "moment2", "moment2_max", "beta1_power", "beta2_power"

    def rule(
        weight: Tensor,
        moment1: Tensor,
        moment2: Tensor,
        moment2_max: Tensor | None,
        beta1_power: Tensor,
        beta2_power: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        decay: float,
        beta1: float,
        beta2: float,
        epsilon: float,
        corrects_first: bool,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        moment1 = _average(moment1, beta1, gradient)
        moment2 = _average(moment2, beta2, gradient, gradient)
        if moment2_max is not None:
            moment2_max = (moment2_max > moment2).where(moment2_max, moment2)
        # The bias corrections go into the rate and epsilon, which are the same for each element.
        root = (1 - beta2_power).sqrt()
        least = epsilon * root if corrects_first else scalar_like(root, epsilon)
        least = least.maximum(math.sqrt(_negligible(weight)))  # so that nothing is divided by 0
        scale = (moment2 if moment2_max is None else moment2_max).sqrt() + least
        shrunk = weight * (1 - rate * decay) if decay else weight
        step = rate * root / (1 - beta1_power) * moment1 / scale
        new = _unless_frozen(weight, rate, shrunk - step)
        return new, moment1, moment2, moment2_max, beta1_power * beta1, beta2_power * beta2


class ReweightedAdam(Update):
    """Adam's moments, with a step whose coefficients the caller works out, as for NAdam."""

    writes = "weight", "moment1", "moment2"

    def rule(
        weight: Tensor,
        moment1: Tensor,
        moment2: Tensor,
        gradient: Tensor,
        rate: Tensor,
        a: Tensor,
        b: Tensor,
        c: Tensor,
        d: Tensor,
        *,
        l2: float,
        beta1: float,
        beta2: float,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        moment1 = _average(moment1, beta1, gradient)
        moment2 = _average(moment2, beta2, gradient, gradient)
        step = _divided(a * moment1 + b * gradient, c * moment2.sqrt() + d, epsilon=0)
        return _unless_frozen(weight, rate, weight - rate * step), moment1, moment2


class Adamax(Update):
    writes = "weight", "moment", "peak", "beta1_power"

    def rule(
        weight: Tensor,
        moment: Tensor,
        peak: Tensor,
        beta1_power: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        beta1: float,
        beta2: float,
        epsilon: float,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        moment = _average(moment, beta1, gradient)
        peak = gradient.abs().maximum(_flushed(beta2 * peak + epsilon))
        step = rate / (1 - beta1_power) * _divided(moment, peak, epsilon)
        return _unless_frozen(weight, rate, weight - step), moment, peak, beta1_power * beta1


class Rprop(Update):
    writes = "weight", "previous", "steps"

    def rule(
        weight: Tensor,
        previous: Tensor,
        steps: Tensor,
        gradient: Tensor,
        *,
        l2: float,
        low: float,
        high: float,
        shrink: float,
        grow: float,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        agreement = gradient.sign() * previous.sign()
        steps = (agreement > 0).where(steps * grow, (agreement < 0).where(steps * shrink, steps))
        steps, gradient = steps.clip(low, high), (agreement < 0).where(0, gradient)
        return weight - steps * gradient.sign(), gradient, steps


class RmsProp(Update):
    writes = "weight", "velocity", "squares", "mean"

    def rule(
        weight: Tensor,
        velocity: Tensor,
        squares: Tensor,
        mean: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        rho: float,
        epsilon: float,
        momentum: float,
        centered: bool,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        spread = squares = _average(squares, rho, gradient, gradient)
        if centered:  # for a steady gradient, rounding can take the difference under 0
            mean = _average(mean, rho, gradient)
            spread = (squares - mean * mean).clip(min=0)
        step = _divided(rate * gradient, (spread + epsilon).sqrt(), epsilon)
        velocity = _flushed(momentum * velocity + step)
        return weight - velocity, velocity, squares, mean if centered else None


class Adagrad(Update):
    writes = "weight", "squares"

    def rule(
        weight: Tensor,
        squares: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        epsilon: float,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        squares = squares + gradient * gradient
        step = _divided(rate * gradient, squares.sqrt() + epsilon, epsilon)
        return _unless_frozen(weight, rate, weight - step), squares


class Adadelta(Update):
    writes = "weight", "squares", "steps"

    def rule(
        weight: Tensor,
        squares: Tensor,
        steps: Tensor,
        gradient: Tensor,
        rate: Tensor,
        *,
        l2: float,
        rho: float,
        epsilon: float,
    ) -> Results:
        gradient = _decayed(gradient, weight, l2)
        squares = _average(squares, rho, gradient, gradient)
        step = gradient * _divided(steps + epsilon, squares + epsilon, epsilon).sqrt()
        new = _unless_frozen(weight, rate, weight - rate * step)
        return new, squares, _average(steps, rho, step, step)


class AdaptLossScale(Update):
    """`good` and `bad` count the steps in a row without and with an overflow."""

    writes = "scale", "good", "bad"

    def rule(
        scale: Tensor,
        good: Tensor,
        bad: Tensor,
        overflow: Tensor,
        *,
        incr_ratio: float,
        decr_ratio: float,
        incr_every_n_steps: int,
        decr_every_n_nan_or_inf: int,
    ) -> Results:
        good, bad = (overflow != 0).where(0, good + 1), (overflow != 0).where(bad + 1, 0)
        grows, shrinks = good >= incr_every_n_steps, bad >= decr_every_n_nan_or_inf
        new = grows.where(scale * incr_ratio, shrinks.where(scale * decr_ratio, scale))
        limits = finfo(dtype_of(scale))
        is_usable = (new >= limits.tiny) & (new <= limits.max)  # it would stay 0 or inf for good
        return is_usable.where(new, scale), grows.where(0, good), shrinks.where(0, bad)
