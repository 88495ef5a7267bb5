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
    """`Upsample` in mode "bilinear", with the corners aligned."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True, data_format=data_format)


class UpsamplingNearest2D(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Factors = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "nearest", False, data_format=data_format)


class PixelShuffle(FunctionLayer, function=F.pixel_shuffle):
    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)


class Unfold(FunctionLayer, function=F.unfold):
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
