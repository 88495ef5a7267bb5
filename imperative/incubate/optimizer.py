"""Averaging weights over recent steps."""

import contextlib
from collections.abc import Iterator

from imperative.core.arguments import integer, number
from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import in_static_mode
from imperative.ops.creation import zeros, zeros_like
from imperative.optimizer.optimizer import Batch, Optimizer, Parameters, Settings, State

__all__ = ["ModelAverage"]
__getattr__ = not_offered(__name__)

_BLOCK = 16384  # steps that are summed apart, to limit rounding


class ModelAverage(Optimizer):
    """Keeps the mean of each weight over recent steps. Call `step` after the real optimizer's.

    The mean covers the current window and the one before. A window ends when its length reaches
    `average_window_rate` times the number of steps so far, held between the two limits.

    >>> w = to_tensor([0.0], stop_gradient=False)
    >>> average = ModelAverage(0.5, [w])
    >>> w.sum().backward()
    >>> for value in 1.0, 2.0, 6.0:
    ...     w.set_value(to_tensor([value]))
    ...     average.step()
    >>> with average.apply():
    ...     w.tolist()
    [3.0]
    """

    # The sums are of the current block, of the window's earlier blocks, and of the last window.
    _sums = "sum_1", "sum_2", "sum_3"
    _counts = "old_num_accumulates", "num_accumulates", "num_updates"
    _state_names = *_sums, "restore", *_counts

    def __init__(
        self,
        average_window_rate: float,
        parameters: Parameters = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        if in_static_mode():
            raise NotImplementedError("ModelAverage is for eager code, not for static programs")
        super().__init__(0.0, parameters)
        self.average_window = number(average_window_rate, "average_window_rate", low=0)
        self.min_average_window = integer(min_average_window, "min_average_window", minimum=0)
        self.max_average_window = integer(
            max_average_window, "max_average_window", minimum=self.min_average_window
        )
        self._replaced: list[Tensor] = []

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return {
            name: zeros([1], parameter.dtype) if name in self._counts else zeros_like(parameter)
            for name in self._state_names
        }

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        for parameter, _, _ in batch:
            self._add(parameter)

    def _add(self, parameter: Tensor) -> None:
        state = self._state_of(parameter)
        block, earlier, last = (state[name] for name in self._sums)
        last_length, length, steps = (state[name] for name in self._counts)
        block.add_(parameter)
        for count in length, steps:
            count.set_value(count + 1)
        wanted = min(int(steps.item() * self.average_window), self.max_average_window)
        is_full = length.item() >= max(wanted, self.min_average_window)
        if is_full or steps.item() % _BLOCK == 0:
            earlier.add_(block)
            block.zero_()
        if is_full:
            for past, current in (last, earlier), (last_length, length):
                past.set_value(current)
                current.zero_()

    @contextlib.contextmanager
    def apply(self, executor: None = None, need_restore: bool = True) -> Iterator[None]:
        """Within this block the weights are their means, and after it too unless `need_restore`."""
        self._replaced = []
        for parameter, state in self._state.items():
            if count := (state["old_num_accumulates"] + state["num_accumulates"]).item():
                state["restore"].set_value(parameter)
                parameter.set_value(sum(state[name] for name in self._sums) / count)
                self._replaced.append(parameter)
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: None = None) -> None:
        """Give the weights back the values that `apply` replaced."""
        for parameter in self._replaced:
            parameter.set_value(self._state[parameter]["restore"])
        self._replaced = []
