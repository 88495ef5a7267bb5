"""Transposed convolution, which is the input gradient of a convolution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from imperative.core.arguments import Ints, PaddingLike, integer, integers, padding_of, pair
from imperative.core.dispatch import apply, shape_of
from imperative.core.errors import refusal
from imperative.ops.convolution import Conv2dInputGrad, as_images, extent_of, in_format

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Ints | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Stamp `weight`, which is [channels, filters / groups, height, width], once for each pixel.

    `padding` is cut from the result. Several sizes convolve to that of `x`; `output_padding`, which
    is under the stride, or else `output_size` chooses among them.
    """
    images, weight_shape = as_images(x, data_format), shape_of(weight)
    groups, shape = integer(groups, "groups", minimum=1), shape_of(images)
    if len(weight_shape) != 4 or weight_shape[0] != shape[1] or weight_shape[0] % groups:
        raise refusal(
            ValueError,
            f"the input {x.shape} has {shape[1]} channels, so weight must be [{shape[1]}, filters "
            f"/ groups, h, w], and groups must divide them; got {weight.shape} and groups={groups}",
        )
    steps, gaps = pair(stride, "stride"), pair(dilation, "dilation")
    extent, extra = extent_of(weight_shape, gaps), pair(output_padding, "output_padding", minimum=0)
    sides = padding_of(padding, shape[2:], extent, steps, images is not x)
    least = [
        (shape[2 + i] - 1) * steps[i] + extent[i] - sum(sides[2 * i : 2 * i + 2]) for i in (0, 1)
    ]
    size = least[0] + extra[0], least[1] + extra[1]
    if output_size is not None:
        if any(extra):
            raise refusal(ValueError, f"give output_padding ({extra}) or output_size, not both")
        size = pair(integers(output_size, "output_size"), "output_size")
    if any(n < 1 for n in size):
        raise refusal(ValueError, f"padding {padding} leaves a size of {list(size)}; use less")
    is_guess = any(type(n) is not int for n in least)  # the op checks it again with real sizes
    if not all(
        extra[i] < steps[i] and (is_guess or 0 <= size[i] - least[i] < steps[i]) for i in (0, 1)
    ):
        raise refusal(
            ValueError,
            f"output_padding or output_size gives {list(size)}, which must be at least {least} and "
            f"exceed that by less than the stride {list(steps)}",
        )
    out_shape = shape[0], weight_shape[1] * groups, *size
    geometry = {"stride": steps, "padding": sides, "dilation": gaps}
    return in_format(
        apply(Conv2dInputGrad, images, weight, bias, x_shape=out_shape, **geometry), data_format
    )
