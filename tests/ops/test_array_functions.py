"""What the API table cannot show of the functions for shapes, indexing and products."""

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative.core.modes import modes
from imperative.ops.diagonals import fill_diagonal


def ints(*values):
    return paddle.to_tensor(values)


@pytest.mark.parametrize(
    ("call", "error", "clue"),
    [
        (lambda x: paddle.set_flags({"FLAGS_use_stride_kernel": False}), ValueError, "got False"),
        (lambda x: paddle.narrow(x, 1, 2, 3), IndexError, "3 entries from 2 do not fit axis 1"),
        (lambda x: paddle.crop(x, [2]), ValueError, "an entry for each axis"),
        (lambda x: paddle.crop(x, [2, 4], [0, 1]), IndexError, "crop: 4 entries from 1"),
        (lambda x: paddle.unfold(x, 0, 4, 1), ValueError, "a window of 4 does not fit"),
        (lambda x: paddle.as_strided(x, [4, 4], [4, 1]), IndexError, "element 15, but x has 12"),
        (lambda x: paddle.as_strided(x, [2], [1], 1), ValueError, "offset is in bytes"),
        (lambda x: paddle.as_strided(x.T, [2], [1]), ValueError, "give a clone"),
        (lambda x: paddle.view(x[:, :3], "float64"), ValueError, "a whole number of float64"),
        (lambda x: paddle.unflatten(x, 1, [3, -1]), ValueError, "cannot split size 4"),
        (lambda x: paddle.moveaxis(x, [0, -2], [0, 1]), ValueError, "each once"),
        (lambda x: paddle.dsplit(x, 2), ValueError, "axis 2 is out of range"),
        (lambda x: paddle.broadcast_shape([2], [3]), ValueError, "do not broadcast"),
        (lambda x: paddle.asarray(x, copy=False), ValueError, "from_dlpack"),
        (lambda x: paddle.from_numpy([1]), TypeError, "got list"),
        (lambda x: paddle.range(0, 1, 0), ValueError, "a step other than 0"),
        (lambda x: paddle.logspace(0, 3, 2, dtype="uint8"), ValueError, "does not fit uint8"),
        (lambda x: paddle.vander(x), ValueError, "needs a vector"),
        (lambda x: paddle.block_diag([x[None]]), ValueError, "needs one or more matrices"),
        (lambda x: fill_diagonal(x[None], 0), ValueError, "more axes of one size"),
        (lambda x: paddle.take(x, ints(12)), IndexError, "12"),
        (lambda x: paddle.multiplex([x, x], ints(0, 2, 1)), IndexError, "2"),
        (lambda x: paddle.shard_index(ints(20), 20, 2, 0), IndexError, "20"),
        (lambda x: paddle.shard_index(ints(0), 20, 2, 2), ValueError, "from 0 to 1, got 2"),
        (lambda x: paddle.index_add(x, ints(0), 0, x), ValueError, r"must be \[1, 4\]"),
        (lambda x: paddle.index_fill(x, ints(3), 0, 1), IndexError, "3"),
        (
            lambda x: paddle.masked_scatter(x, x > 0, x[0]),
            ValueError,
            "12 elements, but value has 4",
        ),
        (lambda x: paddle.scatter_reduce(x[0], 0, ints(4), x[0], "amax"), IndexError, "4"),
        (lambda x: paddle.scatter_reduce(x[0], 0, ints(0), x[0], "max"), ValueError, "'amax'"),
        (lambda x: paddle.tensordot(x, x, 3), ValueError, "cannot sum over 3 axes of 2"),
        (lambda x: paddle.tensordot(x, x, [0, -2]), ValueError, "at most once"),
        (lambda x: paddle.inner(x, x[:, :1]), ValueError, "last sizes must be equal"),
        (lambda x: paddle.cross(x, x, 1), ValueError, "an axis of size 3"),
        (lambda x: paddle.cdist(x, x.T), ValueError, r"needs \[..., m, k\]"),
        (lambda x: paddle.cdist(x, x, -1), ValueError, "p must be between 0"),
    ],
)
def test_bad_input_is_refused(call, error, clue):
    with pytest.raises(error, match=clue):
        call(paddle.ones([3, 4]))


@pytest.mark.parametrize(
    "view",
    [
        paddle.ravel,
        paddle.atleast_3d,
        paddle.matrix_transpose,
        lambda x: paddle.moveaxis(x, 0, 1),
        lambda x: paddle.unflatten(x, 1, [2, 2]),
        lambda x: paddle.narrow(x, 0, 0, 1),
        lambda x: paddle.split_with_sizes(x, [1, 2])[0],
        lambda x: paddle.view_as(x, x.T),
    ],
)
def test_a_write_to_a_view_reaches_its_base(view):
    view(x := paddle.zeros([3, 4])).fill_(1)
    assert x[0, 0] == 1


def test_under_run_a_diagonal_is_a_view(device, monkeypatch):
    def scaled(x):
        (out := x * x).diagonal(1, 2, 0).scale_(3)
        return out

    x = paddle.ones([3, 1, 2], requires_grad=True)
    assert scaled(x).sum() == 6
    monkeypatch.setattr(modes, "follows_paddle", True)
    assert scaled(x)[:, 0].tolist() == [[1, 1], [3, 1], [1, 3]]
    assert paddle.grad(scaled(x), x)[0][:, 0].tolist() == [[2, 2], [6, 2], [2, 6]]


def test_under_run_scalars_can_be_joined(monkeypatch):
    monkeypatch.setattr(modes, "follows_paddle", True)
    assert paddle.concat([paddle.to_tensor(1), ints(2, 3)]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(7, 3), (2, 4), (3, 3, 3)])
@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal_is_numpys(shape, wrap):
    np.fill_diagonal(want := np.zeros(shape), 5, wrap)
    assert fill_diagonal(paddle.zeros(shape), 5, wrap=wrap).tolist() == want.tolist()


@pytest.mark.parametrize("offset", [-1, 1])
def test_fill_diagonal_fills_all_of_another_diagonal(offset):
    assert fill_diagonal(paddle.zeros([5, 3]), 1, offset).tolist() == np.eye(5, 3, offset).tolist()


@pytest.mark.parametrize(
    ("reduce", "old", "new", "want", "old_grad", "new_grad"),
    [
        ("amax", [5, 2], [5, 5, -np.inf], [5, 2], [1 / 3, 1], [1 / 3, 1 / 3, 0]),
        ("amin", [5, 2], [5, 6, -np.inf], [5, -np.inf], [0.5, 0], [0.5, 0, 1]),
        ("amin", [5, 2], [np.nan, 1, 3], [np.nan, 2], [0, 1], [0, 0, 0]),
        ("prod", [5, 2], [0, 3, 4], [0, 8], [0, 4], [15, 0, 2]),
    ],
)
def test_scattered_ties_zeros_and_infinities(reduce, old, new, want, old_grad, new_grad):
    x, src = (paddle.to_tensor(each, "float32", stop_gradient=False) for each in (old, new))
    out = paddle.scatter_reduce(x, 0, ints(0, 0, 1), src, reduce)
    np.testing.assert_array_equal(out, want)
    for got, grad in zip(paddle.grad(out, [x, src]), [old_grad, new_grad], strict=True):
        assert_close(got, np.array(grad))


@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax"])
def test_scattering_nothing_changes_nothing(reduce):
    x, index = paddle.to_tensor([2.0, 3.0]), paddle.zeros([0], "int64")
    assert paddle.scatter_reduce(x, 0, index, x[:0], reduce, include_self=False).tolist() == [2, 3]


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_distances_far_from_the_origin_and_between_equal_points(mode):
    x = paddle.to_tensor([[1e5, 1e5], [1e5 + 3, 1e5 + 4]], stop_gradient=False)
    distances = paddle.cdist(x, x, compute_mode=mode)
    assert distances.tolist() == [[0, 5], [5, 0]]
    assert_close(paddle.grad(distances, x)[0], np.array([[-1.2, -1.6], [1.2, 1.6]]))


def test_a_view_as_another_dtype_keeps_the_bits_of_halves_and_complex_numbers():
    assert paddle.ones([1], "float16").view("int16").tolist() == [0x3C00]
    assert paddle.to_tensor([0x3F80], "int16").view("bfloat16").item() == 1
    assert paddle.to_tensor([1 + 2j]).view("float32").tolist() == [1, 2]


def test_whole_powers_of_logspace_are_not_rounded_down():
    assert paddle.logspace(0, 12, 13, dtype="int64").tolist() == [10**n for n in range(13)]


def test_results_stay_on_the_device_of_their_input(device):
    x = paddle.ones([3, 3], device="cpu")
    results = paddle.pdist(x), paddle.diag_embed(x), paddle.unfold(x, 0, 2, 1), paddle.rank(x)
    assert {str(each.place) for each in results} == {"Place(cpu)"}
    assert str(paddle.zeros_like(x, device=str(device)).place) == f"Place({device})"
