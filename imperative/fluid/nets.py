"""Common blocks that are made of `fluid.layers`, with new parameters at each call."""

from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import Ints
from imperative.core.tensor import Tensor
from imperative.fluid import layers
from imperative.fluid.mode import operator
from imperative.fluid.namespaces import missing
from imperative.nn.parameter import AttrLike

__all__ = ["glu", "img_conv_group", "scaled_dot_product_attention", "simple_img_conv_pool"]
__getattr__ = missing(__name__)


def simple_img_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: Ints,
    pool_size: Ints,
    pool_stride: Ints,
    pool_padding: Ints = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Ints = 1,
    conv_padding: Ints = 0,
    conv_dilation: Ints = 1,
    conv_groups: int = 1,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Tensor:
    """`layers.conv2d` with the activation `act`, and then `layers.pool2d`, on `[N, C, H, W]`.

    The arguments that start with `conv_` go to the first, and those with `pool_` to the second.
    """
    geometry = conv_stride, conv_padding, conv_dilation, conv_groups
    out = layers.conv2d(input, num_filters, filter_size, *geometry, param_attr, bias_attr, act=act)
    return layers.pool2d(out, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Tensor,
    conv_num_filter: Sequence[int],
    pool_size: Ints,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Ints = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Tensor:
    """A block of VGG on `[N, C, H, W]`: several convolutions, and then one pooling.

    `conv_padding`, `conv_filter_size`, `param_attr` and the two settings of batch norm are each one
    value for all the convolutions, or a list with one for each.

    Args:
        conv_num_filter: Each convolution's number of filters.
        conv_act: The activation after each convolution, or after its batch norm.
        conv_with_batchnorm: Whether batch norm follows the convolution.
        conv_batchnorm_drop_rate: The probability of a dropout that follows the batch norm.
    """
    settings = (
        conv_padding,
        conv_filter_size,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    lists = [x if isinstance(x, list | tuple) else [x] * len(conv_num_filter) for x in settings]
    out = input
    for filters, padding, size, attr, has_norm, rate in zip(conv_num_filter, *lists, strict=True):
        out = layers.conv2d(
            out, filters, size, 1, padding, param_attr=attr, act=None if has_norm else conv_act
        )
        if has_norm:
            out = layers.dropout(layers.batch_norm(out, conv_act), rate)
    return layers.pool2d(out, pool_size, pool_type, pool_stride)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Gated linear unit: `a * sigmoid(b)`, for the halves `a` and `b` of `input` along `dim`."""
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


@operator
def scaled_dot_product_attention(
    queries: Tensor, keys: Tensor, values: Tensor, num_heads: int = 1, dropout_rate: float = 0.0
) -> Tensor:
    """Attention, `softmax(q @ k.T / sqrt(d)) @ v`, where `d` is the width of one head's queries.

    Queries `[N, Tq, D]`, keys `[N, Tk, D]` and values `[N, Tk, Dv]` give `[N, Tq, Dv]`. With
    several heads, each input first goes through a new `layers.fc`, and the heads' results are
    joined. `dropout_rate` applies `layers.dropout` to the attention weights. There is no mask.
    """
    inputs = [queries, keys, values]
    if num_heads > 1:
        inputs = [layers.fc(x, x.shape[2], 2) for x in inputs]
    q, k, v = (x.unflatten(2, [num_heads, -1]).transpose([0, 2, 1, 3]) for x in inputs)
    weights = layers.softmax(layers.matmul(q, k, transpose_y=True, alpha=q.shape[3] ** -0.5))
    weights = layers.dropout(weights, dropout_rate) if dropout_rate else weights
    return (weights @ v).transpose([0, 2, 1, 3]).flatten(2)
