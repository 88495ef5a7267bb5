"""Learning rates that change with each step.

A function here gives a variable of the program, or eagerly a decay. Both use one formula on
tensors.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from imperative.core import devices
from imperative.core.modes import building, modes
from imperative.core.tensor import Tensor
from imperative.fluid.layers.variables import create_global_var, increment
from imperative.fluid.mode import in_dygraph_mode, in_fluid_mode
from imperative.ir.block_builder import outermost
from imperative.ir.program import OPTIMIZE
from imperative.ir.static_builder import Variable, appending, initializing
from imperative.ops.creation import full, full_like

__all__ = [
    "autoincreased_step_counter",
    "cosine_decay",
    "exponential_decay",
    "inverse_time_decay",
    "linear_lr_warmup",
    "natural_exp_decay",
    "noam_decay",
    "piecewise_decay",
    "polynomial_decay",
]


@in_fluid_mode
def autoincreased_step_counter(
    counter_name: str | None = None, begin: int = 1, step: int = 1
) -> Tensor:
    """An int64 variable `[1]` that is `begin` in a program's first run, and then grows by `step`.

    Calls with the same `counter_name` share one counter. A clone for testing does not advance it.
    """
    name, program = counter_name or "@STEP_COUNTER@", outermost(modes.builder).program
    if name not in program.values:
        counter = create_global_var([1], begin - step, "int64", name=name)
        with appending(program, OPTIMIZE, modes.builder.startup):
            increment(counter, step)
    return program.var(name)  # type: ignore[no-any-return]


@in_fluid_mode
def _decay_step_counter(begin: int = 0) -> Tensor:
    return autoincreased_step_counter("@LR_DECAY_COUNTER@", begin).astype("float32")


class LearningRateDecay:
    """The base class of eager learning rate schedules. A subclass defines `step`.

    Calling the object gives the rate at `step_num`, which starts at `begin`, and then adds `step`
    to that count. An optimizer makes that call in each `minimize`, so unlike today's schedulers it
    needs no call from the training loop.
    """

    _state: tuple[str, ...] = ("step_num",)

    def __init__(self, begin: int = 0, step: int = 1, dtype: str = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> Any:
        rate = self.current()
        self.step_num += self.step_size
        return rate

    def current(self) -> Any:
        """The rate that the next call will give, as a tensor `[1]`, without advancing."""
        rate = self.step()
        return self.create_lr_var(rate) if isinstance(rate, int | float) else rate

    def create_lr_var(self, lr: float) -> Tensor:
        """The number `lr` as a tensor `[1]` of the schedule's dtype."""
        with building(None), devices.on(devices.CPU):
            return full([1], lr, self.dtype)

    def step(self) -> Any:
        """Compute the rate at `self.step_num`, as a number or a tensor `[1]`."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def state_dict(self) -> dict[str, Any]:
        """The schedule's progress, as a dict that `set_dict` restores."""
        return {key: getattr(self, key) for key in self._state}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the progress that `state_dict` gave."""
        if absent := [key for key in self._state if key not in state_dict]:
            raise ValueError(f"this is no state of a {type(self).__name__}: it lacks {absent}")
        vars(self).update({key: state_dict[key] for key in self._state})


class _Formula(LearningRateDecay):
    def __init__(
        self, rate_at: Callable[[Tensor], Tensor], begin: int, step: int, dtype: str
    ) -> None:
        super().__init__(begin, step, dtype)
        self._rate_at = rate_at

    def step(self) -> Tensor:
        with building(None):
            return self._rate_at(self.create_lr_var(self.step_num))


@in_fluid_mode
def _in_this_mode(decay: _Formula) -> Any:
    return decay if in_dygraph_mode() else decay._rate_at(_decay_step_counter(decay.step_num))  # noqa: SLF001


class PiecewiseDecay(_Formula):
    """A rate of `values[i]` before step `boundaries[i]`, and of the last value from then on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int = 0,
        step: int = 1,
        dtype: str = "float32",
    ) -> None:
        if len(values) != len(boundaries) + 1:
            raise ValueError(f"{len(boundaries)} boundaries need one more value, got {len(values)}")

        def rate_at(count: Tensor) -> Tensor:
            rate = full_like(count, values[-1])
            for boundary, value in reversed(list(zip(boundaries, values, strict=False))):
                rate = (count < boundary).where(value, rate)
            return rate

        super().__init__(rate_at, begin, step, dtype)


class ExponentialDecay(_Formula):
    """A rate of `learning_rate * decay_rate ** n`, where `n = step / decay_steps`.

    With `staircase`, `n` is rounded down.
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: str = "float32",
    ) -> None:
        def rate_at(count: Tensor) -> Tensor:
            periods = count / decay_steps
            return learning_rate * self._factor(
                decay_rate, periods.floor() if staircase else periods
            )

        super().__init__(rate_at, begin, step, dtype)

    def _factor(self, rate: float, periods: Tensor) -> Tensor:
        return rate**periods


class NaturalExpDecay(ExponentialDecay):
    """A rate of `learning_rate * exp(-decay_rate * n)`, where `n = step / decay_steps`.

    With `staircase`, `n` is rounded down.
    """

    def _factor(self, rate: float, periods: Tensor) -> Tensor:
        return (-rate * periods).exp()


class InverseTimeDecay(ExponentialDecay):
    """A rate of `learning_rate / (1 + decay_rate * n)`, where `n = step / decay_steps`.

    With `staircase`, `n` is rounded down.
    """

    def _factor(self, rate: float, periods: Tensor) -> Tensor:
        return 1 / (1 + rate * periods)


class PolynomialDecay(_Formula):
    """A rate that falls to `end_learning_rate` in `decay_steps`: see `layers.polynomial_decay`."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: str = "float32",
    ) -> None:
        def rate_at(count: Tensor) -> Tensor:
            done = count / decay_steps
            done = done / done.ceil().clip(1) if cycle else done.clip(max=1)
            return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate

        super().__init__(rate_at, begin, step, dtype)


class CosineDecay(_Formula):
    """A rate of `learning_rate * (1 + cos(pi * epoch / epochs)) / 2`.

    The epoch is `step // step_each_epoch`, so the rate is constant within each.
    """

    def __init__(
        self,
        learning_rate: float,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: str = "float32",
    ) -> None:
        def rate_at(count: Tensor) -> Tensor:
            return (
                learning_rate
                / 2
                * (((count / step_each_epoch).floor() * (math.pi / epochs)).cos() + 1)
            )

        super().__init__(rate_at, begin, step, dtype)


class NoamDecay(_Formula):
    """The Transformer's rate, which rises for `warmup_steps`, as in `layers.noam_decay`."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: str = "float32",
        learning_rate: float = 1.0,
    ) -> None:
        def rate_at(count: Tensor) -> Tensor:
            return learning_rate * d_model**-0.5 * (count**-0.5).minimum(count * warmup_steps**-1.5)  # type: ignore[no-any-return]

        super().__init__(rate_at, begin, step, dtype)


class LinearLrWarmup(_Formula):
    """A rate that goes linearly from `start_lr` to `end_lr` in `warmup_steps`.

    From then on it is `learning_rate`: a number, or a schedule, whose count includes the warm-up.
    """

    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: str = "float32",
    ) -> None:
        def rate_at(count: Tensor) -> Tensor:
            later = learning_rate
            if isinstance(later, LearningRateDecay):
                later.step_num = offset + self.step_num
                later = later.current()
            rising = start_lr + (end_lr - start_lr) * count / max(warmup_steps, 1)
            return (count < warmup_steps).where(rising, later)

        offset = getattr(learning_rate, "step_num", 0) - begin
        super().__init__(rate_at, begin, step, dtype)


@in_fluid_mode
def _named(rate: Any, name: str) -> Any:
    """Scripts read two of the rates from the scope, where a run leaves them by these names."""
    if isinstance(rate, Variable):
        with initializing():
            first: Any = full([1], 0, "float32")
        for each in rate, first:
            each.block.values.setdefault(name, each._binding.value)
    return rate


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Any:
    """A learning rate of `values[i]` before step `boundaries[i]`, and then of the last value.

    There must be one more value than boundaries. Like every schedule here, it is given to an
    optimizer as its `learning_rate`, and counts steps by itself. It is a variable `[1]` in a
    program, and a `dygraph.LearningRateDecay` eagerly.
    """
    return _named(_in_this_mode(PiecewiseDecay(boundaries, values)), "learning_rate")


def _periodic(kind: type[ExponentialDecay]) -> Callable[..., Any]:
    def decay(
        learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
    ) -> Any:
        return _in_this_mode(kind(learning_rate, decay_steps, decay_rate, staircase))

    decay.__doc__ = kind.__doc__
    return decay


exponential_decay, natural_exp_decay = _periodic(ExponentialDecay), _periodic(NaturalExpDecay)
inverse_time_decay = _periodic(InverseTimeDecay)


def polynomial_decay(
    learning_rate: float,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Any:
    """A learning rate that falls to `end_learning_rate` in `decay_steps`, and then stays there.

    With `done = step / decay_steps`, it is `(learning_rate - end_learning_rate) * (1 - done) **
    power + end_learning_rate`. With `cycle`, the end moves on to the next multiple of `decay_steps`
    whenever it is passed.
    """
    decay = PolynomialDecay(learning_rate, decay_steps, end_learning_rate, power, cycle)
    return _in_this_mode(decay)


def cosine_decay(learning_rate: float, step_each_epoch: int, epochs: int) -> Any:
    """A learning rate of `learning_rate * (1 + cos(pi * epoch / epochs)) / 2`.

    The epoch is `step // step_each_epoch`, so the rate is constant within each.
    """
    return _in_this_mode(CosineDecay(learning_rate, step_each_epoch, epochs))


def noam_decay(d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> Any:
    """The Transformer's learning rate, which rises linearly for `warmup_steps` and then falls.

    Counting steps from 1, it is `learning_rate * d_model ** -0.5 * min(step ** -0.5, step *
    warmup_steps ** -1.5)`.
    """
    return _in_this_mode(NoamDecay(d_model, warmup_steps, learning_rate=learning_rate))


def linear_lr_warmup(learning_rate: Any, warmup_steps: int, start_lr: float, end_lr: float) -> Any:
    """A learning rate of `start_lr + (end_lr - start_lr) * step / warmup_steps` during a warm-up.

    From step `warmup_steps` on it is `learning_rate`: a number, or a schedule, whose count includes
    the warm-up. As in Paddle 1.8, the first step is 0 in a program and 1 eagerly.
    """
    begin = int(in_dygraph_mode())
    warmup = LinearLrWarmup(learning_rate, warmup_steps, start_lr, end_lr, begin)
    return _named(_in_this_mode(warmup), "learning_rate_warmup")
