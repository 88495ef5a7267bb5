"""ResNet, after He, Zhang, Ren and Sun, 2015, and its variants ResNeXt and Wide ResNet."""

from collections.abc import Callable
from typing import Any

from imperative import nn
from imperative.core.arguments import one_of
from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.vision.models.pretrained import Source, load_pretrained, with_weights

__all__ = [
    "BasicBlock",
    "BottleneckBlock",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]
__getattr__ = not_offered(__name__)

_STAGES = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def _conv(
    channels: int, filters: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2D:
    return nn.Conv2D(
        channels, filters, size, stride, size // 2 * dilation, dilation, groups, bias=False
    )


class _Block(nn.Layer):
    """Convolutions `conv1`, ... with norms `bn1`, ..., added to the input or its `downsample`."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        steps = self._steps(
            inplanes, planes, planes * base_width // 64 * groups, stride, groups, dilation
        )
        for i, step in enumerate(steps, 1):
            self.add_sublayer(f"conv{i}", _conv(*step))
            self.add_sublayer(f"bn{i}", (norm_layer or nn.BatchNorm2D)(step[1]))
        self.relu = nn.ReLU()
        self.downsample = downsample
        self.stride = stride
        self._depth = len(steps)

    def _steps(self, inplanes: int, planes: int, width: int, *middle: int) -> list[tuple[int, ...]]:
        """The arguments of each convolution. `middle` is the stride, groups and dilation."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Any:
        out = x
        for i in range(1, self._depth + 1):
            out = getattr(self, f"bn{i}")(
                getattr(self, f"conv{i}")(self.relu(out) if i > 1 else out)
            )
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """The residual block of ResNet-18 and 34: two 3x3 convolutions, added to the input."""

    def _steps(self, inplanes: int, planes: int, width: int, *middle: int) -> list[tuple[int, ...]]:
        if (width, *middle[1:]) != (planes, 1, 1):
            raise ValueError("a BasicBlock has no groups, width or dilation; use a BottleneckBlock")
        return [(inplanes, planes, 3, middle[0]), (planes, planes, 3)]


class BottleneckBlock(_Block):
    """The residual block of ResNet-50 and deeper: a 3x3 convolution between two of 1x1.

    It gives `4 * planes` channels.
    """

    expansion = 4

    def _steps(self, inplanes: int, planes: int, width: int, *middle: int) -> list[tuple[int, ...]]:
        return [
            (inplanes, width, 1),
            (width, width, 3, *middle),
            (width, planes * self.expansion, 1),
        ]


class ResNet(nn.Layer):
    """A residual network, from images `[N, 3, H, W]` to logits `[N, num_classes]`.

    Args:
        block: `BasicBlock` or `BottleneckBlock`.
        depth: 18, 34, 50, 101 or 152, which sets the number of blocks in each stage.
        width: The channels of each group in the first stage's bottlenecks.
        num_classes: With 0 there is no classifier, and the result is the features.
        with_pool: Whether the features are averaged over the image, to `[N, C, 1, 1]`.
        groups: The number of groups in each bottleneck's 3x3 convolution, as in ResNeXt.
    """

    def __init__(
        self,
        block: type[_Block],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self.groups, self.base_width, self._norm_layer = groups, width, nn.BatchNorm2D
        self.inplanes, self.dilation = 64, 1
        self.conv1, self.bn1 = _conv(3, self.inplanes, 7, 2), nn.BatchNorm2D(self.inplanes)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_STAGES[one_of(depth, "depth", _STAGES)]):
            layer = self._make_layer(block, 64 << stage, count, stride=2 if stage else 1)
            self.add_sublayer(f"layer{stage + 1}", layer)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(512 * block.expansion, num_classes)

    def _make_layer(
        self, block: type[_Block], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """One stage. Published subclasses call and override this, and set what it reads."""
        first_dilation, filters, shortcut = self.dilation, planes * block.expansion, None
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        if (stride, self.inplanes) != (1, filters):
            shortcut = nn.Sequential(
                _conv(self.inplanes, filters, 1, stride), self._norm_layer(filters)
            )
        rest = self.groups, self.base_width
        layers = [
            block(self.inplanes, planes, stride, shortcut, *rest, first_dilation, self._norm_layer)
        ]
        self.inplanes = filters
        for _ in range(1, blocks):  # as in Paddle, these are never dilated
            layers.append(block(filters, planes, 1, None, *rest, 1, self._norm_layer))
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _resnet(depth: int, pretrained: Source, options: dict[str, Any]) -> ResNet:
    model = ResNet(BasicBlock if depth < 50 else BottleneckBlock, depth, **options)
    if pretrained:
        load_pretrained(model, f"resnet{depth}", pretrained)
    return model


def resnet18(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """An 18-layer `ResNet`, to which keywords such as `num_classes` are passed on.

    `pretrained=True` downloads timm's ImageNet weights from the Hugging Face Hub. It may also be a
    folder or file that has the weights.
    """
    return _resnet(18, pretrained, kwargs)


def resnet34(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """As `resnet18`, with 34 layers."""
    return _resnet(34, pretrained, kwargs)


def resnet50(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """As `resnet18`, with 50 layers."""
    return _resnet(50, pretrained, kwargs)


def resnet101(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """As `resnet18`, with 101 layers."""
    return _resnet(101, pretrained, kwargs)


def resnet152(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """As `resnet18`, with 152 layers."""
    return _resnet(152, pretrained, kwargs)


def resnext50_32x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-50, with 32 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 50, 4, groups=32, **kwargs), "resnext50_32x4d", pretrained
    )


def resnext50_64x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-50, with 64 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 50, 4, groups=64, **kwargs), "resnext50_64x4d", pretrained
    )


def resnext101_32x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-101, with 32 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 101, 4, groups=32, **kwargs), "resnext101_32x4d", pretrained
    )


def resnext101_64x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-101, with 64 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 101, 4, groups=64, **kwargs), "resnext101_64x4d", pretrained
    )


def resnext152_32x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-152, with 32 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 152, 4, groups=32, **kwargs), "resnext152_32x4d", pretrained
    )


def resnext152_64x4d(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNeXt-152, with 64 groups of 4. `pretrained` may be the path of a checkpoint."""
    return with_weights(
        ResNet(BottleneckBlock, 152, 4, groups=64, **kwargs), "resnext152_64x4d", pretrained
    )


def wide_resnet50_2(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNet-50 with bottlenecks twice as wide. `pretrained` may be the path of a checkpoint."""
    return with_weights(ResNet(BottleneckBlock, 50, 128, **kwargs), "wide_resnet50_2", pretrained)


def wide_resnet101_2(pretrained: Source = False, **kwargs: Any) -> ResNet:
    """ResNet-101 with bottlenecks twice as wide. `pretrained` may be the path of a checkpoint."""
    return with_weights(ResNet(BottleneckBlock, 101, 128, **kwargs), "wide_resnet101_2", pretrained)
