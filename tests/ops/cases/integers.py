"""Each function that takes integers as values, for `test_integers.py`."""

import math
import operator
import statistics
from fractions import Fraction

import numpy as np
from support.case import IntegerCase

import imperative as paddle
import imperative.nn.functional as F


def each(function):
    return np.vectorize(function, [object])


def mixed(x, y):
    """Rows with large values that lie close together, and others that lie far apart."""
    return paddle.concat([x, y, paddle.where(x > 0, x - y % 2, x + y % 2)])


def of_rows(function):
    def reference(x, y):
        close = np.where(x > 0, x - y % 2, x + y % 2)
        return [function(list(row)) for row in (*x, *y, *close)]

    return reference


def exact(name, op, reference=None, **options):
    return IntegerCase(name, op, reference or op, **options)


def named(name, reference, arity=2, **options):
    function = getattr(paddle, name)
    return IntegerCase(
        name, lambda *x: function(*x[:arity]), lambda *x: reference(*x[:arity]), **options
    )


def moved(name, op, reference):
    """For a function of one matrix, whose values only change places."""
    return IntegerCase(name, lambda x, y: op(y), lambda x, y: reference(y))


def floated(name, op):
    return IntegerCase(name, op, rounds=True)


def nonzero(y):
    return y + (y == 0)


def written(method, *args):
    def call(x, y):
        getattr(out := x.clone(), method)(*[y if arg is ... else arg for arg in args])
        return out

    return call


def stored(key, value):
    def call(x, y):
        out = x + 0
        out[key] = value(y)
        return out

    return call


def top(x):
    return max(np.ravel(x.tolist()).tolist())


def bottom(x):
    return min(np.ravel(x.tolist()).tolist())


def truncated(x, y):
    return each(lambda a, b: int(Fraction(a, b)))(x, nonzero(y))


def ids(*values):
    return paddle.to_tensor(values)


def image(x):
    return x[None, None]


def bits(y):
    return (y > 1).astype(y.dtype)


_ARITHMETIC = [
    named("add", operator.add, wraps=True),
    named("subtract", operator.sub, wraps=True),
    named("multiply", operator.mul, wraps=True),
    named("neg", operator.neg, 1, wraps=True),
    named("abs", abs, 1, wraps=True),
    named("square", lambda x: x * x, 1, wraps=True),
    named("matmul", np.dot, wraps=True),
    named("mm", np.dot, wraps=True),
    named("dot", lambda x, y: (x * y).sum(1), wraps=True),
    named("outer", np.outer, wraps=True),
    named("maximum", np.maximum),
    named("minimum", np.minimum),
    named("sign", each(lambda n: (n > 0) - (n < 0)), 1),
    *(named(name, lambda x: x, 1) for name in ("floor", "ceil", "round")),
    exact("round-tens", lambda x, y: x.round(-1), lambda x, y: each(round)(x, -1), wraps=True),
    exact(
        "round-halves",
        lambda x, y: (x % 50 // 5 * 5).round(-1),
        lambda x, y: each(round)(x % 50 // 5 * 5, -1),
    ),
    exact("add-wider", lambda x, y: x // 2 + 70_000),
    exact("pow", lambda x, y: x ** (y % 5), wraps=True),
    exact("floor_divide", lambda x, y: x // nonzero(y), wraps=True),
    exact("remainder", lambda x, y: x % nonzero(y)),
    exact("divide", lambda x, y: x / nonzero(y), rounds=True),
    exact(
        "divide-trunc",
        lambda x, y: x.divide(nonzero(y), rounding_mode="trunc"),
        truncated,
        wraps=True,
    ),
    exact("bmm", lambda x, y: x[None].bmm(y[None])[0], np.dot, wraps=True),
    exact("mv", lambda x, y: y.mv(y[0]), lambda x, y: y.dot(y[0]), wraps=True),
    exact("einsum", lambda x, y: paddle.einsum("ij,jk", x, y), np.dot, wraps=True),
    exact("add_n", lambda x, y: paddle.add_n([x, y]), operator.add, wraps=True),
    exact(
        "addmm",
        lambda x, y: (x // 2).addmm(x % 256, y % 256),
        lambda x, y: x // 2 + (x % 256).dot(y % 256),
    ),
    exact(
        "clip",
        lambda x, y: x.clip(bottom(x) + 1, top(x) - 1),
        lambda x, y: x.clip(bottom(x) + 1, top(x) - 1),
    ),
    exact("clip-tensors", lambda x, y: x.clip(y), np.maximum),
    exact("scale", lambda x, y: x.scale(), lambda x, y: x),
    exact("scale-whole", lambda x, y: x.scale(3.0, -1.0), lambda x, y: x * 3 - 1, wraps=True),
    exact("scale-tensor", lambda x, y: x.scale(paddle.ones([1])), lambda x, y: x),
    exact("scale-fraction", lambda x, y: x.scale(0.5), lambda x, y: each(int)(x * 0.5)),
    *(
        exact(
            f"lerp-{name}",
            lambda x, y, weight=weight: x.lerp(y, weight()),
            lambda x, y, share=share: x + (y - x) * share,
            rounds=name != "whole",
        )
        for name, weight, share in [
            ("number", lambda: 0.25, Fraction(1, 4)),
            ("tensor", lambda: paddle.full([1], 0.75), Fraction(3, 4)),
            ("whole", lambda: 1, 1),
        ]
    ),
]

_RELATIONS = {
    "equal": operator.eq,
    "less_than": operator.lt,
    "greater_than": operator.gt,
    "not_equal": operator.ne,
    "less_equal": operator.le,
    "greater_equal": operator.ge,
}
_LIMITS = 0.5, 255.0, 2.0**24, 2.0**31, 2.0**53, 2.0**63, -(2.0**63), 2**63, -(10**30), math.nan

_LOGIC = [
    *(named(name, relation) for name, relation in _RELATIONS.items()),
    *(
        exact(f"{name}-numbers", lambda x, y, test=test: [test(x, limit) for limit in _LIMITS])
        for name, test in _RELATIONS.items()
    ),
    exact(
        "equal-floats",
        lambda x, y: paddle.to_tensor([2.0**24]) == x % 2**25,
        lambda x, y: x % 2**25 == 2**24,
    ),
    named("bitwise_and", operator.and_),
    named("bitwise_or", operator.or_),
    named("bitwise_xor", operator.xor),
    named("bitwise_not", operator.invert, 1, wraps=True),
    named("logical_and", lambda x, y: (x != 0) & (y != 0)),
    named("logical_or", lambda x, y: (x != 0) | (y != 0)),
    named("logical_not", lambda x: x == 0, 1),
    named("isfinite", lambda x: x == x, 1),
    named("isinf", lambda x: x != x, 1),
    named("isnan", lambda x: x != x, 1),
    exact("isclose", lambda x, y: x.isclose(y, 0.0, 1.0), lambda x, y: abs(x - y) <= 1),
    exact(
        "isclose-relative", lambda x, y: x.isclose(y, 0.3), lambda x, y: abs(x - y) <= 0.3 * abs(y)
    ),
    exact(
        "allclose",
        lambda x, y: [x.allclose(x ^ 1, 0.0, n) for n in (0.5, 1.0)],
        lambda x, y: [False, True],
    ),
    exact("equal_all", lambda x, y: x[-1].equal_all(x[-2]), lambda x, y: False),
]

_REDUCTIONS = [
    *(
        IntegerCase(
            name, lambda x, y, op=op: op(mixed(x, y), axis=1), of_rows(reference), **options
        )
        for name, reference, options in [
            ("max", max, {}),
            ("min", min, {}),
            ("any", any, {}),
            ("all", all, {}),
            ("argmax", lambda row: row.index(max(row)), {}),
            ("argmin", lambda row: row.index(min(row)), {}),
            ("sort", sorted, {}),
            ("argsort", lambda row: sorted(range(len(row)), key=row.__getitem__), {}),
            ("sum", sum, {"wraps": True}),
            ("prod", math.prod, {"wraps": True}),
            ("cumsum", lambda row: np.cumsum(np.array(row, object)), {"wraps": True}),
            ("mean", statistics.mean, {"rounds": True}),
            ("median", statistics.median, {"rounds": True}),
            ("var", statistics.variance, {"rounds": True}),
            ("std", statistics.stdev, {"rounds": True}),
            ("norm", lambda row: math.hypot(*row), {"rounds": True}),
        ]
        for op in [getattr(paddle, name)]
    ),
    exact("sum-widens", lambda x, y: (x % 2 * 100).sum()),
    exact("prod-widens", lambda x, y: (x[:3, 0] % 2 + 100).prod()),
    exact("norm-1", lambda x, y: y.norm(1, 1), lambda x, y: abs(y).sum(1), rounds=True),
    exact("norm-4", lambda x, y: y.norm(4, 1), lambda x, y: (y**4).sum(1) ** 0.25, rounds=True),
    moved("topk", lambda y: y.topk(3, 1, False)[0], lambda y: np.sort(y, 1)[:, :3]),
    moved("kthvalue", lambda y: y.kthvalue(3, 1)[0], lambda y: np.sort(y, 1)[:, 2]),
    moved("unique", paddle.unique, np.unique),
]

_WRITING = [
    exact(
        "where",
        lambda x, y: paddle.where(x > y, x, top(x)),
        lambda x, y: np.where(x > y, x, top(x)),
    ),
    *(
        exact(
            f"masked_fill-{name}",
            lambda x, y, value=value: x.masked_fill(x > y, value(x)),
            lambda x, y, value=value: np.where(x > y, int(value(x)), x),
        )
        for name, value in [
            ("float", lambda x: 1.0),
            ("top", top),
            ("tensor", lambda x: paddle.ones([])),
        ]
    ),
    exact(
        "masked_fill_",
        lambda x, y: x.clone().masked_fill_(x > y, 1.0),
        lambda x, y: np.where(x > y, 1, x),
    ),
    exact("setitem-number", stored(0, lambda y: top(y) - 1)),
    exact("setitem-list", stored(np.s_[0, :2], lambda y: [top(y) - 1, 1])),
    exact(
        "setitem-list-with-a-float",
        stored(np.s_[0, :2], lambda y: [top(y) - 1, 1.0]),
        stored(np.s_[0, :2], lambda y: [top(y) - 1, 1]),
    ),
    exact("setitem-rows", stored([2, 0], lambda y: y[:2])),
    exact("fill_", lambda x, y: x.clone().fill_(top(x)), lambda x, y: x * 0 + top(x)),
    exact("copy_", written("copy_", ...), lambda x, y: y),
    exact("add_", written("add_", ...), operator.add, wraps=True),
    exact("subtract_", written("subtract_", ...), operator.sub, wraps=True),
    exact("multiply_", written("multiply_", ...), operator.mul, wraps=True),
    exact("scale_", written("scale_", 1.0, 1.0), lambda x, y: x + 1, wraps=True),
    exact("clip_", written("clip_", ...), np.maximum),
    exact("floor_", written("floor_"), lambda x, y: x),
    exact("assign", lambda x, y: paddle.assign(y.tolist(), x.clone()), lambda x, y: y),
    exact("to_tensor", lambda x, y: paddle.to_tensor(x.tolist(), x.dtype), lambda x, y: x),
    exact("cast", lambda x, y: x.cast("int64"), lambda x, y: x),
    exact("full", lambda x, y: paddle.full([1], top(x), x.dtype), lambda x, y: [top(x)]),
    exact("full-tensor", lambda x, y: paddle.full([1], x.max(), x.dtype), lambda x, y: [top(x)]),
    exact("full_like", lambda x, y: paddle.full_like(x, top(x)), lambda x, y: x * 0 + top(x)),
    exact(
        "arange",
        lambda x, y: paddle.arange(top(x) - 3, top(x) + 1, 1.0, x.dtype),
        lambda x, y: [*range(top(x) - 3, top(x) + 1)],
    ),
    exact(
        "arange-across",
        lambda x, y: paddle.arange(x.min(), x.max(), top(x) - bottom(x) - 1, x.dtype),
        lambda x, y: [bottom(x), top(x) - 1],
    ),
    exact(
        "linspace",
        lambda x, y: paddle.linspace(top(x), bottom(x), 8, x.dtype),
        lambda x, y: [int(top(x) + Fraction(bottom(x) - top(x), 7) * i) for i in range(8)],
    ),
    exact("scatter", lambda x, y: x[:2].scatter(ids(1, 1), y[:2]), lambda x, y: [x[0], y[1]]),
    exact(
        "scatter_nd_add",
        lambda x, y: x[:1].scatter_nd_add(ids([0], [0]), y[:2]),
        lambda x, y: x[:1] + y[0] + y[1],
        wraps=True,
    ),
    exact(
        "put_along_axis",
        lambda x, y: y[:2].put_along_axis(ids([1]), top(y), 0),
        lambda x, y: [y[0], y[0] * 0 + top(y)],
    ),
    exact(
        "diag",
        lambda x, y: y[0, -2:].diag(0, bottom(y)),
        lambda x, y: [[y[0, -2], bottom(y)], [bottom(y), y[0, -1]]],
    ),
    exact("F.pad", lambda x, y: F.pad(y[0], [1, 0], value=top(y)), lambda x, y: [top(y), *y[0]]),
    exact("F.pad-float", lambda x, y: F.pad(y[0], [1, 0], value=1.0), lambda x, y: [1, *y[0]]),
    *(
        exact(
            f"F.pad-{mode}",
            lambda x, y, mode=mode: F.pad(image(y), [1, 2, 0, 1], mode)[0, 0],
            lambda x, y, own=own: np.pad(y, [(0, 1), (1, 2)], own),
        )
        for mode, own in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
    ),
]

_MOVING = [
    *(
        moved(name, getattr(paddle, name), getattr(np, name))
        for name in ("tril", "triu", "diagonal", "rot90", "squeeze")
    ),
    moved("clone", paddle.clone, np.copy),
    moved("t", paddle.t, np.transpose),
    moved("transpose", lambda y: y.transpose([1, 0]), np.transpose),
    moved("flatten", paddle.flatten, np.ravel),
    moved("reshape", lambda y: y.T.reshape([-1]), lambda y: y.T.ravel()),
    moved("unsqueeze", lambda y: y.unsqueeze(0), lambda y: y[None]),
    moved("expand", lambda y: y[0].expand(y.shape), np.copy),
    moved("expand_as", lambda y: y[0].expand_as(y), np.copy),
    moved("tile", lambda y: y.tile([2]), lambda y: np.tile(y, 2)),
    moved("repeat_interleave", lambda y: y.repeat_interleave(2, 1), lambda y: y.repeat(2, 1)),
    moved("flip", lambda y: y.flip(1), np.fliplr),
    moved("roll", lambda y: y.roll(1), lambda y: np.roll(y, 1)),
    moved("concat", lambda y: paddle.concat([y, y.astype("int64")]), lambda y: [*y, *y]),
    moved("stack", lambda y: paddle.stack([y, y.T]), lambda y: [y, y.T]),
    moved("split", lambda y: y.split([1, -1])[1], lambda y: y[1:]),
    moved("chunk", lambda y: y[:2].chunk(2)[1], lambda y: y[1:2]),
    moved("unbind", paddle.unbind, np.copy),
    moved("unstack", paddle.unstack, np.copy),
    moved("meshgrid", lambda y: paddle.meshgrid(y[0], y[0]), lambda y: [y.T, y]),
    moved("slice", lambda y: y.slice([1], [1], [99]), lambda y: y[:, 1:]),
    moved("strided_slice", lambda y: y.strided_slice([1], [1], [99], [2]), lambda y: y[:, 1::2]),
    moved("gather", lambda y: y.gather(ids(1)), lambda y: y[1:2]),
    moved("index_select", lambda y: y.index_select(ids(1)), lambda y: y[1:2]),
    moved("gather_nd", lambda y: y.gather_nd(ids([1])), lambda y: y[1:2]),
    moved("index_sample", lambda y: y.index_sample(ids([-1, 1])), lambda y: y[:, [-1, 1]]),
    moved("take_along_axis", lambda y: y.take_along_axis(ids([-1]), 1), lambda y: y[:, -1:]),
    moved("masked_select", lambda y: y.masked_select(y > 1), lambda y: y[y > 1]),
    moved("nonzero", paddle.nonzero, lambda y: np.argwhere(y != 0)),
    moved("F.relu", F.relu, lambda y: np.maximum(y, 0)),
    moved(
        "F.pixel_shuffle",
        lambda y: F.pixel_shuffle(y[0, -4:].reshape([1, 4, 1, 1]), 2).flatten(),
        lambda y: y[0, -4:],
    ),
    IntegerCase("F.fold", lambda x, y: F.fold(y.reshape([1, 1, -1]), [1, y.size], 1)),
    moved("F.unfold", lambda y: F.unfold(image(y), 1).flatten(), np.ravel),
    moved("F.embedding", lambda y: F.embedding(ids(1, 0), y, 0), lambda y: [y[1], y[0] * 0]),
]


def of_one(function, prepare=lambda y: y, *args):
    prefix = "" if hasattr(paddle, function.__name__) else "F."
    return floated(prefix + function.__name__, lambda x, y: function(prepare(y), *args))


def loss(function, prepare=lambda x, y: (x, y)):
    return floated(
        f"F.{function.__name__}", lambda x, y: function(*prepare(x, y), reduction="none")
    )


def sequence(y):
    return y[None]


_DIFFERENCES = [
    exact("F.square_error_cost", F.square_error_cost, lambda x, y: (x - y) ** 2, rounds=True),
    exact("F.mse_loss", F.mse_loss, lambda x, y: ((x - y) ** 2).mean(), rounds=True),
    exact("F.l1_loss", F.l1_loss, lambda x, y: abs(x - y).mean(), rounds=True),
    exact(  # the result is int64, so its differences must fit that
        "F.l1_loss-each",
        lambda x, y: F.l1_loss(x // 2, y // 2, "none"),
        lambda x, y: abs(x // 2 - y // 2),
    ),
    exact(
        "F.smooth_l1_loss",
        lambda x, y: F.smooth_l1_loss(x, y, "none"),
        lambda x, y: np.maximum(abs(x - y) - 0.5, 0),
        rounds=True,
    ),
    exact(
        "F.margin_ranking_loss",
        lambda x, y: F.margin_ranking_loss(x, y, paddle.ones_like(x), reduction="none"),
        lambda x, y: np.maximum(y - x, 0),
        rounds=True,
    ),
]

_AS_FLOATS = [
    *map(of_one, [paddle.exp, paddle.expm1, paddle.log, paddle.log1p, paddle.log2, paddle.log10]),
    *map(of_one, [paddle.erf, paddle.sigmoid, paddle.tanh, paddle.sqrt, paddle.rsqrt]),
    *map(of_one, [paddle.reciprocal, paddle.logsumexp, F.softmax, F.log_softmax, F.normalize]),
    *map(of_one, [F.elu, F.gelu, F.hardsigmoid, F.hardswish, F.hardtanh, F.leaky_relu, F.mish]),
    *map(of_one, [F.log_sigmoid, F.relu6, F.selu, F.swish, F.softplus, F.label_smooth]),
    *(of_one(angle, lambda y: y.clip(-999, 999)) for angle in (paddle.sin, paddle.cos, paddle.tan)),
    of_one(paddle.inverse, lambda y: y[0].clip(1).diag()),
    loss(F.kl_div),
    loss(F.binary_cross_entropy, lambda x, y: (bits(x), bits(y))),
    loss(F.binary_cross_entropy_with_logits, lambda x, y: (x, bits(y))),
    loss(F.sigmoid_focal_loss, lambda x, y: (x, bits(y))),
    loss(F.cross_entropy, lambda x, y: (y, paddle.arange(len(y)))),
    loss(F.nll_loss, lambda x, y: (y, paddle.arange(len(y)))),
    floated(
        "F.softmax_with_cross_entropy",
        lambda x, y: F.softmax_with_cross_entropy(y[:2], ids([0], [1])),
    ),
    floated("F.cosine_similarity", lambda x, y: F.cosine_similarity(x, y.clip(0))),
    floated("F.gelu-tanh", lambda x, y: F.gelu(y, True)),
    floated("F.glu", lambda x, y: F.glu(paddle.concat([x, y], 1))),
    floated("F.prelu", lambda x, y: F.prelu(x, y[0])),
    floated("F.dropout", lambda x, y: F.dropout(y, 0.5, training=False, mode="downscale_in_infer")),
    of_one(F.dropout2d, image, 0.0),
    floated("F.interpolate", lambda x, y: F.interpolate(image(y), scale_factor=2)),
    floated("F.upsample", lambda x, y: F.upsample(image(y), [3, 3], mode="bilinear")),
    floated("F.grid_sample", lambda x, y: F.grid_sample(image(y), image(y[:1, :2] * 0))),
    floated("F.affine_grid", lambda x, y: F.affine_grid(x[None, -2:, -3:], [1, 1, 1, 1])),
    floated(
        "F.scaled_dot_product_attention",
        lambda x, y: F.scaled_dot_product_attention(*[image(bits(y))] * 2, image(x)),
    ),
    floated("F.layer_norm", lambda x, y: F.layer_norm(y, len(y))),
    of_one(F.group_norm, image, 1),
    of_one(F.instance_norm, image),
    floated("F.batch_norm", lambda x, y: F.batch_norm(x, y[0], paddle.ones_like(y[0]))),
    floated("F.max_unpool2d", lambda x, y: F.max_unpool2d(image(y[-1:, -1:]), image(ids([0])), 2)),
    *(
        of_one(getattr(F, f"{kind}_pool{rank}d"), prepare, 2)
        for rank, prepare in [(1, sequence), (2, image)]
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    ),
    floated("F.conv1d", lambda x, y: F.conv1d(sequence(x), sequence(y))),
    floated("F.conv2d", lambda x, y: F.conv2d(image(x), image(y))),
    floated("F.conv1d_transpose", lambda x, y: F.conv1d_transpose(image(y[0]), image(y[0]))),
    floated("F.conv2d_transpose", lambda x, y: F.conv2d_transpose(image(x), image(y))),
    exact("F.linear", F.linear, np.dot, wraps=True),
]

INTEGER_CASES = [
    *_ARITHMETIC,
    *_LOGIC,
    *_REDUCTIONS,
    *_WRITING,
    *_MOVING,
    *_DIFFERENCES,
    *_AS_FLOATS,
]
