"""Learning-rate schedules. Pass one as an optimizer's `learning_rate`, and call its `step`.

An *epoch* here is one call of `step`, whether that comes after each batch or each pass.
"""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from imperative.core.arguments import integer, integers, number, one_of
from imperative.core.errors import not_offered
from imperative.optimizer.cyclic import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from imperative.optimizer.scheduler import LRScheduler

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]
__getattr__ = not_offered(__name__)


def _ascending(values: Sequence[int], name: str) -> list[int]:
    epochs = list(integers(values, name))
    if epochs != sorted(epochs):
        raise ValueError(f"{name} must be in ascending order, got {epochs}")
    return epochs


class StepDecay(LRScheduler):
    """Decay at even intervals: `learning_rate * gamma ** (epoch // step_size)`.

    >>> schedule = StepDecay(1.0, step_size=2, gamma=0.5)
    >>> for epoch in range(4):
    ...     print(epoch, schedule())
    ...     schedule.step()
    0 1.0
    1 1.0
    2 0.5
    3 0.5
    """

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size = integer(step_size, "step_size", minimum=1)
        self.gamma = number(gamma, "gamma", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each epoch in `milestones`, which must ascend.

    >>> schedule = MultiStepDecay(1.0, milestones=[30, 60], gamma=0.5)
    >>> schedule.step(60)
    >>> schedule()
    0.25
    """

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones = _ascending(milestones, "milestones")
        self.gamma = number(gamma, "gamma", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    """Constant rates: `values[i]` before epoch `boundaries[i]`, and `values[-1]` from the last on.

    >>> schedule = PiecewiseDecay(boundaries=[10, 20], values=[0.1, 0.01, 0.001])
    >>> schedule.step(10)
    >>> schedule()
    0.01
    """

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.boundaries = _ascending(boundaries, "boundaries")
        self.values = [number(value, "a rate in values", low=0) for value in values]
        if len(values) <= len(boundaries):
            raise ValueError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, got {len(values)}"
            )
        super().__init__(self.values[0], last_epoch, verbose)

    def get_lr(self) -> float:
        passed = bisect.bisect_right(self.boundaries, self.last_epoch)
        return self.values[passed if passed < len(self.boundaries) else -1]


class _GammaDecay(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = number(gamma, "gamma", low=0)
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_GammaDecay):
    """Geometric decay: the rate is `learning_rate * gamma ** epoch`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_GammaDecay):
    """Exponential decay: the rate is `learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_GammaDecay):
    """Hyperbolic decay: the rate is `learning_rate / (1 + gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Polynomial decay: `end_lr + (learning_rate - end_lr) * (1 - epoch / decay_steps) ** power`.

    After `decay_steps`, the rate stays at `end_lr`. With `cycle` it rises and decays again, since
    the formula then uses the next multiple of `decay_steps`.

    >>> schedule = PolynomialDecay(1.0, decay_steps=4, end_lr=0.0, power=2)
    >>> schedule.step(2)
    >>> schedule()
    0.25
    """

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.cycle = integer(decay_steps, "decay_steps", minimum=1), cycle
        self.end_lr, self.power = number(end_lr, "end_lr", low=0), number(power, "power", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rounds = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        remaining = max(1 - self.last_epoch / (rounds * self.decay_steps), 0)
        return self.end_lr + (self.base_lr - self.end_lr) * math.pow(remaining, self.power)


class CosineAnnealingDecay(LRScheduler):
    """Decay along half a cosine, from `learning_rate` to `eta_min` at epoch `T_max`.

    The rate is `eta_min + (learning_rate - eta_min) * (1 + cos(pi * epoch / T_max)) /
    2`, so after `T_max` it rises again.

    >>> schedule = CosineAnnealingDecay(1.0, T_max=3)
    >>> for epoch in range(4):
    ...     print(epoch, round(schedule(), 2))
    ...     schedule.step()
    0 1.0
    1 0.75
    2 0.25
    3 0.0
    """

    def __init__(
        self,
        learning_rate: float,
        T_max: int,  # noqa: N803 - Paddle's name
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = integer(T_max, "T_max", 1), number(eta_min, "eta_min", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class NoamDecay(LRScheduler):
    """The original transformer's schedule: a linear warm-up, then inverse square root decay.

    The rate is `learning_rate * min(epoch ** -0.5, epoch * warmup_steps ** -1.5) / sqrt(d_model)`,
    which is 0 at epoch 0.
    """

    def __init__(
        self,
        d_model: float,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model = number(d_model, "d_model", low=math.ulp(0))
        self.warmup_steps = integer(warmup_steps, "warmup_steps", minimum=1)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        height = self.last_epoch / math.pow(max(self.last_epoch, self.warmup_steps), 1.5)
        return self.base_lr * height / math.sqrt(self.d_model)


class LinearLR(LRScheduler):
    """Scales `learning_rate` by a factor that moves linearly from `start_factor` to `end_factor`.

    It gets there at epoch `total_steps`, and then stays.
    """

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = integer(total_steps, "total_steps", minimum=1)
        self.start_factor = number(start_factor, "start_factor", low=0)
        self.end_factor = number(end_factor, "end_factor", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)


class LinearWarmup(LRScheduler):
    """A linear warm-up from `start_lr` to `end_lr`, followed by another schedule.

    For the first `warmup_steps`, the rate is
    `start_lr + (end_lr - start_lr) * epoch / warmup_steps`. Then `learning_rate` takes over: a
    number, or a schedule that starts at its own epoch 0, and which this one steps.

    >>> schedule = LinearWarmup(ExponentialDecay(1.0, 0.5), 2, start_lr=0.0, end_lr=1.0)
    >>> for epoch in range(4):
    ...     print(epoch, schedule())
    ...     schedule.step()
    0 0.0
    1 0.5
    2 1.0
    3 0.5
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = number(learning_rate, "learning_rate", low=0)
        self.learning_rate = learning_rate
        self.warmup_steps = integer(warmup_steps, "warmup_steps", minimum=0)
        self.start_lr, self.end_lr = number(start_lr, "start_lr"), number(end_lr, "end_lr", low=0)
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            done = self.last_epoch / self.warmup_steps
            return self.start_lr + (self.end_lr - self.start_lr) * done
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        if self.learning_rate.last_epoch != self.last_epoch - self.warmup_steps:
            self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))
        super().set_state_dict(state_dict)


class LambdaDecay(LRScheduler):
    """A schedule from a function of the epoch: the rate is `learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LambdaDecay):
    """Multiplies the rate by `lr_lambda(epoch)` in each epoch from 1 on."""

    _known = 0, 1.0  # an epoch and the product up to it, so that a step takes constant time

    def get_lr(self) -> float:
        epoch, product = self._known if self._known[0] <= self.last_epoch else (0, 1.0)
        product *= math.prod(map(self.lr_lambda, range(epoch + 1, self.last_epoch + 1)))
        self._known = self.last_epoch, product
        return self.base_lr * product


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has stopped improving.

    Call `step(metric)` after each evaluation, as with the validation loss.

    Args:
        mode: `"min"` if lower values are better, or `"max"`.
        patience: How many epochs in a row may fail to improve. The next one lowers the rate.
        threshold: By how much a value must beat the best one to count as an improvement.
        threshold_mode: `"rel"` if the threshold is a fraction of the best value, or `"abs"`.
        cooldown: How many epochs are ignored after each reduction.
        min_lr: The rate is never lowered below this.
        epsilon: A reduction no larger than this is skipped.

    >>> schedule = ReduceOnPlateau(1.0, factor=0.5, patience=1)
    >>> for loss in 3.0, 2.0, 2.0, 2.0:
    ...     schedule.step(loss)
    >>> schedule()
    0.5
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.base_lr = self.last_lr = number(learning_rate, "learning_rate", low=0)
        self.mode = one_of(mode.lower(), "mode", ("min", "max"))
        self.threshold_mode = one_of(threshold_mode.lower(), "threshold_mode", ("rel", "abs"))
        self.factor, self.threshold = number(factor, "factor", 0, 1), number(threshold, "threshold")
        self.patience, self.cooldown = integer(patience, "patience"), integer(cooldown, "cooldown")
        self.min_lr, self.epsilon, self.verbose = min_lr, epsilon, verbose
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        return self.last_lr

    def _improves(self, value: float) -> bool:
        if self.best is None:
            return not math.isnan(value)
        is_relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * (abs(self.best) if is_relative else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin

    def step(self, metrics: float, epoch: int | None = None) -> None:  # type: ignore[override]
        """Record this epoch's value of the metric, and lower the rate if it has stalled."""
        value = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            reduced = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - reduced > self.epsilon:
                self.last_lr = reduced
                self._report()
