"""Deformable convolution, after Dai and others, 2017, and Zhu and others, 2019."""

import math

from imperative import nn
from imperative.core.arguments import Ints, integer, pair
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn import functional as F
from imperative.nn.initializer import Normal
from imperative.nn.parameter import AttrLike
from imperative.ops.creation import arange, on_device_of
from imperative.ops.formulas import formula
from imperative.ops.interpolate import GridSample
from imperative.ops.joining import stack
from imperative.ops.manipulation import permute, with_shape
from imperative.vision.ops.arguments import sizes_of


@formula
def _moved(regular: Tensor, offset: Tensor) -> Tensor:
    """A tap in the padding gets no gradient, even on the kink at -1, where new layers start."""
    position = regular + offset
    return (position <= -1).where(-2, position)


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution whose taps move: out(p) = sum of weight[k] * x(p + k + offset[k]) * mask[k].

    x is `[N, C, H, W]`, and is read bilinearly, with zeros outside. For a result of h by w and K
    taps, `offset` is `[N, deformable_groups * K * 2, h, w]` and holds `(dy, dx)` in pixels. `mask`,
    which makes it version 2, is `[N, deformable_groups * K, h, w]`.

    >>> x, weight = paddle.arange(4.0).reshape([1, 1, 1, 4]), paddle.ones([1, 1, 1, 1])
    >>> offset = paddle.to_tensor([0, 0.5]).reshape([1, 2, 1, 1]).tile([1, 1, 1, 4])
    >>> deform_conv2d(x, offset, weight).flatten().tolist()
    [0.5, 1.5, 2.5, 1.5]
    """
    batch, channels, *size = sizes_of(x, "x", "N", "C", "H", "W")
    filters, depth, *window = sizes_of(weight, "weight", "filters", "C / groups", "height", "width")
    parts, taps = integer(deformable_groups, "deformable_groups", minimum=1), math.prod(window)
    if channels % parts:
        raise op_error(ValueError, f"deformable_groups={parts} must divide the {channels} channels")
    geometry = pair(stride, "stride"), pair(padding, "padding", 0), pair(dilation, "dilation")
    lines = []  # for each axis, where each output's taps would be without offsets
    for length, count, step, margin, gap in zip(size, window, *geometry, strict=True):
        if (room := length + 2 * margin - gap * (count - 1)) < 1:
            raise op_error(ValueError, f"the window {window} does not fit in images of {size}")
        with on_device_of(x):
            line = arange(0, room, step).unsqueeze(1) + (arange(count) * gap - margin)
        lines.append(line.astype(dtype_of(x)))
    height, width = (shape_of(line)[0] for line in lines)
    sizes_of(offset, "offset", batch, parts * taps * 2, height, width)

    shifts = with_shape(offset, (batch * parts, *window, 2, height, width))
    down = _moved(lines[0].T[:, None, :, None], shifts[:, :, :, 0])
    across = _moved(lines[1].T[:, None, :], shifts[:, :, :, 1])
    grid = permute(stack([across, down], -1), (0, 3, 4, 1, 2, 5))
    grid = with_shape(grid, (batch * parts, height, width * taps, 2))
    images = with_shape(x, (batch * parts, channels // parts, *size))
    samples = apply(GridSample, images, grid, placing="pixels", nearest=False, slopes=(False,) * 2)

    # Channels-last throughout. Each output's taps lie side by side, for a strided convolution.
    cells = batch, parts, height, width, taps, channels // parts
    samples = with_shape(permute(samples, (0, 2, 3, 1)), cells)
    if mask is not None:
        sizes_of(mask, "mask", batch, parts * taps, height, width)
        factors = with_shape(mask, (batch, parts, taps, height, width, 1))
        samples = samples * permute(factors, (0, 1, 3, 4, 2, 5))
    rows = with_shape(permute(samples, (0, 2, 3, 4, 1, 5)), (batch, height, width * taps, channels))
    in_a_row = with_shape(weight, (filters, depth, 1, taps))
    return F.conv2d(permute(rows, (0, 3, 1, 2)), in_a_row, bias, (1, taps), groups=groups)


class DeformConv2D(nn.Layer):
    """A `Conv2D` whose taps move by given offsets. Call it with `(x, offset, mask=None)`.

    `weight` is `[out_channels, in_channels // groups, kernel_h, kernel_w]`. `deform_conv2d` gives
    the formula, and the shapes of the offsets and the mask.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        self._in_channels = integer(in_channels, "in_channels", minimum=1)
        self._out_channels = integer(out_channels, "out_channels", minimum=1)
        self._groups = integer(groups, "groups", minimum=1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: groups={groups} must divide both "
                f"in_channels={in_channels} and out_channels={out_channels}"
            )
        self._kernel_size = list(pair(kernel_size, "kernel_size"))
        self._stride = list(pair(stride, "stride"))
        self._dilation = list(pair(dilation, "dilation"))
        self._padding, self._deformable_groups = padding, deformable_groups
        spread = Normal(0, math.sqrt(2 / in_channels / math.prod(self._kernel_size)))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=spread)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        geometry = self._stride, self._padding, self._dilation
        groups = self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *geometry, *groups, mask)
