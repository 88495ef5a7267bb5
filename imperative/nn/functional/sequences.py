"""Convolution and pooling along one axis, as that of images with a height of one."""

from collections.abc import Callable
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, integers, one_of
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, shape_of
from imperative.core.trees import map_leaves
from imperative.core.views import as_root
from imperative.ops import pooling
from imperative.ops.convolution import conv2d_transpose, convolve


def as_pair(value: Ints | None, name: str, height: int = 1) -> Any:
    if value is None:
        return None
    if len(numbers := integers(value, name)) != 1:
        raise op_error(ValueError, f"{name} must be one integer, got {value}")
    return height, numbers[0]


def _padding(value: Any, data_format: str = "NCL") -> PaddingLike:
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) and len(value) == 3 and isinstance(value[0], list | tuple):
        return [*value[: data_format.index("L")], (0, 0), *value[data_format.index("L") :]]
    if len(numbers := integers(value, "padding")) not in (1, 2):
        raise op_error(ValueError, f"padding must be one integer or two, got {value}")
    return 0, 0, numbers[0], numbers[-1]


def _as_image(x: Tensor, data_format: str, function: Callable[[Tensor, str], Any]) -> Any:
    axis = one_of(data_format, "data_format", ("NCL", "NLC")).index("L")
    if len(shape_of(x)) != 3:
        raise op_error(ValueError, f"the input must be [{', '.join(data_format)}], got {x.shape}")
    result = function(x.unsqueeze(axis), data_format.replace("L", "HW"))
    return map_leaves(lambda out: as_root(out.squeeze(axis)), result)


def _filters(weight: Tensor) -> Tensor:
    if len(shape_of(weight)) != 3:
        raise op_error(ValueError, f"weight must have 3 axes, got {weight.shape}")
    return weight.unsqueeze(2)


def convolve_sequence(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: PaddingLike,
    dilation: Ints,
    groups: int,
    data_format: str,
    padding_mode: str,
) -> Tensor:
    def run(images: Tensor, form: str) -> Tensor:
        geometry = (
            as_pair(stride, "stride"),
            _padding(padding, data_format),
            as_pair(dilation, "dilation"),
        )
        return convolve(images, _filters(weight), bias, *geometry, groups, form, padding_mode)

    return _as_image(x, data_format, run)  # type: ignore[no-any-return]


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`conv2d` for sequences. Two numbers for `padding` are before and after."""
    return convolve_sequence(
        x, weight, bias, stride, padding, dilation, groups, data_format, "zeros"
    )


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`conv2d_transpose` for sequences."""

    def run(images: Tensor, form: str) -> Tensor:
        sides = _padding(padding, data_format), as_pair(output_padding, "output_padding", 0)
        steps, gaps = as_pair(stride, "stride"), as_pair(dilation, "dilation")
        size = as_pair(output_size, "output_size")
        return conv2d_transpose(
            images, _filters(weight), bias, steps, *sides, gaps, groups, size, form
        )

    return _as_image(x, data_format, run)  # type: ignore[no-any-return]


def _window(kernel_size: Ints, stride: Ints | None, padding: PaddingLike) -> tuple[Any, Any, Any]:
    return as_pair(kernel_size, "kernel_size"), as_pair(stride, "stride"), _padding(padding)


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """`max_pool2d` for sequences."""
    window = _window(kernel_size, stride, padding)
    return _as_image(x, "NCL", lambda x, _: pooling.max_pool2d(x, *window, return_mask, ceil_mode))


def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """`avg_pool2d` for sequences."""
    window = _window(kernel_size, stride, padding)
    return _as_image(x, "NCL", lambda x, _: pooling.avg_pool2d(x, *window, ceil_mode, exclusive))


def adaptive_avg_pool1d(x: Tensor, output_size: Ints, name: str | None = None) -> Any:
    """`adaptive_avg_pool2d` for sequences."""
    size = as_pair(output_size, "output_size")
    return _as_image(x, "NCL", lambda x, _: pooling.adaptive_avg_pool2d(x, size))


def adaptive_max_pool1d(
    x: Tensor, output_size: Ints, return_mask: bool = False, name: str | None = None
) -> Any:
    """`adaptive_max_pool2d` for sequences."""
    size = as_pair(output_size, "output_size")
    return _as_image(x, "NCL", lambda x, _: pooling.adaptive_max_pool2d(x, size, return_mask))
