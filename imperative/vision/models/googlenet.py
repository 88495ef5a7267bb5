"""GoogLeNet, after Szegedy and others, 2014."""

import math
from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.ops.joining import concat
from imperative.vision.models.blocks import dropout, named, within
from imperative.vision.models.pretrained import Source, with_weights

# Each block's channels, and the filters of: 1x1; before 3x3; 3x3; before 5x5; 5x5; after pooling.
_BLOCKS = {
    "3a": (192, 64, 96, 128, 16, 32, 32),
    "3b": (256, 128, 128, 192, 32, 96, 64),
    "4a": (480, 192, 96, 208, 16, 48, 64),
    "4b": (512, 160, 112, 224, 24, 64, 64),
    "4c": (512, 128, 128, 256, 24, 64, 64),
    "4d": (512, 112, 144, 288, 32, 64, 64),
    "4e": (528, 256, 160, 320, 32, 128, 128),
    "5a": (832, 256, 160, 320, 32, 128, 128),
    "5b": (832, 384, 192, 384, 48, 128, 128),
}


def _conv(channels: int, filters: int, size: int, stride: int = 1) -> nn.Layer:
    return named(_conv=nn.Conv2D(channels, filters, size, stride, size // 2, bias=False))


def _linear(inputs: int, outputs: int, fan: int = 1024) -> nn.Layer:
    return nn.Linear(inputs, outputs, within(math.sqrt(3 / fan)))


class _Inception(nn.Layer):
    def __init__(self, channels: int, *filters: int) -> None:
        super().__init__()
        one, before_three, three, before_five, five, pooled = filters
        self._conv1 = _conv(channels, one, 1)
        self._conv3r, self._conv3 = _conv(channels, before_three, 1), _conv(before_three, three, 3)
        self._conv5r, self._conv5 = _conv(channels, before_five, 1), _conv(before_five, five, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), _conv(channels, pooled, 1)

    def forward(self, x: Tensor) -> Tensor:
        three, five = self._conv3(self._conv3r(x)), self._conv5(self._conv5r(x))
        return F.relu(concat([self._conv1(x), three, five, self._convprj(self._pool(x))], 1))


class GoogLeNet(nn.Layer):
    """The first Inception network. It returns three sets of logits, `[N, num_classes]` each.

    The first is the main one. The others come from auxiliary heads, which need images of 224x224.
    """

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64, 1), _conv(64, 192, 3)
        for name, widths in _BLOCKS.items():
            self.add_sublayer(f"_ince{name}", _Inception(*widths))
        if with_pool:
            self._pool_5 = nn.AdaptiveAvgPool2D(1)
            self._pool_o1, self._pool_o2 = nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            self._drop, self._fc_out = dropout(0.4), _linear(1024, num_classes)
            self._conv_o1, self._fc_o1 = _conv(512, 128, 1), _linear(1152, 1024, fan=2048)
            self._drop_o1, self._out1 = dropout(0.7), _linear(1024, num_classes)
            self._conv_o2, self._fc_o2 = _conv(528, 128, 1), _linear(1152, 1024, fan=2048)
            self._drop_o2, self._out2 = dropout(0.7), _linear(1024, num_classes)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self._pool(self._conv_2(self._conv_1(self._pool(self._conv(inputs)))))
        early = self._ince4a(self._pool(self._ince3b(self._ince3a(x))))
        late = self._ince4d(self._ince4c(self._ince4b(early)))
        x = self._ince5b(self._ince5a(self._pool(self._ince4e(late))))
        if self.with_pool:
            x, early, late = self._pool_5(x), self._pool_o1(early), self._pool_o2(late)
        if self.num_classes <= 0:
            return x, early, late
        early = F.relu(self._fc_o1(self._conv_o1(early).flatten(1)))
        late = self._fc_o2(self._conv_o2(late).flatten(1))  # Paddle's has no ReLU here
        logits = self._fc_out(self._drop(x).flatten(1))
        return logits, self._out1(self._drop_o1(early)), self._out2(self._drop_o2(late))


def googlenet(pretrained: Source = False, **kwargs: Any) -> GoogLeNet:
    """A `GoogLeNet`. `pretrained` may be the path of a checkpoint."""
    return with_weights(GoogLeNet(**kwargs), "googlenet", pretrained)
