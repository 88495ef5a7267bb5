"""The update rules that only fluid has. They are composed of ordinary ops."""

import math
from collections.abc import Callable

from imperative.core.arguments import number
from imperative.core.tensor import Tensor
from imperative.fluid.optimizer.base import Listed, Optimizer, Rate
from imperative.nn.clip import norm_and_factor
from imperative.ops import optimizers
from imperative.ops.creation import full, ones_like, zeros_like
from imperative.ops.random import randn
from imperative.optimizer.optimizer import Batch, Clip, Decay, Settings, State

_FRACTIONS = "beta1", "beta2", "decay", "rho"


def _norm(x: Tensor) -> Tensor:
    return norm_and_factor([x], 1)[0].astype(x.dtype)


class _Composed(Optimizer):
    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        for name in settings.keys() - {"weight_decay", "grad_clip"}:
            low, high = (-math.inf, 0) if name == "lr_power" else (0, math.inf)
            settings[name] = number(settings[name], name, low, 1 if name in _FRACTIONS else high)

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return {name: zeros_like(parameter) for name in self._state_names}

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        """Advance a parameter's state, and give what is to be subtracted from it."""
        raise NotImplementedError

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        rows, one = [], ones_like(batch[0][2])
        for parameter, grad, rate in batch:
            weight = self._precise(parameter)
            grad = (grad + l2 * weight if l2 else grad).astype(weight.dtype)
            step = self._step_of(parameter, grad, rate.astype(weight.dtype), settings)
            rows.append((parameter, step, one))
        self._run(optimizers.Sgd, rows, l2=0.0)

    def _average(self, state: Tensor, decay: float, new: Tensor) -> Tensor:
        return self._assign(state, decay * state + (1 - decay) * new)


class Adadelta(_Composed):
    """Adadelta: scales each gradient by the ratio of recent steps' size to recent gradients'.

    Unlike today's `Adadelta`, it has no use for the learning rate, and the average `u` that scales
    a step already includes that step::

        v = rho * v + (1 - rho) * grad ** 2
        u = rho * u + (1 - rho) * (u + epsilon) * grad ** 2 / (v + epsilon)
        weight -= grad * sqrt((u + epsilon) / (v + epsilon))
    """

    _state_names = "_avg_squared_grad", "_avg_squared_update"

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"epsilon": epsilon, "rho": rho}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        (squares, steps), rho, epsilon = (
            self._state_of(parameter).values(),
            own["rho"],
            own["epsilon"],
        )
        scaled = grad / (self._average(squares, rho, grad * grad) + epsilon).sqrt()
        steps = self._average(steps, rho, (steps + epsilon) * scaled * scaled)
        return scaled * (steps + epsilon).sqrt()  # type: ignore[no-any-return]


class DecayedAdagrad(_Composed):
    """`Adagrad` with a moving average of the squared gradients in place of their sum.

    Each step is::

        v = decay * v + (1 - decay) * grad ** 2
        weight -= lr * grad / (sqrt(v) + epsilon)
    """

    _state_names = ("moment",)

    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"decay": decay, "epsilon": epsilon}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        squares = self._average(self._state_of(parameter)["moment"], own["decay"], grad * grad)
        return rate * grad / (squares.sqrt() + own["epsilon"])  # type: ignore[no-any-return]


class Ftrl(_Composed):
    """Follow the regularized leader (McMahan et al., 2013), whose `l1` makes weights exactly zero.

    With `p = -lr_power`, each step is::

        z += grad - ((n + grad ** 2) ** p - n ** p) / lr * weight
        n += grad ** 2
        weight = (l1 * sign(z) - z) / (n ** p / lr + 2 * l2) if abs(z) > l1 else 0
    """

    _state_names = "squared", "linear"

    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"l1": l1, "l2": l2, "lr_power": lr_power}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        weight, (squares, linear) = self._precise(parameter), self._state_of(parameter).values()
        before = squares ** -own["lr_power"]
        after = self._assign(squares, squares + grad * grad) ** -own["lr_power"]
        linear = self._assign(linear, linear + grad - (after - before) / rate * weight)
        leader = (own["l1"] * linear.sign() - linear) / (after / rate + 2 * own["l2"])
        return weight - (linear.abs() > own["l1"]).where(leader, 0)  # type: ignore[no-any-return]


class LambOptimizer(_Composed):
    """LAMB: Adam's step with weight decay, scaled for each parameter to the norm of its weights.

    With the averages `m` and `v` of `Adam`, each step is::

        step = m / (sqrt(v) + epsilon) + lamb_weight_decay * weight
        weight -= lr * norm(weight) / norm(step) * step

    `exclude_from_weight_decay_fn` is given a parameter, and says whether to leave out its decay.
    Unlike today's `Lamb`, it corrects no bias, and also scales the steps that have no decay.
    """

    _state_names = "moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        own |= {"lamb_weight_decay": lamb_weight_decay}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)
        self._excludes = exclude_from_weight_decay_fn

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        """The powers are never read, but Paddle's files have them."""
        state = {name: zeros_like(parameter) for name in self._state_names[:2]}
        for beta in "beta1", "beta2":
            state[f"{beta}_pow_acc"] = full([1], settings[beta], parameter.dtype)
        return state

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        weight, state = self._precise(parameter), self._state_of(parameter)
        first = self._average(state["moment1"], own["beta1"], grad)
        second = self._average(state["moment2"], own["beta2"], grad * grad)
        step = first / (second.sqrt() + own["epsilon"])
        if not (self._excludes and self._excludes(parameter)):
            step = step + own["lamb_weight_decay"] * weight
        size, length = _norm(weight), _norm(step)
        return rate * ((size > 0) & (length > 0)).where(size / length, 1) * step  # type: ignore[no-any-return]


class LarsMomentum(_Composed):
    """LARS: `Momentum` with a rate for each parameter that follows the norm of its weights.

    Each step is as follows, except that `trust` is 1 if either norm is 0::

        trust = lars_coeff * norm(weight) / (norm(grad) + lars_weight_decay * norm(weight))
        velocity = momentum * velocity + lr * trust * (grad + lars_weight_decay * weight)
        weight -= velocity
    """

    _state_names = ("velocity",)

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"lars_coeff": lars_coeff, "lars_weight_decay": lars_weight_decay}
        own |= {"momentum": momentum}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        weight, velocity = self._precise(parameter), self._state_of(parameter)["velocity"]
        size, length, decay = _norm(weight), _norm(grad), own["lars_weight_decay"]
        trust = own["lars_coeff"] * size / (length + decay * size)
        rate = rate * ((size > 0) & (length > 0)).where(trust, 1)
        return self._assign(velocity, own["momentum"] * velocity + rate * (grad + decay * weight))


class Dpsgd(_Composed):
    """SGD with clipped and noisy gradients, as in differentially private training.

    Each parameter's gradient is scaled down to a norm of at most `clip`, and each element then gets
    normal noise with a standard deviation of `sigma / batch_size`.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        clip: float = 0.9,
        batch_size: float = 0.999,
        sigma: float = 1e-8,
        parameter_list: Listed = None,
    ) -> None:
        if not batch_size:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        own = {"clip": clip, "batch_size": batch_size, "sigma": sigma}
        self._set_up(learning_rate, parameter_list, None, None, **own)

    def _step_of(self, parameter: Tensor, grad: Tensor, rate: Tensor, own: Settings) -> Tensor:
        factor = norm_and_factor([grad], own["clip"])[1].astype(grad.dtype)
        noise = randn(grad.shape, grad.dtype) * (own["sigma"] / own["batch_size"])
        return rate * (grad * factor + noise)  # type: ignore[no-any-return]
