"""Control flow, and functions that make a layer and call it once, with new weights each time.

The parameters of `name="x"` are called x.w_0 and x.b_0. `act` names an activation, such as
`"relu"`.
"""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from imperative import nn
from imperative.core.arguments import Ints, PaddingLike, axis_of, integer, one_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import not_offered, op_error
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional.activation import activation_named
from imperative.nn.initializer import Constant
from imperative.nn.parameter import AttrLike, as_attr, create_parameter
from imperative.ops.convolution import as_images
from imperative.ops.windows import per_axis, sides_of
from imperative.static.control_flow import case, cond, switch_case, while_loop

__all__ = [
    "batch_norm",
    "case",
    "cond",
    "conv2d",
    "conv2d_transpose",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "switch_case",
    "while_loop",
]
__getattr__ = not_offered(__name__)


def _named(attr: AttrLike, owner: str | None, kind: str = "w") -> Any:
    if attr is False or owner is None:
        return attr
    return replace(as_attr(attr), name=as_attr(attr).name or unique_name(f"{owner}.{kind}"))


def _attrs(weight: AttrLike, bias: AttrLike, owner: str | None) -> dict[str, Any]:
    return {"weight_attr": _named(weight, owner), "bias_attr": _named(bias, owner, "b")}


def _call(layer: nn.Layer, x: Tensor, act: str | None = None) -> Tensor:
    out: Tensor = layer.to(dtype=dtype_of(x))(x)
    return out if act is None else activation_named(act)(out)


def channels_of(x: Tensor, data_format: str = "NCHW") -> int:
    if len(shape_of(x)) < 2:
        raise op_error(ValueError, f"the input needs a batch axis and channels, got {x.shape}")
    return int(shape_of(x)[1 if data_format.startswith("NC") else -1])


def filter_size_for(
    x: Tensor,
    output_size: Any,
    padding: PaddingLike,
    stride: Ints,
    dilation: Ints,
    layout: str,
    rank: int = 2,
) -> tuple[int, ...]:
    """That of the transposed convolution that gives `output_size`."""
    old, new = shape_of(as_images(x, layout, rank))[2:], per_axis(output_size, rank, "output_size")
    steps, gaps = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    sides = sides_of(padding, old, (1,) * rank, steps, layout.endswith("C"))
    return tuple(
        (new[i] - (int(old[i]) - 1) * steps[i] + sum(sides[2 * i : 2 * i + 2]) - 1) // gaps[i] + 1
        for i in range(rank)
    )


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike | list[AttrLike] = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`Linear` on all axes from `num_flatten_dims` on. Several inputs each get a weight.

    >>> fc(paddle.ones([2, 3, 4]), 5).shape
    [2, 5]
    """
    inputs = [each.flatten(num_flatten_dims) for each in ([x] if isinstance(x, Tensor) else x)]
    attrs = weight_attr if isinstance(weight_attr, list) else [weight_attr] * len(inputs)
    owner, size = name or unique_name("fc"), integer(size, "size", minimum=1)
    dtype = dtype_of(inputs[0])
    products = [
        each @ create_parameter([int(shape_of(each)[-1]), size], dtype, attr=_named(attr, owner))
        for each, attr in zip(inputs, attrs, strict=True)
    ]
    out: Tensor = functools.reduce(operator.add, products)
    if bias_attr is not False:
        out = out + create_parameter([size], dtype, None, _named(bias_attr, owner, "b"), True)
    return out if activation is None else activation_named(activation)(out)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """`nn.Embedding`, with a table of shape `size`. The vectors go along a new last axis."""
    one_of(is_distributed, "is_distributed", [False])
    rows, width = size
    layer = nn.Embedding(
        rows, width, padding_idx, sparse=is_sparse, dtype=dtype, weight_attr=param_attr
    )
    return layer(input)  # type: ignore[no-any-return]


def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`nn.Conv2D`, with `num_filters` output channels."""
    sizes = channels_of(input, data_format), num_filters, filter_size, stride, padding, dilation
    attrs = _attrs(param_attr, bias_attr, name)
    return _call(nn.Conv2D(*sizes, groups or 1, **attrs, data_format=data_format), input, act)


def conv2d_transpose(
    input: Tensor,
    num_filters: int,
    output_size: Ints | None = None,
    filter_size: Ints | None = None,
    padding: PaddingLike = 0,
    stride: Ints = 1,
    dilation: Ints = 1,
    groups: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """`nn.Conv2DTranspose`. With no `filter_size`, it has the one that gives `output_size`."""
    if filter_size is None:
        filter_size = filter_size_for(input, output_size, padding, stride, dilation, data_format)
    sizes = channels_of(input, data_format), num_filters, filter_size, stride, padding, 0, dilation
    attrs = _attrs(param_attr, bias_attr, name)
    layer = nn.Conv2DTranspose(*sizes, groups or 1, **attrs, data_format=data_format)
    out: Tensor = layer.to(dtype=dtype_of(input))(input, output_size)
    return out if act is None else activation_named(act)(out)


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
) -> Tensor:
    """`nn.BatchNorm`. With `is_test` or `use_global_stats`, it uses the running statistics."""
    layer = nn.BatchNorm(
        channels_of(input, data_layout),
        act,
        is_test,
        momentum,
        epsilon,
        _named(param_attr, name),
        _named(bias_attr, name, "b"),
        data_layout=data_layout,
        moving_mean_name=moving_mean_name or (name and unique_name(f"{name}.w")),
        moving_variance_name=moving_variance_name or (name and unique_name(f"{name}.w")),
        use_global_stats=use_global_stats,
    )
    return _call(layer, input)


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
) -> Tensor:
    """`nn.LayerNorm` over all axes from `begin_norm_axis` on."""
    first = axis_of(begin_norm_axis, input.ndim, "begin_norm_axis")
    attrs = _attrs(param_attr if scale else False, bias_attr if shift else False, name)
    shape = [int(size) for size in shape_of(input)[first:]]
    return _call(nn.LayerNorm(shape, epsilon, **attrs), input, act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`nn.GroupNorm`. As in Paddle, it has a weight or a bias only if its attribute is given."""
    attrs = _attrs(param_attr or False, bias_attr or False, name)
    channels = channels_of(input, data_layout)
    layer = nn.GroupNorm(groups, channels, epsilon, **attrs, data_format=data_layout)
    return _call(layer, input, act)


def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Tensor:
    """`nn.InstanceNorm2D`, or its like for sequences and volumes."""
    kind = {4: nn.InstanceNorm2D, 5: nn.InstanceNorm3D}.get(input.ndim, nn.InstanceNorm1D)
    return _call(kind(channels_of(input), epsilon, **_attrs(param_attr, bias_attr, name)), input)


def prelu(
    x: Tensor,
    mode: str,
    param_attr: AttrLike = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`nn.PReLU`. By `mode`, it has a slope for `"all"`, or each `"channel"` or `"element"`."""
    if one_of(mode, "mode", ("all", "channel", "element")) != "element":
        count = 1 if mode == "all" else channels_of(x, data_format)
        return _call(nn.PReLU(count, 0.25, _named(param_attr, name), data_format), x)
    shape, attr = [1, *map(int, shape_of(x)[1:])], _named(param_attr, name or unique_name("prelu"))
    slopes = create_parameter(shape, dtype_of(x), None, attr, False, Constant(0.25))
    return (x > 0).where(x, slopes * x)
