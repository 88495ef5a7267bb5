"""The op table. `test_ops.py` puts every row through the same checks."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import references as ref

import imperative as paddle
import imperative.nn.functional as F
from imperative.core.modes import modes
from imperative.ops.fused import AddRelu, FusedConv2d
from imperative.ops.normalization import normalize_batch
from imperative.ops.shared_normalization import BatchNormSharedMoments, SharedMoments
from kernels_cpu.runtime.simd import LANES


class Positive(tuple):
    """The shape of an input with values from 0.5 to 2."""


class Last(tuple):
    """The shape of an input that is channels-last in memory."""


@dataclass
class Case:
    """An input is a shape, for random floats that get gradients, or an array to use as it is."""

    id: str
    op: Callable
    reference: Callable
    inputs: list
    differentiable: bool = True

    def sample(self):
        """Values that float32 holds exactly, so that both dtypes are given the same problem."""
        random = np.random.default_rng(list(self.id.encode()))

        def values(spec):
            if isinstance(spec, np.ndarray):
                return spec
            is_positive = isinstance(spec, Positive)
            drawn = random.uniform(0.5, 2, spec) if is_positive else random.standard_normal(spec)
            return np.asarray(drawn, np.float32).astype(np.float64)

        return [values(spec) for spec in self.inputs]

    def tensors(self, arrays, dtype):
        def tensor(spec, array):
            if isinstance(spec, np.ndarray):
                return paddle.to_tensor(array, dtype if array.dtype.kind == "f" else None)
            result = paddle.to_tensor(array, dtype)
            if isinstance(spec, Last):
                result = result.transpose([0, 2, 3, 1]).numpy()
                result = paddle.to_tensor(result).transpose([0, 3, 1, 2]).clone()
            result.stop_gradient = not self.differentiable
            return result

        return [tensor(spec, array) for spec, array in zip(self.inputs, arrays, strict=True)]


def alike(name, function, *inputs, **options):
    """For an expression that means the same for tensors and for arrays."""
    return Case(name, function, function, list(inputs), **options)


def step(name, op, reference, *inputs):
    return Case(name, op, reference, list(inputs), differentiable=False)


def labels(classes, *shape):
    return np.random.default_rng(0).integers(0, classes, shape)


LARGE = 5, 37, 19, 23  # enough for the threaded kernels, and no multiple of any vector

ELEMENTWISE = [
    *(
        alike(f"{function.__name__}-{name}", function, left, Positive(right))
        for function in (operator.add, operator.sub, operator.mul, operator.truediv)
        for name, left, right in [
            ("broadcast", (3, 1, 4), (2, 1)),
            ("0d", (), ()),
            ("empty", (0, 3), (3,)),
            ("large", LARGE, LARGE),
            ("large-layouts", Last(LARGE), LARGE),
            ("large-by-one", Last(LARGE), ()),
            ("large-by-channel", Last(LARGE), (37, 1, 1)),
        ]
    ),
    alike("scalars", lambda x: 2 - 3 / x + 0.5 * x - 1, Positive((5,))),
    alike("remainder", operator.mod, (3, 4), Positive((4,))),
    step("floor_divide", operator.floordiv, operator.floordiv, (3, 4), Positive((4,))),
    alike("pow", operator.pow, Positive((3, 4)), (4,)),
    alike("pow-scalars", lambda x: x**2 + x**3 + 2**x + x**0, (3, 4)),
    Case("maximum", paddle.maximum, np.maximum, [(3, 4), (4,)]),
    Case("minimum", paddle.minimum, np.minimum, [(3, 4), (4,)]),
    alike("clip", lambda x: x.clip(-0.5, 0.7), (4, 5)),
    Case("scale", lambda x: x.scale(3, 2, False), lambda x: (x + 2) * 3, [(4,)]),
    Case(
        "where",
        lambda x, y: paddle.where(x > y, x, y * y),
        lambda x, y: np.where(x > y, x, y * y),
        [(3, 4), (4,)],
    ),
    *(
        Case(f"{name}-{len(shape)}d", getattr(paddle, name), reference, [kind(shape)])
        for name, reference, kind in [
            ("neg", np.negative, tuple),
            ("abs", np.abs, tuple),
            ("sign", np.sign, tuple),
            ("floor", np.floor, tuple),
            ("ceil", np.ceil, tuple),
            ("round", np.round, tuple),
            ("exp", np.exp, tuple),
            ("log", np.log, Positive),
            ("log1p", np.log1p, Positive),
            ("expm1", np.expm1, tuple),
            ("erf", np.vectorize(math.erf), tuple),
            ("sqrt", np.sqrt, Positive),
            ("rsqrt", lambda x: x**-0.5, Positive),
            ("square", np.square, tuple),
            ("sin", np.sin, tuple),
            ("cos", np.cos, tuple),
            ("tanh", np.tanh, tuple),
            ("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, tuple),
        ]
        for shape in [(), (70, 61)]
    ),
    Case("erf-large", lambda x: (3 * x).erf(), lambda x: np.vectorize(math.erf)(3 * x), [LARGE]),
    Case(
        "gelu-large",
        lambda x: F.gelu(3 * x),
        lambda x: 1.5 * x * np.vectorize(math.erfc)(-3 * x / 2**0.5),
        [LARGE],
    ),
    Case("relu", F.relu, lambda x: np.maximum(x, 0), [(3, 5)]),
    Case("relu-large", F.relu, lambda x: np.maximum(x, 0), [Last(LARGE)]),
    Case("relu6", lambda x: F.relu6(5 * x), lambda x: np.clip(5 * x, 0, 6), [(6, 5)]),
    Case("swish", F.swish, lambda x: x / (1 + np.exp(-x)), [(3, 5)]),
    Case("leaky_relu", F.leaky_relu, lambda x: np.maximum(x, x / 100), [(3, 5)]),
    *(
        alike(function.__name__, function, labels(3, 4, 5), labels(3, 5), differentiable=False)
        for function in (
            *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
            *(operator.and_, operator.or_, operator.xor),
        )
    ),
    alike("invert", lambda x: ~(x > 0), (80, 60), differentiable=False),
    *(
        step(name, getattr(paddle, name), getattr(np, name), np.array([1, np.nan, np.inf, -np.inf]))
        for name in ("isnan", "isinf", "isfinite")
    ),
    step("logical_and", paddle.logical_and, np.logical_and, labels(2, 9), labels(3, 9)),
    step("logical_or", paddle.logical_or, np.logical_or, labels(2, 9), labels(3, 9)),
    step("logical_not", paddle.logical_not, np.logical_not, labels(3, 9)),
]

REDUCTIONS = [
    *(
        Case(
            f"{name}-{len(shape)}d-{axis}-{keep}",
            lambda x, name=name, axis=axis, keep=keep: getattr(x, name)(axis, keepdim=keep),
            lambda x, name=name, axis=axis, keep=keep: getattr(x, name)(axis, keepdims=keep),
            [shape],
        )
        for name in ("sum", "mean", "max", "min")
        for shape, axis, keep in [
            ((), None, False),
            ((3, 4, 5), None, True),
            ((3, 4, 5), (0, -1), False),
            (Last(LARGE), (0, 2, 3), False),
            (LARGE, (0, 2, 3), True),
            (LARGE, -1, False),
        ]
    ),
    alike("sum-empty", lambda x: x.sum(0), (0, 3)),
    Case("var", lambda x: x.var(1), lambda x: x.var(1, ddof=1), [(3, 5)]),
    Case("std", lambda x: x.std(unbiased=False), np.std, [(3, 5)]),
    alike("argmax", lambda x: x.argmax(1), (3, 5, 2), differentiable=False),
    alike("argmin", lambda x: x.argmin(), (3, 5), differentiable=False),
    alike("any", lambda x: (x > 1).any(1), (9, 4), differentiable=False),
    alike("all", lambda x: (x < 1).all(1), (9, 4), differentiable=False),
    Case("softmax", F.softmax, lambda x: np.exp(ref.log_softmax(x)), [(3, 7)]),
    Case(
        "softmax-channels",
        lambda x: F.softmax(x, 1),
        lambda x: np.exp(ref.log_softmax(x, 1)),
        [Last(LARGE)],
    ),
    Case("log_softmax", lambda x: F.log_softmax(x, 0), lambda x: ref.log_softmax(x, 0), [(90, 70)]),
]


def assigned(key):
    def assign(x, value):
        out = x * 2
        out[key] = value
        return out * out

    return assign


def through_view(x, value):
    out = x * 2
    out.T[1:][::2, 0] = value
    return out * out


ROWS = np.array([2, 0, 2])

SHAPES = [
    alike("reshape", lambda x: x.reshape([4, -1]), (2, 3, 4)),
    Case(
        "flatten-channels-last", lambda x: x.flatten(1), lambda x: x.reshape(5, -1), [Last(LARGE)]
    ),
    alike("transpose", lambda x: x.transpose([2, 0, 1]).reshape([-1]), (20, 30, 40)),
    Case(
        "squeeze",
        lambda x: x.squeeze().unsqueeze([0, -1]),
        lambda x: x[None, :, 0, :, None],
        [(2, 1, 3)],
    ),
    Case(
        "expand", lambda x: x.expand([2, -1, 4]), lambda x: np.broadcast_to(x, (2, 3, 4)), [(3, 1)]
    ),
    alike("cast", lambda x: (x.astype("float64") * 3).astype(x.dtype), (3, 4)),
    Case(
        "concat",
        lambda *x: paddle.concat(x, 1),
        lambda *x: np.concatenate(x, 1),
        [Last((2, 3, 4, 5)), (2, 0, 4, 5), (2, 1, 4, 5)],
    ),
    Case("stack", lambda *x: paddle.stack(x, -1), lambda *x: np.stack(x, -1), [(2, 3), (2, 3)]),
    Case("split", lambda x: x.split([1, -1, 2], 1)[1], lambda x: x[:, 1:-2], [(2, 7)]),
    Case("chunk", lambda x: x.chunk(3)[2], lambda x: x[4:], [(6, 2)]),
    alike("slice", lambda x: x[1, None, ::-2, 1:], (3, 4, 5)),
    alike("take", lambda x: x[ROWS, :, ROWS - 1], (3, 4, 5)),
    alike("mask", lambda x: x[x > 0], (3, 4)),
    Case("gather", lambda x, i: x.gather(i, 1), lambda x, i: x[:, i], [(2, 3, 4), ROWS]),
    step("nonzero", paddle.nonzero, np.argwhere, labels(2, 3, 4)),
    alike("set-slice", assigned(np.s_[1:, ::2]), (3, 5), (3,)),
    alike("set-repeated-rows", assigned(ROWS), (3, 5), (3, 5)),
    alike("set-columns", assigned(np.s_[:, [4, 1]]), (3, 5), (3, 1)),
    alike("set-through-views", through_view, (3, 5), (2,)),
    Case(
        "multiply_",
        lambda x, y: (x + 1).multiply_(y).add_(x),
        lambda x, y: (x + 1) * y + x,
        [(3, 4), (4,)],
    ),
    step("arange", lambda x: x + paddle.arange(7, 1, -2), lambda x: x + np.array([7, 5, 3]), (3,)),
    step(
        "linspace", lambda x: x + paddle.linspace(0, 1, 5), lambda x: x + np.linspace(0, 1, 5), (5,)
    ),
    step("eye", lambda x: x * paddle.eye(2, 3), lambda x: x * np.eye(2, 3), (2, 3)),
    step("full", lambda x: paddle.full([2], 3) * paddle.ones_like(x), lambda x: x * 0 + 3, (4, 2)),
    step("one_hot", lambda i: F.one_hot(i, 4), lambda i: np.eye(4, dtype="f")[i], labels(4, 2, 3)),
]

MATRICES = [
    *(
        alike(f"matmul-{name}", operator.matmul, left, right)
        for name, left, right in [
            ("small", (3, 4), (4, 5)),
            ("partial-tiles", (17, 1), (1, 33)),
            ("empty-sum", (2, 0), (0, 3)),
            ("no-rows", (0, 4), (4, 3)),
            ("vectors", (7,), (7,)),
            ("vector-by-batch", (4,), (2, 4, 3)),
            ("batch-by-vector", (2, 3, 4), (4,)),
            ("batch-by-matrix", (2, 3, 4), (4, 5)),
            ("broadcast", (2, 1, 3, 4), (3, 4, 2)),
            ("deep", (31, 700), (700, 4 * LANES + 5)),
            ("tall", (1201, 40), (40, 4 * LANES)),
            ("large-batch", (5, 50, 60), (5, 60, 2 * LANES - 1)),
        ]
    ),
    Case(
        "matmul-transposed",
        lambda x, y: x.matmul(y, True, True),
        lambda x, y: x.T @ y.T,
        [(300, 70), (90, 300)],
    ),
    alike("matmul-strided", lambda x, y: x[::-2, 1:] @ y[:, ::3], (9, 8), (7, 10)),
    alike("matmul-heads", lambda x: x.transpose([1, 0, 2]) @ x.transpose([1, 2, 0]), (19, 3, 17)),
    alike(
        "matmul-integers", operator.matmul, labels(9, 3, 4), labels(9, 4, 2), differentiable=False
    ),
    Case("linear", F.linear, lambda x, w, b: x @ w + b, [(2, 9, 30), (30, 75), (75,)]),
]


def conv(name, x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1)):
    def op(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, padding, dilation, x.shape[1] // weight.shape[1])

    def reference(*arrays):
        return ref.conv2d(*arrays, stride, padding, dilation)

    return Case(f"conv-{name}", op, reference, [x, weight, weight[:1]])


def padded_conv(mode, numpy_mode):
    def op(x, weight):
        layer = paddle.nn.Conv2D(2, 3, 3, padding=[1, 2], padding_mode=mode, bias=False)
        del layer.weight
        layer.weight = weight
        return layer(x)

    def reference(x, weight):
        return ref.conv2d(x, weight, padding=(1, 1, 2, 2), mode=numpy_mode)

    return Case(f"conv-{mode}", op, reference, [(2, 2, 4, 5), (3, 2, 3, 3)])


SAME = 1, 1, 1, 1

CONVOLUTIONS = [
    conv("one-channel", (9, 1, 28, 28), (2 * LANES, 1, 3, 3), padding=SAME),
    conv("narrow", Last((4, 5, 23, 21)), (LANES - 1, 5, 3, 3), padding=SAME),
    conv("three-vectors", (3, 20, 13, 13), (2 * LANES + 3, 20, 5, 5), padding=(2, 2, 2, 2)),
    conv("heavy-weights", Last((2, 70, 5, 5)), (128, 70, 3, 3), padding=SAME),
    conv("winograd", Last((5, 32, 14, 14)), (64, 32, 3, 3), padding=SAME),
    conv("winograd-ragged", (7, 19, 13, 12), (83, 19, 3, 3), padding=(0, 1, 3, 2)),
    conv("winograd-strided", Last((2, 32, 16, 16)), (32, 32, 4, 4), (2, 2), SAME),
    conv("two-copies", Last((4, 128, 8, 8)), (256, 128, 1, 1)),
    conv("pointwise", Last((3, 24, 15, 15)), (40, 24, 1, 1)),
    conv("strided", (2, 6, 17, 16), (10, 6, 3, 4), stride=(2, 3), padding=(1, 0, 2, 1)),
    conv("stride-over-kernel", (2, 2, 8, 9), (3, 2, 2, 1), stride=(4, 3)),
    conv("padding-over-kernel", (2, 2, 3, 4), (3, 2, 2, 2), padding=(3, 4, 0, 5)),
    conv("dilated", (2, 4, 12, 11), (6, 4, 3, 2), (2, 1), (2, 2, 1, 1), (2, 3)),
    conv("grouped", (3, 12, 14, 14), (21, 4, 3, 3), padding=SAME),
    conv("depthwise", Last((6, 32, 20, 20)), (32, 1, 3, 3)),
    conv("depthwise-ragged", (6, LANES + 3, 21, 20), (LANES + 3, 1, 5, 3), (2, 2), SAME),
    conv("depthwise-doubled", (2, 4, 6, 6), (8, 1, 3, 3), padding=SAME),
    conv("no-images", (0, 2, 5, 5), (3, 2, 3, 3)),
    Case(
        "conv-same-nhwc",
        lambda x, w: F.conv2d(x.transpose([0, 2, 3, 1]), w, None, 2, "same", (1, 2), 1, "NHWC"),
        lambda x, w: ref.conv2d(x, w, None, (2, 2), (0, 1, 2, 2), (1, 2)).transpose(0, 2, 3, 1),
        [(2, 3, 6, 7), (4, 3, 3, 3)],
    ),
    padded_conv("reflect", "reflect"),
    padded_conv("replicate", "edge"),
    padded_conv("circular", "wrap"),
]

POOLS = [
    Case(f"{name}-{shape[1]}", op, reference, [shape])
    for shape in [(2, 3, 7, 8), Last(LARGE)]
    for name, op, reference in [
        ("max_pool", lambda x: F.max_pool2d(x, 2), lambda x: ref.pool2d(x, "max", 2, 2)),
        (
            "max_pool-overlapping",
            lambda x: F.max_pool2d(x, 3, 2, 1),
            lambda x: ref.pool2d(x, "max", 3, 2, 1),
        ),
        (
            "max_pool-ceil",
            lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
            lambda x: ref.pool2d(x, "max", 3, 2, 0, True),
        ),
        (
            "avg_pool",
            lambda x: F.avg_pool2d(x, 3, 2, 1),
            lambda x: ref.pool2d(x, "pixels", 3, 2, 1),
        ),
        (
            "avg_pool-inclusive",
            lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
            lambda x: ref.pool2d(x, "padded", 3, 2, 1, True),
        ),
        (
            "avg_pool-divisor",
            lambda x: F.avg_pool2d(x, 2, divisor_override=3),
            lambda x: ref.pool2d(x, 3, 2, 2),
        ),
        (
            "adaptive_avg",
            lambda x: F.adaptive_avg_pool2d(x, (3, 11)),
            lambda x: ref.adaptive_pool2d(x, "pixels", (3, 11)),
        ),
        (
            "adaptive_avg-global",
            lambda x: F.adaptive_avg_pool2d(x, 1),
            lambda x: x.mean((2, 3), keepdims=True),
        ),
        (
            "adaptive_max",
            lambda x: F.adaptive_max_pool2d(x, (4, None)),
            lambda x: ref.adaptive_pool2d(x, "max", (4, x.shape[3])),
        ),
    ]
]


def norm(name, shape, training=True, relu=False, affine=True, data_format="NCHW", sync=False):
    axis = 1 if data_format == "NCHW" else -1
    running = np.linspace(-1, 1, shape[axis]), np.linspace(0.5, 2, shape[axis])

    def op(x, weight=None, bias=None):
        how = {"momentum": 0.9, "epsilon": 1e-5, "data_format": data_format, "relu": relu}
        fresh = [paddle.to_tensor(vector, x.dtype) for vector in running]
        if sync and not modes.is_alone:  # SyncBatchNorm's ops, which one rank would not choose
            how["shared"] = SharedMoments, BatchNormSharedMoments
        return normalize_batch(x, fresh, weight, bias, own_moments=training, **how)

    def reference(x, weight=1.0, bias=0.0):
        out = ref.batch_norm(x, weight, bias, *([] if training else running), axis=axis)
        return np.maximum(out, 0) if relu else out

    return Case(f"batch_norm-{name}", op, reference, [shape, *[(shape[axis],)] * 2 * affine])


NORMS = [
    norm("matrix", (6, 5)),
    norm("wide", (40, 1000), relu=True),
    norm("sequence", (3, 4, 5), affine=False),
    norm("images", LARGE),
    norm("images-relu", Last(LARGE), relu=True),
    norm("nhwc", (2, 3, 4, 5), data_format="NHWC"),
    norm("sync", (2, 3, 4, 5), relu=True, sync=True),
    norm("eval", (2, 3, 4, 5), training=False),
    norm("eval-relu", Last(LARGE), training=False, relu=True),
]

WEIGHTS = np.array([0.5, 1, 2, 3])
SOFT = np.exp(ref.log_softmax(np.arange(24.0).reshape(6, 4) % 5))


def loss(name, op, reference):
    return Case(f"cross_entropy-{name}", op, reference, [(6, 4), labels(4, 6), WEIGHTS])


LOSSES = [
    loss("plain", lambda x, y, w: F.cross_entropy(x, y), lambda x, y, w: ref.cross_entropy(x, y)),
    loss("weighted", F.cross_entropy, ref.cross_entropy),
    loss(
        "ignoring",
        lambda x, y, w: F.cross_entropy(x, y, w, 1),
        lambda x, y, w: ref.cross_entropy(x, y, w, 1),
    ),
    loss(
        "smoothed",
        lambda x, y, w: F.cross_entropy(x, y, w, 1, label_smoothing=0.2),
        lambda x, y, w: ref.cross_entropy(x, y, w, 1, 0.2),
    ),
    loss(
        "probabilities",
        lambda x, y, w: F.cross_entropy(F.softmax(x), y, use_softmax=False),
        lambda x, y, w: ref.cross_entropy(x, y),
    ),
    loss("nll", lambda x, y, w: F.nll_loss(F.log_softmax(x), y, w), ref.cross_entropy),
    Case(
        "cross_entropy-soft",
        lambda x, y: F.cross_entropy(x, y, soft_label=True, reduction="sum"),
        lambda x, y: -(y * ref.log_softmax(x)).sum(),
        [(6, 4), SOFT],
    ),
    Case(
        "cross_entropy-pixels",
        lambda x, y: F.cross_entropy(x, y, axis=1, reduction="none"),
        lambda x, y: -np.take_along_axis(ref.log_softmax(x, 1), y, 1),
        [Last((2, 3, 4, 5)), labels(3, 2, 1, 4, 5)],
    ),
    Case("cross_entropy-large", F.cross_entropy, ref.cross_entropy, [(2200, 30), labels(30, 2200)]),
    Case("mse_loss", F.mse_loss, lambda x, y: np.mean((x - y) ** 2), [(4, 3), (4, 3)]),
    Case(
        "l1_loss",
        lambda x, y: F.l1_loss(x, y, "sum"),
        lambda x, y: np.abs(x - y).sum(),
        [(4, 3), (3,)],
    ),
]


def update(name, kind, settings, **options):
    def op(weight, first, second):
        weight = weight.detach().clone()
        weight.stop_gradient = False
        optimizer = getattr(paddle.optimizer, kind)(0.1, parameters=[weight], **settings)
        for grad in first, second, first * 0:
            weight.grad = grad
            optimizer.step()
        return weight.detach()

    def reference(weight, first, second):
        return ref.train(weight, [first, second, first * 0], kind.lower(), **options)

    return step(name, op, reference, Last(LARGE), LARGE, Last(LARGE))


UPDATES = [
    update("sgd", "SGD", {"weight_decay": 0.3}, decay=0.3),
    update("momentum", "Momentum", {}),
    update(
        "nesterov",
        "Momentum",
        {"use_nesterov": True, "weight_decay": 0.3},
        nesterov=True,
        decay=0.3,
    ),
    update("adam", "Adam", {"epsilon": 0.1, "weight_decay": 0.3}, epsilon=0.1, decay=0.3),
    update("amsgrad", "Adam", {"epsilon": 1e-3, "amsgrad": True}, amsgrad=True),
    update("adamw", "AdamW", {"epsilon": 1e-3, "weight_decay": 0.3}, decay=0.3),
]


def transposed(name, x, weight, groups, stride, padding=(0, 0), extra=(0, 0), dilation=(1, 1)):
    return Case(
        f"conv_transpose-{name}",
        lambda *inputs: F.conv2d_transpose(*inputs, stride, padding, extra, dilation, groups),
        lambda *inputs: ref.conv2d_transpose(*inputs, stride, padding, extra, dilation),
        [x, weight, (weight[1] * groups,)],
    )


def sampled(shape, size, mode="bilinear", padding="zeros", aligned=True):
    return Case(
        f"grid_sample-{shape[1]}-{mode}-{padding}-{aligned}",
        lambda x, grid: F.grid_sample(x, grid, mode, padding, aligned),
        lambda x, grid: ref.grid_sample(x, grid, mode, padding, aligned),
        [shape, (shape[0], *size, 2)],
    )


def unpooled(name, shape, size):
    order = np.random.default_rng(0).random((*shape[:2], size[0] * size[1])).argsort(-1)
    mask = order[..., : shape[2] * shape[3]]

    def reference(x, mask):
        out = np.zeros(order.shape)
        np.put_along_axis(out, mask.reshape(*shape[:2], -1), x.reshape(*shape[:2], -1), 2)
        return out.reshape(*shape[:2], *size)

    def op(x, mask):
        return F.max_unpool2d(x, mask, 2, output_size=size)

    return Case(f"max_unpool-{name}", op, reference, [shape, mask.reshape(shape)])


def prelu(name, shape, slopes, aligned):
    return Case(
        f"prelu-{name}",
        F.prelu,
        lambda x, w: np.where(x > 0, x, x * w.reshape(aligned)),
        [shape, slopes],
    )


def grouped(name, shape, groups):
    return Case(
        f"group_norm-{name}",
        lambda x, weight, bias: F.group_norm(x, groups, 1e-5, weight, bias),
        lambda x, weight, bias: ref.group_norm(x, groups, weight, bias),
        [shape, shape[1:2], shape[1:2]],
    )


VISION = [
    transposed("doubling", Last((3, 20, 6, 7)), (20, 2 * LANES + 1, 4, 4), 1, (2, 2), (1, 1)),
    transposed("every-option", (2, 4, 3, 4), (4, 3, 3, 2), 2, (3, 2), (2, 1), (2, 1), (2, 3)),
    transposed("padding-over-kernel", (2, 3, 5, 6), (3, 2, 2, 1), 1, (3, 2), (4, 2)),
    transposed("depthwise", (2, 9, 4, 4), (9, 1, 3, 3), 9, (2, 2), extra=(1, 0)),
    *(
        sampled((2, 3, 4, 5), (3, 6), mode, padding, aligned)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (True, False)
    ),
    sampled(Last((4, 37, 9, 8)), (19, 13)),
    Case(
        "affine_grid",
        lambda theta: F.affine_grid(theta, [2, 1, 3, 5]),
        lambda theta: (
            np.stack(np.broadcast_arrays(np.linspace(-1, 1, 5), np.c_[-1:2], 1), -1)
            @ theta.mT[:, None]
        ),
        [(2, 2, 3)],
    ),
    unpooled("small", (2, 3, 2, 3), (5, 6)),
    unpooled("large", Last((4, 37, 9, 11)), (18, 22)),
    *(
        Case(
            f"interpolate-{size}",
            lambda x, size=size: F.interpolate(x, size, mode="bilinear"),
            lambda x, size=size: ref.bilinear(x, size),
            [shape],
        )
        for shape, size in [((2, 3, 4, 5), (9, 3)), ((1, 2, 3, 1), (1, 4)), (Last(LARGE), (11, 30))]
    ),
    Case(
        "interpolate-nearest",
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: x.repeat(2, 2).repeat(2, 3),
        [(2, 3, 4, 5)],
    ),
    *(
        Case(
            f"pad-{mode}",
            lambda x, mode=mode: F.pad(x, [1, 3, 2, 0], mode),
            lambda x, own=own: np.pad(x, [(0, 0), (0, 0), (2, 0), (1, 3)], own),
            [(2, 3, 4, 5)],
        )
        for mode, own in [
            ("constant",) * 2,
            ("reflect",) * 2,
            ("replicate", "edge"),
            ("circular", "wrap"),
        ]
    ),
    Case(
        "pixel_shuffle",
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x.reshape(2, 3, 2, 2, 4, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 3, 8, 10),
        [(2, 12, 4, 5)],
    ),
    Case(
        "unfold",
        lambda x: F.unfold(x, 2),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (3, 4), (2, 3)).reshape(2, 12, 12),
        [(2, 3, 4, 5)],
    ),
    Case(
        "conv1d",
        lambda x, w: F.conv1d(x, w, stride=2, padding=[1, 2]),
        lambda x, w: ref.conv2d(x[:, :, None], w[:, :, None], None, (1, 2), (0, 0, 1, 2))[:, :, 0],
        [(2, 3, 9), (4, 3, 3)],
    ),
    prelu("shared", (3, 4), (1,), ()),
    prelu("channels", (2, 3, 4, 5), (3,), (3, 1, 1)),
    prelu("channels-last", Last(LARGE), (37,), (37, 1, 1)),
    prelu("elements", Last((2, 3, 4, 5)), (3, 4, 5), (3, 4, 5)),
    grouped("pairs", (3, 6, 4, 5), 3),
    grouped("instances", Last(LARGE), 37),
    grouped("wide", (4, 2 * (2 * LANES + 1), 30), 2),
    Case("instance_norm", F.instance_norm, lambda x: ref.group_norm(x, 3), [(2, 3, 4, 5)]),
    Case(
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, 301, w, b),
        lambda x, w, b: ref.group_norm(x.reshape(-1, 301), 1, w, b).reshape(x.shape),
        [(5, 20, 301), (301,), (301,)],
    ),
]


def lstm(x, w_ih, w_hh):
    cell = paddle.nn.LSTMCell(3, 2, bias_ih_attr=False, bias_hh_attr=False)
    del cell.weight_ih, cell.weight_hh
    cell.weight_ih, cell.weight_hh = w_ih, w_hh
    return paddle.nn.RNN(cell)(x)[0]


def logistic(x):
    return 1 / (1 + np.exp(-x))


BOX, BITS = (3, 4, 5), labels(2, 3, 4, 5).astype(float)

BREADTH = [
    *(
        Case(name, op, reference, [BOX])
        for name, op, reference in [
            ("tile", lambda x: x.tile([2, 1, 1, 3]), lambda x: np.tile(x, [2, 1, 1, 3])),
            ("flip", lambda x: x.flip([0, 2]), lambda x: x[::-1, :, ::-1]),
            ("roll", lambda x: x.roll([7, -1], [2, 0]), lambda x: np.roll(x, [7, -1], [2, 0])),
            (
                "triu",
                lambda x: x.triu(-1) + 2 * x.tril(1),
                lambda x: np.triu(x, -1) + 2 * np.tril(x, 1),
            ),
            ("diagonal", lambda x: x.diagonal(1, 2, 0), lambda x: x.diagonal(1, 2, 0)),
            ("unbind", lambda x: x.unbind(2)[3], lambda x: x[..., 3]),
            ("repeat", lambda x: x.repeat_interleave(2, 1), lambda x: x.repeat(2, 1)),
            ("sort", lambda x: x.sort(1, True), lambda x: -np.sort(-x, 1)),
            ("topk", lambda x: x.topk(2, 0, False)[0], lambda x: np.sort(x, 0)[:2]),
            ("cumsum", lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
            ("prod", lambda x: x.prod(2), lambda x: x.prod(2)),
            ("logsumexp", lambda x: x.logsumexp(1), lambda x: np.logaddexp.reduce(x, 1)),
            ("norm", lambda x: x.norm(3, 1), lambda x: np.linalg.norm(x, 3, 1)),
            ("norm-matrix", lambda x: x.norm(1, [2, 0]), lambda x: np.linalg.norm(x, 1, (2, 0))),
            ("normalize", F.normalize, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True)),
            ("masked_fill", lambda x: x.masked_fill(x > 0, 2), lambda x: np.where(x > 0, 2, x)),
            ("gelu", F.gelu, lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2),
            ("elu", F.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
            ("softplus", F.softplus, lambda x: np.logaddexp(x, 0)),
            (
                "hardswish",
                lambda x: F.hardswish(3 * x),
                lambda x: 3 * x * (3 * x + 3).clip(0, 6) / 6,
            ),
        ]
    ),
    step(
        "norm-nuclear",
        lambda x: x.norm("nuc", [0, 2]),
        lambda x: np.linalg.norm(x, "nuc", (0, 2)),
        BOX,
    ),
    Case(
        "inverse",
        lambda x: (x + 4 * paddle.eye(3)).inverse(),
        lambda x: np.linalg.inv(x + 4 * np.eye(3)),
        [(2, 3, 3)],
    ),
    *(
        Case(
            f"einsum-{equation}",
            functools.partial(paddle.einsum, equation),
            functools.partial(np.einsum, equation),
            shapes,
        )
        for equation, *shapes in [
            ("bij,bkj->kbi", BOX, (3, 2, 5)),
            ("...j,ij,...i", BOX, (2, 5), (3, 1, 2)),
            ("iji->j", (3, 4, 3)),
        ]
    ),
    Case("gather_nd", paddle.gather_nd, lambda x, i: x[i[:, 0], i[:, 1]], [BOX, labels(3, 7, 2)]),
    Case(
        "take_along_axis",
        lambda x, i: x.take_along_axis(i, 1),
        lambda x, i: np.take_along_axis(x, i, 1),
        [BOX, labels(4, 3, 6, 1)],
    ),
    Case(
        "embedding",
        lambda w, i: F.embedding(i, w, 2),
        lambda w, i: w[i] * (i != 2)[..., None],
        [(50, 300), labels(50, 9, 31)],
    ),
    Case("lstm", lstm, ref.lstm, [(2, 5, 3), (8, 3), (8, 2)]),
    Case(
        "attention",
        F.scaled_dot_product_attention,
        lambda q, k, v: np.einsum(
            "bhij,bjhd->bihd", np.exp(ref.log_softmax(np.einsum("bihd,bjhd->bhij", q, k) / 2)), v
        ),
        [(2, 3, 2, 4), (2, 5, 2, 4), (2, 5, 2, 4)],
    ),
    *(
        Case(
            name,
            op,
            lambda x, y: -np.mean(y * np.log(logistic(x)) + (1 - y) * np.log(logistic(-x))),
            [BOX, BITS],
        )
        for name, op in [
            ("bce", lambda x, y: F.binary_cross_entropy(x.sigmoid(), y)),
            ("bce-logits", F.binary_cross_entropy_with_logits),
        ]
    ),
    Case("kl_div", F.kl_div, lambda x, y: np.mean(y * (np.log(y) - x)), [BOX, Positive(BOX)]),
    Case(
        "smooth_l1",
        F.smooth_l1_loss,
        lambda x, y: np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5).mean(),
        [BOX, BOX],
    ),
]


def fused_conv(name, channels, filters, normalizes):
    geometry = {"stride": (1, 1), "padding": SAME, "dilation": (1, 1)}

    def op(*inputs):
        inputs = inputs + (None,) * (7 - len(inputs))
        return FusedConv2d.rerun(inputs, geometry | {"epsilon": 0.01, "relu": True})[0]

    def reference(x, weight, bias, *vectors):
        y = ref.conv2d(x, weight, bias, **geometry)
        if vectors:
            mean, variance, scale, shift = (vector[:, None, None] for vector in vectors)
            y = (y - mean) / np.sqrt(variance + 0.01) * scale + shift
        return np.maximum(y, 0)

    vector, images = (filters,), (2, max(channels, filters * (channels == 1)), 9, 8)
    norm = [vector, Positive(vector), vector, vector] if normalizes else []
    return step(f"fused-{name}", op, reference, images, (filters, channels, 3, 3), vector, *norm)


FUSED = [
    fused_conv("relu", 3, 5, normalizes=False),
    fused_conv("norm", 3, LANES + 3, normalizes=True),
    fused_conv("winograd", 32, 35, normalizes=True),
    fused_conv("depthwise", 1, LANES + 3, normalizes=True),
    *[
        Case(
            f"fused-add_relu-{name}",
            lambda *inputs: AddRelu.rerun(inputs, {})[0],
            lambda x, y: np.maximum(x + y, 0),
            shapes,
        )
        for name, shapes in [("broadcast", [(3, 4), (4,)]), ("large", [Last((2, 9, 31, 31))] * 2)]
    ],
]

CASES = [
    *(*VISION, *BREADTH, *FUSED),
    *(*ELEMENTWISE, *REDUCTIONS, *SHAPES, *MATRICES),
    *(*CONVOLUTIONS, *POOLS, *NORMS, *LOSSES, *UPDATES),
]
