"""AlexNet, after Krizhevsky, Sutskever and Hinton, 2012."""

from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.vision.models.blocks import dropout, named, within
from imperative.vision.models.pretrained import Source, with_weights


def _conv(channels: int, filters: int, size: int, stride: int, padding: int) -> nn.Layer:
    spread = within(1 / size / channels**0.5)
    return nn.Conv2D(channels, filters, size, stride, padding, weight_attr=spread, bias_attr=spread)


def _pooled(conv: nn.Layer) -> nn.Layer:
    return named(_conv=conv, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))


class AlexNet(nn.Layer):
    """Five convolutions and three linear layers, for images `[N, 3, 224, 224]`.

    With `num_classes=0` it gives the features, for images of any size.
    """

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__()
        self.num_classes = num_classes
        self._conv1 = _pooled(_conv(3, 64, 11, 4, 2))
        self._conv2 = _pooled(_conv(64, 192, 5, 1, 2))
        self._conv3, self._conv4 = _conv(192, 384, 3, 1, 1), _conv(384, 256, 3, 1, 1)
        self._conv5 = _pooled(_conv(256, 256, 3, 1, 1))
        if num_classes > 0:
            spread = within(1 / 96)
            self._drop1, self._fc6 = dropout(0.5), nn.Linear(256 * 6 * 6, 4096, spread, spread)
            self._drop2, self._fc7 = dropout(0.5), nn.Linear(4096, 4096, spread, spread)
            self._fc8 = nn.Linear(4096, num_classes, spread, spread)

    def forward(self, inputs: Tensor) -> Any:
        x = self._conv2(self._conv1(inputs))
        x = self._conv5(F.relu(self._conv4(F.relu(self._conv3(x)))))
        if self.num_classes <= 0:
            return x
        x = F.relu(self._fc6(self._drop1(x.flatten(1))))
        return self._fc8(F.relu(self._fc7(self._drop2(x))))


def alexnet(pretrained: Source = False, **kwargs: Any) -> AlexNet:
    """An `AlexNet`. `pretrained` may be the path of a checkpoint."""
    return with_weights(AlexNet(**kwargs), "alexnet", pretrained)
