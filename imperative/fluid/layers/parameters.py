"""The functions that make parameters. Those of `name="x"` are called x.w_0, x.b_0 and so on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from imperative.core.arguments import Ints, integer
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers import classes, elementwise, norms
from imperative.fluid.layers.base import Layer, Owner
from imperative.fluid.layers.shaping import as_ids, without_last_axis
from imperative.fluid.layers.variables import declared
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.initializer import Constant, Initializer
from imperative.nn.parameter import AttrLike, as_attr
from imperative.static.nn import channels_of

__all__ = [
    "batch_norm",
    "create_parameter",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "spectral_norm",
]


def owner(name: str | None, stem: str) -> Any:
    return Owner(name or unique_name(stem))


def layer_for(kind: Any, name: str | None, stem: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """A layer with the dtype of `x`, whose parameters are named as its function's are."""
    return kind(owner(name, stem), *args, **kwargs, dtype=dtype_of(x))


@operator
def create_parameter(
    shape: Ints,
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    settings = replace(as_attr(attr), name=name) if attr is None else attr
    layer = Layer("create_parameter")
    return declared(layer.create_parameter(shape, settings, dtype, is_bias, default_initializer))


@operator
def fc(
    input: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
    *,
    is_test: bool = False,
) -> Tensor:
    """Flattens all but the first `num_flatten_dims` axes. Several inputs each get a weight."""
    inputs = [
        x.flatten(num_flatten_dims) for x in ([input] if isinstance(input, Tensor) else input)
    ]
    attrs = param_attr if isinstance(param_attr, list) else [param_attr] * len(inputs)
    layer, size = Layer(owner(name, "fc"), dtype_of(inputs[0])), integer(size, "size", minimum=1)
    weights = [
        layer.create_parameter([int(shape_of(x)[-1]), size], as_attr(attr))
        for x, attr in zip(inputs, attrs, strict=True)
    ]
    biases = [layer.create_parameter([size], bias_attr, is_bias=True)] + [None] * (len(inputs) - 1)
    return elementwise.activated(elementwise.sum(list(map(F.linear, inputs, weights, biases))), act)


@operator
def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Any:
    settings = (
        channels_of(input, data_layout),
        act,
        is_test,
        momentum,
        epsilon,
        param_attr,
        bias_attr,
    )
    names = {"moving_mean_name": moving_mean_name, "moving_variance_name": moving_variance_name}
    how = {"data_layout": data_layout, "use_global_stats": use_global_stats}
    return layer_for(classes.BatchNorm, name, "batch_norm", input, *settings, **names, **how)(input)


@operator
def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Any:
    shape = [int(size) for size in shape_of(input)[begin_norm_axis:]]
    return layer_for(
        classes.LayerNorm,
        name,
        "layer_norm",
        input,
        shape,
        scale,
        shift,
        epsilon,
        param_attr,
        bias_attr,
        act,
    )(input)


@operator
def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Any:
    settings = (
        channels_of(input, data_layout),
        groups,
        epsilon,
        param_attr,
        bias_attr,
        act,
        data_layout,
    )
    return layer_for(classes.GroupNorm, name, "group_norm", input, *settings)(input)


@operator
def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Any:
    return layer_for(
        classes.InstanceNorm,
        name,
        "instance_norm",
        input,
        channels_of(input),
        epsilon,
        param_attr,
        bias_attr,
    )(input)


@operator
def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Any:
    settings = shape_of(weight), dim, power_iters, eps
    return layer_for(norms.SpectralNorm, name, "spectral_norm", weight, *settings)(weight)


@operator
def prelu(x: Tensor, mode: str, param_attr: AttrLike = None, name: str | None = None) -> Any:
    attr = as_attr(param_attr)
    attr = replace(attr, initializer=attr.initializer or Constant(0.25))
    return layer_for(
        classes.PRelu,
        name,
        "prelu",
        x,
        mode,
        channels_of(x) if mode == "channel" else None,
        shape_of(x),
        attr,
    )(x)


@operator
def appended_embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """The vectors go along a new last axis. Gradients are dense, whatever `is_sparse` is."""
    return classes.Embedding(size, is_sparse, is_distributed, padding_idx, param_attr, dtype=dtype)(
        as_ids(input)
    )


@operator
def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """The vectors take the place of the last axis, which must be 1."""
    settings = size, is_sparse, is_distributed, padding_idx, param_attr, dtype
    return appended_embedding(without_last_axis(input), *settings)
