"""The limited-memory BFGS method."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from imperative.core.arguments import integer, number, one_of
from imperative.core.modes import call_with_grad, no_grad, note_graph_break
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import in_static_mode
from imperative.nn.utils import parameters_to_vector, vector_to_parameters
from imperative.ops.creation import to_tensor, zeros_like
from imperative.optimizer.line_search import Point, strong_wolfe
from imperative.optimizer.optimizer import Optimizer, Parameters
from imperative.optimizer.scheduler import LRScheduler


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


class LBFGS(Optimizer):
    """A quasi-Newton method, for a loss that is the same at each evaluation.

    It estimates the curvature from the last `history_size` moves, and keeps two vectors of all the
    weights for each. A `step` makes up to `max_iter` moves and about `max_eval` evaluations. It
    ends early once the gradient is within `tolerance_grad`, or the loss or the weights change by
    less than `tolerance_change`. A move is the estimated Newton step times `learning_rate`; the
    very first is the negative gradient instead, scaled down if its L1 norm is over 1. With
    `line_search_fn="strong_wolfe"`, a search starts from that length and finds a better one.

    >>> x = to_tensor([3.0, -1.0], stop_gradient=False)
    >>> optimizer = LBFGS(parameters=[x], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.clear_grad()
    ...     loss = (x - 1).square().sum()
    ...     loss.backward()
    ...     return loss
    >>> optimizer.step(closure).item(), x.tolist()
    (8.0, [1.0, 1.0])
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: None = None,
        grad_clip: None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        for parameter, settings in self._settings_of.items():
            if self._rate_factor(parameter) != 1 or settings["grad_clip"] is not None:
                raise ValueError(
                    "LBFGS needs the true gradient, so leave out grad_clip and the rates of single "
                    "parameters or groups"
                )
            if getattr(settings["weight_decay"], "coeff", 0):
                raise ValueError("LBFGS takes no weight_decay; add the penalty to the loss")
        if not all(p.is_floating_point() for p in self._trained()):
            raise TypeError("LBFGS needs real floating-point parameters")
        self.max_iter = integer(max_iter, "max_iter", minimum=1)
        self.max_eval = max_iter * 5 // 4 if max_eval is None else integer(max_eval, "max_eval", 1)
        self.tolerance_grad = number(tolerance_grad, "tolerance_grad")
        self.tolerance_change = number(tolerance_change, "tolerance_change")
        self.history_size = integer(history_size, "history_size", minimum=1)
        self.line_search_fn = one_of(line_search_fn, "line_search_fn", (None, "strong_wolfe"))
        self.state = self._empty_history()

    @staticmethod
    def _empty_history() -> dict[str, Any]:
        """With Paddle's keys. Move k was `old_sk[k]`, and changed the gradient by `old_yk[k]`."""
        return {"func_evals": 0, "n_iter": 0, "old_yk": [], "old_sk": [], "ro": [], "H_diag": 1.0}

    def _trained(self) -> list[Tensor]:
        return [p for p in self._settings_of if not p.stop_gradient]

    def _evaluate(self, closure: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """The loss, and its gradient as one vector."""
        loss = call_with_grad(True, closure)
        if loss is None:
            raise TypeError("the closure must return the loss, after calling its backward()")
        self.state["func_evals"] += 1
        grads = [zeros_like(p) if p.grad is None else p.grad for p in self._trained()]
        return loss, parameters_to_vector(grads)

    def _remember(self, grad: Tensor) -> None:
        """Add the last move to the history, if the loss curved upwards along it."""
        state = self.state
        move, change = state["d"] * state["alpha"], grad - state["prev_flat_grad"]
        if (curvature := float(change @ move)) > 1e-10:
            for key, value in ("old_sk", move), ("old_yk", change), ("ro", 1 / curvature):
                state[key] = [*state[key], value][-self.history_size :]
            state["H_diag"] = curvature / float(change @ change)

    def _direction(self, grad: Tensor) -> Tensor:
        """The inverse Hessian times the negated gradient, by the two-loop recursion."""
        history = list(zip(*(self.state[key] for key in ("old_sk", "old_yk", "ro")), strict=True))
        direction, shares = -grad, []
        for move, change, scale in reversed(history):
            shares.append(scale * (move @ direction))
            direction = direction - shares[-1] * change
        direction = direction * self.state["H_diag"]
        for move, change, scale in history:
            direction = direction + (shares.pop() - scale * (change @ direction)) * move
        return direction  # type: ignore[no-any-return]

    def _move(self, closure: Callable[[], Tensor], start: Point, is_last: bool) -> Point:
        """Go along `state["d"]`. Nothing needs the loss after the last move, unless it searches."""
        origin, direction = parameters_to_vector(self._trained()), self.state["d"]

        def go(step: float) -> None:
            vector_to_parameters(origin + step * direction, self._trained())

        def evaluate(step: float) -> Point:
            go(step)
            loss, grad = self._evaluate(closure)
            return Point(step, float(loss), float(grad @ direction), grad)

        step = self.get_lr()
        if self.state["n_iter"] == 1:  # no curvature is known yet
            step *= min(1, 1 / float(start.grad.abs().sum()))
        if self.line_search_fn is None and not is_last:
            return evaluate(step)
        end = start._replace(step=step)
        if self.line_search_fn is not None:
            end = strong_wolfe(evaluate, start, step, 1e-9 / _largest(direction))
        go(end.step)
        return end

    @no_grad
    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Make up to `max_iter` moves, and return the loss from before them.

        `closure` is called for each evaluation. It must clear the gradients, compute the loss, call
        its `backward` and return it.
        """
        if in_static_mode():
            self.minimize()
        note_graph_break("takes a step of LBFGS")
        state = self.state
        last_evaluation = state["func_evals"] + self.max_eval
        first_loss, grad = self._evaluate(closure)
        loss = float(first_loss)
        for count in range(1, self.max_iter + 1):
            if not _largest(grad) > max(self.tolerance_grad, 0):
                break
            if state["n_iter"]:
                self._remember(grad)
            direction = self._direction(grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, alpha=0.0)
            state.update(prev_flat_grad=grad, prev_loss=loss)
            if (slope := float(grad @ direction)) > -self.tolerance_change:
                break
            start = Point(0.0, loss, slope, grad)
            state["alpha"], loss, _, grad = self._move(closure, start, count == self.max_iter)
            change = min(state["alpha"] * _largest(direction), abs(loss - start.loss))
            if change < self.tolerance_change or state["func_evals"] >= last_evaluation:
                break
        return first_loss

    def minimize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not offered: LBFGS evaluates the loss several times in a step."""
        raise NotImplementedError("LBFGS needs step(closure), in eager code")

    def state_dict(self) -> dict[str, Any]:
        """The history under the key `"state"`, as in Paddle, and any schedule's state."""
        return super().state_dict() | {"state": copy.copy(self.state)}

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        state, weights = self._empty_history() | state_dict.get("state", {}), self._trained()
        size = sum(p.size for p in weights)

        def vector(values: Any) -> Tensor:
            if (x := to_tensor(values).to(weights[0])).shape != [size]:
                raise ValueError(f"set_state_dict: the state is for {x.size} weights, not {size}")
            return x

        state.pop("al", None)  # Paddle's scratch space
        state |= {key: vector(state[key]) for key in state.keys() & {"d", "prev_flat_grad"}}
        state |= {key: float(state[key]) for key in state.keys() & {"alpha", "H_diag"}}
        state |= {key: list(map(vector, state[key])) for key in ("old_sk", "old_yk")}
        super()._load({key: value for key, value in state_dict.items() if key != "state"})
        self.state = state | {"ro": list(map(float, state["ro"]))}
