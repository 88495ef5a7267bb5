"""Batch normalization layers."""

import functools
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import integer, number, one_of
from imperative.core.dtypes import DTypeLike, computed_in, resolve
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.activation import activation_named
from imperative.nn.initializer import Constant
from imperative.nn.layer.layers import Layer, ParameterShortcut
from imperative.nn.parameter import AttrLike, ParamAttr
from imperative.ops.batch_norm import normalize_batch
from imperative.ops.sync_batch_norm import statistics_over_ranks

__all__ = ["BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "SyncBatchNorm"]


class _BatchNormBase(Layer):
    """As in Paddle, the running `_mean` and `_variance` are parameters that are not trained."""

    weight: Any = ParameterShortcut()
    bias: Any = ParameterShortcut()
    _mean: Any = ParameterShortcut()
    _variance: Any = ParameterShortcut()
    _ranks: tuple[int, ...] = (2, 3, 4, 5)
    _formats: tuple[str, ...] = ("NCHW", "NHWC")
    _statistic_names: tuple[str | None, str | None] = (None, None)
    _is_shared = False  # between ranks; fluid's BatchNorm has this too

    @name_was_in_place_of("use_global_stats")  # as it is in Paddle's SyncBatchNorm
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features = integer(num_features, "the number of channels", minimum=1)
        self._momentum = number(momentum, "momentum", 0, 1)
        self._epsilon = number(epsilon, "epsilon", low=0)
        self._data_format = one_of(data_format, "data_format", self._formats)
        self._use_global_stats = use_global_stats
        self._act: str | None = None
        self._dtype = computed_in(resolve(self._dtype)).name  # as in Paddle, never half precision
        shape, one = [num_features], Constant(1.0)
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=one)
        self.bias = self.create_parameter(shape, bias_attr, is_bias=True)
        self._mean, self._variance = (
            self.create_parameter(shape, ParamAttr(given, Constant(start), trainable=False))
            for given, start in zip(self._statistic_names, (0.0, 1.0), strict=True)
        )
        self._mean._is_statistic = self._variance._is_statistic = True  # noqa: SLF001

    def forward(self, input: Tensor) -> Tensor:
        return _BatchNormBase._normalize(self, input, self._act)  # a subclass may have that name

    def _normalize(self, input: Tensor, act: str | None) -> Tensor:
        if len(shape_of(input)) not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: the input must have "
                f"{' or '.join(map(str, self._ranks))} axes, got {input.shape}"
            )
        frozen = not self.training if self._use_global_stats is None else self._use_global_stats
        is_fused = act == "relu"
        out = normalize_batch(
            input,
            (self._mean, self._variance),
            self.weight,
            self.bias,
            own_moments=not frozen,
            momentum=self._momentum,
            epsilon=self._epsilon,
            data_format=self._data_format,
            relu=is_fused,
            shared=statistics_over_ranks() if self._is_shared and not frozen else None,
            defers=True,
        )
        return out if is_fused or act is None else activation_named(act)(out)

    def extra_repr(self) -> str:
        settings = f"{self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        return f"{settings}, act={self._act}" if self._act else settings


_FORWARD = _BatchNormBase.forward


def with_relu(layer: Layer) -> Callable[[Tensor], Tensor] | None:
    """For a plain batch norm: a quicker way to the very result of `forward` and then a ReLU."""
    if isinstance(layer, _BatchNormBase) and type(layer).forward is _FORWARD and layer._act is None:  # noqa: SLF001
        return functools.partial(_BatchNormBase._normalize, layer, act="relu")  # noqa: SLF001
    return None


class BatchNorm2D(_BatchNormBase):
    """Batch normalization of images: `(x - mean) / sqrt(variance + epsilon) * weight + bias`.

    The input and output are `[N, C, H, W]`. In training, each channel's mean and biased variance
    are taken over the batch and the pixels, and running averages of them are updated. After
    `eval()`, the running averages are used instead.

    `weight` and `bias` are `[C]`, and start at 1 and 0. As in Paddle, the running averages are the
    parameters `_mean` and `_variance`, which are saved but not trained.

    Args:
        num_features: The number of channels, `C`.
        momentum: Each update is `running = momentum * running + (1 - momentum) * batch`. So 0.9
            here is 0.1 in PyTorch.
        weight_attr: A `ParamAttr` or an initializer for the weight. False leaves it out.
        bias_attr: The same for the bias.
        data_format: `"NCHW"`, or `"NHWC"` for images with their channels last.
        use_global_stats: True always uses the running averages, which freezes them, and False
            always the batch's statistics. None follows `train()` and `eval()`.

    >>> norm = nn.BatchNorm2D(1)
    >>> images = to_tensor([1.0, 3.0]).reshape([2, 1, 1, 1])  # mean 2, variance 1
    >>> [round(y, 3) for y in norm(images).flatten().tolist()]
    [-1.0, 1.0]
    >>> round(norm._mean.item(), 3)
    0.2
    """

    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Batch normalization of volumes `[N, C, D, H, W]`, over all axes but the channels.

    The formula, parameters and arguments are those of `BatchNorm2D`. Pass `data_format="NDHWC"` for
    volumes with their channels last.
    """

    _ranks = (5,)
    _formats: tuple[str, ...] = "NCHW", "NCDHW", "NDHWC"


class SyncBatchNorm(_BatchNormBase):
    """Batch normalization whose training statistics cover the batches of all ranks.

    Use it in data-parallel training when each rank's batch is too small for steady statistics. The
    input is `[N, C, ...]`, with 2 to 5 axes. The formula, parameters and arguments are those of
    `BatchNorm2D`, and in a single process so is the result.

    >>> net = nn.Sequential(nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8))
    >>> net = nn.SyncBatchNorm.convert_sync_batchnorm(net)
    >>> isinstance(net[1], nn.SyncBatchNorm)
    True
    """

    _is_shared = True
    _formats: tuple[str, ...] = "NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Make each batch norm in a layer see all ranks, in place, and return the layer."""
        for each in layer.sublayers(include_self=True):
            if hasattr(type(each), "_is_shared"):
                each._is_shared = True  # noqa: SLF001
                each.__class__ = _SHARED_KINDS.get(type(each), type(each))
        return layer


class BatchNorm1D(_BatchNormBase):
    """Batch normalization of features `[N, C]` or sequences `[N, C, L]`.

    Each channel becomes `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with the batch's
    statistics in training and their running averages after `eval()`. The parameters and arguments
    are those of `BatchNorm2D`. Pass `data_format="NLC"` for sequences with their channels last.

    >>> out = nn.BatchNorm1D(2)(to_tensor([[1.0, 30.0], [3.0, 10.0]]))
    >>> [[round(y, 3) for y in row] for row in out.tolist()]
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    _ranks = 2, 3
    _formats: tuple[str, ...] = "NC", "NCL", "NLC"

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats
        )


class BatchNorm(_BatchNormBase):
    """Batch normalization of `[N, C, ...]` with 2 to 5 axes, followed by an optional activation.

    Each channel becomes `act((x - mean) / sqrt(variance + epsilon) * weight + bias)`. In training,
    the mean and biased variance are taken over all other axes, and their running averages, `_mean`
    and `_variance`, are updated. After `eval()`, those are used instead. All four parameters are
    `[C]`.

    Args:
        num_channels: The number of channels, `C`.
        act: The name of an activation. `"relu"` costs no extra pass over the data.
        is_test: Start the layer in evaluation mode.
        momentum: Each update is `running = momentum * running + (1 - momentum) * batch`.
        param_attr: A `ParamAttr` or an initializer for `weight`, which by default starts at 1.
        bias_attr: The same for `bias`, which starts at 0.
        data_layout: `"NCHW"` if the channels are on axis 1, or `"NHWC"` if they are last.
        use_global_stats: Use the running averages in training too, which freezes them.
        trainable_statistics: Use the batch's statistics in evaluation too.

    >>> norm = nn.BatchNorm(1, act="relu")
    >>> [round(y, 3) for y in norm(to_tensor([[1.0], [3.0]])).flatten().tolist()]
    [0.0, 1.0]
    """

    _use_global_stats, _trainable_statistics = None, False

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        activation_named(act)
        self._statistic_names = moving_mean_name, moving_variance_name
        self._trainable_statistics = trainable_statistics
        super().__init__(
            num_channels, momentum, epsilon, param_attr, bias_attr, data_layout, use_global_stats
        )
        self._act, self.training = act, not is_test
        self.to(dtype=dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        """Unlike the other batch norms, it follows its mode if `_use_global_stats` is False."""
        super().__setattr__(name, value)
        if name in ("_use_global_stats", "_trainable_statistics") and not self._use_global_stats:
            vars(self)["_use_global_stats"] = False if self._trainable_statistics else None


# A converted layer is a SyncBatchNorm, as in Paddle, and still the kind that it was.
class SyncBatchNorm1D(BatchNorm1D, SyncBatchNorm): ...


class SyncBatchNorm2D(BatchNorm2D, SyncBatchNorm): ...


class SyncBatchNorm3D(BatchNorm3D, SyncBatchNorm): ...


class SyncBatchNormND(BatchNorm, SyncBatchNorm): ...


_SHARED_KINDS: dict[type[Layer], type[Layer]] = {
    BatchNorm1D: SyncBatchNorm1D,
    BatchNorm2D: SyncBatchNorm2D,
    BatchNorm3D: SyncBatchNorm3D,
    BatchNorm: SyncBatchNormND,
}
