"""MobileNetV2, after Sandler and others, 2018."""

import functools
from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.vision.models.blocks import rounded_channels
from imperative.vision.models.pretrained import Source, with_weights
from imperative.vision.ops import ConvNormActivation

# Each stage's expansion, filters, blocks and first stride.
_STAGES = (
    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
    (6, 320, 1, 1),
)  # fmt: skip

_conv = functools.partial(ConvNormActivation, activation_layer=nn.ReLU6)


class InvertedResidual(nn.Layer):
    """Widen, convolve depthwise and narrow again. The input is added if it has the same shape."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        super().__init__()
        hidden = round(inp * expand_ratio)
        self.use_res_connect = stride == 1 and inp == oup
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_conv(inp, hidden, 1)]),
            _conv(hidden, hidden, 3, stride, groups=hidden),
            nn.Conv2D(hidden, oup, 1, bias=False),
            nn.BatchNorm2D(oup),
        )

    def forward(self, x: Tensor) -> Any:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Layer):
    """Inverted residual blocks, with `scale` times the paper's channels."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        channels = rounded_channels(32 * scale)
        self.last_channel = rounded_channels(1280 * max(scale, 1))
        self.features = nn.Sequential(_conv(3, channels, 3, 2))
        for expansion, width, count, stride in _STAGES:
            filters = rounded_channels(width * scale)
            for step in stride, *[1] * (count - 1):
                self.features.append(InvertedResidual(channels, filters, step, expansion))
                channels = filters
        self.features.append(_conv(channels, self.last_channel, 1))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = nn.Sequential(
                nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes)
            )

    def forward(self, x: Tensor) -> Any:
        x = self.features(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def mobilenet_v2(pretrained: Source = False, scale: float = 1.0, **kwargs: Any) -> MobileNetV2:
    """A `MobileNetV2`. `pretrained` may be the path of a checkpoint."""
    return with_weights(MobileNetV2(scale, **kwargs), f"mobilenet_v2_x{scale}", pretrained)
