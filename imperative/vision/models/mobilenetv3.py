"""MobileNetV3, after Howard and others, 2019."""

import functools
from typing import Any, NamedTuple

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.vision.models.blocks import rounded_channels
from imperative.vision.models.pretrained import Source, with_weights
from imperative.vision.ops import ConvNormActivation

_conv = functools.partial(
    ConvNormActivation, norm_layer=functools.partial(nn.BatchNorm2D, epsilon=1e-3, momentum=0.99)
)


class _Plan(NamedTuple):
    kernel_size: int
    hidden: int
    filters: int
    has_gate: bool
    activation: type[nn.Layer]
    stride: int = 1


class _SqueezeExcitation(nn.Layer):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = rounded_channels(channels // 4)
        self.avgpool = nn.AdaptiveAvgPool2D(1)
        self.fc1, self.fc2 = nn.Conv2D(channels, narrow, 1), nn.Conv2D(narrow, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Any:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class _Block(nn.Layer):
    def __init__(self, channels: int, plan: _Plan) -> None:
        super().__init__()
        size, hidden, filters, has_gate, activation, stride = plan
        self.use_res_connect = stride == 1 and channels == filters
        if hidden != channels:
            self.expand_conv = _conv(channels, hidden, 1, activation_layer=activation)
        self.bottleneck_conv = _conv(
            hidden, hidden, size, stride, groups=hidden, activation_layer=activation
        )
        if has_gate:
            self.mid_se = _SqueezeExcitation(hidden)
        self.linear_conv = _conv(hidden, filters, 1, activation_layer=None)

    def forward(self, x: Tensor) -> Any:
        out = x
        for layer in self.children():
            out = layer(out)
        return x + out if self.use_res_connect else out


class _MobileNetV3(nn.Layer):
    _PLANS: tuple[_Plan, ...]
    _HEAD: int  # the width of the classifier's hidden layer

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels = rounded_channels(16 * scale)
        self.conv = _conv(3, channels, 3, 2, activation_layer=nn.Hardswish)
        self.blocks = nn.Sequential()
        for plan in self._PLANS:
            hidden, filters = (rounded_channels(n * scale) for n in (plan.hidden, plan.filters))
            self.blocks.append(_Block(channels, plan._replace(hidden=hidden, filters=filters)))
            channels = filters
        self.lastconv = _conv(channels, 6 * channels, 1, activation_layer=nn.Hardswish)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            hidden = rounded_channels(self._HEAD * scale)
            self.classifier = nn.Sequential(
                *(nn.Linear(6 * channels, hidden), nn.Hardswish()),
                *(nn.Dropout(0.2), nn.Linear(hidden, num_classes)),
            )

    def forward(self, x: Tensor) -> Any:
        x = self.lastconv(self.blocks(self.conv(x)))
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


class MobileNetV3Small(_MobileNetV3):
    """11 inverted residual blocks, most with squeeze and excitation. `scale` multiplies widths."""

    _HEAD = 1024
    _PLANS = (
        _Plan(3, 16, 16, True, nn.ReLU, stride=2),
        _Plan(3, 72, 24, False, nn.ReLU, stride=2),
        _Plan(3, 88, 24, False, nn.ReLU),
        _Plan(5, 96, 40, True, nn.Hardswish, stride=2),
        *[_Plan(5, 240, 40, True, nn.Hardswish)] * 2,
        _Plan(5, 120, 48, True, nn.Hardswish),
        _Plan(5, 144, 48, True, nn.Hardswish),
        _Plan(5, 288, 96, True, nn.Hardswish, stride=2),
        *[_Plan(5, 576, 96, True, nn.Hardswish)] * 2,
    )


class MobileNetV3Large(_MobileNetV3):
    """As `MobileNetV3Small`, with 15 blocks that are wider."""

    _HEAD = 1280
    _PLANS = (
        _Plan(3, 16, 16, False, nn.ReLU),
        _Plan(3, 64, 24, False, nn.ReLU, stride=2),
        _Plan(3, 72, 24, False, nn.ReLU),
        _Plan(5, 72, 40, True, nn.ReLU, stride=2),
        *[_Plan(5, 120, 40, True, nn.ReLU)] * 2,
        _Plan(3, 240, 80, False, nn.Hardswish, stride=2),
        _Plan(3, 200, 80, False, nn.Hardswish),
        *[_Plan(3, 184, 80, False, nn.Hardswish)] * 2,
        _Plan(3, 480, 112, True, nn.Hardswish),
        _Plan(3, 672, 112, True, nn.Hardswish),
        _Plan(5, 672, 160, True, nn.Hardswish, stride=2),
        *[_Plan(5, 960, 160, True, nn.Hardswish)] * 2,
    )


def mobilenet_v3_small(
    pretrained: Source = False, scale: float = 1.0, **kwargs: Any
) -> MobileNetV3Small:
    """A `MobileNetV3Small`. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        MobileNetV3Small(scale, **kwargs), f"mobilenet_v3_small_x{scale}", pretrained
    )


def mobilenet_v3_large(
    pretrained: Source = False, scale: float = 1.0, **kwargs: Any
) -> MobileNetV3Large:
    """A `MobileNetV3Large`. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        MobileNetV3Large(scale, **kwargs), f"mobilenet_v3_large_x{scale}", pretrained
    )
