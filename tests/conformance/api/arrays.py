"""Shapes, indexing, creation and products."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

BOX, WIDE = (2, 3, 4), (3, 4)
REPEATS = np.array([[0, 2, 1, 0], [0, 1, 1, 0], [2, 2, 1, 0]])  # indices along axis 0 of WIDE
ROWS_OF_WIDE = np.array([2, 0, 2])
MASK = np.array([True, False, True, True])


def call(title, inputs, *args, row=None, **kwargs):
    """A row for `paddle.NAME(*inputs, *args, **kwargs)`, where `title` is NAME or NAME-MORE."""
    name = title.partition("-")[0]
    return Row(title, lambda *x: getattr(paddle, name)(*x, *args, **kwargs), inputs, **row or {})


def of_list(title, inputs, **row):
    return Row(title, lambda *x: getattr(paddle, title.partition("-")[0])(list(x)), inputs, **row)


NO_RECORDED_GRAD = {"recorded_grad": False}  # Paddle has none, or fails to compute it
CONSTANT = {"differentiable": False}

_SHAPES = [
    call("atleast_1d", [(), (2,)]),
    call("atleast_2d", [(3,)]),
    call("atleast_3d", [(), (2,), (2, 3), BOX]),
    of_list("atleast_2d-list", [(), (2,)]),
    call("atleast_1d-numbers", [], 1.5, [1, 2], np.ones(2)),
    call("broadcast_shape", [], [-1, 1, 3], [2, 1]),
    call("broadcast_shapes", [], [2, 1, 1], [0], [-1, 4, 1]),
    of_list("broadcast_tensors", [(2, 1, 3), (4, 1)]),
    call("rank", [BOX], row=CONSTANT),
    Row("is_empty", lambda x: [paddle.is_empty(x), paddle.is_empty(x[:0])], [REPEATS]),
    Row("is_integer", lambda *x: list(map(paddle.is_integer, x)), [REPEATS, MASK, np.ones(1)]),
    call("matrix_transpose", [BOX]),
    call("moveaxis", [BOX], 0, -1),
    call("moveaxis-several", [(2, 3, 4, 5)], [0, -1], [2, 0]),
    call("swapaxes", [BOX], 0, 2),
    call("ravel", [BOX]),
    call("unflatten", [BOX], -1, [2, -1]),
    call("view", [BOX], [4, -1]),
    call("view-bytes", [WIDE], "uint8", row=CONSTANT),
    call("view-wider", [REPEATS.astype("int32")], "int64"),
    Row("view_as", lambda x, y: paddle.view_as(x, y), [(4, 3), REPEATS]),
    call("reverse", [BOX], [0, 2]),
    call("narrow", [BOX], -1, -3, 2),
    call("crop", [BOX], [1, -1, 2], [1, 1, 0]),
    call("crop-whole", [WIDE]),
    call("unfold", [(2, 7, 3)], 1, 3, 2, row=NO_RECORDED_GRAD),
    call("as_strided", [BOX], [3, 2, 2], [4, 1, 2], 8, row=NO_RECORDED_GRAD),
    call("repeat_interleave-output_size", [WIDE], 2, 0, output_size=6),
]

_JOINING = [
    of_list("hstack", [WIDE, (3, 2)]),
    of_list("hstack-vectors", [(2,), ()]),
    of_list("vstack", [WIDE, (4,)]),
    of_list("dstack", [WIDE, (3, 4, 2)]),
    of_list("column_stack", [WIDE, (3,)]),
    call("tensor_split", [(7, 2)], 3),
    call("tensor_split-indices", [WIDE], [1, -1], -1),
    call("tensor_split-overlapping", [(5,)], [3, 1, 9], row=NO_RECORDED_GRAD),
    call("hsplit", [BOX], 2),
    call("hsplit-vector", [(5,)], [2]),
    call("vsplit", [BOX], 2),
    call("dsplit", [BOX], [1, 3]),
    Row("split_with_sizes", lambda x: x.split_with_sizes([1, 3], dim=1), [WIDE]),
]

_CREATION = [
    call("as_tensor", [], [[1.5, 2]], "float64"),
    call("asarray", [], np.arange(3), dtype="int32"),
    call("from_numpy", [], np.ones((2, 1))),
    call("tolist", [REPEATS]),
    Row("empty_like", lambda x: paddle.empty_like(x, "int32").fill_(1), [REPEATS]),
    Row(
        "ones_like-grad",
        lambda x: paddle.ones_like(x, requires_grad=True).stop_gradient,
        [np.ones(1)],
    ),
    call("ones-sizes", [], 2, 1, 3, dtype="int32"),
    call("range", [], 4),
    call("range-fractions", [], 1, 2, 0.25),
    call("range-down", [], 5, -1, -2, "int64"),
    call("logspace", [], -1, 2, 5),
    call("logspace-integers", [], 0, 10, 6, 2, "int32"),
    call("tril_indices", [], 4, 3, -1),
    call("triu_indices", [], 3, None, 1, "int32"),
    call("vander", [(3,)], 4, row=NO_RECORDED_GRAD),
    call("vander-increasing", [np.array([0, 2, -3])], increasing=True),
    of_list("cartesian_prod", [(2,), (3,), (2,)]),
    call("combinations", [(4,)], 3),
    call("combinations-replaced", [(3,)], 2, True),
    call("combinations-too-few", [np.ones(2)], 3),
]

_DIAGONALS = [
    call("trace", [BOX], 1, -2, -1),
    call("trace-integers", [REPEATS.astype("int32")]),
    call("diagflat", [(2, 2)], -1),
    call("diag_embed", [WIDE], row=NO_RECORDED_GRAD),
    call("diag_embed-axes", [WIDE], 1, 2, 0, row=NO_RECORDED_GRAD),
    call("diagonal_scatter", [BOX, (3, 2)], 1, 0, 2, row=NO_RECORDED_GRAD),
    Row(
        "fill_diagonal_tensor",
        lambda x, y: x.fill_diagonal_tensor(y, -1),
        [WIDE, (2,)],
        **NO_RECORDED_GRAD,
    ),
    of_list("block_diag", [(2, 3), (2,), (), (1, 1)]),
]

_INDEXING = [
    call("argwhere", [REPEATS]),
    call("take", [WIDE, np.array([[0, -1], [5, 5]])]),
    call("take-wrap", [WIDE, np.array([-14, 30])], "wrap"),
    call("take-clip", [WIDE, np.array([-2, 3, 30])], "clip"),
    Row(
        "multiplex",
        lambda x, y, i: paddle.multiplex([x, y], i),
        [WIDE, WIDE, np.int32([[1], [0], [1]])],
    ),
    call("shard_index", [np.array([[16], [1], [7], [13]])], 20, 3, 1),
    *(
        Row(
            f"put_along_axis-{reduce}-{include_self}",
            lambda x, i, v, how=(reduce, include_self): paddle.put_along_axis(x, i, v, 0, *how),
            [WIDE, REPEATS, WIDE],
        )
        for reduce in ("add", "mul", "mean", "amax", "amin")
        for include_self in (True, False)
    ),
    *(
        call(
            f"put_along_axis-integer-{reduce}", [REPEATS - 3, REPEATS, REPEATS[::-1] - 1], 0, reduce
        )
        for reduce in ("mul", "mean", "amax", "amin")
    ),
    Row(
        "scatter-along-axis",
        lambda x, i, v: paddle.scatter(x, 1, i, v),
        [WIDE, np.array([[3, 0]]), (1, 2)],
    ),
    Row(
        "scatter-value",
        lambda x, i: x.scatter(dim=1, index=i, value=2.0, reduce="add"),
        [WIDE, REPEATS],
    ),
    Row(
        "scatter_add",
        lambda x, i, v: paddle.scatter_add(x, 0, i, v),
        [WIDE, REPEATS[:2, :3], WIDE],
        **NO_RECORDED_GRAD,
    ),
    Row(
        "scatter_reduce",
        lambda x, i, v: paddle.scatter_reduce(x, 1, i, v, "prod", include_self=False),
        [WIDE, REPEATS, WIDE],
    ),
    call("scatter_nd", [np.array([[1], [1], [0]]), WIDE], [2, 4]),
    Row("index_add", lambda x, i, v: paddle.index_add(x, i, 1, v, 0.5), [BOX, ROWS_OF_WIDE, BOX]),
    call("index_fill", [BOX, ROWS_OF_WIDE], -1, 2.0),
    Row(
        "index_put",
        lambda x, i, v: paddle.index_put(x, (i[0, :3], i[1, 1:]), v),
        [WIDE, REPEATS, (3,)],
    ),
    Row(
        "index_put-accumulate",
        lambda x, i, v: paddle.index_put(x, (i,), v, True),
        [WIDE, ROWS_OF_WIDE, (4,)],
    ),
    call("masked_scatter", [WIDE, MASK, (2, 5)]),
    call("select_scatter", [BOX, (2, 4)], 1, -1),
    call("slice_scatter", [BOX, (2, 2, 2)], [1, 2], [1, 0], [3, 4], [1, 2]),
]

_PRODUCTS = [
    call("baddbmm", [(2, 3, 2), BOX, (2, 4, 2)], 0.5, 2.0),
    call("inner", [BOX, (2, 4)]),
    call("inner-number", [(), WIDE]),
    call("kron", [(2, 3), (2, 1, 2)]),
    call("vecdot", [BOX, (3, 1)], -2),
    call("tensordot", [BOX, (3, 4, 2)]),
    call("tensordot-outer", [(2,), WIDE], 0),
    call("tensordot-one-list", [BOX, (2, 5, 4)], [0, 2]),
    call("tensordot-two-lists", [BOX, (3, 2, 4)], [[0, 1, 2], [1, 0]]),
    call("tensordot-broadcast", [WIDE, (2, 1)], [[0], [1]]),
    call("cross", [(2, 3, 3), (2, 3, 3)]),
    call("cross-axis", [(3, 3), (3, 3)], -1),
    *(call(f"cdist-{p}", [BOX, (5, 4)], p) for p in (1.0, 2.0, 3.5, np.inf)),
    call("cdist-product", [(27, 2), Between(2, 3, (2, 2))], row={"atol": 1e-5}),
    call("pdist", [(4, 3)], row=NO_RECORDED_GRAD),
    call("pdist-1", [(4, 3)], 1.0),
]

ROWS = [*_SHAPES, *_JOINING, *_CREATION, *_DIAGONALS, *_INDEXING, *_PRODUCTS]
