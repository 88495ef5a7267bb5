"""Activations as layers."""

from typing import Any

from imperative.core.arguments import integer
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.nn.functional import activation
from imperative.nn.initializer import Constant
from imperative.nn.layer.function import FunctionLayer, RandomLayer
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import AttrLike, as_attr

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]  # fmt: skip


class ReLU(Layer):
    """Rectified linear unit: `max(x, 0)` for each element of a tensor of any shape.

    With `inplace=True`, the result overwrites the input.

    >>> nn.ReLU()(to_tensor([-1.0, 0.0, 2.0])).tolist()
    [0.0, 0.0, 2.0]
    """

    inplace = False

    def __init__(self, name: str | None = None, *, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return x.copy_(F.relu(x)) if self.inplace else F.relu(x)


class LeakyReLU(Layer):
    """Leaky ReLU: `x` where it is positive, and `negative_slope * x` elsewhere.

    >>> nn.LeakyReLU(0.25)(to_tensor([-2.0, 3.0])).tolist()
    [-0.5, 3.0]
    """

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class Sigmoid(Layer):
    """The logistic function, `1 / (1 + exp(-x))`, which maps each element to between 0 and 1.

    >>> [round(y, 3) for y in nn.Sigmoid()(to_tensor([-2.0, 0.0, 2.0])).tolist()]
    [0.119, 0.5, 0.881]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class Tanh(Layer):
    """The hyperbolic tangent, which maps each element to between -1 and 1.

    >>> [round(y, 3) for y in nn.Tanh()(to_tensor([-1.0, 0.0, 10.0])).tolist()]
    [-0.762, 0.0, 1.0]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class Softmax(Layer):
    """Turns scores into probabilities along `axis`: `exp(x) / sum(exp(x))`.

    The output has the shape of the input. Do not put it before `CrossEntropyLoss`, which applies a
    softmax itself.

    >>> nn.Softmax()(to_tensor([[3.0, 3.0], [0.0, float("-inf")]])).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class Softmax2D(Layer):
    """`Softmax` over the channels of images `[N, C, H, W]`, or of one image `[C, H, W]`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D: the input must have 3 or 4 axes, got {x.shape}")
        return F.softmax(x, -3)


class LogSoftmax(Layer):
    """Log-probabilities along `axis`: `x - log(sum(exp(x)))`, computed without overflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class PReLU(Layer):
    """Parametric ReLU: `x` where it is positive, and a learned slope times `x` elsewhere.

    The input is `[N, C, ...]`, and the output has the same shape. As in Paddle, the slopes are the
    parameter `_weight`, of shape `[num_parameters]`.

    Args:
        num_parameters: 1 for a shared slope, or `C` for a slope for each channel.
        init: The value at which the slopes start.
        data_format: `"NCHW"` if the channels are on axis 1, or `"NHWC"` if they are last.

    >>> nn.PReLU(init=0.25)(to_tensor([[-4.0, 4.0]])).tolist()
    [[-1.0, 4.0]]
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [integer(num_parameters, "num_parameters", minimum=1)]
        self._data_format = data_format
        self._weight = self.create_parameter(
            shape, as_attr(weight_attr), default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        return f"num_parameters={self._weight.size}"


class ReLU6(FunctionLayer, function=F.relu6):
    """ReLU with an upper limit: `min(max(x, 0), 6)` for each element.

    >>> nn.ReLU6()(to_tensor([-1.0, 3.0, 8.0])).tolist()
    [0.0, 3.0, 6.0]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Swish(FunctionLayer, function=F.swish):
    """`x * sigmoid(x)` for each element. It is the same function as `Silu`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Silu(FunctionLayer, function=F.swish):
    """Sigmoid linear unit: `x * sigmoid(x)`. With `inplace`, the result overwrites the input."""

    inplace = False

    @name_was_in_place_of("inplace")
    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__()
        self.inplace = inplace

    def _settings(self) -> dict[str, Any]:
        return {"inplace": True} if self.inplace else {}


class ELU(FunctionLayer, function=F.elu):
    """Exponential linear unit: `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class SELU(FunctionLayer, function=F.selu):
    """Scaled ELU: `scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1."""

    @name_was_in_place_of("scale")
    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)


class GELU(FunctionLayer, function=F.gelu):
    """Gaussian error linear unit: `x * (1 + erf(x / sqrt(2))) / 2` for each element.

    With `approximate=True` or `"tanh"`, it is
    `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2`, as in GPT-2.

    >>> [round(y, 3) for y in nn.GELU()(to_tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.159, 0.0, 0.841]
    """

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class Softplus(FunctionLayer, function=F.softplus):
    """A smooth ReLU: `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)


class LogSigmoid(FunctionLayer, function=F.log_sigmoid):
    """`log(sigmoid(x))` for each element, computed without underflow."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Mish(FunctionLayer, function=F.mish):
    """`x * tanh(softplus(x))` for each element."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardtanh(FunctionLayer, function=F.hardtanh):
    """Limits each element to the range from `min` to `max`."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)


class Hardsigmoid(FunctionLayer, function=F.hardsigmoid):
    """A piecewise linear sigmoid: `clip(x / 6 + 0.5, 0, 1)` for each element.

    >>> nn.Hardsigmoid()(to_tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardswish(FunctionLayer, function=F.hardswish):
    """A cheap form of `Swish`, from MobileNetV3: `x * relu6(x + 3) / 6` for each element.

    >>> [round(y, 3) for y in nn.Hardswish()(to_tensor([0.0, 1.5, 4.0])).tolist()]
    [0.0, 1.125, 4.0]
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class CELU(FunctionLayer, function=activation.celu):
    """An ELU with no kink: `x` where it is positive, else `alpha * (exp(x / alpha) - 1)`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class GLU(FunctionLayer, function=activation.glu):
    """Gated linear unit: `a * sigmoid(b)`, for the halves `a` and `b` of the input along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class Hardshrink(FunctionLayer, function=activation.hardshrink):
    """0 where `abs(x) < threshold`, and `x` elsewhere."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class Softshrink(FunctionLayer, function=activation.softshrink):
    """Moves each element towards 0 by `threshold`, but not past 0."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class Tanhshrink(FunctionLayer, function=activation.tanhshrink):
    """`x - tanh(x)` for each element."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Softsign(FunctionLayer, function=activation.softsign):
    """`x / (1 + abs(x))` for each element."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ThresholdedReLU(FunctionLayer, function=activation.thresholded_relu):
    """`x` where `x > threshold`, and `value` elsewhere."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(threshold=threshold, value=value)


class Maxout(FunctionLayer, function=activation.maxout):
    """The maximum of every `groups` adjacent channels on `axis`, which shrinks by that factor."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(groups=groups, axis=axis)


class RReLU(RandomLayer, function=activation.rrelu):
    """Randomized leaky ReLU: each negative element gets a slope drawn from `lower` to `upper`.

    In evaluation mode, the slope is `(lower + upper) / 2`.
    """

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__(lower=lower, upper=upper)
