"""Rules for the ops of a small convolutional network."""

import math
from typing import Any

from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.nn import functional as F
from imperative.ops.arithmetic import scale
from imperative.ops.creation import full, to_tensor
from imperative.static.importer.description import Node
from imperative.static.importer.rules.registry import DType, Frame, Scalar, rule


@rule(pir="builtin.combine")
def _combine(node: Node, frame: Frame) -> list[Tensor]:
    return [frame[names[0]] for names in node.inputs.values()]


@rule(pir="full")
def _full(*, shape: Shape, value: Any, dtype: DType) -> Tensor:
    return full(shape, value, dtype)


@rule(pir="full_int_array")
def _full_int_array(*, value: Shape, dtype: DType) -> Tensor:
    return to_tensor(value, dtype)


@rule("reshape", legacy="reshape2", shape="ShapeTensor Shape shape")
def _reshape(x: Tensor, shape: Shape) -> Tensor:
    return x.reshape(shape)


@rule(pir="flatten", legacy="flatten_contiguous_range")
def _flatten(x: Tensor, *, start_axis: int, stop_axis: int) -> Tensor:
    return x.flatten(start_axis, stop_axis)


@rule(pir="add", legacy="elementwise_add")
def _add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    if axis != -1 and y.ndim < x.ndim:
        y = y.reshape([*shape_of(y), *[1] * (x.ndim - axis - y.ndim)])
    return x + y


@rule("scale", factor="ScaleTensor scale")
def _scale(x: Tensor, factor: Scalar, *, bias: float = 0, bias_after_scale: bool = True) -> Tensor:
    return scale(x, factor, bias, bias_after_scale)


@rule("relu")
def _relu(x: Tensor) -> Tensor:
    return F.relu(x)


@rule("softmax")
def _softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return F.softmax(x, axis)


@rule(
    "matmul",
    legacy="matmul_v2",
    flip_x="transpose_x transpose_X trans_x",
    flip_y="transpose_y transpose_Y trans_y",
)
def _matmul(x: Tensor, y: Tensor, *, flip_x: bool, flip_y: bool, alpha: float = 1) -> Tensor:
    out = x.matmul(y, flip_x, flip_y)
    return out if alpha == 1 else out * alpha


@rule(legacy="mul")
def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    rows, columns = shape_of(x)[:x_num_col_dims], shape_of(y)[y_num_col_dims:]
    product = x.flatten(x_num_col_dims) @ y.reshape([-1, math.prod(columns)])
    return product.reshape([*rows, *columns])


def _layout(data_format: str) -> str:
    return "NCHW" if data_format == "AnyLayout" else data_format


@rule("conv2d depthwise_conv2d")
def _conv2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    groups: int,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    return F.conv2d(input, filter, None, strides, padding, dilations, groups, _layout(data_format))


@rule("pool2d", window="ksize")
def _pool2d(
    x: Tensor,
    window: Shape,
    *,
    pooling_type: str,
    strides: Shape,
    paddings: Shape,
    ceil_mode: bool = False,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    if pooling_type == "max":
        return F.max_pool2d(x, window, strides, padding, False, ceil_mode, _layout(data_format))  # type: ignore[no-any-return]
    return F.avg_pool2d(
        x, window, strides, padding, ceil_mode, exclusive, None, _layout(data_format)
    )


@rule("batch_norm", pir="batch_norm_", outputs="Y", data_format="data_format data_layout")
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    is_test: bool = True,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor:
    training = not use_global_stats and (trainable_statistics or not is_test)
    return F.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, data_format)
