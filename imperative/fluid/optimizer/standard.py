"""The optimizers whose rules today's Paddle has kept, with their old arguments."""

from imperative import optimizer as modern
from imperative.fluid.optimizer.base import Listed, Optimizer, Rate
from imperative.optimizer.optimizer import Clip, Decay


class SGD(Optimizer, modern.SGD):
    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        self._set_up(learning_rate, parameter_list, regularization, grad_clip)


class Momentum(Optimizer, modern.Momentum):
    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Listed = None,
        use_nesterov: bool = False,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"momentum": momentum, "use_nesterov": use_nesterov}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)


class Adam(Optimizer, modern.Adam):
    """Unlike today's, it adds epsilon before it corrects the second moment's bias."""

    _corrects_first = False

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)


class Adagrad(Optimizer, modern.Adagrad):
    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        own = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)


class RMSProp(Optimizer, modern.RMSProp):
    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)


class Adamax(Optimizer, modern.Adamax):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Listed = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        self._set_up(learning_rate, parameter_list, regularization, grad_clip, **own)
