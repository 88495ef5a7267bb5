"""SqueezeNet, after Iandola and others, 2016."""

from typing import Any

from imperative import nn
from imperative.core.arguments import one_of
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.ops.joining import concat
from imperative.vision.models.blocks import dropout, named
from imperative.vision.models.pretrained import Source, with_weights

# The first convolution's filters, size, stride and padding, and the blocks that pooling precedes.
_VERSIONS = {"1.0": ((96, 7, 2, 0), (1, 4, 8)), "1.1": ((64, 3, 2, 1), (1, 3, 5))}
_SQUEEZED = 16, 16, 32, 32, 48, 48, 64, 64


def _conv(channels: int, filters: int, size: int) -> nn.Layer:
    return named(_conv=nn.Conv2D(channels, filters, size, padding=size // 2), relu=nn.ReLU())


class _Fire(nn.Layer):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self._conv = _conv(channels, squeezed, 1)
        self._conv_path1 = _conv(squeezed, 4 * squeezed, 1)
        self._conv_path2 = _conv(squeezed, 4 * squeezed, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv(x)
        return concat([self._conv_path1(x), self._conv_path2(x)], 1)


class SqueezeNet(nn.Layer):
    """A small network whose blocks squeeze the channels with a 1x1 convolution, then expand them.

    `version` is `"1.0"`, or `"1.1"`, which pools earlier and so computes less.
    """

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.version, self.num_classes, self.with_pool = version, num_classes, with_pool
        stem, self._pooled = _VERSIONS[one_of(version, "version", _VERSIONS)]
        self._conv, self._pool, channels = nn.Conv2D(3, *stem), nn.MaxPool2D(3, 2), stem[0]
        for i, squeezed in enumerate(_SQUEEZED, 1):
            self.add_sublayer(f"_conv{i}", _Fire(channels, squeezed))
            channels = 8 * squeezed
        if num_classes > 0:
            self._drop, self._conv9 = dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        if with_pool:
            self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Any:
        x = F.relu(self._conv(inputs))
        for i in range(1, len(_SQUEEZED) + 1):
            x = getattr(self, f"_conv{i}")(self._pool(x) if i in self._pooled else x)
        x = self._conv9(self._drop(x)) if self.num_classes > 0 else x
        return self._avg_pool(F.relu(x)).flatten(1) if self.with_pool else x


def squeezenet1_0(pretrained: Source = False, **kwargs: Any) -> SqueezeNet:
    """`SqueezeNet` 1.0. `pretrained` may be the path of a checkpoint."""
    return with_weights(SqueezeNet("1.0", **kwargs), "squeezenet1_0", pretrained)


def squeezenet1_1(pretrained: Source = False, **kwargs: Any) -> SqueezeNet:
    """`SqueezeNet` 1.1. `pretrained` may be the path of a checkpoint."""
    return with_weights(SqueezeNet("1.1", **kwargs), "squeezenet1_1", pretrained)
