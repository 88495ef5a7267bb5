"""MobileNet, after Howard and others, 2017."""

from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.vision.models.blocks import named
from imperative.vision.models.pretrained import Source, with_weights
from imperative.vision.ops import ConvNormActivation

# Each block's filters and stride.
_BLOCKS = {
    "conv2_1": (64, 1), "conv2_2": (128, 2), "conv3_1": (128, 1), "conv3_2": (256, 2),
    "conv4_1": (256, 1), "conv4_2": (512, 2), **{f"conv5_{i}": (512, 1) for i in range(1, 6)},
    "conv5_6": (1024, 2), "conv6": (1024, 1),
}  # fmt: skip


class MobileNetV1(nn.Layer):
    """Depthwise separable convolutions, with `scale` times the paper's channels."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.scale, self.num_classes, self.with_pool = scale, num_classes, with_pool
        channels = int(32 * scale)
        self.conv1 = ConvNormActivation(3, channels, 3, 2)
        for name, (filters, stride) in _BLOCKS.items():
            block = named(
                _depthwise_conv=ConvNormActivation(channels, channels, 3, stride, groups=channels),
                _pointwise_conv=ConvNormActivation(channels, int(filters * scale), 1),
            )
            self.add_sublayer(name, block)
            channels = int(filters * scale)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        for name in "conv1", *_BLOCKS:
            x = getattr(self, name)(x)
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def mobilenet_v1(pretrained: Source = False, scale: float = 1.0, **kwargs: Any) -> MobileNetV1:
    """A `MobileNetV1`. `pretrained` may be the path of a checkpoint."""
    return with_weights(MobileNetV1(scale, **kwargs), f"mobilenet_v1_x{scale}", pretrained)
