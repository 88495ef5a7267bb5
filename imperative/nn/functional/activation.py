"""Activations that are made of other ops, and activations by name."""

import math
from collections.abc import Callable

from imperative.core.arguments import one_of, takes_dim
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, shape_of, size_of
from imperative.ops.arithmetic import as_float, promote, strong_multiply, whole
from imperative.ops.batch_norm import is_channels_last_format
from imperative.ops.classification import log_softmax, softmax
from imperative.ops.formulas import formula
from imperative.ops.joining import split_views
from imperative.ops.manipulation import with_shape
from imperative.ops.unary import Gelu, Leak, relu, sigmoid, tanh


@formula
def _leaky_relu(x: Tensor, negative_slope: float) -> Tensor:
    x, slope = promote(x, negative_slope)
    if not x.is_floating_point() or slope.ndim:
        return (x >= 0).where(x, strong_multiply(x, slope))
    return apply(Leak, x, x.detach(), slope, at_zero=True)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """As in Paddle, its slope at 0 is 1, whereas that of `prelu` is the weight."""
    return _leaky_relu(x, negative_slope)


@formula
def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    return apply(Leak, x, x.detach(), weight, at_zero=False)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` with a learned slope: one for all, for each channel or for each element."""
    shape, own = shape_of(x), shape_of(weight)
    axis = len(shape) - 1 if is_channels_last_format(data_format) else 1
    if size_of(weight) == 1:
        weight = with_shape(weight, ())
    elif len(shape) > 1 and own == (shape[axis],):
        weight = with_shape(weight, own + (1,) * (len(shape) - 1 - axis))
    elif own not in (shape[1:], (1, *shape[1:])):
        raise op_error(
            ValueError,
            f"weight {weight.shape} must have one slope, or one for each channel or element of "
            f"{x.shape}",
        )
    return _prelu(x, weight)


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """min(x, 0) and max(x, 0). At 0 the first has the whole slope, so that a function of the two
    has the derivatives of its left side there."""
    x = as_float(x)
    return strong_multiply(x, x <= 0), relu(x)


@formula
def _elu(x: Tensor, alpha: float, scale: float | None) -> Tensor:
    below, above = _parts(x)
    out = above + alpha * below.expm1()
    return out if scale is None else scale * out


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """x if it is positive, and otherwise `alpha * (exp(x) - 1)`."""
    return _elu(x, alpha, None)


def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Tensor:
    return _elu(x, alpha, scale)


@formula
def _tanh_gelu(x: Tensor) -> Tensor:
    x, slope = as_float(x), 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
    odds = strong_multiply(x, slope + slope * 0.044715 * strong_multiply(x, x))
    return strong_multiply(x, sigmoid(odds))


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """x times the normal distribution function at x, or an approximation of that by tanh."""
    if one_of(approximate, "approximate", (False, True, "none", "tanh")) in (True, "tanh"):
        return _tanh_gelu(x)
    return apply(Gelu, as_float(x))


def logistic_losses(x: Tensor) -> tuple[Tensor, Tensor]:
    """-log(sigmoid(x)) and -log(1 - sigmoid(x))."""
    below, above = _parts(x)
    rest = (below - above).exp().log1p()
    return rest - below, rest + above


@formula
def _log_sigmoid(x: Tensor) -> Tensor:
    below, above = _parts(x)
    return below - (below - above).exp().log1p()


def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    return _log_sigmoid(x)


@formula
def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    x = as_float(x)
    return (beta * x > threshold).where(x, log_sigmoid(-beta * x) / -beta)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or x where `beta * x` is over the threshold."""
    return _softplus(x, beta, threshold)


@formula
def _mish(x: Tensor) -> Tensor:
    power = as_float(x).clip(-800, 20).exp()  # beyond those, the gate is 0 or 1 in float64
    rise = power * (power + 2)
    return strong_multiply(x, rise / (rise + 2))


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """x * tanh(softplus(x))."""
    return _mish(x)


@formula
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return (x <= low).where(low, (x >= high).where(high, x))


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """x limited to [min, max], with no gradient at the bounds."""
    return _hardtanh(x, whole(min), whole(max))


@formula
def _hardsigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return 1 - relu(1 - relu(slope * as_float(x) + offset))


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """`slope * x + offset`, limited to [0, 1]."""
    return _hardsigmoid(x, slope, offset)


@formula
def _hardswish(x: Tensor) -> Tensor:
    return strong_multiply(x, hardsigmoid(x, 1 / 6))


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """x * relu6(x + 3) / 6."""
    return _hardswish(x)


@formula
def _gated(values: Tensor, gates: Tensor) -> Tensor:
    return strong_multiply(values, sigmoid(gates))


@takes_dim
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    return _gated(*split_views(x, 2, axis))


@formula
def _relu6(x: Tensor) -> Tensor:
    return (x >= 6).where(6, relu(x))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """x limited to [0, 6]."""
    return _relu6(x)


@formula
def _swish(x: Tensor) -> Tensor:
    return _gated(x, x)


@name_was_in_place_of("inplace")
def swish(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """x * sigmoid(x)."""
    if inplace:
        x.copy_(_swish(x.clone()))  # the gradient reads what is overwritten
        return x
    return _swish(x)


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
    "elu": elu,
    "selu": selu,
    "gelu": gelu,
    "silu": swish,
    "mish": mish,
    "softplus": softplus,
    "hardsigmoid": hardsigmoid,
    "hard_sigmoid": hardsigmoid,
    "hardswish": hardswish,
    "hard_swish": hardswish,
}


def activation_named(act: str | None) -> Callable[[Tensor], Tensor]:
    """What a layer's `act` argument stands for."""
    return _BY_NAME[one_of(act, "act", _BY_NAME)]
