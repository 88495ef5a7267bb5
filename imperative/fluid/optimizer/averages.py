"""Averages of a program's parameters over its steps, which take their place for evaluation."""

import contextlib
from collections.abc import Iterator

from imperative.core.arguments import integer, number
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor
from imperative.fluid.layers.schedules import autoincreased_step_counter
from imperative.fluid.layers.variables import create_global_var
from imperative.fluid.mode import in_dygraph_mode
from imperative.ir.program import OPTIMIZE, Program
from imperative.ir.static_builder import (
    appending,
    blank_tensor,
    default_main_program,
    take_over,
)
from imperative.ops.inplace import assign
from imperative.optimizer.optimizer import Decay, State
from imperative.static import Executor

_BLOCK = 16384  # steps that are summed apart, to limit rounding


class _Average:
    def __init__(self) -> None:
        if in_dygraph_mode():
            raise RuntimeError(
                f"{type(self).__name__} is for programs; eagerly, use incubate.ModelAverage"
            )
        parameters = default_main_program().all_parameters()
        self._parameters = [p for p in parameters if getattr(p, "do_model_average", 1) is not False]

    def _average_of(self, parameter: Tensor) -> Tensor:
        raise NotImplementedError

    def _build_programs(self) -> None:
        self.apply_program, self.restore_program = Program(), Program()
        backups = {p: blank_tensor(unique_name(f"{p.name}.backup")) for p in self._parameters}
        with appending(self.apply_program, OPTIMIZE):
            for parameter, backup in backups.items():
                take_over(backup, parameter.detach().clone())
                assign(self._average_of(parameter), parameter.detach())
        with appending(self.restore_program, OPTIMIZE):
            for parameter, backup in backups.items():
                assign(backup, parameter.detach())

    @contextlib.contextmanager
    def apply(self, executor: Executor, need_restore: bool = True) -> Iterator[None]:
        """A `with` block in which the parameters hold their averages, for evaluation or saving.

        Their own values come back at its end, unless `need_restore` is False.
        """
        executor.run(self.apply_program)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Executor) -> None:
        """Give the parameters back the values that `apply` replaced."""
        executor.run(self.restore_program)


class ExponentialMovingAverage(_Average):
    """Keeps `average = decay * average + (1 - decay) * parameter` for a program's parameters.

    Call `update()` once after `minimize`, and evaluate within `apply(executor)`, which also
    corrects the averages for having started at 0. With a variable `t` as `thres_steps`, the decay
    is at most `(1 + t) / (10 + t)`. It is for programs only.
    """

    _COUNTER = "@EMA_STEP_COUNTER@"

    def __init__(
        self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None
    ) -> None:
        super().__init__()
        decay, prefix = number(decay, "decay", 0, 1), name or ""
        self._steps = create_global_var([1], 0, "int64", name=self._COUNTER)
        self._decay = create_global_var(
            [1], decay, "float32", name=f"{prefix}scheduled_ema_decay_rate"
        )
        if thres_steps is not None:
            with appending(default_main_program(), OPTIMIZE):
                steps = thres_steps.astype("float32").reshape([1])
                assign(((steps + 1) / (steps + 10)).clip(max=decay), self._decay)
        self._ema_vars = {
            p.name: create_global_var(
                p.shape, 0, p.dtype, name=unique_name(f"{prefix}{p.name}_ema")
            )
            for p in self._parameters
        }
        self._build_programs()

    def update(self) -> None:
        """Add the ops that update the averages to the default program. Call it after `minimize`."""
        autoincreased_step_counter(self._COUNTER)
        with appending(default_main_program(), OPTIMIZE):
            for parameter in self._parameters:
                average, decay = self._ema_vars[parameter.name], self._decay.astype(parameter.dtype)
                assign(decay * average + (1 - decay) * parameter.detach(), average)

    def _average_of(self, parameter: Tensor) -> Tensor:
        weight = 1 - self._decay ** self._steps.astype("float32")
        average = self._ema_vars[parameter.name] / weight.astype(parameter.dtype)
        return (weight > 0).where(average, parameter.detach())


class ModelAverage(_Average):
    """Keeps the mean of a program's parameters over the current window of steps and the last one.

    Make it after `minimize`, and evaluate within `apply(executor)`. A window ends when its length
    reaches `average_window_rate` times the number of steps so far, held between
    `min_average_window` and `max_average_window`. `regularization` has no effect. For eager code,
    use `incubate.ModelAverage`.
    """

    # The sums are of the current block, of the window's earlier blocks, and of the last window.
    _SUMS = "sum_1", "sum_2", "sum_3"
    _COUNTS = "old_num_accumulates", "num_accumulates", "num_updates"

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Decay = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.average_window = number(average_window_rate, "average_window_rate", low=0)
        self.min_average_window = integer(min_average_window, "min_average_window", minimum=0)
        self.max_average_window = integer(
            max_average_window, "max_average_window", minimum=self.min_average_window
        )
        self._state = {p: self._new_state(p, f"{name}_" if name else "") for p in self._parameters}
        with appending(default_main_program(), OPTIMIZE):
            for parameter in self._parameters:
                self._add(parameter)
        self._build_programs()

    def _new_state(self, parameter: Tensor, prefix: str) -> State:
        def zeros(key: str, shape: list[int], dtype: DTypeLike) -> Tensor:
            name = unique_name(f"{parameter.name}_{prefix}{key}")
            return create_global_var(shape, 0, dtype, name=name)

        sums = {key: zeros(key, parameter.shape, parameter.dtype) for key in self._SUMS}
        return sums | {key: zeros(key, [1], "int64") for key in self._COUNTS}

    def _add(self, parameter: Tensor) -> None:
        state = self._state[parameter]
        block, earlier, last, last_length, length, steps = state.values()
        block, length, steps = block + parameter.detach(), length + 1, steps + 1
        wanted = (steps.astype("float32") * self.average_window).astype("int64")
        is_full = length >= wanted.clip(self.min_average_window, self.max_average_window)
        ends_block, window = is_full | (steps % _BLOCK == 0), earlier + block
        values = (
            ends_block.where(0, block),
            is_full.where(0, ends_block.where(window, earlier)),
            is_full.where(window, last),
            is_full.where(length, last_length),
            is_full.where(0, length),
            steps,
        )
        for tensor, value in zip(state.values(), values, strict=True):
            assign(value, tensor)

    def _average_of(self, parameter: Tensor) -> Tensor:
        block, earlier, last, last_length, length, _ = self._state[parameter].values()
        count = (last_length + length).astype(parameter.dtype)
        return (count > 0).where((block + earlier + last) / count, parameter.detach())
