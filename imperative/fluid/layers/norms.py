"""Fluid's normalization layers."""

import math
from typing import Any

from imperative.core.arguments import Ints, axis_of, integer, integers, number
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.fluid.layers.base import Layer, scoped
from imperative.fluid.layers.elementwise import activated
from imperative.nn import functional as F
from imperative.nn.functional.norm import paddle_spectral_norm
from imperative.nn.initializer import Constant, Normal
from imperative.nn.parameter import AttrLike, ParamAttr
from imperative.ops.batch_norm import normalize_batch
from imperative.ops.sync_batch_norm import statistics_over_ranks


class _Normalization(Layer):
    weight: Any
    bias: Any

    def _create(
        self, size: int, epsilon: float, param_attr: AttrLike, bias_attr: AttrLike, act: str | None
    ) -> None:
        self._epsilon, self._act = number(epsilon, "epsilon", low=0), act
        self.weight = self.create_parameter([size], param_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)


class BatchNorm(_Normalization):
    """Batch normalization of `[N, num_channels, ...]`, and then `act`.

    It is the layer form of `layers.batch_norm`, which describes the arguments. With `is_test`, it
    starts in evaluation mode, and with `trainable_statistics` it uses each batch's statistics even
    there. Today's form is `nn.BatchNorm2D` or one of its siblings.
    """

    _is_shared = False  # until `SyncBatchNorm.convert_sync_batchnorm`

    @scoped("batch_norm")
    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        self._create(num_channels, epsilon, param_attr, bias_attr, act)
        self._mean, self._variance = (
            self.create_parameter([num_channels], ParamAttr(name, Constant(start), trainable=False))
            for name, start in [(moving_mean_name, 0), (moving_variance_name, 1)]
        )
        self._mean._is_statistic = self._variance._is_statistic = True  # noqa: SLF001
        self._how: Any = {"momentum": momentum, "epsilon": epsilon, "data_format": data_layout}
        self._use_global_stats, self._always_own = use_global_stats, trainable_statistics
        self.training = not is_test

    def forward(self, input: Tensor) -> Tensor:
        is_own = (self.training or self._always_own) and not self._use_global_stats
        is_fused = self._act == "relu"
        state = (self._mean, self._variance), self.weight, self.bias
        shared = statistics_over_ranks() if self._is_shared and is_own else None
        out = normalize_batch(
            input, *state, own_moments=is_own, relu=is_fused, shared=shared, **self._how
        )
        return out if is_fused else activated(out, self._act)


class LayerNorm(_Normalization):
    """Layer normalization over the last axes, whose sizes are `normalized_shape`, and then `act`.

    It computes `(x - mean) / sqrt(variance + epsilon) * weight + bias`. `scale=False` leaves out
    the weight, and `shift=False` the bias. Both are stored flat.
    """

    @scoped("layer_norm")
    def __init__(
        self,
        normalized_shape: Ints,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._shape = integers(normalized_shape, "normalized_shape", minimum=1)
        self._create(
            math.prod(self._shape), epsilon, scale and param_attr, shift and bias_attr, act
        )

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = (
            p if p is None else p.reshape(self._shape) for p in (self.weight, self.bias)
        )
        return activated(F.layer_norm(input, self._shape, weight, bias, self._epsilon), self._act)


class GroupNorm(_Normalization):
    """Normalizes each sample of `[N, channels, ...]` within `groups` groups of channels.

    As in Paddle 1.8, and unlike `nn.GroupNorm`, it has a weight only if `param_attr` is given, and
    a bias only if `bias_attr` is. `act` is applied last.
    """

    @scoped("group_norm")
    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: DTypeLike = "float32",
    ) -> None:
        self._groups, self._data_layout = groups, data_layout
        self._create(channels, epsilon, param_attr or False, bias_attr or False, act)

    def forward(self, input: Tensor) -> Tensor:
        out = F.group_norm(
            input, self._groups, self._epsilon, self.weight, self.bias, self._data_layout
        )
        return activated(out, self._act)


class InstanceNorm(Layer):
    """Normalizes each channel of each sample of `[N, num_channels, ...]` over its spatial axes.

    It computes `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with a learned `scale` and
    `bias` for each channel, and keeps no running statistics.
    """

    @scoped("instance_norm")
    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._epsilon = epsilon
        self.scale = self.create_parameter(
            [num_channels], param_attr, default_initializer=Constant(1)
        )
        self.bias = self.create_parameter([num_channels], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.instance_norm(input, weight=self.scale, bias=self.bias, eps=self._epsilon)


class SpectralNorm(Layer):
    """Divides the weight that it is called on by an estimate of its largest singular value.

    The weight has `weight_shape`, and is seen as a matrix whose rows are along `dim`. The estimate
    takes `power_iters` steps of power iteration. It gives the values of `nn.SpectralNorm`, but the
    gradient of Paddle 1.8's op.
    """

    @scoped("spectral_norm")
    def __init__(
        self,
        weight_shape: Ints,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = integers(weight_shape, "weight_shape", minimum=1)
        dim = axis_of(dim, len(shape), "dim")
        self._how = dim, integer(power_iters, "power_iters", minimum=0), number(eps, "eps", low=0)
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(initializer=Normal(), trainable=False))
            for size in (shape[dim], math.prod(shape) // shape[dim])
        )

    def forward(self, weight: Tensor) -> Tensor:
        return paddle_spectral_norm(weight, self.weight_u, self.weight_v, *self._how)
