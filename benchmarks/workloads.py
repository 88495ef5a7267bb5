"""The networks, written once against a kit that either framework supplies."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

TOKENS = 4096


def conv_block(kit, channels, filters, size=3, stride=1, groups=1, relu=True):
    conv = kit.conv(channels, filters, size, stride, groups)
    return [conv, kit.norm(filters), *([kit.relu()] if relu else [])]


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


def demo(kit):
    return [
        *conv_block(kit, 1, 32),
        kit.max_pool(2, 2, 0),
        *conv_block(kit, 32, 64),
        kit.max_pool(2, 2, 0),
        kit.nn.Flatten(),
        kit.nn.Linear(64 * 7 * 7, 128),
        kit.relu(),
        kit.nn.Linear(128, 10),
    ]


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


def decoder(kit):
    """It gives each pixel one of three classes."""
    up = kit.conv_transpose
    return [up(128, 64, 4, 2, 1), kit.relu(), up(64, 32, 4, 2, 1), kit.relu(), up(32, 3, 4, 2, 1)]


def irregular(kit):
    return [
        *conv_block(kit, 3, 20, size=5),
        kit.max_pool(3, 2, 1),
        *conv_block(kit, 20, 36, size=5),
        *conv_block(kit, 36, 36, groups=3),
        *conv_block(kit, 36, 50, stride=2),
        *head(kit, 50, 10),
    ]


def grouped(kit):
    """Inverted bottlenecks with 5x5 depthwise filters, then groups of 4 and of 9 channels."""
    layers, channels = conv_block(kit, 3, 20, stride=2), 20
    for filters, stride in (20, 1), (36, 2):
        wide = 3 * channels
        layers += conv_block(kit, channels, wide, size=1)
        layers += conv_block(kit, wide, wide, size=5, stride=stride, groups=wide)
        layers += conv_block(kit, wide, filters, size=1, relu=False)
        channels = filters
    layers += conv_block(kit, 36, 36, groups=9)
    return [*layers, *conv_block(kit, 36, 72, groups=4), *head(kit, 72, 10)]


def lenet(kit):
    """Few channels, biases, and no batch norm."""
    layers = []
    for channels, filters in (1, 6), (6, 16):
        layers += kit.conv(channels, filters, 5, 1, 1, bias=True), kit.relu(), kit.max_pool(2, 2, 0)
    linear = kit.nn.Linear
    return [*layers, kit.nn.Flatten(), linear(16 * 7 * 7, 120), kit.relu(), linear(120, 10)]


def efficient(kit):
    """Inverted bottlenecks with SiLU and squeeze-and-excitation, in hand-written `forward`s."""
    ops = kit.functional

    class Unit(kit.Module):
        def __init__(self, channels, filters, size, stride=1, groups=1, act=ops.silu):
            super().__init__()
            self.conv = kit.conv(channels, filters, size, stride, groups)
            self.norm, self.act = kit.norm(filters), act

        def forward(self, x):
            x = self.norm(self.conv(x))
            return self.act(x) if self.act else x

    class Block(kit.Module):
        def __init__(self, channels, filters, size, stride):
            super().__init__()
            wide, self.has_skip = 4 * channels, stride == 1 and channels == filters
            self.widen, self.mix = Unit(channels, wide, 1), Unit(wide, wide, size, stride, wide)
            self.squeeze = kit.conv(wide, channels, 1, 1, 1, bias=True)
            self.excite = kit.conv(channels, wide, 1, 1, 1, bias=True)
            self.narrow = Unit(wide, filters, 1, act=None)

        def forward(self, x):
            y = self.mix(self.widen(x))
            gate = self.excite(ops.relu(self.squeeze(ops.adaptive_avg_pool2d(y, 1))))
            y = self.narrow(y * ops.sigmoid(gate))
            return x + y if self.has_skip else y

    plan = [(16, 24, 3, 2), (24, 24, 3, 1), (24, 40, 5, 2), (40, 40, 5, 1), (40, 80, 3, 2)]
    blocks = [Block(*row) for row in (*plan, (80, 80, 5, 1))]
    return [Unit(3, 16, 3, 2), *blocks, *head(kit, 80, 10)]


def unet(kit):
    """As in diffusion models: group norms, SiLU, bilinear doubling and skip connections."""
    ops = kit.functional

    class Block(kit.Module):
        def __init__(self, channels, filters):
            super().__init__()
            self.norm1, self.norm2 = kit.nn.GroupNorm(8, channels), kit.nn.GroupNorm(8, filters)
            self.conv1 = kit.conv(channels, filters, 3, 1, 1, bias=True)
            self.conv2 = kit.conv(filters, filters, 3, 1, 1, bias=True)
            self.skip = kit.conv(channels, filters, 1, 1, 1, bias=True)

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
    return [kit.conv(3, 32, 3, 1, 1, bias=True), outer, *head(kit, 32, 10)]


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
        *conv_block(kit, 1, 32),
        kit.max_pool(2, 2, 0),
        *conv_block(kit, 32, 64),
        kit.max_pool(2, 2, 0),
        *conv_block(kit, 64, 128),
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


# The headline is the geometric mean of these.
MODELS = {
    "mlp": Workload(mlp, (128, 784)),
    "demo": Workload(demo, (64, 1, 28, 28)),
    "resnet20": Workload(resnet20, (64, 3, 32, 32)),
    "resnet18": Workload(resnet18, (8, 3, 224, 224)),
    "resnet18-inference": Workload(resnet18, (1, 3, 224, 224), trains=False),
    "separable": Workload(separable, (16, 3, 96, 96)),
    "decoder": Workload(decoder, (32, 128, 8, 8)),
}
WORKLOADS = MODELS | {
    "irregular": Workload(irregular, (32, 3, 37, 37)),
    "grouped": Workload(grouped, (24, 3, 57, 57)),
    "lenet": Workload(lenet, (100, 1, 28, 28)),
    "efficient": Workload(efficient, (16, 3, 128, 128)),
    "unet": Workload(unet, (16, 3, 32, 32)),
    "unet3d": Workload(unet3d, (2, 1, 48, 48, 48)),
    "unet3d-narrow": Workload(partial(unet3d, widths=(8, 16, 32, 64)), (2, 1, 32, 32, 32)),
    "vit": Workload(vit, (8, 3, 224, 224), uses_adamw=True),
    "gpt": Workload(gpt, (4, 256), uses_adamw=True, reads_tokens=True),
    "lstm": Workload(lstm, (20, 35), uses_adamw=True, reads_tokens=True),
    "crnn": Workload(crnn, (16, 1, 32, 100), uses_adamw=True),
    "decoding": Workload(decoding, (1, 1), trains=False, reads_tokens=True),
    "tiny-ops": Workload(None, (16,)),
}
