"""Optimizers that wrap another."""

from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import integer, number
from imperative.core.tensor import Tensor
from imperative.fluid.layers.variables import create_global_var
from imperative.fluid.optimizer.base import Optimizer
from imperative.ir.lookup import Named, program_of
from imperative.ir.program import OPTIMIZE, Program
from imperative.ir.static_builder import appending, blank_tensor, initializing, take_over
from imperative.ops.inplace import assign


class LookaheadOptimizer:
    """Lookahead: lets `inner_optimizer` take `k` steps, and then keeps only a part of their change.

    Every `k` steps it computes `slow += alpha * (weight - slow)`, and sets the weights to `slow`.
    It is for programs only.
    """

    def __init__(self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5) -> None:
        self.inner_optimizer = inner_optimizer
        self.alpha, self.k = number(alpha, "alpha", 0, 1), integer(k, "k", minimum=1)

    def minimize(self, loss: Tensor, startup_program: Program | None = None) -> Any:
        """Call the inner optimizer's `minimize`, and then add the updates of the slow weights."""
        program = program_of(loss, "loss")
        result = self.inner_optimizer.minimize(loss, startup_program)
        with appending(program, OPTIMIZE, startup_program):
            step = create_global_var([1], 0, "int32", name="lookahead_step")
            is_due = assign(step + 1, step) % self.k == 0
            for parameter in program.all_parameters():
                slow, fast = blank_tensor(f"{parameter.name}@SLOW"), parameter.detach()
                with initializing(parameter):
                    take_over(slow, parameter.detach().clone())
                between = self.alpha * fast + (1 - self.alpha) * slow
                assign(is_due.where(between, slow), slow)
                assign(is_due.where(between, fast), fast)
        return result


class RecomputeOptimizer:
    """Behaves exactly as the optimizer that it wraps.

    In Paddle it saved memory by recomputing the values between checkpoints. Here checkpoints are
    accepted and have no effect.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def _set_checkpoints(self, checkpoints: Sequence[Named]) -> None:
        self._checkpoints = checkpoints

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)
