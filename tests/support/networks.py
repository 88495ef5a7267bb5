import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.autograd import PyLayer


def conv_norm(channels, filters, size, stride=1):
    conv = nn.Conv2D(channels, filters, size, stride, size // 2, bias_attr=False)
    return nn.Sequential(conv, nn.BatchNorm2D(filters))


class Block(nn.Layer):
    def __init__(self, channels, filters):
        super().__init__()
        stride = filters // channels
        self.first = conv_norm(channels, filters, 3, stride)
        self.second = conv_norm(filters, filters, 3)
        self.shortcut = conv_norm(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


class ResNet(nn.Layer):
    """ResNet-20 by default, with dropout before its head."""

    def __init__(self, widths=(16, 16, 16, 32, 32, 32, 64, 64, 64)):
        super().__init__()
        self.stem = conv_norm(3, widths[0], 3)
        self.blocks = nn.Sequential(*map(Block, (widths[0], *widths), widths))
        self.dropout, self.head = nn.Dropout(0.3), nn.Linear(widths[-1], 10)

    def forward(self, x):
        x = F.adaptive_avg_pool2d(self.blocks(F.relu(self.stem(x))), 1)
        return self.head(self.dropout(x.reshape([x.shape[0], -1])))


def small_resnet():
    return ResNet((4, 8))


class Attends(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.scores = nn.Embedding(9, 4), nn.Embedding(9, 4)
        self.scores.weight = self.words.weight
        self.block = nn.TransformerEncoderLayer(4, 2, 8)

    def forward(self, ids, scale, extra=None):
        length = ids.shape[1]
        self.kept = self.block(self.words(ids), paddle.ones([length, length], "bool").tril())
        return {"scores": self.kept @ self.scores.weight.T * scale, "more": (ids[ids > 2], length)}


class Doubles(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2
