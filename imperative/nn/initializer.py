"""Initial values for parameters.

Pass an initializer to a layer, as in `nn.Linear(2, 3, weight_attr=Constant(1.0))`, or call it on a
tensor to refill that in place. A matrix is `[fan_in, fan_out]`. For filters `[out, in, ...]`,
`fan_in` is `in` times the kernel's size, and `fan_out` is `out` times that.
"""

import contextlib
import math
from typing import Any

import numpy as np

from imperative.core.arguments import also_spelled, integer, number, one_of
from imperative.core.dtypes import NumpyDType, computed_in
from imperative.core.errors import not_offered
from imperative.core.modes import eagerly, modes
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.static_builder import in_static_mode, initializing, take_over
from imperative.ops import random
from imperative.ops.creation import full, to_tensor

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "Dirac",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]
__getattr__ = not_offered(__name__)


def _mean(value: Any) -> Any:
    """Published code has `Normal(layer.weight, std=0.02)`, never called, which Paddle lets pass."""
    return value if isinstance(value, Tensor) and value.size != 1 else number(value, "mean")


def _number(mean: Any) -> float:
    if isinstance(mean, Tensor):
        raise TypeError(
            f"mean must be a number, got a tensor of shape {mean.shape}. To fill a tensor, call "
            "the initializer on it."
        )
    return float(mean)


class Initializer:
    """The base of the initializers. Call one on a tensor to refill that in place.

    A subclass defines `forward(param, block=None)`, which fills `param` with `set_value`.
    """

    def __call__(self, param: Tensor, block: None = None) -> None:
        if getattr(param, "_deferred", None):  # an FC's weight, which has no shape to fill yet
            vars(param)["_deferred"] = self
            return
        with initializing(param) if in_static_mode() else contextlib.nullcontext():
            self.forward(param, block)

    def forward(self, param: Tensor, block: None = None) -> None:
        """Overwrite the values of `param`."""
        param.set_value(self._sample(shape_of(param), dtype_of(param)))

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(param, block=None)")


class Constant(Initializer):
    """Fills a parameter with `value`.

    >>> linear = nn.Linear(2, 1, weight_attr=nn.initializer.Constant(0.5))
    >>> linear.weight.tolist()
    [[0.5], [0.5]]
    >>> nn.initializer.Constant(1.0)(linear.bias)  # refills it in place
    >>> linear.bias.tolist()
    [1.0]
    """

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return full(shape, self._value, dtype)


class Assign(Initializer):
    """Fills a parameter with a copy of `value`: an array, list or tensor of the same shape.

    >>> nn.Linear(2, 1, weight_attr=nn.initializer.Assign([[1.0], [2.0]])).weight.tolist()
    [[1.0], [2.0]]
    """

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = np.array(value)

    def forward(self, param: Tensor, block: None = None) -> None:
        if not modes.follows_paddle or self._value.shape == shape_of(param):
            return super().forward(param, block)
        with initializing(param):  # in Paddle, the tensor takes the value's shape
            return take_over(param, self._sample(self._value.shape, dtype_of(param)))

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return to_tensor(self._value, dtype)


class Uniform(Initializer):
    """Draws each element uniformly from `low` to `high`.

    >>> weight = nn.Linear(10, 10, weight_attr=nn.initializer.Uniform(-0.5, 0.5)).weight
    >>> weight.abs().max().item() <= 0.5
    True
    """

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self._low = number(low, "low")
        self._high = number(high, "high", low=self._low)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return random.uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Draws each element from a normal distribution with this `mean` and standard deviation.

    >>> weight = nn.Linear(100, 100, weight_attr=nn.initializer.Normal(std=0.02)).weight
    >>> round(weight.std().item(), 2)
    0.02
    """

    @also_spelled(loc="mean", scale="std")
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = _mean(mean), number(std, "std", low=0)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        mean = _number(self._mean)
        return random.draw(random.Normal, shape, dtype, mean=mean, std=self._std)


class TruncatedNormal(Initializer):
    """Draws each element from a normal distribution, restricted to the range from `a` to `b`.

    The bounds are plain values, not multiples of `std`. With `std=0.02`, pass `a=-0.04, b=0.04` to
    cut at two standard deviations.

    >>> start = nn.initializer.TruncatedNormal(std=1.0, a=-0.5, b=0.5)
    >>> nn.Linear(10, 10, weight_attr=start).weight.abs().max().item() <= 0.5
    True
    """

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        self._mean, self._std = _mean(mean), number(std, "std", low=0)
        self._bounds = number(a, "a"), number(b, "b", low=a)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        (low, high), op, mean = self._bounds, random.TruncatedNormal, _number(self._mean)
        if self._std == 0:
            return full(shape, min(max(mean, low), high), dtype)
        return random.draw(op, shape, dtype, mean=mean, std=self._std, low=low, high=high)


def fans_of(shape: Shape) -> tuple[int, int]:
    """Inputs and outputs per unit. Matrices are [in, out], and filters [out, in, ...]."""
    if len(shape) > 2:
        return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    return (shape[0], shape[-1]) if shape else (1, 1)


def _with_std(is_uniform: bool, std: float, shape: Shape, dtype: NumpyDType) -> Tensor:
    limit = math.sqrt(3) * std
    return (Uniform(-limit, limit) if is_uniform else Normal(0, std))._sample(shape, dtype)  # noqa: SLF001


class XavierNormal(Initializer):
    """Glorot initialization: normal, with `std = gain * sqrt(2 / (fan_in + fan_out))`.

    Unless they are given, the fans are the sizes of a matrix `[in, out]`, or for filters
    `[out, in, ...]` those two sizes times the kernel's.

    >>> weight = nn.Linear(100, 100, weight_attr=nn.initializer.XavierNormal()).weight
    >>> round(weight.std().item(), 2)
    0.1
    """

    _is_uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._given, self._gain = (fan_in, fan_out), number(gain, "gain", low=0)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        fans = zip(fans_of(shape), self._given, strict=True)
        total = sum(own if given is None else given for own, given in fans)
        return _with_std(self._is_uniform, self._gain * math.sqrt(2 / (total or 1)), shape, dtype)


class XavierUniform(XavierNormal):
    """Glorot initialization: uniform within `gain * sqrt(6 / (fan_in + fan_out))` of 0.

    It is the default for most weights. Unless they are given, the fans are the sizes of a matrix
    `[in, out]`, or for filters `[out, in, ...]` those two sizes times the kernel's.

    >>> weight = nn.Linear(16, 8, weight_attr=nn.initializer.XavierUniform()).weight
    >>> weight.abs().max().item() <= 0.5  # sqrt(6 / 24)
    True
    """

    _is_uniform = True


class KaimingNormal(Initializer):
    """He initialization, for ReLU networks: normal, with `std = gain / sqrt(fan)`.

    Args:
        fan_in: Overrides the fan, which is otherwise the first size of a matrix `[in, out]`, or for
            filters `[out, in, ...]` the size of one filter.
        negative_slope: The slope below 0, if the nonlinearity is `"leaky_relu"`.
        nonlinearity: Sets the gain, as in `calculate_gain`. For `"relu"` it is `sqrt(2)`.
        mode: `"fan_in"` preserves the variance of the activations, and `"fan_out"` that of the
            gradients.

    >>> weight = nn.Linear(200, 50, weight_attr=nn.initializer.KaimingNormal()).weight
    >>> round(weight.std().item(), 2)  # sqrt(2 / 200)
    0.1
    """

    _is_uniform = False

    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        self._fan, self._gain = fan_in, calculate_gain(nonlinearity, negative_slope)
        self._by_outputs = one_of(mode, "mode", ("fan_in", "fan_out")) == "fan_out"
        if self._by_outputs and fan_in is not None:
            raise ValueError(f"fan_in={fan_in} has no meaning with mode='fan_out'; leave one out")

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        fan = fans_of(shape)[self._by_outputs] if self._fan is None else self._fan
        return _with_std(self._is_uniform, self._gain / math.sqrt(fan or 1), shape, dtype)


class KaimingUniform(KaimingNormal):
    """He initialization, for ReLU networks: uniform within `gain * sqrt(3 / fan)` of 0.

    By default the gain is `sqrt(2)`, and the fan is the number of inputs to each unit. The
    arguments are those of `KaimingNormal`.

    >>> weight = nn.Linear(24, 8, weight_attr=nn.initializer.KaimingUniform()).weight
    >>> weight.abs().max().item() <= 0.5  # sqrt(6 / 24)
    True
    """

    _is_uniform = True


class Orthogonal(Initializer):
    """Draws a random orthogonal matrix, times `gain`. Axes after the first count as one.

    The rows are orthonormal, or the columns if there are fewer of those.
    """

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = number(gain, "gain")

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least 2 axes, got {list(shape)}")
        sides = shape[0], math.prod(shape[1:])
        drawn = eagerly(lambda: random.randn([max(sides), min(sides)]).numpy())
        q, r = np.linalg.qr(drawn.astype(computed_in(drawn.dtype)))
        q = self._gain * q * np.sign(np.diag(r))  # the signs make it uniform
        return to_tensor((q if q.shape == sides else q.T).reshape(shape), dtype)


class Dirac(Initializer):
    """Filters that copy each input channel of a group to its output channel of the same number."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        self._groups = integer(groups, "groups", minimum=1)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        if len(shape) not in (3, 4, 5) or shape[0] % self._groups:
            raise ValueError(
                f"Dirac needs filters of 3 to 5 axes, whose number is a multiple of "
                f"groups={self._groups}; got {list(shape)}"
            )
        filters = np.zeros(shape)
        centre: list[Any] = [size // 2 for size in shape[2:]]
        identity = np.eye(shape[0] // self._groups, shape[1])
        filters[..., *centre] = np.tile(identity, (self._groups, 1))
        return to_tensor(filters, dtype)


class Bilinear(Initializer):
    """Filters with which a transposed convolution enlarges an image by bilinear interpolation.

    For a factor f, give it one group for each channel, a stride of f, a kernel of `2 * f - f % 2`
    and a padding of `f // 2`.
    """

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs square filters with 4 axes, got {list(shape)}")
        size = shape[3]
        ramp = 1 - abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
        return to_tensor(np.broadcast_to(np.outer(ramp, ramp), shape), dtype)


_global: dict[bool, Initializer | None] = {}  # by whether it is for biases


def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Have later parameters use these in place of their layers' defaults. None undoes it.

    An initializer in a `ParamAttr` still comes first.
    """
    for given in weight_init, bias_init:
        if not isinstance(given, Initializer | None):
            raise TypeError(f"expected an initializer from nn.initializer or None, got {given!r}")
    _global.update({False: weight_init, True: bias_init})


def global_initializer(is_bias: bool) -> Initializer | None:
    return _global.get(bool(is_bias))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for a weight's standard deviation that makes up for the activation after it.

    It is `sqrt(2)` for `"relu"`, `sqrt(2 / (1 + param ** 2))` for `"leaky_relu"` with the slope
    `param` (by default 0.01), 5/3 for `"tanh"`, 3/4 for `"selu"`, and 1 for `"sigmoid"`, `"linear"`
    and convolutions such as `"conv2d"`.
    """
    slope = 0.01 if param is None else number(param, "param")
    convolutions = [f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
    gains = dict.fromkeys(["linear", "sigmoid", *convolutions], 1.0)
    gains |= {"tanh": 5 / 3, "selu": 3 / 4, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    return gains[one_of(nonlinearity, "nonlinearity", gains)]
