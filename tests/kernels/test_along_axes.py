"""Reductions, softmax, running sums and sorting, along any axis of any layout."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import references as ref
from support.helpers import assert_close, leaf, normal, rounding
from support.shapes import divided

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu.runtime.simd import LANES

SIZES = [1, 2, 3, LANES - 1, LANES, LANES + 1, 4 * LANES, 4 * LANES + 1, 257, 2100]
SPECIAL = np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 3e38], "float32")
part_counts = st.integers(1, 5)


@st.composite
def layouts(draw):
    """Sizes in memory, with enough elements for the kernels, and an order of axes for a view."""
    sizes = draw(
        st.lists(st.sampled_from(SIZES), max_size=3).filter(lambda s: math.prod(s) < 70_000)
    )
    sizes.insert(draw(st.integers(0, len(sizes))), 17_000 // math.prod(sizes) + 1)
    return sizes, draw(st.permutations(range(len(sizes))))


def viewed(stored, order):
    return stored.transpose(order).astype(float), leaf(stored).transpose(order)


@settings(max_examples=100)
@given(layout=layouts(), picks=st.sets(st.integers(0, 3), min_size=1), parts=part_counts)
@example(([8192, 3], [0, 1]), {0}, 2)
@example(([3, 70, 5, 70], [0, 1, 2, 3]), {0, 2}, 3)
def test_reductions(layout, picks, parts):
    (sizes, order), values = layout, normal(*layout[0])
    axes, (array, x) = tuple({pick % len(sizes) for pick in picks}), viewed(values, order)
    factors, y = viewed(np.sign(values) * (1 + values / 512), order)
    values.flat[::1013] = values.flat[-1] = np.nan
    spoiled, z = viewed(values, order)
    with divided(parts), paddle.no_grad():
        assert (abs(x.sum(axes).numpy() - array.sum(axes)) <= rounding(abs(array).sum(axes))).all()
        assert_close(x.norm(2, axes[0]), np.linalg.norm(array, 2, axes[0]), 1e-6)
        np.testing.assert_allclose(y.prod(axes[0]), factors.prod(axes[0]), 1e-4, 1e-37)
        np.testing.assert_array_equal(z.max(axes), spoiled.max(axes))
        np.testing.assert_array_equal(z.min(axes), spoiled.min(axes))


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_000_000,), 0), ((500_001, 3), 0), ((30_000, 40), 0), ((9, 70_000), 1)]
)
def test_a_long_sum_keeps_its_digits_and_its_bits_on_any_number_of_threads(shape, axis):
    x, sums = paddle.full(shape, 0.1), []
    for parts in 1, 3:
        with divided(parts):
            sums.append(x.sum(axis).numpy())
    np.testing.assert_array_equal(*sums)
    np.testing.assert_allclose(sums[0], float(np.float32(0.1)) * shape[axis], 6e-7)


def test_a_long_product_whose_parts_overflow(device):
    rows = np.tile(np.array([2.0**20, 2.0**-20], "float32"), (3, 1024))
    rows[1, -2:], rows[2, 5] = (np.inf, 0), np.nan
    np.testing.assert_array_equal(paddle.to_tensor(rows).prod(1), [1, 0, np.nan])


@settings(max_examples=60)
@given(layout=layouts(), pick=st.integers(0, 3), spread=st.sampled_from([1, 30]), parts=part_counts)
@example(([1700, 10], [0, 1]), 1, 30, 3)
def test_softmax_and_running_sums(layout, pick, spread, parts):
    (sizes, order), axis = layout, pick % len(layout[0])
    array, x = viewed(spread * normal(*sizes), order)
    logs, dout = ref.log_softmax(array, axis), normal(*array.shape, seed=1)
    with divided(parts):
        np.testing.assert_allclose(F.softmax(x, axis), np.exp(logs), 1e-5, 3e-45)
        np.testing.assert_allclose(got := F.log_softmax(x, axis), logs, 1e-6, 1e-6)
        (grad,) = paddle.grad(got, x, paddle.to_tensor(dout))
        (from_the_end,) = paddle.grad(sums := x.cumsum(axis), x, paddle.to_tensor(dout))
    want = dout - np.exp(logs) * dout.sum(axis, float, keepdims=True)
    assert (abs(grad.numpy() - want) <= rounding(abs(dout).sum(axis, keepdims=True))).all()
    np.testing.assert_array_equal(sums, array.cumsum(axis).astype("float32"))
    want = np.flip(np.flip(dout, axis).cumsum(axis, float), axis)
    np.testing.assert_array_equal(from_the_end, want.astype("float32"))


@pytest.mark.parametrize(("shape", "axis"), [((4, 3), 1), ((6000, 3), 1), ((4, 99, 5), 1)])
def test_softmax_of_scores_that_are_not_finite(shape, axis):
    scores = np.zeros(shape, "float32")
    scores[0, 1:], scores[1, 1], scores[2, -1], scores[3] = -np.inf, np.nan, np.inf, -np.inf
    chances, logs = (f(paddle.to_tensor(scores), axis).numpy() for f in (F.softmax, F.log_softmax))
    np.testing.assert_array_equal(logs[0], scores[0])
    np.testing.assert_array_equal(chances[0], np.exp(scores[0]))
    assert np.isnan([chances[1:4], logs[1:4]]).all()
    assert np.isfinite([chances[4:], logs[4:]]).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 16, 3), (3, 17, 1), (1, 700, 33), (2, 0, 2)])
def test_running_sums_on_a_gpu(shape, gpu):
    values = (normal(*shape) * 8).round() + np.float32(2**20)  # exact in float64 alone
    x = leaf(values)
    (grad,) = paddle.grad(sums := x.cumsum(1), x, x.detach())
    np.testing.assert_array_equal(sums, values.cumsum(1, float).astype("float32"))
    np.testing.assert_array_equal(grad, values[:, ::-1].cumsum(1, float)[:, ::-1].astype("float32"))


def in_order(row, descending):
    def key(i):
        return (True, 0) if row[i] != row[i] else (False, row[i])

    return sorted(range(len(row)), key=key, reverse=descending)  # which keeps ties in order


def check_ordering(rows, counts):
    x = paddle.to_tensor(rows.T.copy())
    for descending in False, True:
        want = np.array([in_order(row, descending) for row in rows.tolist()]).T
        np.testing.assert_array_equal(x.argsort(0, descending), want)
        for k in counts:
            np.testing.assert_array_equal(x.topk(k, 0, descending)[1], want[:k])
            if k and not descending:
                values, positions = x.kthvalue(k, 0)
                np.testing.assert_array_equal(positions, want[k - 1])
                np.testing.assert_array_equal(values, rows[range(len(rows)), want[k - 1]])


@pytest.mark.parametrize("length", [1, 32, 33, 600])
def test_floats_are_ordered_stably_with_nan_last(length, device):
    rows = normal(8, length)
    rows[1], rows[2], rows[3], rows[4] = rows[1].round(), np.sort(rows[2]), -np.inf, np.nan
    rows[5], rows[6, ::50] = np.random.default_rng(0).choice(SPECIAL, length), np.nan
    check_ordering(rows, {0, 1, min(5, length), length // 3, length})


def test_float64_values_that_differ_in_their_last_bits():
    steps = np.random.default_rng(0).integers(-300, 300, (5, 1000))
    check_ordering((1 + steps * 2.0**-52) * np.sign(normal(5, 1000)), [3, 400])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64"])
def test_integers_up_to_their_extremes_are_ordered(dtype):
    steps = np.random.default_rng(0).integers(-200, 200, (3, 2000))
    check_ordering(steps % 2 == 0 if dtype == "bool" else steps.astype(dtype), [3, 900])
    if dtype.startswith("int"):
        check_ordering(steps.astype(dtype) + np.array(np.iinfo(dtype).max), [3])  # which wraps


@pytest.mark.parametrize("length", [2, 7, 1000, 1001])
def test_median(length):
    values = normal(9, length).round(1)
    values[3, -1] = np.nan
    assert_close(paddle.to_tensor(values).median(1), np.median(values, 1))


@pytest.mark.parametrize("flags", [(1, 0, 0), (0, 1, 1), (0, 0, 1), (1, 1, 1)])
def test_unique(flags):
    values = normal(70, 80).round(1)
    values[::9, 3] = np.nan
    got = paddle.unique(paddle.to_tensor(values), *flags)
    for each, want in zip(got, np.unique(values.ravel(), *map(bool, flags)), strict=True):
        np.testing.assert_array_equal(each, want, strict=True)


@pytest.mark.parametrize(
    ("k", "message"), [(0, "k .*at least 1.*0"), (4, "k=4 is more than axis 1")]
)
def test_a_rank_that_does_not_exist(k, message):
    with pytest.raises(ValueError, match=message):
        paddle.ones([2, 3]).kthvalue(k)
