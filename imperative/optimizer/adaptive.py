"""Update rules that scale each gradient by its own history. They are composed of ordinary ops."""

from typing import Any

from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.tensor import Tensor
from imperative.ops import optimizers
from imperative.ops.creation import full_like, ones_like
from imperative.ops.indexing import Assign
from imperative.optimizer.lr import LRScheduler
from imperative.optimizer.optimizer import (
    Clip,
    Decay,
    Optimizer,
    Parameters,
    Setting,
    Settings,
    State,
)


def _moved(average: Tensor, value: Tensor, rho: float) -> Tensor:
    return apply(Assign, average, rho * average + (1 - rho) * value)


def _divided(x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
    """With no epsilon to speak of, a weight that has had no gradient stays as it is."""
    return x / (scale if epsilon > 1e-30 else (scale != 0).where(scale, 1))


class _Adaptive(Optimizer):
    _epsilon, _rho = Setting("epsilon"), Setting("rho")

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        for name in settings.keys() & {"epsilon", "momentum", "initial_accumulator_value", "rho"}:
            settings[name] = number(settings[name], name, 0, 1 if name == "rho" else float("inf"))

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        start = settings.get("initial_accumulator_value", 0)
        return {name: full_like(parameter, start) for name in self._state_names}

    def _change(self, grad: Tensor, rate: Tensor, settings: Settings, *state: Tensor) -> Any:
        """Advance the state, and return what to take from the weight."""
        raise NotImplementedError

    def _update(
        self, parameter: Tensor, grad: Tensor, rate: Tensor, l2: float, settings: Settings
    ) -> None:
        decayed, state = grad + l2 * parameter if l2 else grad, self._state_of(parameter).values()
        change = self._change(decayed, rate.astype(parameter.dtype), settings, *state)
        apply(optimizers.Sgd, parameter, change, ones_like(rate), l2=0.0)


class RMSProp(_Adaptive):
    """`weight -= velocity`, for `velocity = momentum * velocity + rate * grad / sqrt(v + epsilon)`.

    v is the moving average of the gradient's square, less the square of its average if `centered`.
    """

    _state_names = "momentum", "mean_square", "mean_grad"
    _momentum, _centered = Setting("momentum"), Setting("centered")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        super().__init__(
            learning_rate, parameters, **own, weight_decay=weight_decay, grad_clip=grad_clip
        )

    def _change(self, grad: Tensor, rate: Tensor, settings: Settings, *state: Tensor) -> Any:
        velocity, squares, mean = state
        spread = _moved(squares, grad * grad, settings["rho"])
        if settings["centered"]:
            # For a steady gradient, rounding can take the difference under 0.
            spread = (spread - _moved(mean, grad, settings["rho"]).square()).clip(min=0)
        step = _divided(rate * grad, (spread + settings["epsilon"]).sqrt(), settings["epsilon"])
        return apply(Assign, velocity, settings["momentum"] * velocity + step)


class Adagrad(_Adaptive):
    """`weight -= rate * grad / (sqrt(v) + epsilon)`, where v sums all squared gradients."""

    _state_names = ("moment",)
    initial_accumulator_value = Setting("initial_accumulator_value")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        own = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(
            learning_rate, parameters, **own, weight_decay=weight_decay, grad_clip=grad_clip
        )

    def _change(self, grad: Tensor, rate: Tensor, settings: Settings, *state: Tensor) -> Any:
        total = apply(Assign, state[0], state[0] + grad * grad)
        return _divided(rate * grad, total.sqrt() + settings["epsilon"], settings["epsilon"])


class Adadelta(_Adaptive):
    """Scales the gradient by the size of recent updates over that of recent gradients."""

    _state_names = "_avg_squared_grad", "_avg_squared_update"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"epsilon": epsilon, "rho": rho}
        super().__init__(
            learning_rate, parameters, **own, weight_decay=weight_decay, grad_clip=grad_clip
        )

    def _change(self, grad: Tensor, rate: Tensor, settings: Settings, *state: Tensor) -> Any:
        (grads, steps), rho, epsilon = state, settings["rho"], settings["epsilon"]
        step = (
            grad
            * _divided(steps + epsilon, _moved(grads, grad * grad, rho) + epsilon, epsilon).sqrt()
        )
        _moved(steps, step * step, rho)
        return rate * step
