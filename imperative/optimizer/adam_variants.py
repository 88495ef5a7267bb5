"""Relatives of Adam, which share its moving averages m and v of the gradient and its square."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.tensor import Tensor, dtype_of
from imperative.nn.clip import norm_and_factor
from imperative.ops import optimizers
from imperative.ops.creation import full, full_like, ones, zeros, zeros_like
from imperative.ops.indexing import Assign
from imperative.optimizer.algorithms import MomentOptimizer
from imperative.optimizer.optimizer import Batch, Clip, Decay, Parameters, Settings, State
from imperative.optimizer.scheduler import LRScheduler
from imperative.optimizer.setting import Setting


class Adamax(MomentOptimizer):
    """A form of `Adam` that divides by a decaying maximum of the gradient's size.

    Step `t` is::

        m = beta1 * m + (1 - beta1) * grad
        u = max(beta2 * u + epsilon, abs(grad))
        weight -= lr * m / (1 - beta1 ** t) / u
    """

    _state_names = "moment", "inf_norm", "beta1_pow_acc"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        state = {name: zeros_like(parameter) for name in self._state_names[:2]}
        return state | {"beta1_pow_acc": full([1], settings["beta1"], parameter.dtype)}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        own = {name: settings[name] for name in ("beta1", "beta2", "epsilon")}
        rows = [(p, *self._state_of(p).values(), grad, rate) for p, grad, rate in batch]
        self._run(optimizers.Adamax, rows, l2=l2, **own)


class Lamb(MomentOptimizer):
    """LAMB, for large batches: the step of `Adam`, rescaled to the norm of each parameter.

    With Adam's bias-corrected averages `m` and `v`, each step is::

        step = m / (sqrt(v) + epsilon) + lamb_weight_decay * weight
        weight -= lr * norm(weight) / norm(step) * step

    A parameter for which `exclude_from_weight_decay_fn(parameter)` is true does not decay. The step
    of one that does not decay is rescaled only with `always_adapt`.
    """

    _state_names = "moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"
    _lamb_weight_decay = Setting("lamb_weight_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        own |= {"lamb_weight_decay": lamb_weight_decay, "always_adapt": always_adapt}
        super().__init__(learning_rate, parameters, None, grad_clip, name, **own)
        self._multi_precision = multi_precision
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn

    def _is_excluded(self, parameter: Tensor) -> bool:
        excludes = self._exclude_from_weight_decay_fn
        return excludes is not None and bool(excludes(parameter))

    def _configuration(self) -> list[Any]:
        return [*super()._configuration(), list(map(self._is_excluded, self._with_state()))]

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        settings["lamb_weight_decay"] = number(settings["lamb_weight_decay"], "lamb_weight_decay")

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        state = {name: zeros_like(parameter) for name in self._state_names[:2]}
        for beta in "beta1", "beta2":
            state[f"{beta}_pow_acc"] = full([1], settings[beta], parameter.dtype)
        return state

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        own = {name: settings[name] for name in ("beta1", "beta2", "epsilon")}
        backwards, rows = full_like(batch[0][2], -1), []  # this rate leaves Adam's step in zeros
        weights = [self._precise(parameter) for parameter, _, _ in batch]
        for (parameter, grad, _), weight in zip(batch, weights, strict=True):
            first, second, *powers = self._state_of(parameter).values()
            grad = grad + l2 * weight if l2 else grad
            rows.append((zeros_like(weight), first, second, None, *powers, grad, backwards))
        self._run(optimizers.Adam, rows, l2=0.0, decay=0.0, corrects_first=True, **own)
        adapted = [
            self._adapted(parameter, weight, row[0], rate, settings)
            for (parameter, _, rate), weight, row in zip(batch, weights, rows, strict=True)
        ]
        self._run(optimizers.Sgd, adapted, l2=0.0)

    def _adapted(
        self, parameter: Tensor, weight: Tensor, step: Any, rate: Tensor, settings: Settings
    ) -> tuple[Tensor, Tensor, Tensor]:
        decay = 0 if self._is_excluded(parameter) else settings["lamb_weight_decay"]
        if decay:
            apply(Assign, step, step + decay * weight)
        if decay or settings["always_adapt"]:
            size, length = (norm_and_factor([x], 1)[0] for x in (weight, step))
            rate = rate * ((size > 0) & (length > 0)).where(size / length, 1).astype(rate.dtype)
        return parameter, step, rate


class _Reweighted(MomentOptimizer):
    """`weight -= rate * (a * m + b * grad) / (c * sqrt(v) + d)`, for numbers that follow the step.

    The rest of its state is one number each, which Paddle's files repeat for every element.
    """

    def _advance(self, state: State, settings: Settings) -> tuple[Tensor, ...]:
        """Move the numbers in `state` on by a step, and give a, b, c and d."""
        raise NotImplementedError

    def _multiply(self, state: Tensor, factor: Tensor | float) -> Tensor:
        return self._assign(state, state * factor)

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        state = {name: ones([1], parameter.dtype) for name in self._state_names}
        return state | {name: zeros_like(parameter) for name in ("moment1", "moment2")}

    def _converted(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value if name in ("moment1", "moment2") else np.asarray(value).ravel()[:1]
            for name, value in saved.items()
        }

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        rows = []
        for parameter, grad, rate in batch:
            state = self._state_of(parameter)
            moments = state["moment1"], state["moment2"]
            rows.append((parameter, *moments, grad, rate, *self._advance(state, settings)))
        betas = {name: settings[name] for name in ("beta1", "beta2")}
        self._run(optimizers.ReweightedAdam, rows, l2=l2, **betas)


class NAdam(_Reweighted):
    """`Adam` with Nesterov momentum.

    The momentum at step `t` is `mu[t] = beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`. With `p`
    as its product over the steps so far, and Adam's averages `m` and `v`, each step is::

        ahead = mu[t + 1] * m / (1 - p * mu[t + 1]) + (1 - mu[t]) * grad / (1 - p)
        weight -= lr * ahead / (sqrt(v / (1 - beta2 ** t)) + epsilon)
    """

    _state_names = "momentum_decay_pow", "beta2_pow", "mu_product", "moment1", "moment2", "step"
    _momentum_decay = Setting("momentum_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "momentum_decay": momentum_decay}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        settings["momentum_decay"] = number(settings["momentum_decay"], "momentum_decay", low=0)

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return super()._new_state(parameter, settings) | {"step": zeros([1], parameter.dtype)}

    def _converted(self, saved: dict[str, Any]) -> dict[str, Any]:
        """Paddle keeps only 0.96 ** t, which underflows after 2,500 steps. So we count them."""
        saved = super()._converted(saved)
        power = float(saved.get("momentum_decay_pow", [1])[0])
        return {"step": np.array([round(math.log(max(power, 1e-300), 0.96))])} | saved

    def _advance(self, state: State, settings: Settings) -> tuple[Tensor, ...]:
        step = self._assign(state["step"], state["step"] + 1)
        self._multiply(state["momentum_decay_pow"], 0.96)
        exponent = settings["momentum_decay"] * math.log(0.96)
        now, following = (
            settings["beta1"] * (1 - (exponent * t).exp() / 2) for t in (step, step + 1)
        )
        product = self._multiply(state["mu_product"], now)
        return (
            following / (1 - product * following),
            (1 - now) / (1 - product),
            (1 - self._multiply(state["beta2_pow"], settings["beta2"])).rsqrt(),
            full_like(step, settings["epsilon"]),
        )


class RAdam(_Reweighted):
    """Rectified `Adam`, which shortens its steps until `v` rests on enough gradients.

    That takes the place of a warm-up. With Adam's averages `m` and `v`, step `t` is::

        limit = 2 / (1 - beta2) - 1
        n = limit - 2 * t * beta2 ** t / (1 - beta2 ** t)
        r = sqrt((n - 4) * (n - 2) * limit / ((limit - 4) * (limit - 2) * n))
        scale = r * sqrt(1 - beta2 ** t) / (sqrt(v) + epsilon) if n > 5 else 1
        weight -= lr * scale * m / (1 - beta1 ** t)
    """

    _state_names = "beta1_pow", "beta2_pow", "rho", "moment1", "moment2"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name, **own)

    def _advance(self, state: State, settings: Settings) -> tuple[Tensor, ...]:
        beta2 = float(dtype_of(state["rho"]).type(settings["beta2"]))  # as the power has it
        power1 = self._multiply(state["beta1_pow"], settings["beta1"])
        power2 = self._multiply(state["beta2_pow"], beta2)
        # This is t * beta2 ** t / (1 - beta2 ** t).
        lag = self._assign(state["rho"], (state["rho"] * (beta2 - power2) + power2) / (1 - power2))
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * lag  # of the plain average that is as steady as v
        is_steady = length > 5
        ratio = (length - 4) * (length - 2) * limit / (length * ((limit - 4) * (limit - 2)))
        return (
            is_steady.where((ratio * (1 - power2)).sqrt(), 1) / (1 - power1),
            zeros_like(lag),
            is_steady.astype(lag.dtype),
            is_steady.where(full_like(lag, settings["epsilon"]), 1),
        )
