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
        return self.create_lr_var(float(self.learning_rate))


class LambdaDecay(_Held):
    """`learning_rate * lr_lambda(n)`, after n calls of `epoch`."""

    _state = "epoch_num", "learning_rate"

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        super().__init__(learning_rate)
        self.base_lr, self.lr_lambda = self.learning_rate, lr_lambda
        self.epoch(0)

    def get_lr(self) -> float:
        return self.base_lr * float(self.lr_lambda(self.epoch_num))

    def epoch(self, epoch: int | None = None) -> None:
        """Go on to this epoch, by default the next."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch
        self.learning_rate = self.get_lr()


class StepDecay(LambdaDecay):
    """Multiplied by `decay_rate` every `step_size` epochs."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        period = integer(step_size, "step_size", minimum=1)
        super().__init__(learning_rate, lambda epoch: decay_rate ** (epoch // period))


class MultiStepDecay(LambdaDecay):
    """Multiplied by `decay_rate` at each of the epochs in `milestones`."""

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        epochs = sorted(milestones)
        super().__init__(learning_rate, lambda epoch: decay_rate ** bisect.bisect(epochs, epoch))


class ReduceLROnPlateau(_Held):
    """Multiplied by `decay_rate` once more than `patience` losses in a row are no better.

    A loss is better if it beats the best by `threshold`, which is a share of the best if
    `threshold_mode` is "rel". The `cooldown` losses after a change are ignored.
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
