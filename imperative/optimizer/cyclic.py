"""Schedules whose rate rises as well as falls."""

import itertools
import math
from collections.abc import Callable

from imperative.core.arguments import integer, number, one_of
from imperative.optimizer.scheduler import LRScheduler


def _cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * done)) / 2


class CosineAnnealingWarmRestarts(LRScheduler):
    """Decay along half a cosine to `eta_min` over `T_0` epochs, and then start again.

    At epoch `t` of a round of `T`, the rate is
    `eta_min + (learning_rate - eta_min) * (1 + cos(pi * t / T)) / 2`.

    Each round is `T_mult` times as long as the last. `step` also takes a fractional epoch.

    >>> schedule = CosineAnnealingWarmRestarts(1.0, T_0=2)
    >>> [(schedule(), schedule.step())[0] for _ in range(4)]
    [1.0, 0.5, 1.0, 0.5]
    """

    def __init__(
        self,
        learning_rate: float,
        T_0: int,  # noqa: N803 - Paddle's name
        T_mult: int = 1,  # noqa: N803
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult = integer(T_0, "T_0", 1), integer(T_mult, "T_mult", 1)
        self.eta_min = number(eta_min, "eta_min", low=0)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        position, length = self.last_epoch, self.T_0
        while self.T_mult > 1 and position >= length:
            position, length = position - length, length * self.T_mult
        return _cosine(self.base_lr, self.eta_min, position % length / length)

    def step(self, epoch: float | None = None) -> None:
        if epoch is not None:
            number(epoch, "epoch", low=0)
        super().step(epoch)  # type: ignore[arg-type]
        self.last_epoch = math.floor(self.last_epoch)


class CyclicLR(LRScheduler):
    """A rate that rises linearly to `max_learning_rate`, falls back to the base, and repeats.

    It is `base + (max - base) * height * scale`, where `height` goes from 0 to 1 and back.

    Args:
        step_size_up: How many epochs the rise takes.
        step_size_down: How many the fall takes, by default as many.
        mode: `scale` is 1 for `"triangular"`, is halved in each cycle for `"triangular2"`, and is
            `exp_gamma ** epoch` for `"exp_range"`.
        scale_fn: A function that gives `scale`, in place of `mode`.
        scale_mode: What `scale_fn` is called with: `"cycle"` for the cycle's number, from 1, or
            `"iterations"` for the epoch.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[int], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.max_lr = number(max_learning_rate, "max_learning_rate", low=0)
        self.step_size_up = integer(step_size_up, "step_size_up", minimum=1)
        down = step_size_up if step_size_down is None else step_size_down
        self.step_size_down = integer(down, "step_size_down", minimum=1)
        if scale_fn is None:
            one_of(mode, "mode", ("triangular", "triangular2", "exp_range"))
        self.mode, self.gamma, self.scale_fn = mode, number(exp_gamma, "exp_gamma", 0), scale_fn
        self.scale_mode = one_of(scale_mode, "scale_mode", ("cycle", "iterations"))
        super().__init__(base_learning_rate, last_epoch, verbose)

    def _scale(self, cycles: int) -> float:
        if self.scale_fn is not None:
            return self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**cycles if self.mode == "triangular2" else 1

    def get_lr(self) -> float:
        length = self.step_size_up + self.step_size_down
        cycles, position = divmod(self.last_epoch, length)
        height = min(position / self.step_size_up, (length - position) / self.step_size_down)
        return self.base_lr + (self.max_lr - self.base_lr) * height * self._scale(cycles)


class OneCycleLR(LRScheduler):
    """The 1cycle policy: the rate rises to `max_learning_rate` once, and then falls.

    Args:
        total_steps: The length of the whole schedule.
        divide_factor: The rate starts at `max_learning_rate / divide_factor`.
        end_learning_rate: The rate at the last step, and from then on.
        phase_pct: The share of the steps that the rise takes.
        anneal_strategy: The shape of each phase: `"cos"` for half a cosine, or `"linear"`.
        three_phase: After the peak, first return to the starting rate as fast as it rose.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        peak = number(max_learning_rate, "max_learning_rate", low=0)
        start = peak / number(divide_factor, "divide_factor", low=math.ulp(0))
        self.total_steps = integer(total_steps, "total_steps", minimum=1)
        self.anneal_strategy = one_of(anneal_strategy, "anneal_strategy", ("cos", "linear"))
        top = number(phase_pct, "phase_pct", 0, 0.5 if three_phase else 1) * total_steps - 1
        self._corners = [(0.0, start), (top, peak)]  # epochs and rates
        self._corners += [(2 * top, start)] * bool(three_phase)
        self._corners += [(total_steps - 1, number(end_learning_rate, "end_learning_rate", 0))]
        super().__init__(start, last_epoch, verbose)

    def get_lr(self) -> float:
        for (first, start), (last, end) in itertools.pairwise(self._corners):
            if self.last_epoch < last:
                done = (self.last_epoch - first) / (last - first)
                is_linear = self.anneal_strategy == "linear"
                return start + (end - start) * done if is_linear else _cosine(start, end, done)
        return self._corners[-1][1]
