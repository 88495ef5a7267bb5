"""Each mistake raises an error that names the function and the values, and changes nothing."""

import re

import numpy as np
import pytest
from support.helpers import leaf

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, ones, to_tensor
from imperative.io import DataLoader
from imperative.optimizer import SGD, Adam, lr

IMAGES = ones([2, 3, 5, 5])
FILTERS = ones([4, 3, 3, 3])
SCORES = ones([3, 23])
WEIGHT = leaf([1.0])

# The call, the kind of error, and what its message holds, in order.
MISTAKES = [
    (lambda: ones([2, 3]) + ones([4]), ValueError, "add|[2, 3]|[4]|broadcast"),
    (lambda: ones([2]) * "x", TypeError, "multiply|'x'"),
    (lambda: to_tensor([1]) // 0, ZeroDivisionError, "floor_divide|0"),
    (lambda: ones([2]) & ones([2]), TypeError, "bitwise_and|float32"),
    (lambda: ones([2, 3]) @ ones([4, 5]), ValueError, "matmul|[2, 3]|[4, 5]"),
    (lambda: ones([2, 2, 3]) @ ones([5, 3, 1]), ValueError, "matmul|[2]|[5]"),
    (lambda: ones([6]).reshape([4, -1]), ValueError, "reshape|[6]|[4, -1]"),
    (lambda: ones([6]).reshape([2, 2]), ValueError, "reshape|[6]|[2, 2]"),
    (lambda: ones([6]).reshape([2.5]), TypeError, "reshape|integer|2.5"),
    (lambda: IMAGES.transpose([0, 1, 1, 2]), ValueError, "transpose|[0, 1, 1, 2]"),
    (lambda: IMAGES.sum(4), ValueError, "sum|axis 4|-4 to 3"),
    (lambda: IMAGES.mean([1, -3]), ValueError, "mean|[1, -3]|twice"),
    (lambda: ones([0]).max(), ValueError, "max|[0]"),
    (lambda: IMAGES.expand([2, 6, 5, 5]), ValueError, "expand|[2, 3, 5, 5]|[2, 6, 5, 5]"),
    (lambda: IMAGES.split(2, 1), ValueError, "split|3|2"),
    (lambda: paddle.concat([IMAGES, FILTERS]), ValueError, "concat|[2, 3, 5, 5]|[4, 3, 3, 3]"),
    (lambda: IMAGES[2], IndexError, "index 2|axis 0|-2 <= index < 2"),
    (lambda: IMAGES[:, [0, -4]], IndexError, "index -4|size 3"),
    (lambda: IMAGES[to_tensor([2**32])], IndexError, "4294967296"),
    (lambda: IMAGES[0, 0, 0, 0, 0], IndexError, "5 indices|[2, 3, 5, 5]"),
    (lambda: IMAGES[1.0], IndexError, "1.0|integers"),
    (lambda: IMAGES[ones([3], "bool")], IndexError, "mask|[3]|[2, 3, 5, 5]"),
    (lambda: IMAGES.item(), ValueError, "[2, 3, 5, 5]|one number"),
    (lambda: to_tensor([[1], [2, 3]]), ValueError, "to_tensor|equal lengths"),
    (lambda: to_tensor(["a"]), TypeError, "to_tensor|'a'"),
    (lambda: to_tensor(np.ones(1, "uint32")), TypeError, "to_tensor|uint32|int64"),
    (lambda: paddle.zeros([2, -1]), ValueError, "zeros|-1"),
    (lambda: paddle.full([1], 300, "uint8"), ValueError, "full|300|uint8"),
    (lambda: paddle.randint(5, 5), ValueError, "randint|5"),
    (lambda: F.relu(np.ones(2)), TypeError, "relu|ndarray|to_tensor"),
    (lambda: F.relu(None), TypeError, "relu|None"),
    (lambda: F.conv2d(IMAGES, ones([4, 7, 3, 3])), ValueError, "conv2d|3 channels|7"),
    (
        lambda: F.conv2d(IMAGES, ones([4, 1, 3, 3]), groups=3),
        ValueError,
        "conv2d|[4, 1, 3, 3]|groups",
    ),
    (lambda: F.conv2d(IMAGES, FILTERS, ones([19])), ValueError, "conv2d|bias|[4]|[19]"),
    (lambda: F.conv2d(IMAGES, FILTERS, dilation=3), ValueError, "conv2d|[7, 7]|[5, 5]"),
    (lambda: F.conv2d(IMAGES, FILTERS, stride=0), ValueError, "conv2d|stride|0"),
    (lambda: F.conv2d(IMAGES, FILTERS, padding=-1), ValueError, "conv2d|padding|-1"),
    (lambda: F.conv2d(IMAGES, FILTERS, padding="full"), ValueError, "conv2d|SAME|FULL"),
    (lambda: F.conv2d(IMAGES[0], FILTERS), ValueError, "conv2d|N, C, H, W|[3, 5, 5]"),
    (
        lambda: F.conv2d(IMAGES.astype("float64"), FILTERS),
        TypeError,
        "conv2d|float64|float32|astype",
    ),
    (lambda: nn.Conv2D(4, 4, 3)(IMAGES), ValueError, "Conv2D|3 channels|4"),
    (lambda: nn.Conv2D(3, 4, 3, groups=2), ValueError, "Conv2D|groups=2|3"),
    (lambda: nn.Linear(5, 2)(SCORES), ValueError, "Linear|[3, 23]|[5, 2]"),
    (lambda: nn.Linear(23, 2)(SCORES.astype("int64")), TypeError, "Linear|int64|float32"),
    (lambda: nn.FC(2, act="gelu!"), ValueError, "act|'relu'|gelu!"),
    (lambda: nn.FC(2, num_flatten_dims=2)(SCORES), ValueError, "FC|2|[3, 23]"),
    (lambda: F.max_pool2d(IMAGES, 6), ValueError, "max_pool2d|[6, 6]|[5, 5]"),
    (lambda: F.avg_pool2d(IMAGES.astype("int32"), 2), TypeError, "avg_pool2d|int32"),
    (lambda: F.adaptive_avg_pool2d(IMAGES, 0), ValueError, "adaptive_avg_pool2d|output_size|0"),
    (
        lambda: F.conv2d_transpose(IMAGES, FILTERS),
        ValueError,
        "conv2d_transpose|3 channels|[4, 3, 3, 3]",
    ),
    (
        lambda: nn.Conv2DTranspose(3, 2, 3, 2)(IMAGES, [13, 13]),
        ValueError,
        "Conv2DTranspose|output_size|[13, 13]",
    ),
    (
        lambda: F.conv2d_transpose(IMAGES, FILTERS[:3], padding=4),
        ValueError,
        "conv2d_transpose|padding",
    ),
    (
        lambda: F.max_unpool2d(IMAGES, ones([2, 3, 5, 4], "int32"), 2),
        ValueError,
        "max_unpool2d|[2, 3, 5, 5]|[2, 3, 5, 4]",
    ),
    (
        lambda: F.grid_sample(IMAGES, ones([3, 4, 4, 2])),
        ValueError,
        "grid_sample|[2, 3, 5, 5]|[3, 4, 4, 2]",
    ),
    (lambda: F.affine_grid(ones([2, 3, 2]), [2, 1, 4, 4]), ValueError, "affine_grid|[2, 3, 2]"),
    (lambda: F.interpolate(IMAGES, scale_factor=0.1), ValueError, "interpolate|0"),
    (lambda: F.interpolate(IMAGES, [2, 2], 2), ValueError, "interpolate|either"),
    (lambda: F.prelu(IMAGES, ones([2])), ValueError, "prelu|[2]"),
    (lambda: F.pad(IMAGES, [5, 0, 0, 0], "reflect"), ValueError, "pad|5"),
    (lambda: nn.GroupNorm(2, 3)(IMAGES), ValueError, "num_groups=2|3"),
    (lambda: nn.LayerNorm(4)(IMAGES), ValueError, "LayerNorm|[4]"),
    (lambda: nn.Embedding(4, 2)(to_tensor([1, 4])), IndexError, "4"),
    (lambda: nn.Embedding(4, 2)(to_tensor([-1])), IndexError, "-1"),
    (lambda: nn.MultiHeadAttention(10, 4), ValueError, "4|10"),
    (lambda: nn.LSTM(4, 2)(ones([1, 2, 3])), ValueError, "LSTM|4|[1, 2, 3]"),
    (lambda: paddle.gather(SCORES, to_tensor([3])), IndexError, "3"),
    (lambda: paddle.einsum("ij,jk", SCORES, SCORES), ValueError, "einsum|23|3"),
    (lambda: nn.BatchNorm2D(4)(IMAGES), ValueError, "BatchNorm2D|3 channels|[4]"),
    (lambda: nn.BatchNorm2D(23)(SCORES), ValueError, "BatchNorm2D|4 axes|[3, 23]"),
    (lambda: F.dropout(IMAGES, 1.5), ValueError, "dropout|1.5"),
    (
        lambda: F.cross_entropy(SCORES, to_tensor([0, 23, 1])),
        IndexError,
        "cross_entropy|label 23|23 classes",
    ),
    (lambda: F.cross_entropy(SCORES, to_tensor([0, -7, 1])), IndexError, "cross_entropy|label -7"),
    (lambda: F.cross_entropy(SCORES, ones([41], "int64")), ValueError, "cross_entropy|[3]|[41]"),
    (lambda: F.cross_entropy(SCORES, ones([3])), TypeError, "cross_entropy|integers|float32"),
    (lambda: F.mse_loss(SCORES, SCORES, "avg"), ValueError, "mse_loss|'mean'|'avg'"),
    (lambda: F.one_hot(to_tensor([4]), 4), IndexError, "one_hot|label 4"),
    (lambda: (WEIGHT * 2).backward(ones([2])), ValueError, "backward|[1]|[2]"),
    (lambda: IMAGES.register_hook(print), RuntimeError, "register_hook|stop_gradient"),
    (lambda: nn.Sequential([nn.ReLU()]), TypeError, "Sequential|unpack"),
    (lambda: SGD(0.1), TypeError, "parameters|model.parameters()"),
    (lambda: SGD(0.1, []), ValueError, "parameters|empty"),
    (lambda: SGD(0.1, [WEIGHT * 2]), ValueError, "leaf"),
    (lambda: SGD(0.1, [{"params": [WEIGHT], "lr": 1}]), ValueError, "learning_rate|'lr'"),
    (lambda: Adam(beta1=1, parameters=[WEIGHT]), ValueError, "beta1|1"),
    (lambda: lr.MultiStepDecay(0.1, [5, 2]), ValueError, "milestones|[5, 2]"),
    (lambda: DataLoader([1], batch_size=0), ValueError, "batch_size|0"),
    (
        lambda: list(DataLoader([np.ones(2), np.ones(3)], batch_size=2)),
        ValueError,
        "(2,)|(3,)|collate_fn",
    ),
    (lambda: paddle.set_device("tpu"), ValueError, "set_device|'tpu'"),
    (lambda: nn.Conv9D, AttributeError, "Conv9D|does not offer"),
]


@pytest.mark.parametrize(("call", "kind", "clues"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake(call, kind, clues):
    with pytest.raises(kind, match=".*".join(map(re.escape, clues.split("|")))):
        call()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__([0, 9], 5),
        lambda x: x.__setitem__(0, ones([4])),
        lambda x: x.__setitem__([0, 1], ones([3, 3])),
        lambda x: x.add_(ones([4, 2, 3])),
        lambda x: x.set_value(np.zeros(3)),
        lambda x: F.batch_norm(ones([4, 3]) * 5, x[0], ones([2]), training=True),
        lambda x: F.batch_norm(ones([4, 3]) * 5, x[0], x[1], ones([2]), training=True),
    ],
)
def test_a_refused_write_changes_nothing(write):
    x = ones([2, 3])
    loss = (x * WEIGHT).sum()
    with pytest.raises((ValueError, IndexError)):
        write(x)
    assert (x == 1).all()
    assert paddle.grad(loss, WEIGHT)[0] == 6
