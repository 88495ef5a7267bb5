"""Shapes, indexing, creation and products. Most are composed of other rows' ops."""

import itertools

import numpy as np
from support.case import Case, IntegerCase, labels, step

import imperative as paddle

CASES = [
    Case(
        "diagonal_scatter",
        lambda x, y: paddle.diagonal_scatter(x, y, -1),
        lambda x, y: np.where(np.eye(4, 3, -1), y, x),
        [(4, 3), (3,)],
    ),
    step(
        "bitcast",
        lambda x: paddle.view(x.T, "int16"),
        lambda x: x.T.copy().view("int16"),
        labels(2**40, 3, 2),
        onnx_lacks="bitcast",
    ),
]

WITHOUT_INTEGERS = [
    *["broadcast_shape", "broadcast_shapes", "empty_like", "is_empty", "is_integer", "rank"],
    *["logspace", "tril_indices", "triu_indices", "tolist"],
]


def like_numpy(name, *args, of=lambda x, y: [y], **options):
    """For a function that NumPy has under the same name."""

    def call(library):
        return lambda x, y: getattr(library, name)(*of(x, y), *args)

    return IntegerCase(name, call(paddle), call(np), **options)


def unchanged(name, op):
    """For a call that must give y back."""
    return IntegerCase(name, op, lambda x, y: y)


def rows(y):
    return paddle.arange(len(y))


def same_rows(y):
    return rows(y).unsqueeze(1).expand(y.shape)


def all_into_first_row(reduce, reference, **options):
    return IntegerCase(
        f"scatter_reduce-{reduce}",
        lambda x, y: paddle.scatter_reduce(y[:1], 0, same_rows(y) * 0, x, reduce)[0],
        lambda x, y: reference(np.concatenate([y[:1], x]), axis=0),
        **options,
    )


def distances(x, y):
    return abs(x[:, None] - y).sum(-1)


INTEGER_CASES = [
    *map(like_numpy, ["atleast_1d", "atleast_2d", "atleast_3d", "argwhere", "diagflat", "ravel"]),
    like_numpy("matrix_transpose"),
    like_numpy("moveaxis", 0, 1),
    like_numpy("trace", wraps=True),
    like_numpy("vander", 4, of=lambda x, y: [y[0]], wraps=True),
    *(like_numpy(f"{way}stack", of=lambda x, y: [[x, y]]) for way in ("h", "v", "d", "column_")),
    *(like_numpy(f"{way}split", 1, of=lambda x, y: [y[None]]) for way in "hvd"),
    *(
        like_numpy(name, of=lambda x, y: [x, y], wraps=True)
        for name in ("inner", "kron", "tensordot")
    ),
    like_numpy("cross", of=lambda x, y: [y[0, :3], y[0, -3:]], wraps=True),
    IntegerCase("vecdot", paddle.vecdot, lambda x, y: (x * y).sum(-1), wraps=True),
    IntegerCase(
        "baddbmm",
        lambda x, y: paddle.baddbmm(y, x[None], y[None], 2.0)[0],
        lambda x, y: 2 * y + x @ y,
        wraps=True,
    ),
    IntegerCase("cdist", lambda x, y: paddle.cdist(x, y, 1), distances, rounds=True),
    IntegerCase(
        "pdist",
        lambda x, y: paddle.pdist(x, 1),
        lambda x, y: distances(x, x)[np.triu_indices(len(x), 1)],
        rounds=True,
    ),
    IntegerCase(
        "range",
        lambda x, y: paddle.range(y[0, -2], y[0, -1], dtype=y.dtype),
        lambda x, y: y[0, -2:],
    ),
    IntegerCase(
        "cartesian_prod",
        lambda x, y: paddle.cartesian_prod([y[0], y[0]]),
        lambda x, y: list(itertools.product(y[0], y[0])),
    ),
    IntegerCase(
        "combinations",
        lambda x, y: paddle.combinations(y[0]),
        lambda x, y: list(itertools.combinations(y[0], 2)),
    ),
    IntegerCase(
        "shard_index",
        lambda x, y: paddle.shard_index(y[0, -2:-1], y.max().item(), 2, 1, 0),
        lambda x, y: y[0, -2:-1] - (y.max() + 1) // 2,
    ),
    IntegerCase("diag_embed", lambda x, y: paddle.diag_embed(y[0]), lambda x, y: np.diag(y[0])),
    *(
        IntegerCase(
            name,
            lambda x, y, name=name: getattr(paddle, name)(x * 0, y[0]),
            lambda x, y: np.diag(y[0]),
        )
        for name in ("diagonal_scatter", "fill_diagonal_tensor")
    ),
    IntegerCase(
        "index_fill",
        lambda x, y: paddle.index_fill(x, rows(x), 0, y.max().item()),
        lambda x, y: x * 0 + y.max(),
    ),
    IntegerCase(
        "index_add",
        lambda x, y: paddle.index_add(x, rows(x), 0, y, 2.0),
        lambda x, y: x + 2 * y,
        wraps=True,
    ),
    IntegerCase(
        "scatter_add", lambda x, y: paddle.scatter_add(x, 0, same_rows(x), y), np.add, wraps=True
    ),
    all_into_first_row("prod", np.prod, wraps=True),
    all_into_first_row("amax", np.max),
    all_into_first_row("amin", np.min),
    IntegerCase(
        "scatter_reduce-mean",
        lambda x, y: paddle.scatter_reduce(x, 0, same_rows(x), y, "mean"),
        lambda x, y: (x + y) // 2,
    ),
    unchanged("as_tensor", lambda x, y: paddle.as_tensor(y.tolist())),
    unchanged("asarray", lambda x, y: paddle.asarray(y)),
    unchanged("from_numpy", lambda x, y: paddle.from_numpy(y.numpy())),
    unchanged("as_strided", lambda x, y: paddle.as_strided(x, x.shape, [1, len(x)])),
    unchanged("block_diag", lambda x, y: paddle.block_diag([x, y])[len(x) :, len(x) :]),
    unchanged("broadcast_tensors", lambda x, y: paddle.broadcast_tensors([x, y[0]])[1]),
    unchanged("crop", lambda x, y: paddle.crop(y)),
    unchanged("narrow", lambda x, y: paddle.narrow(y, 0, 0, len(y))),
    unchanged("unfold", lambda x, y: paddle.unfold(y.flatten(), 0, len(y), len(y))),
    unchanged("unflatten", lambda x, y: paddle.unflatten(y.flatten(), 0, y.shape)),
    unchanged("view", lambda x, y: paddle.view(paddle.view(y, "uint8"), y.dtype)),
    unchanged("view_as", lambda x, y: paddle.view_as(y.flatten(), x)),
    unchanged("tensor_split", lambda x, y: paddle.concat(paddle.tensor_split(y, 2))),
    unchanged("split_with_sizes", lambda x, y: paddle.split_with_sizes(y, [len(y)])[0]),
    unchanged("take", lambda x, y: paddle.take(y, rows(y).expand(y.shape))),
    unchanged("multiplex", lambda x, y: paddle.multiplex([x, y], rows(y) * 0 + 1)),
    unchanged("index_put", lambda x, y: paddle.index_put(x * 0, [rows(x)], y, True)),
    unchanged("masked_scatter", lambda x, y: paddle.masked_scatter(x, x == x, y)),
    unchanged("scatter_nd", lambda x, y: paddle.scatter_nd(rows(y)[:, None], y, y.shape)),
    unchanged("select_scatter", lambda x, y: paddle.select_scatter(x[None], y, 0, 0)[0]),
    unchanged("slice_scatter", lambda x, y: paddle.slice_scatter(x, y, [0], [0], [99], [1])),
]
