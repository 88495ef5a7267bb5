"""ShuffleNet V2, after Ma and others, 2018."""

from typing import Any

from imperative import nn
from imperative.core.arguments import one_of
from imperative.core.tensor import Tensor
from imperative.ops.joining import stack
from imperative.vision.models.pretrained import Source, with_weights
from imperative.vision.ops import ConvNormActivation

_ACTIVATIONS = {"relu": nn.ReLU, "swish": nn.Swish, None: None}
_BLOCKS = {2: 4, 3: 8, 4: 4}  # in each stage
# For each scale, the filters of the stages and of the last convolution. The paper has 244 for 224.
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


def _pointwise(channels: int, filters: int, activation: Any) -> nn.Layer:
    return ConvNormActivation(channels, filters, 1, activation_layer=activation)


def _depthwise(channels: int, stride: int) -> nn.Layer:
    return ConvNormActivation(channels, channels, 3, stride, groups=channels, activation_layer=None)


def _shuffled(left: Tensor, right: Tensor) -> Tensor:
    """Their channels in turn. It is made channels-last, as the next convolution wants it."""
    pixels = stack([half.transpose([0, 2, 3, 1]) for half in (left, right)], -1)
    return pixels.flatten(3).transpose([0, 3, 1, 2])


class _Block(nn.Layer):
    """Half of the channels pass unchanged."""

    def __init__(self, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_pw = _pointwise(half, half, activation)
        self._conv_dw = _depthwise(half, 1)
        self._conv_linear = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.split(2, 1)
        return _shuffled(left, self._conv_linear(self._conv_dw(self._conv_pw(right))))


class _DownsamplingBlock(nn.Layer):
    def __init__(self, channels: int, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_dw_1 = _depthwise(channels, 2)
        self._conv_linear_1 = _pointwise(channels, half, activation)
        self._conv_pw_2 = _pointwise(channels, half, activation)
        self._conv_dw_2 = _depthwise(half, 2)
        self._conv_linear_2 = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        left = self._conv_linear_1(self._conv_dw_1(x))
        return _shuffled(left, self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(x))))


class ShuffleNetV2(nn.Layer):
    """A light network whose blocks convolve half of the channels, and then shuffle all of them.

    `scale` sets the width, and is 0.25, 0.33, 0.5, 1, 1.5 or 2. `act` is `"relu"`, `"swish"` or
    None.
    """

    def __init__(
        self,
        scale: float = 1.0,
        act: str | None = "relu",
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        *widths, features = _WIDTHS[one_of(scale, "scale", _WIDTHS)]
        activation, channels = _ACTIVATIONS[one_of(act, "act", _ACTIVATIONS)], 24
        self._conv1 = ConvNormActivation(3, channels, 3, 2, activation_layer=activation)
        self._max_pool = nn.MaxPool2D(3, 2, 1)
        for (stage, count), filters in zip(_BLOCKS.items(), widths, strict=True):
            self.add_sublayer(f"{stage}_1", _DownsamplingBlock(channels, filters // 2, activation))
            for i in range(2, count + 1):
                self.add_sublayer(f"{stage}_{i}", _Block(filters // 2, activation))
            channels = filters
        self._last_conv = _pointwise(channels, features, activation)
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(features, num_classes)

    def forward(self, inputs: Tensor) -> Any:
        x = self._max_pool(self._conv1(inputs))
        for stage, count in _BLOCKS.items():
            for i in range(1, count + 1):
                x = getattr(self, f"{stage}_{i}")(x)
        x = self._last_conv(x)
        x = self._pool2d_avg(x) if self.with_pool else x
        return self._fc(x.flatten(1)) if self.num_classes > 0 else x


def shufflenet_v2_x0_25(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 0.25. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(0.25, **kwargs), "shufflenet_v2_x0_25", pretrained)


def shufflenet_v2_x0_33(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 0.33. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(0.33, **kwargs), "shufflenet_v2_x0_33", pretrained)


def shufflenet_v2_x0_5(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 0.5. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(0.5, **kwargs), "shufflenet_v2_x0_5", pretrained)


def shufflenet_v2_x1_0(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 1. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(1.0, **kwargs), "shufflenet_v2_x1_0", pretrained)


def shufflenet_v2_x1_5(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 1.5. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(1.5, **kwargs), "shufflenet_v2_x1_5", pretrained)


def shufflenet_v2_x2_0(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 2. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(2.0, **kwargs), "shufflenet_v2_x2_0", pretrained)


def shufflenet_v2_swish(pretrained: Source = False, **kwargs: Any) -> ShuffleNetV2:
    """A `ShuffleNetV2` of scale 1 with swish. `pretrained` may be the path of a checkpoint."""
    return with_weights(ShuffleNetV2(1.0, "swish", **kwargs), "shufflenet_v2_swish", pretrained)
