"""The rarer functions that make parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, integer
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers import classes, more_classes
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.layers.parameters import layer_for, owner
from imperative.fluid.layers.shaping import as_ids
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr
from imperative.static.nn import channels_of, filter_size_for
from imperative.vision.ops import deform_conv2d

__all__ = [
    "bilinear_tensor_product",
    "center_loss",
    "conv3d",
    "conv3d_transpose",
    "deformable_conv",
    "hsigmoid",
    "nce",
    "spectral_norm",
]


@operator
def conv3d(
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
    data_format: str = "NCDHW",
) -> Any:
    sizes = channels_of(input, data_format), num_filters, filter_size
    settings = *sizes, stride, padding, dilation, groups, param_attr, bias_attr
    layer = layer_for(classes.Conv3D, name, "conv3d", input, *settings, act=act)
    layer._data_format = data_format  # noqa: SLF001
    return layer(input)


@operator
def conv3d_transpose(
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
    data_format: str = "NCDHW",
) -> Tensor:
    """With no `filter_size`, it has the one that gives `output_size`."""
    if filter_size is None:
        filter_size = filter_size_for(input, output_size, padding, stride, dilation, data_format, 3)
    settings = channels_of(input, data_format), num_filters, filter_size, 0, 1, 1, groups
    layer = layer_for(
        classes.Conv3DTranspose, name, "conv3d_transpose", input, *settings, param_attr, bias_attr
    )
    geometry = stride, padding, 0, groups or 1, dilation, output_size, data_format
    return activated(F.conv3d_transpose(input, layer.weight, layer.bias, *geometry), act)


@operator
def deformable_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Ints,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    modulated: bool = True,
    name: str | None = None,
) -> Tensor:
    """The `mask` counts only if it is `modulated`. `im2col_step` is only a hint."""
    sizes = channels_of(input), num_filters, filter_size, 1, 0, 1, groups, param_attr, bias_attr
    layer = layer_for(classes.Conv2D, name, "deformable_conv", input, *sizes)
    geometry = stride, padding, dilation, deformable_groups or 1, groups or 1
    return deform_conv2d(
        input, offset, layer.weight, layer.bias, *geometry, mask if modulated else None
    )


@operator
def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Any:
    settings = shape_of(weight), dim, power_iters, eps
    return layer_for(more_classes.SpectralNorm, name, "spectral_norm", weight, *settings)(weight)


@operator
def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> Any:
    settings = channels_of(x), channels_of(y), size, None, act, param_attr, bias_attr
    kind = more_classes.BilinearTensorProduct
    return layer_for(kind, name, "bilinear_tensor_product", x, *settings)(x, y)


@operator
def nce(
    input: Tensor,
    label: Tensor,
    num_total_classes: int,
    sample_weight: Tensor | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Any:
    """See `dygraph.NCE`."""
    bias = bias_attr is not False and as_attr(bias_attr)
    settings = num_total_classes, channels_of(input), sample_weight, param_attr, bias
    sampling = num_neg_samples, sampler, custom_dist, seed
    return layer_for(more_classes.NCE, name, "nce", input, *settings, *sampling)(input, label)


@operator
def hsigmoid(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """See `F.hsigmoid_loss`. If the tree `is_custom`, `num_classes` counts its inner nodes."""
    if is_custom != (path_table is not None):
        raise op_error(ValueError, "give path_table and path_code if and only if is_custom=True")
    layer = Layer(owner(name, "hierarchical_sigmoid"), dtype_of(input))
    nodes = integer(num_classes, "num_classes", minimum=2 - is_custom) - (not is_custom)
    weight = layer.create_parameter([nodes, channels_of(input)], as_attr(param_attr))
    bias = layer.create_parameter([nodes, 1], bias_attr, is_bias=True)
    return F.hsigmoid_loss(input, as_ids(label), num_classes, weight, bias, path_table, path_code)


@operator
def center_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    alpha: float | Tensor,
    param_attr: AttrLike,
    update_center: bool = True,
) -> Tensor:
    """Half the squared distance of each row from its class's center. The centers get no gradient,
    and move towards their rows at the rate `alpha`."""
    layer, attr = (
        Layer("center_loss", dtype_of(input)),
        replace(as_attr(param_attr), trainable=False),
    )
    centers = layer.create_parameter([num_classes, channels_of(input)], attr)
    members = F.one_hot(as_ids(label).flatten(), num_classes).astype(dtype_of(input))
    offsets: Tensor = input - members @ centers
    if update_center:
        pull = members.T @ offsets.detach() / (1 + members.sum(0).unsqueeze(1))
        stored_in(centers, centers + alpha * pull)
    return offsets.square().sum(1, keepdim=True) / 2
