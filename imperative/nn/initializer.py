"""Initial values for parameters. Pass one to a layer, or call it on a tensor to refill that."""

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
    """A subclass defines `forward(param, block=None)`, which fills `param` with `set_value`."""

    def __call__(self, param: Tensor, block: None = None) -> None:
        if getattr(param, "_deferred", None):  # an FC's weight, which has no shape to fill yet
            vars(param)["_deferred"] = self
            return
        with initializing(param) if in_static_mode() else contextlib.nullcontext():
            self.forward(param, block)

    def forward(self, param: Tensor, block: None = None) -> None:
        param.set_value(self._sample(shape_of(param), dtype_of(param)))

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define forward(param, block=None)")


class Constant(Initializer):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return full(shape, self._value, dtype)


class Assign(Initializer):
    """A copy of an array, list or tensor."""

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
    """Values drawn uniformly from `low` to `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self._low = number(low, "low")
        self._high = number(high, "high", low=self._low)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        return random.uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Values drawn from a normal distribution with this `mean` and standard deviation."""

    @also_spelled(loc="mean", scale="std")
    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = _mean(mean), number(std, "std", low=0)

    def _sample(self, shape: Shape, dtype: NumpyDType) -> Tensor:
        mean = _number(self._mean)
        return random.draw(random.Normal, shape, dtype, mean=mean, std=self._std)


class TruncatedNormal(Initializer):
    """Normal values that lie between `a` and `b`, which are not scaled by `std`."""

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
    """Normal, with variance `gain ** 2 * 2 / (fan_in + fan_out)`."""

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
    """Uniform, with variance `gain ** 2 * 2 / (fan_in + fan_out)`."""

    _is_uniform = True


class KaimingNormal(Initializer):
    """Normal, with variance `calculate_gain(nonlinearity, negative_slope) ** 2 / fan`."""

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
    """Uniform, with variance `calculate_gain(nonlinearity, negative_slope) ** 2 / fan`."""

    _is_uniform = True


class Orthogonal(Initializer):
    """Orthonormal rows along the first axis, or columns if those are fewer, times `gain`."""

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
    """The scale that keeps variance steady through an activation. `param` is a leaky slope."""
    slope = 0.01 if param is None else number(param, "param")
    convolutions = [f"conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")]
    gains = dict.fromkeys(["linear", "sigmoid", *convolutions], 1.0)
    gains |= {"tanh": 5 / 3, "selu": 3 / 4, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    return gains[one_of(nonlinearity, "nonlinearity", gains)]
