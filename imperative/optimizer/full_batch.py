"""Update rules for the gradient of a whole data set: its sign, or its sum over stored batches."""

from collections.abc import Sequence
from typing import NoReturn

from imperative.core.arguments import integer, number
from imperative.core.tensor import Tensor, shape_of
from imperative.ops import optimizers
from imperative.ops.creation import ones_like, zeros, zeros_like
from imperative.optimizer.optimizer import (
    Batch,
    Clip,
    Decay,
    Optimizer,
    Parameters,
    Settings,
    State,
)
from imperative.optimizer.scheduler import LRScheduler


class ASGD(Optimizer):
    """Stochastic average gradient: SGD on the mean of the last `batch_num` gradients.

    It stores them all. This is not PyTorch's `ASGD`, which averages weights.
    """

    _state_names = "d", "y", "m"  # their sum, the gradients, and the number of steps

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        self._n = integer(batch_num, "batch_num", minimum=1)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        history = zeros([self._n, *shape_of(parameter)], parameter.dtype)
        return {"d": zeros_like(parameter), "y": history, "m": zeros([1], parameter.dtype)}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        self._run(optimizers.Sgd, [self._averaged(*row, l2) for row in batch], l2=0.0)

    def _averaged(
        self, parameter: Tensor, grad: Tensor, rate: Tensor, l2: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        total, history, steps = self._state_of(parameter).values()
        grad = grad + l2 * self._precise(parameter) if l2 else grad
        grad = (grad.as_real() if grad.is_complex() else grad).astype(total.dtype)  # as state is
        oldest = history[position := (steps % self._n).astype("int64")][0]
        self._assign(total, total - oldest + grad)
        history[position] = self._unless_skipped(oldest, grad).unsqueeze(0)
        count = self._assign(steps, steps + 1).clip(max=self._n)
        return parameter, total, rate / count[0].astype(rate.dtype)


class Rprop(Optimizer):
    """Resilient backpropagation: each element moves against its gradient by a step of its own.

    Steps start at `learning_rate` and stay in `learning_rate_range`. One is multiplied by `etas[1]`
    while the gradient keeps its sign. At a change, it is multiplied by `etas[0]` and not taken.
    """

    _state_names = "prevs", "learning_rates"

    def __init__(
        self,
        learning_rate: float = 0.001,
        learning_rate_range: Sequence[float] = (1e-5, 50),
        parameters: Parameters = None,
        etas: Sequence[float] = (0.5, 1.2),
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        own = {"learning_rate_range": learning_rate_range, "etas": etas}
        super().__init__(learning_rate, parameters, None, grad_clip, name, **own)
        self._multi_precision = multi_precision
        if isinstance(learning_rate, LRScheduler):
            self.set_lr_scheduler(learning_rate)
        number(learning_rate, "learning_rate", *learning_rate_range)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> NoReturn:
        """Not offered: only the first step reads the rate."""
        raise TypeError("Rprop adapts its own steps, and follows no schedule; give it a number")

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        (low, high), (shrink, grow) = settings["learning_rate_range"], settings["etas"]
        if not (0 < low <= high and 0 < shrink < 1 < grow):
            raise ValueError(
                "Rprop needs a learning_rate_range with 0 < low <= high, and etas with "
                f"0 < first < 1 < second; got {low, high} and {shrink, grow}"
            )

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return {"prevs": zeros_like(parameter), "learning_rates": ones_like(parameter)}

    def _first_state(self, parameter: Tensor) -> State:
        state, rate = super()._first_state(parameter), self.get_lr() * self._rate_factor(parameter)
        return state | {"learning_rates": state["learning_rates"] * rate}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        numbers = map(float, (*settings["learning_rate_range"], *settings["etas"]))
        own = dict(zip(("low", "high", "shrink", "grow"), numbers, strict=True))
        rows = [(p, *self._state_of(p).values(), grad) for p, grad, _ in batch]
        self._run(optimizers.Rprop, rows, l2=l2, **own)
