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
    """A fully connected layer: `x @ weight + bias`.

    The input is `[..., in_features]` and the output `[..., out_features]`. As in Paddle, `weight`
    is `[in_features, out_features]`, the transpose of PyTorch's. It starts as `XavierUniform`, and
    `bias`, which is `[out_features]`, at 0. `FC` is the form that infers `in_features`.

    Args:
        weight_attr: A `ParamAttr` or an initializer for the weight.
        bias_attr: The same for the bias. False leaves it out.
        act: The name of an activation to apply to the result, such as `"relu"`.

    >>> linear = nn.Linear(3, 2, weight_attr=nn.initializer.Constant(0.5))
    >>> linear(to_tensor([[1.0, 2.0, 3.0]])).tolist()
    [[3.0, 3.0]]
    >>> linear.weight.shape
    [3, 2]
    """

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

    It flattens the input's last axes into features, and computes `act(x @ weight + bias)`. By
    default, `[N, C, H, W]` becomes `[N, size]`, and `weight` is `[C * H * W, size]`.

    The weight exists from the start, with shape `[0, size]`, so an optimizer that is made early
    trains it. It takes its real shape at the first call, or from `set_state_dict` or `set_value`.

    Args:
        size: The number of output features.
        param_attr: A `ParamAttr` or an initializer for the weight, by default `XavierUniform`.
        bias_attr: The same for the bias, which starts at 0. False leaves it out.
        num_flatten_dims: How many leading axes are kept. The others are flattened.
        act: The name of an activation, such as `"relu"` or `"softmax"`.

    >>> fc = nn.FC(10, act="relu")
    >>> fc(paddle.ones([2, 3, 4, 4])).shape
    [2, 10]
    >>> fc.weight.shape
    [48, 10]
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
    """A bilinear form of two inputs: `out[n, k] = x1[n] @ weight[k] @ x2[n] + bias[0, k]`.

    The inputs are `[N, in1_features]` and `[N, in2_features]`, and the output `[N, out_features]`.
    `weight` is `[out_features, in1_features, in2_features]`.
    """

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
    """A table of learned vectors, which looks up one row for each integer id.

    Ids of any shape `[...]` give `[..., embedding_dim]`. `weight` is
    `[num_embeddings, embedding_dim]`, and starts as `XavierUniform`.

    Args:
        padding_idx: An id that reads zeros, and whose row gets no gradient.
        max_norm: Rows that are read are first scaled down to this norm, in place.
        norm_type: The `p` of that norm.
        scale_grad_by_freq: Divide each row's gradient by how often the input names that row.
        sparse: Lets `Adam(lazy_mode=True)` skip the rows that have no gradient. The gradient itself
            is always dense.
        _weight: A table to start from.
        _freeze: Keeps the table from being trained.

    >>> embedding = nn.Embedding(10, 3, padding_idx=0)
    >>> vectors = embedding(to_tensor([[4, 7, 0]]))
    >>> vectors.shape, vectors[0, 2].tolist()
    ([1, 3, 3], [0.0, 0.0, 0.0])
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
    """In training, zeroes each element with probability `p`, and divides the rest by `1 - p`.

    After `eval()`, the input passes through unchanged.

    Args:
        p: The probability that an element is dropped.
        inplace: Write the result into the input.
        axis: The axes along which the mask varies, by default all. `axis=0` drops whole samples.
        mode: With `"downscale_in_infer"`, nothing is divided in training, and evaluation multiplies
            by `1 - p` instead.

    >>> dropout = nn.Dropout(0.5)
    >>> sorted(set(dropout(paddle.ones([100])).tolist()))
    [0.0, 2.0]
    >>> _ = dropout.eval()
    >>> dropout(paddle.ones([3])).tolist()
    [1.0, 1.0, 1.0]
    """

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
    """In training, zeroes whole channels of images `[N, C, H, W]`, each with probability `p`.

    Each sample draws its own channels, and those that are kept are divided by `1 - p`. After
    `eval()`, the input passes through unchanged. `data_format` is `"NCHW"` or `"NHWC"`.

    >>> channels = nn.Dropout2D(0.5)(paddle.ones([1, 100, 2, 2]))
    >>> sorted(set(channels.sum([2, 3]).flatten().tolist()))  # all four pixels, or none
    [0.0, 8.0]
    """

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        self.p, self.data_format = number(p, "p", 0, 1), data_format

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.data_format)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout3D(RandomLayer, function=regularization.dropout3d):
    """`Dropout2D` for volumes `[N, C, D, H, W]`: in training, it zeroes whole channels."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1), data_format=data_format)


class AlphaDropout(RandomLayer, function=regularization.alpha_dropout):
    """Dropout for `SELU` networks, which keeps a mean of 0 and a variance of 1.

    In training, each element becomes the least value of `selu` with probability `p`, and all are
    then scaled and shifted.
    """

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1))


class FeatureAlphaDropout(RandomLayer, function=regularization.feature_alpha_dropout):
    """`AlphaDropout` that drops whole channels of an input `[N, C, ...]`."""

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(p=number(p, "p", 0, 1))


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`, inclusive. By default it keeps the batch.

    >>> nn.Flatten()(paddle.ones([2, 3, 4, 5])).shape
    [2, 60]
    """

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
    """Returns its input. It takes any arguments, so that it can stand in for another layer.

    >>> x = paddle.ones([2])
    >>> nn.Identity()(x) is x
    True
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class CosineSimilarity(FunctionLayer, function=F.cosine_similarity):
    """The cosine of the angle between the vectors along `axis` of two inputs, which broadcast.

    It is `sum(x1 * x2) / max(norm(x1) * norm(x2), eps)`, and the result lacks that axis.
    """

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(axis=axis, eps=eps)


class PairwiseDistance(FunctionLayer, function=pairwise_distance):
    """The `p`-norm of `x - y + epsilon` along the last axis of two inputs, which broadcast."""

    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(p=p, epsilon=epsilon, keepdim=keepdim)
