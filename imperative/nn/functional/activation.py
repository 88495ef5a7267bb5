"""Activations that are made of other ops, and activations by name."""

from collections.abc import Callable

from imperative.core.arguments import one_of
from imperative.core.tensor import Tensor
from imperative.ops.classification import log_softmax, softmax
from imperative.ops.unary import relu, sigmoid, tanh


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    return (x > 0).where(x, x * negative_slope)


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """x limited to [0, 6]."""
    return (x >= 6).where(6, relu(x))


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    return x * sigmoid(x)


def _unchanged(x: Tensor) -> Tensor:
    return x


_BY_NAME: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: _unchanged,
    "relu": relu,
    "relu6": relu6,
    "swish": swish,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "leaky_relu": leaky_relu,
}


def activation_named(act: str | None) -> Callable[[Tensor], Tensor]:
    """What a layer's `act` argument stands for."""
    return _BY_NAME[one_of(act, "act", _BY_NAME)]
