"""Update rules that scale each gradient by its own history."""

from imperative.core.arguments import number
from imperative.core.tensor import Tensor
from imperative.ops import optimizers
from imperative.ops.creation import full_like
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
from imperative.optimizer.setting import Setting


class _Adaptive(Optimizer):
    _op: type[optimizers.Update]
    _setting_names: tuple[str, ...]  # those that the op takes
    _epsilon, _rho = Setting("epsilon"), Setting("rho")

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        for name in settings.keys() & {"epsilon", "momentum", "initial_accumulator_value", "rho"}:
            settings[name] = number(settings[name], name, 0, 1 if name == "rho" else float("inf"))

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        start = settings.get("initial_accumulator_value", 0)
        return {name: full_like(parameter, start) for name in self._state_names}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        own = {name: settings[name] for name in self._setting_names}
        rows = [(p, *self._state_of(p).values(), grad, rate) for p, grad, rate in batch]
        self._run(self._op, rows, l2=l2, **own)


class RMSProp(_Adaptive):
    """RMSProp: divides each gradient by the root of a moving average of its square.

    Each step is::

        v = rho * v + (1 - rho) * grad ** 2
        velocity = momentum * velocity + lr * grad / sqrt(v + epsilon)
        weight -= velocity

    With `centered`, the square of the gradient's own moving average is subtracted from `v` under
    the root. The other arguments are those of `Optimizer`.
    """

    _op, _setting_names = optimizers.RmsProp, ("rho", "epsilon", "momentum", "centered")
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
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)


class Adagrad(_Adaptive):
    """Adagrad: divides each gradient by the root of the sum of its squares so far.

    The sum starts at `initial_accumulator_value`, and each step is::

        v += grad ** 2
        weight -= lr * grad / (sqrt(v) + epsilon)
    """

    _op, _setting_names = optimizers.Adagrad, ("epsilon",)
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
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)


class Adadelta(_Adaptive):
    """Adadelta: scales each gradient by the size of recent steps over that of recent gradients.

    The original method has a `learning_rate` of 1. Each step is::

        v = rho * v + (1 - rho) * grad ** 2
        step = grad * sqrt((u + epsilon) / (v + epsilon))
        u = rho * u + (1 - rho) * step ** 2
        weight -= lr * step
    """

    _op, _setting_names = optimizers.Adadelta, ("rho", "epsilon")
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
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)
