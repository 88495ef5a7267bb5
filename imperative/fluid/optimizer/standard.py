"""The optimizers that today's API also has, with their old arguments."""

from imperative import optimizer as modern
from imperative.fluid.optimizer.base import Listed, Optimizer, Rate
from imperative.optimizer.optimizer import Clip, Decay


class SGD(Optimizer, modern.SGD):
    """Stochastic gradient descent: `weight -= lr * grad`. `Optimizer` describes the arguments."""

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
    """Stochastic gradient descent with momentum.

    Each step is::

        velocity = momentum * velocity + grad
        weight -= lr * velocity

    With `use_nesterov`, it steps by `lr * (grad + momentum * velocity)` instead. `Optimizer`
    describes the other arguments.
    """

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
    """Adam: gradient descent in which each element's step is scaled by its recent gradients.

    Unlike today's `Adam`, it adds `epsilon` before it corrects the bias of `v`. Step `t` is::

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad ** 2
        weight -= lr * sqrt(1 - beta2 ** t) / (1 - beta1 ** t) * m / (sqrt(v) + epsilon)

    `lazy_mode` leaves alone the rows of an `is_sparse` embedding whose gradient is zero.
    `Optimizer` describes the other arguments.
    """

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
    """Adagrad: divides each gradient by the root of the sum of its squares so far.

    The sum starts at `initial_accumulator_value`, and each step is::

        v += grad ** 2
        weight -= lr * grad / (sqrt(v) + epsilon)
    """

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
    """RMSProp: divides each gradient by the root of a moving average of its square.

    Each step is::

        v = rho * v + (1 - rho) * grad ** 2
        velocity = momentum * velocity + lr * grad / sqrt(v + epsilon)
        weight -= velocity

    With `centered`, the square of the gradient's own moving average is subtracted from `v` under
    the root.
    """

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
    """A form of `Adam` that divides by a decaying maximum of the gradient's size.

    Step `t` is::

        m = beta1 * m + (1 - beta1) * grad
        u = max(beta2 * u + epsilon, abs(grad))
        weight -= lr * m / (1 - beta1 ** t) / u
    """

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
