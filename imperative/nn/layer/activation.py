"""Activations as layers."""

from typing import Any

from imperative.core.arguments import integer, takes_dim
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.nn.initializer import Constant
from imperative.nn.layer.function import FunctionLayer
from imperative.nn.layer.layers import Layer, underscored
from imperative.nn.parameter import AttrLike, as_attr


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

    _paddle_names = underscored("negative_slope")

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

    _paddle_names = underscored("axis")

    @takes_dim
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self.axis)

    def extra_repr(self) -> str:
        return f"axis={self.axis}"


class LogSoftmax(Layer):
    """The logarithm of `Softmax`, without its underflow."""

    _paddle_names = underscored("axis")

    @takes_dim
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
    _paddle_names = underscored("inplace")
    inplace = False

    @name_was_in_place_of("inplace")
    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__()
        self.inplace = inplace

    def _settings(self) -> dict[str, Any]:
        return {"inplace": True} if self.inplace else {}


class ELU(FunctionLayer, function=F.elu):
    _paddle_names = underscored("alpha")

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(alpha=alpha)


class SELU(FunctionLayer, function=F.selu):
    _paddle_names = underscored("scale", "alpha")

    @name_was_in_place_of("scale")
    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(scale=scale, alpha=alpha)


class GELU(FunctionLayer, function=F.gelu):
    _paddle_names = underscored("approximate")

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(approximate=approximate)


class Softplus(FunctionLayer, function=F.softplus):
    _paddle_names = underscored("beta", "threshold")

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(beta=beta, threshold=threshold)


class LogSigmoid(FunctionLayer, function=F.log_sigmoid):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Mish(FunctionLayer, function=F.mish):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardtanh(FunctionLayer, function=F.hardtanh):
    _paddle_names = underscored("min", "max")

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(min=min, max=max)


class Hardsigmoid(FunctionLayer, function=F.hardsigmoid):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class Hardswish(FunctionLayer, function=F.hardswish):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()
