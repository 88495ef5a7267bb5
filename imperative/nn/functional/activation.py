"""Activations that are made of other ops, and activations by name."""

import math
import sys
from collections.abc import Callable

from imperative.core.arguments import axis_of, integer, number, one_of
from imperative.core.dispatch import apply, train_or_test
from imperative.core.dtypes import finfo
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.ops.arithmetic import as_float, promote, strong_multiply, whole
from imperative.ops.batch_norm import is_channels_last_format
from imperative.ops.classification import softmax
from imperative.ops.complex import real_float
from imperative.ops.creation import on_device_of
from imperative.ops.formulas import formula
from imperative.ops.gathering import coordinates
from imperative.ops.joining import split_views
from imperative.ops.manipulation import with_shape
from imperative.ops.promotion import in_float32
from imperative.ops.random import rand, uniform
from imperative.ops.unary import Gelu, Leak, relu, sigmoid, tanh

__all__ = [
    "celu", "elu", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "leaky_relu", "log_sigmoid", "maxout", "mish", "prelu", "relu6", "rrelu", "selu",
    "softplus", "softshrink", "softsign", "swiglu", "swish", "tanhshrink", "thresholded_relu",
]  # fmt: skip


@formula
def _leaky_relu(x: Tensor, negative_slope: float | Tensor) -> Tensor:
    x, slope = promote(x, negative_slope)
    if not x.is_floating_point() or slope.ndim:
        return (x >= 0).where(x, strong_multiply(x, slope))
    return apply(Leak, x, x.detach(), slope, at_zero=True)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """Leaky ReLU: `x` where it is positive, and `negative_slope * x` elsewhere.

    As in Paddle, its gradient at 0 is 1, whereas that of `prelu` is the weight.

    >>> F.leaky_relu(to_tensor([-2.0, 3.0]), 0.25).tolist()
    [-0.5, 3.0]
    """
    return _leaky_relu(x, negative_slope)


@formula
def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    return apply(Leak, x, x.detach(), weight, at_zero=False)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Parametric ReLU: `x` where it is positive, and `weight * x` elsewhere.

    For `x` of `[N, C, ...]`, `weight` is `[1]`, `[C]`, or the shape of one sample. With
    `data_format="NHWC"`, the channels are on the last axis.
    """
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


def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    name: str | None = None,
) -> Tensor:
    """`leaky_relu` with a random slope for each element, uniform from `lower` to `upper`.

    When not training, the slope is the mean of the two.
    """
    x, lower = as_float(x), number(lower, "lower", 0, 1)
    upper = number(upper, "upper", lower, 1)

    def random() -> Tensor:
        with on_device_of(x):
            return _leaky_relu(x, uniform(shape_of(x), dtype_of(x), lower, upper))

    def steady() -> Tensor:
        return _leaky_relu(x, (lower + upper) / 2)

    return train_or_test(x, random, steady) if training else steady()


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
    """Exponential linear unit: `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _elu(x, alpha, None)


def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Tensor:
    """`scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1."""
    return _elu(x, alpha, scale)


@formula
def _celu(x: Tensor, alpha: float) -> Tensor:
    below, above = _parts(x)
    return above + alpha * (below / alpha).expm1()


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """An ELU with no kink: `x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""
    if not number(alpha, "alpha"):
        raise op_error(ValueError, "alpha must not be 0; relu is the limit there")
    return _celu(x, alpha)


@formula
def _tanh_gelu(x: Tensor) -> Tensor:
    x, slope = as_float(x), 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 * u)
    odds = strong_multiply(x, slope + slope * 0.044715 * strong_multiply(x, x))
    return strong_multiply(x, sigmoid(odds))


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2` for each element.

    With `approximate=True` or `"tanh"`, it is
    `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2`, as in GPT-2.

    >>> [round(y, 3) for y in F.gelu(to_tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.159, 0.0, 0.841]
    """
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
    """`log(sigmoid(x))` for each element, computed without underflow."""
    return _log_sigmoid(x)


@formula
def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    x = as_float(x)
    return (beta * x > threshold).where(x, log_sigmoid(-beta * x) / -beta)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """A smooth ReLU: `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""
    return _softplus(x, beta, threshold)


@formula
def _mish(x: Tensor) -> Tensor:
    power = as_float(x).clip(-800, 20).exp()  # beyond those, the gate is 0 or 1 in float64
    rise = power * (power + 2)
    return strong_multiply(x, rise / (rise + 2))


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))` for each element."""
    return _mish(x)


@formula
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return (x <= low).where(low, (x >= high).where(high, x))


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """Limit each element to the range from `min` to `max`. The gradient at the bounds is 0."""
    return _hardtanh(x, whole(min), whole(max))


@formula
def _hardsigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return 1 - relu(1 - relu(slope * as_float(x) + offset))


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """A piecewise linear sigmoid: `clip(slope * x + offset, 0, 1)` for each element.

    >>> F.hardsigmoid(to_tensor([-4.0, 1.0, 4.0]), slope=0.25).tolist()
    [0.0, 0.75, 1.0]
    """
    return _hardsigmoid(x, slope, offset)


@formula
def _hardswish(x: Tensor) -> Tensor:
    return strong_multiply(x, hardsigmoid(x, 1 / 6))


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """A cheap form of `swish`, from MobileNetV3: `x * relu6(x + 3) / 6` for each element."""
    return _hardswish(x)


@formula
def _gated(values: Tensor, gates: Tensor) -> Tensor:
    return strong_multiply(values, sigmoid(gates))


def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """Gated linear unit: split `x` into halves `a` and `b` along `axis`, and give `a * sigmoid(b)`.

    The size of `axis` must be even, and is halved in the result.

    >>> F.glu(to_tensor([[2.0, 0.0]])).tolist()
    [[1.0]]
    """
    return _gated(*split_views(x, 2, axis))


@formula
def _relu6(x: Tensor) -> Tensor:
    return (x >= 6).where(6, relu(x))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """ReLU with an upper limit: `min(max(x, 0), 6)` for each element."""
    return _relu6(x)


@formula
def _swish(x: Tensor) -> Tensor:
    return _gated(x, x)


@name_was_in_place_of("inplace")
def swish(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """Sigmoid linear unit, or SiLU: `x * sigmoid(x)`. With `inplace`, the result overwrites `x`."""
    if inplace:
        x.copy_(_swish(x.clone()))  # the gradient reads what is overwritten
        return x
    return _swish(x)


@formula
def _swiglu(gates: Tensor, values: Tensor) -> Tensor:
    return strong_multiply(_swish(gates), values)


@broadcasts_plainly
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of the last axis of `x`.

    >>> F.swiglu(paddle.to_tensor([30.0, 0.0, 2.0, 5.0])).tolist()
    [60.0, 0.0]
    """
    return _swiglu(*split_views(x, 2, -1)) if y is None else _swiglu(x, y)


@formula
def _hardshrink(x: Tensor, threshold: float) -> Tensor:
    return (x.abs() < threshold).where(0, x)


def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """0 where `abs(x) < threshold`, and `x` elsewhere."""
    return _hardshrink(real_float(x), number(threshold, "threshold"))


@formula
def _softshrink(x: Tensor, threshold: float) -> Tensor:
    return (x.abs() <= threshold).where(0, x - threshold * x.detach().sign())


def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Move each element towards 0 by `threshold`, but not past 0.

    >>> F.softshrink(paddle.to_tensor([-2.0, 0.25, 1.0])).tolist()
    [-1.5, 0.0, 0.5]
    """
    return _softshrink(real_float(x), number(threshold, "threshold", low=0))


@formula
def _tanhshrink(x: Tensor) -> Tensor:
    return x - tanh(x)


def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """`x - tanh(x)` for each element."""
    return _tanhshrink(as_float(x))


@formula
def _softsign(x: Tensor) -> Tensor:
    x = x.clip(-1e18, 1e18)  # beyond those, the result is -1 or 1 in float64
    return x / (1 + x.abs())


def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))` for each element."""
    return _softsign(as_float(x))


@formula
def _thresholded_relu(x: Tensor, threshold: float, value: float) -> Tensor:
    return (x <= threshold).where(value, x)


def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`x` where `x > threshold`, and `value` elsewhere."""
    return _thresholded_relu(as_float(x), number(threshold, "threshold"), number(value, "value"))


def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The maximum of every `groups` adjacent channels on `axis`, which shrinks by that factor.

    >>> F.maxout(paddle.to_tensor([[1, 4, 3, 2]]), 2).tolist()
    [[4, 3]]
    """
    shape, count = shape_of(x), integer(groups, "groups", minimum=1)
    axis = axis_of(axis, len(shape))
    if not shape or shape[axis] % count:
        raise op_error(ValueError, f"groups={count} must divide axis {axis} of {x.shape}")
    runs = with_shape(x, (*shape[:axis], shape[axis] // count, count, *shape[axis + 1 :]))
    return runs.max(axis + 1)


@formula
def _perturbed(logits: Tensor, fractions: Tensor, temperature: float) -> Tensor:
    waits = -fractions.clip(float(finfo(dtype_of(fractions)).tiny)).log()
    return (logits - waits.log()) / temperature


@in_float32
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A differentiable draw of a class from logits: `softmax((x + Gumbel noise) / temperature)`.

    With `hard` the result is one-hot, and still has the gradient of the softmax.
    """
    if not number(temperature, "temperature") > 0:
        raise op_error(ValueError, f"temperature must be positive, got {temperature}")
    x, shape, axis = as_float(x), shape_of(x), axis_of(axis, x.ndim)
    with on_device_of(x):
        scores = _perturbed(x, rand(shape, dtype_of(x)), float(temperature))
    soft = softmax(scores, axis)
    if not (hard and shape):
        return soft
    is_drawn = coordinates(x, shape[axis], axis, len(shape)) == scores.argmax(axis, keepdim=True)
    return is_drawn.astype(dtype_of(x)) + (soft - soft.detach())


def _unchanged(x: Tensor) -> Tensor:
    return x


_NAMES = (
    None, "relu", "relu6", "swish", "sigmoid", "tanh", "softmax", "log_softmax", "leaky_relu",
    "elu", "selu", "celu", "softsign", "gelu", "silu", "mish", "softplus", "hardsigmoid",
    "hard_sigmoid", "hardswish", "hard_swish",
)  # fmt: skip


def activation_named(act: str | None) -> Callable[[Tensor], Tensor]:
    """What a layer's `act` argument stands for: the public function, which can be pickled."""
    name = one_of(act, "act", _NAMES)
    if name is None:
        return _unchanged
    functional = sys.modules["imperative.nn.functional"]
    return getattr(functional, name.replace("hard_", "hard"))  # type: ignore[no-any-return]
