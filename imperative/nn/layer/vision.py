"""Layers that resize and regroup pixels."""

from imperative.core.arguments import Ints
from imperative.nn import functional as F
from imperative.nn.functional.vision import Factors
from imperative.nn.layer.function import FunctionLayer
from imperative.nn.layer.padding import Pad1D, Pad2D, ZeroPad2D  # noqa: F401 - as pickles name them

__all__ = [
    "Fold", "PixelShuffle", "Unfold", "Upsample", "UpsamplingBilinear2D", "UpsamplingNearest2D",
]  # fmt: skip


class Upsample(FunctionLayer, function=F.interpolate):
    """Resizes sequences, images or volumes `[N, C, ...]`, to `size` or by `scale_factor`.

    Args:
        size: The output's spatial sizes, such as `(height, width)`.
        scale_factor: In place of `size`, one factor or one for each spatial axis. The sizes are
            rounded down.
        mode: `"nearest"` or `"area"` for any input, `"linear"` for sequences, `"bilinear"` or
            `"bicubic"` for images, and `"trilinear"` for volumes.
        align_corners: Line up the centres of the corner pixels, instead of the outer edges.
        align_mode: In the linear modes, 1 reads output `j` at input `j / scale`.
        data_format: By default the channels are on axis 1. `"NHWC"` and its like put them last.
        recompute_scale_factor: Interpolate by the ratio of the rounded sizes.

    >>> nn.Upsample(scale_factor=2)(to_tensor([[[[1.0, 2.0]]]])).tolist()
    [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]
    """

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingBilinear2D(Upsample):
    """`Upsample` in mode `"bilinear"`, with the corners aligned."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True, data_format=data_format)


class UpsamplingNearest2D(Upsample):
    """`Upsample` in mode `"nearest"`."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "nearest", False, data_format=data_format)


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    """Trades channels for resolution: from `[N, C * r * r, H, W]` to `[N, C, H * r, W * r]`.

    `r` is the `upscale_factor`. Each run of `r * r` channels fills a block of `r` by `r` pixels,
    row by row. `data_format` is `"NCHW"` or `"NHWC"`.

    >>> nn.PixelShuffle(2)(to_tensor([1.0, 2.0, 3.0, 4.0]).reshape([1, 4, 1, 1])).tolist()
    [[[[1.0, 2.0], [3.0, 4.0]]]]
    """

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)


class Unfold(FunctionLayer, function=F.unfold):
    """Lays out the windows of a convolution as columns (im2col).

    Images `[N, C, H, W]` give `[N, C * kernel_h * kernel_w, windows]`. Four `paddings` are top,
    left, bottom and right.
    """

    def __init__(
        self,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_sizes=kernel_sizes, dilations=dilations, paddings=paddings, strides=strides
        )


class Fold(FunctionLayer, function=F.fold):
    """Puts columns back where `Unfold` takes them from (col2im), adding where windows overlap.

    `[N, C * kernel_h * kernel_w, windows]` gives images `[N, C, *output_sizes]`.
    """

    def __init__(
        self,
        output_sizes: Ints,
        kernel_sizes: Ints,
        dilations: Ints = 1,
        paddings: Ints = 0,
        strides: Ints = 1,
        name: str | None = None,
    ) -> None:
        window = {"dilations": dilations, "paddings": paddings, "strides": strides}
        super().__init__(output_sizes=output_sizes, kernel_sizes=kernel_sizes, **window)
