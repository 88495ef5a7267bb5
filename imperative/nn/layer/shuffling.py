"""Layers that move the channels of images."""

from imperative.nn.functional.shuffling import channel_shuffle, pixel_unshuffle
from imperative.nn.layer.function import FunctionLayer

__all__ = ["ChannelShuffle", "PixelUnshuffle"]


class ChannelShuffle(FunctionLayer, function=channel_shuffle):
    """Interleaves `groups` equal runs of the channels of `[N, C, H, W]`, as ShuffleNet does."""

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(groups=groups, data_format=data_format)


class PixelUnshuffle(FunctionLayer, function=pixel_unshuffle):
    """The inverse of `PixelShuffle`: from `[N, C, H * r, W * r]` to `[N, C * r * r, H, W]`."""

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(downscale_factor=downscale_factor, data_format=data_format)
