"""Layers that normalize each sample by itself, and so act alike in training and evaluation."""

import math
from typing import Any

from imperative.core.arguments import Ints, integer, integers, number
from imperative.core.dtypes import DTypeLike
from imperative.core.place import PlaceLike
from imperative.core.tensor import Tensor, shape_of
from imperative.nn import functional as F
from imperative.nn.functional.norm import local_response_norm
from imperative.nn.initializer import Constant
from imperative.nn.layer.function import FunctionLayer
from imperative.nn.layer.layers import Layer, ParameterShortcut
from imperative.nn.parameter import AttrLike
from imperative.ops.batch_norm import is_channels_last_format

__all__ = [
    "GroupNorm", "InstanceNorm1D", "InstanceNorm2D", "InstanceNorm3D", "LayerNorm",
    "LocalResponseNorm",
]  # fmt: skip


def _scale_and_shift(layer: Layer, size: int, weight_attr: AttrLike, bias_attr: AttrLike) -> Any:
    scale = layer.create_parameter([size], weight_attr, default_initializer=Constant(1.0))
    return scale, layer.create_parameter([size], bias_attr, is_bias=True)


class LayerNorm(Layer):
    """Layer normalization: `(x - mean) / sqrt(variance + epsilon) * weight + bias`.

    The mean and biased variance are taken over the last axes, separately at each position of the
    others, so training and evaluation act alike. The output has the input's shape. As in Paddle,
    `weight` and `bias` are flat, of `prod(normalized_shape)` elements. They start at 1 and 0.

    Args:
        normalized_shape: The sizes of the last axes. One number stands for the last axis alone.
        weight_attr: A `ParamAttr` or an initializer for the weight. False leaves it out.
        bias_attr: The same for the bias.
        elementwise_affine: False leaves out both.

    >>> out = nn.LayerNorm(2)(to_tensor([[1.0, 3.0], [30.0, 10.0]]))
    >>> [[round(y, 3) for y in row] for row in out.tolist()]
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    weight: Any = ParameterShortcut()
    bias: Any = ParameterShortcut()

    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: PlaceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self._normalized_shape = list(integers(normalized_shape, "normalized_shape", minimum=1))
        self._epsilon = number(epsilon, "epsilon", low=0)
        attrs = (weight_attr, bias and bias_attr) if elementwise_affine else (False, False)
        self.weight, self.bias = _scale_and_shift(self, math.prod(self._normalized_shape), *attrs)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(Layer):
    """Group normalization: `(x - mean) / sqrt(variance + epsilon) * weight + bias`.

    The input and output are `[N, C, ...]`. The channels are split into groups, and each sample's
    group has its own mean and biased variance, so the result does not depend on the batch. `weight`
    and `bias` are `[C]`, and start at 1 and 0.

    Args:
        num_groups: The number of groups, which must divide `num_channels`.
        data_format: `"NCHW"` if the channels are on axis 1, or `"NHWC"` if they are last.
        affine: False leaves out the weight and the bias.

    >>> image = to_tensor([1.0, 3.0, 30.0, 10.0]).reshape([1, 4, 1, 1])
    >>> [round(y, 3) for y in nn.GroupNorm(2, 4)(image).flatten().tolist()]
    [-1.0, 1.0, 1.0, -1.0]
    """

    weight: Any = ParameterShortcut()
    bias: Any = ParameterShortcut()

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
        *,
        affine: bool = True,
        device: PlaceLike = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        if integer(num_channels, "num_channels", 1) % integer(num_groups, "num_groups", 1):
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        is_channels_last_format(data_format)  # to fail early
        self._num_groups = num_groups
        self._num_channels = num_channels
        self._data_format = data_format
        self._epsilon = number(epsilon, "epsilon", low=0)
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = _scale_and_shift(self, num_channels, *attrs)
        self.to(device)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}"


class _InstanceNorm(Layer):
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        is_channels_last_format(data_format)  # to fail early
        self._num_features = integer(num_features, "num_features", minimum=1)
        self._epsilon, self._data_format = number(epsilon, "epsilon", low=0), data_format
        self.scale, self.bias = _scale_and_shift(self, num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        if len(shape_of(input)) not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: the input needs {self._ranks[-1]} axes, got {input.shape}"
            )
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNorm):
    """`InstanceNorm2D` for sequences `[N, C, L]`: each channel is normalized over its length."""

    _ranks = 2, 3


class InstanceNorm2D(_InstanceNorm):
    """Instance normalization: `(x - mean) / sqrt(variance + epsilon) * scale + bias`.

    The input and output are `[N, C, H, W]`, with `C = num_features`. Each channel of each image has
    its own mean and biased variance, in evaluation too. No running averages are kept, so `momentum`
    has no effect. The parameters `scale` and `bias` are `[C]`, and start at 1 and 0.

    >>> image = to_tensor([[[[1.0, 3.0]], [[30.0, 10.0]]]])
    >>> [round(y, 3) for y in nn.InstanceNorm2D(2)(image).flatten().tolist()]
    [-1.0, 1.0, 1.0, -1.0]
    """

    _ranks = (4,)


class InstanceNorm3D(_InstanceNorm):
    """`InstanceNorm2D` for volumes `[N, C, D, H, W]`."""

    _ranks = (5,)


class LocalResponseNorm(FunctionLayer, function=local_response_norm):
    """AlexNet's local response normalization of `[N, C, ...]`: `x / (k + alpha * m) ** beta`.

    `m` is the mean square of the `size` channels around each one, in which missing channels count
    as 0.
    """

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k, data_format=data_format)
