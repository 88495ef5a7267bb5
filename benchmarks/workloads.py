"""The networks, written once against a kit that either framework supplies."""

from collections.abc import Callable
from typing import NamedTuple


def conv_block(kit, channels, filters, size=3, stride=1, groups=1, relu=True):
    return [kit.conv(channels, filters, size, stride, groups), *kit.norm(filters, relu)]


def head(kit, channels, classes):
    return [kit.global_pool(), kit.nn.Flatten(), kit.nn.Linear(channels, classes)]


def residual_stages(kit, channels, widths, depth):
    class Block(kit.Module):
        def __init__(self, channels, filters, stride):
            super().__init__()
            self.body = kit.nn.Sequential(
                *conv_block(kit, channels, filters, stride=stride),
                *conv_block(kit, filters, filters, relu=False),
            )
            projection = conv_block(kit, channels, filters, 1, stride, relu=False)
            self.shortcut = kit.nn.Sequential(*(projection if stride > 1 else []))
            self.relu = kit.relu()

        def forward(self, x):
            return self.relu(self.body(x) + self.shortcut(x))

    blocks = []
    for width in widths:
        for _ in range(depth):
            blocks.append(Block(channels, width, 1 if width == channels else 2))
            channels = width
    return blocks


def demo(kit, block=conv_block):
    return [
        *block(kit, 1, 32),
        kit.max_pool(2, 2, 0),
        *block(kit, 32, 64),
        kit.max_pool(2, 2, 0),
        kit.nn.Flatten(),
        kit.nn.Linear(64 * 7 * 7, 128),
        kit.relu(),
        kit.nn.Linear(128, 10),
    ]


def plain_demo(kit):
    """As most scripts write it: convolutions with a bias, and ReLU as a layer of its own."""

    def block(kit, channels, filters):
        conv = kit.conv(channels, filters, 3, 1, 1, bias=True)
        return [conv, *kit.norm(filters, relu=False), kit.relu()]

    return demo(kit, block)


def mlp(kit):
    linear = kit.nn.Linear
    return [linear(784, 512), kit.relu(), linear(512, 256), kit.relu(), linear(256, 10)]


def resnet20(kit):
    return [*conv_block(kit, 3, 16), *residual_stages(kit, 16, [16, 32, 64], 3), *head(kit, 64, 10)]


def resnet18(kit):
    stem = [*conv_block(kit, 3, 64, size=7, stride=2), kit.max_pool(3, 2, 1)]
    return [*stem, *residual_stages(kit, 64, [64, 128, 256, 512], 2), *head(kit, 512, 1000)]


def separable(kit):
    layers, channels = conv_block(kit, 3, 32, stride=2), 32
    for filters, stride in (64, 1), (128, 2), (128, 1), (256, 2), (256, 1):
        layers += conv_block(kit, channels, channels, stride=stride, groups=channels)
        layers += conv_block(kit, channels, filters, size=1)
        channels = filters
    return [*layers, *head(kit, channels, 10)]


def irregular(kit):
    return [
        *conv_block(kit, 3, 20, size=5),
        kit.max_pool(3, 2, 1),
        *conv_block(kit, 20, 36, size=5),
        *conv_block(kit, 36, 36, groups=3),
        *conv_block(kit, 36, 50, stride=2),
        *head(kit, 50, 10),
    ]


class Workload(NamedTuple):
    layers: Callable
    input_shape: tuple[int, ...]
    adam: bool = False  # otherwise Momentum


WORKLOADS = {
    "demo": Workload(demo, (64, 1, 28, 28), adam=True),
    "demo-plain": Workload(plain_demo, (64, 1, 28, 28)),
    "mlp": Workload(mlp, (128, 784)),
    "resnet20": Workload(resnet20, (64, 3, 32, 32)),
    "resnet18": Workload(resnet18, (8, 3, 224, 224)),
    "separable": Workload(separable, (16, 3, 96, 96)),
    "irregular": Workload(irregular, (32, 3, 37, 37)),
}
