"""DenseNet, after Huang and others, 2016."""

from typing import Any

from imperative import nn
from imperative.core.arguments import one_of
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.ops.joining import concat
from imperative.vision.models import blocks
from imperative.vision.models.blocks import named, within
from imperative.vision.models.pretrained import Source, with_weights

# For each depth, the channels that a layer adds, and the layers of each block.
_PLANS = {
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
    264: (32, (6, 12, 64, 48)),
}


def _conv(channels: int, filters: int, size: int) -> nn.Layer:
    return named(
        _batch_norm=nn.BatchNorm2D(channels),
        relu=nn.ReLU(),
        _conv=nn.Conv2D(channels, filters, size, padding=size // 2, bias=False),
    )


class _DenseLayer(nn.Layer):
    def __init__(self, channels: int, hidden: int, growth: int, dropout: float) -> None:
        super().__init__()
        self.bn_ac_func1, self.bn_ac_func2 = _conv(channels, hidden, 1), _conv(hidden, growth, 3)
        self.dropout_func = blocks.dropout(dropout) if dropout else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return concat([x, self.dropout_func(self.bn_ac_func2(self.bn_ac_func1(x)))], 1)


class DenseNet(nn.Layer):
    """A network in which each layer reads the outputs of all earlier layers of its block.

    `layers` is 121, 161, 169, 201 or 264. Each bottleneck has `bn_size` times as many channels as a
    layer adds.
    """

    def __init__(
        self,
        layers: int = 121,
        bn_size: int = 4,
        dropout: float = 0.0,
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        growth, counts = _PLANS[one_of(layers, "layers", _PLANS)]
        channels = 2 * growth
        self.conv1_func = named(
            _conv=nn.Conv2D(3, channels, 7, 2, 3, bias=False),
            _batch_norm=nn.BatchNorm2D(channels),
            relu=nn.ReLU(),
        )
        self.pool2d_max, self._stages = nn.MaxPool2D(3, 2, 1), list[str]()
        for stage, count in enumerate(counts, 2):
            if stage > 2:
                halving = _conv(channels, channels // 2, 1)
                transition = named(conv_ac_func=halving, pool2d_avg=nn.AvgPool2D(2, 2))
                self._add_stage(f"tr_conv{stage - 1}_blk", transition)
                channels //= 2
            block = nn.Sequential()
            for i in range(1, count + 1):
                layer = _DenseLayer(channels, bn_size * growth, growth, dropout)
                block.add_sublayer(f"conv{stage}_{i}", layer)
                channels += growth
            self._add_stage(f"db_conv_{stage}", block)
        self.batch_norm = nn.BatchNorm2D(channels)
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, within(channels**-0.5))

    def _add_stage(self, name: str, layer: nn.Layer) -> None:
        self.add_sublayer(name, layer)
        self._stages.append(name)

    def forward(self, input: Tensor) -> Any:
        x = self.pool2d_max(self.conv1_func(input))
        for name in self._stages:
            x = getattr(self, name)(x)
        x = F.relu(self.batch_norm(x))
        x = self.pool2d_avg(x) if self.with_pool else x
        return self.out(x.flatten(1)) if self.num_classes > 0 else x


def densenet121(pretrained: Source = False, **kwargs: Any) -> DenseNet:
    """A `DenseNet` of 121 layers. `pretrained` may be the path of a checkpoint."""
    return with_weights(DenseNet(121, **kwargs), "densenet121", pretrained)


def densenet161(pretrained: Source = False, **kwargs: Any) -> DenseNet:
    """A `DenseNet` of 161 layers. `pretrained` may be the path of a checkpoint."""
    return with_weights(DenseNet(161, **kwargs), "densenet161", pretrained)


def densenet169(pretrained: Source = False, **kwargs: Any) -> DenseNet:
    """A `DenseNet` of 169 layers. `pretrained` may be the path of a checkpoint."""
    return with_weights(DenseNet(169, **kwargs), "densenet169", pretrained)


def densenet201(pretrained: Source = False, **kwargs: Any) -> DenseNet:
    """A `DenseNet` of 201 layers. `pretrained` may be the path of a checkpoint."""
    return with_weights(DenseNet(201, **kwargs), "densenet201", pretrained)


def densenet264(pretrained: Source = False, **kwargs: Any) -> DenseNet:
    """A `DenseNet` of 264 layers. `pretrained` may be the path of a checkpoint."""
    return with_weights(DenseNet(264, **kwargs), "densenet264", pretrained)
