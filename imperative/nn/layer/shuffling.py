"""Layers that move the channels of images."""

from imperative.nn.functional.shuffling import channel_shuffle, pixel_unshuffle
from imperative.nn.layer.function import FunctionLayer

__all__ = ["ChannelShuffle", "PixelUnshuffle"]


class ChannelShuffle(FunctionLayer, function=channel_shuffle):
    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(groups=groups, data_format=data_format)


class PixelUnshuffle(FunctionLayer, function=pixel_unshuffle):
    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(downscale_factor=downscale_factor, data_format=data_format)
