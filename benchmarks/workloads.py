"""The networks, written once against a kit that either framework supplies.

They are written as their users write them, with plain `forward` methods.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

TOKENS = 4096


def conv_block(kit, channels, filters, size=3, stride=1, groups=1, act="relu"):
    """Convolution, batch norm, and the activation of that name, if any."""
    activation = kit.activate_relu if act == "relu" else act and getattr(kit.functional, act)

    class Block(kit.Module):
        def __init__(self):
            super().__init__()
            self.conv = kit.conv(channels, filters, size, stride, groups)
            self.norm = kit.norm(filters)

        def forward(self, x):
            x = self.norm(self.conv(x))
            return activation(x) if activation else x

    return Block()


def head(kit, channels, classes):
    return [kit.global_pool(), kit.nn.Flatten(), kit.nn.Linear(channels, classes)]


def residual_stages(kit, channels, widths, depths, has_bottlenecks=False):
    block = partial(conv_block, kit)

    class Residual(kit.Module):
        def __init__(self, channels, filters, stride):
            super().__init__()
            if has_bottlenecks:
                narrow = filters // 4
                body = block(channels, narrow, 1), block(narrow, narrow, 3, stride)
                last = block(narrow, filters, 1, act=None)
            else:
                body, last = (
                    [block(channels, filters, 3, stride)],
                    block(filters, filters, act=None),
                )
            self.body = kit.nn.Sequential(*body, last)
            projects = stride > 1 or channels != filters
            self.skip = block(channels, filters, 1, stride, act=None) if projects else None

        def forward(self, x):
            return kit.functional.relu(self.body(x) + (x if self.skip is None else self.skip(x)))

    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for i in range(depth):
            yield Residual(channels, width, 2 if stage and not i else 1)
            channels = width


def convnet(kit):
    """The demo's."""
    return [
        conv_block(kit, 1, 32),
        kit.max_pool(2),
        conv_block(kit, 32, 64),
        kit.max_pool(2),
        kit.nn.Flatten(),
        kit.nn.Linear(64 * 7 * 7, 128),
        kit.relu(),
        kit.nn.Linear(128, 10),
    ]


def mlp(kit):
    linear = kit.nn.Linear
    return [linear(784, 512), kit.relu(), linear(512, 256), kit.relu(), linear(256, 10)]


def resnet20(kit):
    stages = residual_stages(kit, 16, [16, 32, 64], [3, 3, 3])
    return [conv_block(kit, 3, 16), *stages, *head(kit, 64, 10)]


def resnet(kit, widths, depths, has_bottlenecks):
    stem = conv_block(kit, 3, 64, size=7, stride=2), kit.max_pool(3, 2, 1)
    stages = residual_stages(kit, 64, widths, depths, has_bottlenecks)
    return [*stem, *stages, *head(kit, widths[-1], 1000)]


def resnet18(kit):
    return resnet(kit, [64, 128, 256, 512], [2, 2, 2, 2], has_bottlenecks=False)


def resnet50(kit):
    return resnet(kit, [256, 512, 1024, 2048], [3, 4, 6, 3], has_bottlenecks=True)


def separable(kit):
    layers, channels = [conv_block(kit, 3, 32, stride=2)], 32
    for filters, stride in (64, 1), (128, 2), (128, 1), (256, 2), (256, 1):
        layers.append(conv_block(kit, channels, channels, stride=stride, groups=channels))
        layers.append(conv_block(kit, channels, filters, size=1))
        channels = filters
    return [*layers, *head(kit, channels, 10)]


def decoder(kit):
    up = partial(kit.conv_transpose, kernel_size=4, stride=2, padding=1)
    return [up(128, 64), kit.relu(), up(64, 32), kit.relu(), up(32, 3), *head(kit, 3, 10)]


def efficient(kit):
    """Inverted bottlenecks with SiLU and squeeze-and-excitation."""
    ops, block = kit.functional, partial(conv_block, kit, act="silu")

    class Inverted(kit.Module):
        def __init__(self, channels, filters, size, stride):
            super().__init__()
            wide, self.has_skip = 4 * channels, stride == 1 and channels == filters
            self.widen = kit.nn.Sequential(
                block(channels, wide, 1), block(wide, wide, size, stride, wide)
            )
            self.squeeze = kit.conv(wide, channels, 1, bias=True)
            self.excite = kit.conv(channels, wide, 1, bias=True)
            self.narrow = block(wide, filters, 1, act=None)

        def forward(self, x):
            y = self.widen(x)
            gate = self.excite(ops.relu(self.squeeze(ops.adaptive_avg_pool2d(y, 1))))
            y = self.narrow(y * ops.sigmoid(gate))
            return x + y if self.has_skip else y

    plan = [(16, 24, 3, 2), (24, 24, 3, 1), (24, 40, 5, 2), (40, 40, 5, 1), (40, 80, 3, 2)]
    blocks = [Inverted(*row) for row in (*plan, (80, 80, 5, 1))]
    return [block(3, 16, 3, 2), *blocks, *head(kit, 80, 10)]


def unet(kit):
    """As in diffusion models: group norms, SiLU, bilinear doubling and skip connections."""
    ops = kit.functional

    class Block(kit.Module):
        def __init__(self, channels, filters):
            super().__init__()
            self.norm1, self.norm2 = kit.nn.GroupNorm(8, channels), kit.nn.GroupNorm(8, filters)
            self.conv1 = kit.conv(channels, filters, 3, bias=True)
            self.conv2 = kit.conv(filters, filters, 3, bias=True)
            self.skip = kit.conv(channels, filters, 1, bias=True)

        def forward(self, x):
            y = self.conv1(ops.silu(self.norm1(x)))
            return self.skip(x) + self.conv2(ops.silu(self.norm2(y)))

    class Level(kit.Module):
        def __init__(self, down, inner, up):
            super().__init__()
            self.down, self.inner, self.up = down, inner, up

        def forward(self, x):
            x = self.down(x)
            y = ops.interpolate(self.inner(ops.avg_pool2d(x, 2)), scale_factor=2, mode="bilinear")
            return self.up(kit.concat([y, x], 1))

    inner = Level(Block(32, 64), Block(64, 64), Block(128, 32))
    outer = Level(Block(32, 32), inner, Block(64, 32))
    return [kit.conv(3, 32, 3, bias=True), outer, *head(kit, 32, 10)]


def warp(kit):
    """A spatial transformer."""
    ops, identity = kit.functional, np.eye(2, 3, dtype=np.float32)

    class Warp(kit.Module):
        def __init__(self):
            super().__init__()
            self.find = kit.nn.Sequential(
                *(kit.conv(3, 8, 7, 2), kit.max_pool(2), kit.relu()),
                *(kit.conv(8, 16, 3, 2), kit.max_pool(2), kit.relu()),
                *head(kit, 16, 6),
            )

        def forward(self, x):
            theta = 0.1 * self.find(x).reshape([-1, 2, 3]) + kit.tensor(identity)
            grid = ops.affine_grid(theta, list(x.shape), align_corners=True)
            return ops.grid_sample(x, grid, align_corners=True)

    return [Warp(), conv_block(kit, 3, 16, stride=2), *head(kit, 16, 10)]


def unet3d(kit, widths=(16, 32, 64)):
    """For segmenting volumes: max pooling down, transposed convolutions up, and three classes."""
    volumes = kit.volumes

    def block(channels, filters):
        layers = []
        for count in channels, filters:
            layers += volumes.conv(count, filters, 3, padding=1), volumes.norm(filters), kit.relu()
        return kit.nn.Sequential(*layers)

    class Level(kit.Module):
        def __init__(self, channels, width, *deeper):
            super().__init__()
            self.down, self.up = block(channels, width), block(2 * width, width)
            self.inner = kit.nn.Sequential(
                volumes.max_pool(2),
                Level(width, *deeper) if len(deeper) > 1 else block(width, *deeper),
                volumes.conv_transpose(deeper[0], width, 2, 2),
            )

        def forward(self, x):
            x = self.down(x)
            return self.up(kit.concat([x, self.inner(x)], 1))

    return [Level(1, *widths), volumes.conv(widths[0], 3, 1)]


def apply(kit, function):
    class Apply(kit.Module):
        def forward(self, x):
            return function(x)

    return Apply()


def per_token(kit, width, classes):
    return [apply(kit, lambda x: x.reshape([-1, width])), kit.nn.Linear(width, classes)]


def transformer_blocks(kit, count, width, heads, attend):
    """`attend` gets the block, and its projection as [batch, length, 3, heads, features]."""
    linear, norm = kit.nn.Linear, kit.nn.LayerNorm

    class Block(kit.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = norm(width), norm(width)
            self.qkv, self.out = linear(width, 3 * width), linear(width, width)
            self.fc1, self.fc2 = linear(width, 4 * width), linear(4 * width, width)

        def forward(self, x):
            batch, length, _ = x.shape
            qkv = self.qkv(self.norm1(x)).reshape([batch, length, 3, heads, -1])
            x = x + self.out(attend(self, qkv).reshape([batch, length, width]))
            return x + self.fc2(kit.functional.gelu(self.fc1(self.norm2(x))))

    return [Block() for _ in range(count)]


def vit(kit, width=192):
    """Its attention is spelt out, as in most published models."""

    def attend(_, qkv):
        qkv = qkv.permute(2, 0, 3, 1, 4)
        scores = qkv[0] @ qkv[1].permute(0, 1, 3, 2) * qkv.shape[-1] ** -0.5
        return (kit.functional.softmax(scores, -1) @ qkv[2]).permute(0, 2, 1, 3)

    return [
        kit.Conv2D(3, width, 16, 16),
        apply(kit, lambda x: x.flatten(2).permute(0, 2, 1)),
        *transformer_blocks(kit, 4, width, 3, attend),
        kit.nn.LayerNorm(width),
        apply(kit, lambda x: x.mean(1)),
        kit.nn.Linear(width, 100),
    ]


def gpt(kit, width=256):
    def attend(_, qkv):
        return kit.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True)

    blocks = transformer_blocks(kit, 4, width, 4, attend)
    ends = kit.nn.LayerNorm(width), *per_token(kit, width, TOKENS)
    return [kit.nn.Embedding(TOKENS, width), *blocks, *ends]


def decoding(kit, width=768, past=128):
    """One token of DistilGPT2, with its tied embeddings. Each step appends to the same cache."""

    def attend(block, qkv):
        if not hasattr(block, "cache"):
            block.cache = [kit.concat([qkv[:, :, i]] * past, 1) for i in (1, 2)]
        key, value = (kit.concat([old, qkv[:, :, i]], 1) for i, old in enumerate(block.cache, 1))
        return kit.attention(qkv[:, :, 0], key, value)

    embedding = kit.nn.Embedding(50257, width)
    blocks = transformer_blocks(kit, 6, width, 12, attend)
    return [
        embedding,
        *blocks,
        kit.nn.LayerNorm(width),
        apply(kit, lambda x: x @ embedding.weight.T),
    ]


def two_lstms(kit, features, width, both_ways=False):
    return [kit.lstm(features, width, 2, both_ways), apply(kit, lambda results: results[0])]


def lstm(kit, width=200):
    embedding = kit.nn.Embedding(TOKENS, width)
    return [embedding, *two_lstms(kit, width, width), *per_token(kit, width, TOKENS)]


def crnn(kit):
    return [
        conv_block(kit, 1, 32),
        kit.max_pool(2),
        conv_block(kit, 32, 64),
        kit.max_pool(2),
        conv_block(kit, 64, 128),
        apply(kit, lambda x: x.mean(2).permute(0, 2, 1)),
        *two_lstms(kit, 128, 96, both_ways=True),
        *per_token(kit, 192, 37),
    ]


class Workload(NamedTuple):
    layers: Callable | None  # None stands for the chain of tiny ops
    input_shape: tuple[int, ...]
    trains: bool = True
    uses_adamw: bool = False
    reads_tokens: bool = False

    def inputs(self, batch):
        random, shape = np.random.default_rng(0), (batch, *self.input_shape[1:])
        if self.reads_tokens:
            return random.integers(0, TOKENS, shape)
        return random.standard_normal(shape, np.float32)


# The headline is the geometric mean of these.
MODELS = {
    "mlp": Workload(mlp, (128, 784)),
    "convnet": Workload(convnet, (64, 1, 28, 28)),
    "resnet20": Workload(resnet20, (64, 3, 32, 32)),
    "resnet18": Workload(resnet18, (8, 3, 224, 224)),
    "resnet18_infer": Workload(resnet18, (1, 3, 224, 224), trains=False),
    "resnet50": Workload(resnet50, (4, 3, 224, 224)),
    "separable": Workload(separable, (16, 3, 96, 96)),
    "decoder": Workload(decoder, (32, 128, 8, 8)),
    "efficient": Workload(efficient, (16, 3, 128, 128)),
    "unet": Workload(unet, (16, 3, 32, 32), uses_adamw=True),
    "warp": Workload(warp, (16, 3, 128, 128)),
    "vit": Workload(vit, (8, 3, 224, 224), uses_adamw=True),
    "gpt": Workload(gpt, (4, 256), uses_adamw=True, reads_tokens=True),
    "lstm": Workload(lstm, (20, 35), uses_adamw=True, reads_tokens=True),
    "crnn": Workload(crnn, (16, 1, 32, 100), uses_adamw=True),
}
WORKLOADS = MODELS | {
    "unet3d": Workload(unet3d, (2, 1, 48, 48, 48)),
    "unet3d-narrow": Workload(partial(unet3d, widths=(8, 16, 32, 64)), (2, 1, 32, 32, 32)),
    "decoding": Workload(decoding, (1, 1), trains=False, reads_tokens=True),
    "tiny-ops": Workload(None, (16,)),
}
