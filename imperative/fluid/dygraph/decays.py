"""Learning rates that the script changes, usually once an epoch. `minimize` only reads them."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import integer, number, one_of
from imperative.core.tensor import Tensor
from imperative.fluid.layers.schedules import LearningRateDecay


class _Held(LearningRateDecay):
    def __init__(self, learning_rate: float | Tensor, dtype: str = "float32") -> None:
        super().__init__(dtype=dtype)
        self.learning_rate = number(float(learning_rate), "learning_rate", low=0)
        self.epoch_num = 0

    def current(self) -> Tensor:
        """The present rate, as a tensor `[1]`."""
        return self.create_lr_var(float(self.learning_rate))


class LambdaDecay(_Held):
    """A rate of `learning_rate * lr_lambda(n)`, after the script has called `epoch()` `n` times."""

    _state = "epoch_num", "learning_rate"

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        super().__init__(learning_rate)
        self.base_lr, self.lr_lambda = self.learning_rate, lr_lambda
        self.epoch(0)

    def get_lr(self) -> float:
        return self.base_lr * float(self.lr_lambda(self.epoch_num))

    def epoch(self, epoch: int | None = None) -> None:
        """Go on to the epoch with this number, by default the next, and update the rate."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()


class StepDecay(LambdaDecay):
    """A rate of `learning_rate * decay_rate ** (n // step_size)`, after `n` calls of `epoch()`."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        period = integer(step_size, "step_size", minimum=1)
        super().__init__(learning_rate, lambda epoch: decay_rate ** (epoch // period))


class MultiStepDecay(LambdaDecay):
    """A rate that is multiplied by `decay_rate` at each epoch in `milestones`.

    The script advances it by calling `epoch()`.
    """

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        epochs = sorted(milestones)
        super().__init__(learning_rate, lambda epoch: decay_rate ** bisect.bisect(epochs, epoch))


class ReduceLROnPlateau(_Held):
    """A rate that is multiplied by `decay_rate` when the loss has stopped improving.

    The script calls `step(loss)` after each epoch. Today's form is `optimizer.lr.ReduceOnPlateau`.

    Args:
        mode: `"min"` if lower values are better, and `"max"` if higher ones are.
        patience: The rate falls once more than this many losses in a row are no better.
        verbose: Print each new rate.
        threshold: By how much a loss must beat the best so far to be better.
        threshold_mode: `"rel"` if the threshold is a share of the best loss, or else `"abs"`.
        cooldown: How many losses are ignored after a change.
        min_lr: The lowest rate.
        eps: A change that is no larger than this is not made.
    """

    _state = "cooldown_counter", "best_loss", "num_bad_epochs", "epoch_num", "learning_rate"

    def __init__(
        self,
        learning_rate: float | Tensor,
        mode: str = "min",
        decay_rate: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        eps: float = 1e-8,
        dtype: str = "float32",
    ) -> None:
        super().__init__(learning_rate, dtype)
        self.mode = one_of(mode.lower(), "mode", ("min", "max"))
        self.threshold_mode = one_of(threshold_mode.lower(), "threshold_mode", ("rel", "abs"))
        self.decay_rate, self.patience, self.threshold = decay_rate, patience, threshold
        self.cooldown, self.min_lr, self.eps, self.verbose = cooldown, min_lr, eps, verbose
        self.cooldown_counter = self.num_bad_epochs = 0
        self.best_loss: float | None = None

    def _is_best(self, loss: float) -> bool:
        if (best := self.best_loss) is None:
            return True
        gain = best - loss if self.mode == "min" else loss - best
        return gain > self.threshold * (best if self.threshold_mode == "rel" else 1)

    def step(self, loss: Any) -> None:  # type: ignore[override]
        """Count an epoch that ended with this loss."""
        self.epoch_num += 1
        if self.cooldown_counter:
            self.cooldown_counter -= 1
        elif self._is_best(float(loss)):
            self.best_loss, self.num_bad_epochs = float(loss), 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            self._lower_to(max(self.learning_rate * self.decay_rate, self.min_lr))

    def _lower_to(self, rate: float) -> None:
        if self.learning_rate - rate > self.eps:
            if self.verbose:
                print(f"Epoch {self.epoch_num}: the learning rate is now {rate:.4g}.")
            self.learning_rate = rate
