"""The update rules. `use_lowprecision_moment` and `use_multi_tensor` only save memory or time in
Paddle, and change nothing here."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import number
from imperative.core.dispatch import apply
from imperative.core.tensor import Tensor
from imperative.ops import optimizers
from imperative.ops.creation import full, zeros_like
from imperative.ops.indexing import Assign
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
from imperative.regularizer import L2Decay


class SGD(Optimizer):
    """Stochastic gradient descent: `weight -= lr * grad`.

    Args:
        learning_rate: A number, or a schedule from `optimizer.lr`.
        parameters: The tensors to train, or groups of them, as in `Optimizer`.
        weight_decay: A number `c`, which adds `c * weight` to each gradient, or a regularizer.
        grad_clip: Clips the gradients first, as `nn.ClipGradByGlobalNorm` does.
        multi_precision: Keep float32 master copies of half-precision parameters.

    >>> w = to_tensor([1.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.SGD(learning_rate=0.25, parameters=[w])
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5]
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay=weight_decay, grad_clip=grad_clip)
        self._multi_precision = multi_precision

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        self._run(optimizers.Sgd, batch, l2=l2)


class Momentum(Optimizer):
    """Stochastic gradient descent with momentum.

    The velocity starts at 0, and each step is::

        velocity = momentum * velocity + grad
        weight -= lr * velocity

    Args:
        learning_rate: A number, or a schedule from `optimizer.lr`.
        parameters: The tensors to train, or groups of them, as in `Optimizer`.
        use_nesterov: Step by `lr * (grad + momentum * velocity)` instead.
        weight_decay: A number `c`, which adds `c * weight` to each gradient, or a regularizer.
        grad_clip: Clips the gradients first, as `nn.ClipGradByGlobalNorm` does.
        multi_precision: Keep float32 master copies of half-precision parameters.
        rescale_grad: A factor on each gradient, after clipping and before the decay.

    >>> w = to_tensor([0.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.Momentum(1.0, momentum=0.5, parameters=[w])
    >>> for _ in range(2):
    ...     w.sum().backward()
    ...     optimizer.step()
    ...     optimizer.clear_grad()
    >>> w.tolist()  # steps of 1 and 1.5
    [-2.5]
    """

    _state_names = ("velocity",)
    _momentum, _use_nesterov = Setting("momentum"), Setting("use_nesterov")
    _rescale_grad = Setting("rescale_grad")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            momentum=momentum,
            use_nesterov=use_nesterov,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            rescale_grad=rescale_grad,
        )
        self._multi_precision = multi_precision

    @property
    def _regularization_coeff(self) -> float:
        return self.regularization.coeff if isinstance(self.regularization, L2Decay) else 0.0

    @_regularization_coeff.setter
    def _regularization_coeff(self, coeff: float) -> None:
        self.regularization = coeff

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        settings["momentum"] = number(settings["momentum"], "momentum", low=0)
        settings["rescale_grad"] = number(settings["rescale_grad"], "rescale_grad")

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return {"velocity": zeros_like(parameter)}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        rows = [(p, self._state_of(p)["velocity"], grad, rate) for p, grad, rate in batch]
        how = {"momentum": settings["momentum"], "nesterov": bool(settings["use_nesterov"])}
        self._run(optimizers.Momentum, rows, l2=l2, **how)


class MomentOptimizer(Optimizer):
    """The base of those that keep moving averages, at the rates `beta1` and `beta2`."""

    _beta1, _beta2, _epsilon = Setting("beta1"), Setting("beta2"), Setting("epsilon")

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        settings["epsilon"] = number(settings["epsilon"], "epsilon", low=0)
        for name in "beta1", "beta2":
            settings[name] = number(settings[name], name, low=0)
            if settings[name] > 1 - 1e-7:  # any closer rounds to 1 in float32
                raise ValueError(f"{name} must be less than 1, got {settings[name]}")


class Adam(MomentOptimizer):
    """Adam: gradient descent in which each element's step is scaled by its recent gradients.

    The averages `m` and `v` start at 0, and step `t` is::

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad ** 2
        weight -= lr * (m / (1 - beta1 ** t)) / (sqrt(v / (1 - beta2 ** t)) + epsilon)

    Args:
        learning_rate: A number, or a schedule from `optimizer.lr`.
        parameters: The tensors to train, or groups of them, as in `Optimizer`.
        weight_decay: A number `c`, which adds `c * weight` to each gradient, or a regularizer. For
            decay that bypasses the averages, use `AdamW`.
        grad_clip: Clips the gradients first, as `nn.ClipGradByGlobalNorm` does.
        lazy_mode: Leave alone the rows of a sparse `Embedding` that have no gradient.
        multi_precision: Keep float32 master copies of half-precision parameters.
        amsgrad: Divide by the largest `v` so far.

    >>> w = to_tensor([1.0, 1.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.Adam(learning_rate=0.1, parameters=[w])
    >>> (w * to_tensor([50.0, -0.5])).sum().backward()
    >>> optimizer.step()
    >>> [round(x, 3) for x in w.tolist()]  # the first step is lr, whatever the gradient's size
    [0.9, 1.1]
    """

    _state_names = "moment1", "moment2", "moment2_max", "beta1_pow_acc", "beta2_pow_acc"
    _corrects_first, _lazy_mode = True, False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            amsgrad=amsgrad,
        )
        self._lazy_mode = lazy_mode
        self._multi_precision = multi_precision

    def _configuration(self) -> list[Any]:
        return [*super()._configuration(), self._lazy_mode]

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        moments = self._state_names[: 3 if settings["amsgrad"] else 2]
        state = {name: zeros_like(parameter) for name in moments}
        for beta in "beta1", "beta2":
            state[f"{beta}_pow_acc"] = full([1], settings[beta], parameter.dtype)
        return state

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        names = self._state_names
        rows: list[Any] = [
            (p, *map(self._state_of(p).get, names), grad, rate) for p, grad, rate in batch
        ]
        before: list[Any] = [
            (x, x.clone(), grad)
            for *own, _, _, grad, _ in (rows if self._lazy_mode and not l2 else ())
            for x in (*own, self._master_of(own[0]))
            if x is not None and getattr(own[0], "_is_sparse", False)
        ]
        self._run(
            optimizers.Adam,
            rows,
            l2=l2,
            decay=settings.get("decoupled_decay", 0.0),
            beta1=settings["beta1"],
            beta2=settings["beta2"],
            epsilon=settings["epsilon"],
            corrects_first=self._corrects_first,
        )
        for tensor, old, grad in before:
            apply(Assign, tensor, (grad != 0).any(1, keepdim=True).where(tensor, old))


class AdamW(Adam):
    """Adam with decoupled weight decay, the usual choice for transformers.

    Each step multiplies the weight by `1 - lr * weight_decay`, and then takes the step of `Adam`,
    whose other arguments it shares.

    Args:
        learning_rate: A number, or a schedule from `optimizer.lr`.
        parameters: The tensors to train, or groups of them, as in `Optimizer`.
        lr_ratio: A function from a parameter to a factor on its learning rate.
        apply_decay_param_fun: A function that says whether a parameter decays. It is given the
            parameter's own `name`, such as `"linear_0.b_0"`, not its key in `state_dict`.

    >>> w = to_tensor([1.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.AdamW(0.1, parameters=[w], weight_decay=0.5)
    >>> w.sum().backward()
    >>> optimizer.step()
    >>> round(w.item(), 3)  # 1 * (1 - 0.1 * 0.5) - 0.1
    0.85
    """

    _weight_decay = Setting("weight_decay", "decoupled_decay")
    regularization: Any = property(lambda self: None, doc="None, since the decay is decoupled.")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if callable(use_lowprecision_moment):  # Paddle 2 had `lr_ratio` in this place
            raise TypeError(
                "use_lowprecision_moment must be True or False; pass lr_ratio by keyword"
            )
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            weight_decay,
            grad_clip,
            lazy_mode,
            multi_precision,
            amsgrad=amsgrad,
        )
        self._lr_ratio, self._decays = lr_ratio, apply_decay_param_fun

    @property
    def _apply_decay_param_fun(self) -> Callable[[str], bool] | None:
        return self._decays

    @_apply_decay_param_fun.setter
    def _apply_decay_param_fun(self, decays: Callable[[str], bool] | None) -> None:
        self._decays = decays

    def _configuration(self) -> list[Any]:
        ratio, decays = self._lr_ratio, self._decays
        answers = [(ratio and ratio(p), decays and decays(p.name)) for p in self._with_state()]
        return [*super()._configuration(), answers]

    def _check(self, settings: Settings) -> None:
        settings["decoupled_decay"] = number(settings["weight_decay"], "weight_decay")
        settings["weight_decay"] = None
        super()._check(settings)

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        if self._lr_ratio is not None:
            times = functools.cache(operator.mul)
            batch = [(p, grad, times(rate, self._lr_ratio(p))) for p, grad, rate in batch]
        if self._decays is not None:
            exempt = {p for p, _, _ in batch if not self._decays(p.name)}
            undecayed = {**settings, "decoupled_decay": 0.0}
            super()._update([row for row in batch if row[0] in exempt], l2, undecayed)
            batch = [row for row in batch if row[0] not in exempt]
        super()._update(batch, l2, settings)
