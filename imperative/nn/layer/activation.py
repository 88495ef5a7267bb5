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
    """max(x, 0)."""

    inplace = False

    def __init__(self, name: str | None = None, *, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return x.copy_(F.relu(x)) if self.inplace else F.relu(x)


class LeakyReLU(Layer):
    """x if it is positive, and otherwise `negative_slope * x`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)

    def extra_repr(self) -> str:
        return f"negative_slope={self.negative_slope}"


class Sigmoid(Layer):
    """1 / (1 + exp(-x))."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class Softmax(Layer):
    """exp(x), scaled to add up to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class Softmax2D(Layer):
    """`Softmax` over the channels of images [N, C, H, W], or of one image [C, H, W]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D: the input must have 3 or 4 axes, got {x.shape}")
        return F.softmax(x, -3)


class LogSoftmax(Layer):
    """The logarithm of `Softmax`, without its underflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class PReLU(Layer):
    """`functional.prelu`, with one slope or one for each channel. As in Paddle, it is `_weight`."""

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
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Swish(FunctionLayer, function=F.swish):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Silu(FunctionLayer, function=F.swish):
    inplace = False

    @name_was_in_place_of("inplace")
    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__()
        self.inplace = inplace

    def _settings(self) -> dict[str, Any]:
        return {"inplace": True} if self.inplace else {}


class ELU(FunctionLayer, function=F.elu):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class SELU(FunctionLayer, function=F.selu):
    @name_was_in_place_of("scale")
    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)


class GELU(FunctionLayer, function=F.gelu):
    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class Softplus(FunctionLayer, function=F.softplus):
    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)


class LogSigmoid(FunctionLayer, function=F.log_sigmoid):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Mish(FunctionLayer, function=F.mish):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardtanh(FunctionLayer, function=F.hardtanh):
    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)


class Hardsigmoid(FunctionLayer, function=F.hardsigmoid):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardswish(FunctionLayer, function=F.hardswish):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class CELU(FunctionLayer, function=activation.celu):
    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class GLU(FunctionLayer, function=activation.glu):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(axis=axis)


class Hardshrink(FunctionLayer, function=activation.hardshrink):
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class Softshrink(FunctionLayer, function=activation.softshrink):
    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(threshold=threshold)


class Tanhshrink(FunctionLayer, function=activation.tanhshrink):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Softsign(FunctionLayer, function=activation.softsign):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ThresholdedReLU(FunctionLayer, function=activation.thresholded_relu):
    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(threshold=threshold, value=value)


class Maxout(FunctionLayer, function=activation.maxout):
    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(groups=groups, axis=axis)


class RReLU(RandomLayer, function=activation.rrelu):
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__(lower=lower, upper=upper)
