"""Fully connected layers, embeddings, dropout, and layers that only reshape."""

import math
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import Ints, also_spelled, integer, integers, number
from imperative.core.dtypes import DTypeLike
from imperative.core.place import PlaceLike
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.static_builder import initializing
from imperative.nn import functional as F
from imperative.nn.functional import regularization
from imperative.nn.functional.activation import activation_named
from imperative.nn.functional.features import bilinear, padding_row, pairwise_distance
from imperative.nn.initializer import XavierUniform
from imperative.nn.layer.function import FunctionLayer, RandomLayer
from imperative.nn.layer.layers import Layer, ParameterShortcut
from imperative.nn.parameter import AttrLike, Parameter, as_attr, new_parameter
from imperative.ops.creation import zeros
from imperative.ops.fused_products import linear_relu
from imperative.ops.manipulation import flatten, unflatten

__all__ = [
    "FC",
    "AlphaDropout",
    "Bilinear",
    "CosineSimilarity",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "FeatureAlphaDropout",
    "Flatten",
    "Identity",
    "Linear",
    "PairwiseDistance",
    "Unflatten",
]  # fmt: skip


class Linear(Layer):
    """`act(x @ weight + bias)`, with `weight` as [in_features, out_features]."""

    weight: Any = ParameterShortcut()
    bias: Any = ParameterShortcut()
    _act: str | None = None

    @also_spelled(param_attr="weight_attr")
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
        *,
        act: str | None = None,
    ) -> None:
        super().__init__()
        self._act, _ = act, activation_named(act)
        shape = integer(in_features, "in_features", 0), integer(out_features, "out_features", 0)
        self.weight = self.create_parameter(shape, as_attr(weight_attr))
        self.bias = self.create_parameter(shape[1:], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        out = F.linear(input, self.weight, self.bias)
        return out if self._act is None else activation_named(self._act)(out)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}".format(*self.weight.shape)


_LINEAR = Linear.forward, F.linear


def linear_with_relu(layer: Layer) -> Callable[[Tensor], Tensor] | None:
    """For a plain `Linear`: a quicker way to the very result of `forward` and then a ReLU."""
    if type(layer) is Linear and (Linear.forward, F.linear) == _LINEAR and layer._act is None:  # noqa: SLF001
        return lambda x: linear_relu(x, layer.weight, layer.bias)
    return None


class FC(Layer):
    """A fully connected layer that learns its input width from its first input.

    The first `num_flatten_dims` axes are kept, and the rest are flattened into features. The weight
    exists from the start, with shape [0, size], so an optimizer that is made early trains it. It
    takes its real shape at the first call, or from `set_state_dict` or `set_value`.
    """

    def __init__(
        self,
        size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        num_flatten_dims: int = 1,
        act: str | None = None,
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, dtype)
        size, attr = integer(size, "size", minimum=1), as_attr(param_attr)
        self._kept_axes = integer(num_flatten_dims, "num_flatten_dims")
        self._act, self._activation = act, activation_named(act)
        self.weight = new_parameter([0, size], self._dtype, attr, f"{self.full_name()}.w")
        self.weight._deferred = attr.initializer or XavierUniform()
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        shape, weight = shape_of(input), self.weight
        if not 0 < abs(self._kept_axes) < len(shape):
            raise ValueError(
                f"FC: num_flatten_dims={self._kept_axes} must split the input {input.shape} into "
                "some axes to keep and some to flatten"
            )
        if dtype_of(input) != dtype_of(weight):
            raise TypeError(
                f"FC: the input is {dtype_of(input)} but the weight is {dtype_of(weight)}; "
                "convert with astype"
            )
        features = math.prod(shape[self._kept_axes :])
        if initializer := getattr(weight, "_deferred", None):  # not so under `weight_norm`
            width = int(features)
            with initializing(weight):
                values = zeros([width, weight.shape[1]], weight.dtype)
                initializer(values)
                weight.set_value(values)
        if features != weight.shape[0]:
            raise ValueError(
                f"FC: the input {input.shape} flattens to {features} features, but the weight "
                f"{weight.shape} was shaped for {weight.shape[0]}"
            )
        return self._activation(F.linear(input.flatten(self._kept_axes), weight, self.bias))

    def extra_repr(self) -> str:
        return f"size={self.weight.shape[1]}, act={self._act}"


class Bilinear(Layer):
    """`functional.bilinear`, with `weight` as [out_features, in1_features, in2_features]."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = integers([out_features, in1_features, in2_features], "a number of features", 1)
        self.weight = self.create_parameter(shape, as_attr(weight_attr))
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in1_features={1}, in2_features={2}, out_features={0}".format(*self.weight.shape)


class Embedding(Layer):
    """`functional.embedding`, with a weight of [num_embeddings, embedding_dim].

    `sparse` only lets an Adam with `lazy_mode` pass over the rows that have no gradient.
    `_weight` is a table to start from, and `_freeze` keeps the weight from being trained.
    """

    _scale_grad_by_freq = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: PlaceLike = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        if isinstance(max_norm, bool):
            raise TypeError(f"max_norm must be a number, got {max_norm}; pass sparse by keyword")
        shape = (
            integer(num_embeddings, "num_embeddings", 1),
            integer(embedding_dim, "embedding_dim", 1),
        )
        self._padding_idx = padding_row(padding_idx, num_embeddings)
        self._max_norm, self._norm_type = max_norm, norm_type
        self._scale_grad_by_freq = scale_grad_by_freq
        if _weight is None:
            self.weight = self.create_parameter(shape, as_attr(weight_attr))
        elif shape_of(_weight) == shape:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        else:
            raise ValueError(f"_weight must have shape {list(shape)}, got {_weight.shape}")
        self.to(device)
        if _freeze:
            self.weight.trainable = False
        if sparse:
            self.weight._is_sparse = True  # noqa: SLF001
        if self._padding_idx is not None and _weight is None:
            with initializing(self.weight):
                values = self.weight.detach().clone()
                values[self._padding_idx] = 0
                self.weight.set_value(values)

    def forward(self, x: Tensor) -> Tensor:
        options = self._padding_idx, self._max_norm, self._norm_type
        return F.embedding(x, self.weight, *options, scale_grad_by_freq=self._scale_grad_by_freq)

    def extra_repr(self) -> str:
        return "{}, {}, padding_idx={}".format(*self.weight.shape, self._padding_idx)


class Dropout(Layer):
    """`functional.dropout`, which follows `train` and `eval`."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Ints | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(inplace, bool):
            raise TypeError(f"inplace must be True or False, got {inplace!r}; pass axis by keyword")
        self.p, self.inplace, self.axis, self.mode = number(p, "p", 0, 1), inplace, axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout2D(Layer):
    """`functional.dropout2d`, which follows `train` and `eval`."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        self.p, self.data_format = number(p, "p", 0, 1), data_format

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.data_format)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout3D(RandomLayer, function=regularization.dropout3d):
    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1), data_format=data_format)


class AlphaDropout(RandomLayer, function=regularization.alpha_dropout):
    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1))


class FeatureAlphaDropout(RandomLayer, function=regularization.feature_alpha_dropout):
    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1))


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`, inclusive."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_axis, self.stop_axis)


class Unflatten(Layer):
    """Splits `axis` into axes of `shape`, of which one size may be -1."""

    def __init__(self, axis: int, shape: Ints, name: str | None = None) -> None:
        super().__init__()
        self.axis, self.shape = axis, shape

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.axis, self.shape)

    def extra_repr(self) -> str:
        return f"axis={self.axis}, shape={self.shape}"


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class CosineSimilarity(FunctionLayer, function=F.cosine_similarity):
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(axis=axis, eps=eps)


class PairwiseDistance(FunctionLayer, function=pairwise_distance):
    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(p=p, epsilon=epsilon, keepdim=keepdim)
