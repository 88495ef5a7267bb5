"""Generated shapes, strides and dtypes for the CUDA kernels, against NumPy."""

import contextlib
import operator
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import references as ref
from support.cuda import NO_CUDA
from support.helpers import assert_close, leaf, normal
from support.shapes import check_conv, paddings, pairs

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
import imperative.nn.functional as F
import kernels_cpu
import kernels_cuda
from kernels_cpu.convolution import WEIGHT_ORDER
from kernels_cpu.layout import CHANNELS_LAST
from kernels_cuda import tiled_gemm
from kernels_cuda.runtime.array import reshaped_strides

edges = st.integers(1, 9) | st.sampled_from([31, 32, 33, 63, 64, 65, 127, 128, 132, 257])
processor_counts = st.sampled_from([1, 2, 132])


@contextlib.contextmanager
def planned_for(gpu, processors, side=None):
    """As a card of this size would be, or with this tile whatever the sizes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(gpu, processors=processors, plans={}))
        if side:
            stack.enter_context(mock.patch.object(tiled_gemm, "_side_for", lambda *_: side))
        stack.callback(tiled_gemm._plan.cache_clear)
        tiled_gemm._plan.cache_clear()
        yield


sides = st.sampled_from([tiled_gemm.SMALL, tiled_gemm.LARGE])


@pytest.mark.exhaustive_if_emulated
@settings(max_examples=150)
@given(
    images=st.integers(1, 3),
    grouping=st.tuples(st.integers(1, 3), st.integers(1, 12), edges)
    | st.tuples(edges, st.just(1), st.integers(1, 3)),
    size=pairs(1, 14),
    taps=pairs(1, 4),
    stride=pairs(1, 4),
    padding=st.just((0, 0, 0, 0)) | paddings(4),
    dilation=pairs(1, 3),
    processors=processor_counts,
    side=sides,
)
@example(3, (2, 70, 5), (14, 14), (3, 3), (1, 1), (1, 1, 1, 1), (1, 1), 132, tiled_gemm.LARGE)
@example(3, (2, 4, 132), (14, 14), (3, 3), (2, 1), (1, 1, 1, 1), (1, 1), 132, tiled_gemm.SMALL)
def test_convolution(
    gpu, images, grouping, size, taps, stride, padding, dilation, processors, side
):
    groups, channels, filters = grouping
    least = [(taps[i] - 1) * dilation[i] + 1 - sum(padding[2 * i : 2 * i + 2]) for i in (0, 1)]
    x_shape = images, groups * channels, *map(max, size, least)
    with planned_for(gpu, processors, side):
        check_conv(x_shape, (groups * filters, channels, *taps), stride, padding, dilation)


@pytest.mark.parametrize("processors", [1, 132])
@pytest.mark.parametrize("order", [None, CHANNELS_LAST, WEIGHT_ORDER])
@pytest.mark.parametrize("each", [64, 1])
def test_convolution_accumulates_as_a_sum_would(gpu, processors, order, each):
    x, weight, bias = map(gpu.write, (normal(9, 64, 8, 8), normal(64, each, 3, 3), normal(64)))
    geometry = {"stride": (1, 2), "padding": (1, 1, 1, 1), "dilation": (1, 1)}
    y = kernels_cuda.kernels.conv2d(x, weight, bias, **geometry)
    for kernel, args, options in [
        (kernels_cuda.kernels.conv2d, (x, weight, bias), {"relu": True}),
        (kernels_cuda.kernels.conv2d_input_grad, (y, weight, None), {"x_shape": x.shape}),
        (kernels_cuda.kernels.conv2d_weight_grad, (x, y), {"weight_shape": weight.shape}),
    ]:
        with planned_for(gpu, processors):
            plain = kernels_cuda.kernels.to_host(kernel(*args, **options, **geometry))
            total = kernels_cuda.kernels.copy(
                gpu.write(old := normal(*plain.shape, seed=3)), order=order
            )
            got = kernel(*args, **options, **geometry, accumulate=total)
        np.testing.assert_array_equal(kernels_cuda.kernels.to_host(got), old + plain)
        assert (plain.min() == 0) == ("relu" in options)


@pytest.mark.exhaustive_if_emulated
@settings(max_examples=120)
@given(
    batches=st.sampled_from([((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))]),
    sizes=st.tuples(edges, edges | st.just(600), edges),
    flips=st.tuples(st.booleans(), st.booleans()),
    skipped=st.sampled_from([0, 0, 1, 4]),
    processors=processor_counts,
    side=sides,
)
@example(((2, 1) * 4, (1, 2) * 4), (2, 3, 2), (False, True), 0, 2, tiled_gemm.SMALL)
@example(((), ()), (3, 20000, 2), (False, False), 0, 1, tiled_gemm.SMALL)
def test_matmul(gpu, batches, sizes, flips, skipped, processors, side):
    def stored(array, flip):
        """A slice of a wider tensor, so that it may not be aligned."""
        array = array.mT if flip else array
        return paddle.to_tensor(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(skipped, 0)]))

    x, y = normal(*batches[0], *sizes[:2]), normal(*batches[1], *sizes[1:], seed=1)
    with planned_for(gpu, processors, side):
        got = paddle.matmul(*[each[..., skipped:] for each in map(stored, (x, y), flips)], *flips)
    np.testing.assert_allclose(got, x.astype(float) @ y, rtol=0, atol=1e-5 * sizes[1] ** 0.5)


@st.composite
def strided(draw, sizes=edges):
    """An array, and a tensor with its values and any order of axes."""
    shape = draw(st.lists(sizes, min_size=1, max_size=4).filter(lambda s: np.prod(s) < 50_000))
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 1, -1, 2]))
    array = normal(*shape).round(1)
    return array[::step].transpose(order), lambda: paddle.to_tensor(array)[::step].transpose(order)


@settings(max_examples=150)
@given(pair=strided(), data=st.data(), processors=processor_counts)
def test_reductions_and_copies(gpu, pair, data, processors):
    array, x = pair[0].astype(float), pair[1]()
    axes = tuple(data.draw(st.sets(st.integers(0, array.ndim - 1), min_size=1)))
    with planned_for(gpu, processors):
        np.testing.assert_array_equal(x, array)
        np.testing.assert_array_equal(x.max(axes), array.max(axes))
        np.testing.assert_array_equal(x.argmin(axes[0]), array.argmin(axes[0]))
        np.testing.assert_array_equal((x > 0).sum(axes), (array > 0).sum(axes))
        np.testing.assert_allclose(x.sum(axes), array.sum(axes), 0, 1e-5 * array.size**0.5)
        assert_close(F.log_softmax(x, axes[0]), ref.log_softmax(array, axes[0]))


@given(pair=strided(st.sampled_from([1, 2, 3, 4, 6])), data=st.data())
def test_a_reshape_is_a_view_exactly_when_it_is_in_numpy(pair, data):
    array, shape = pair[0], []
    while (rest := array.size // int(np.prod(shape))) > 1 and len(shape) < 5:
        shape.append(data.draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
    shape = (*shape, array.size // int(np.prod(shape)))
    got = reshaped_strides(array.shape, tuple(n // 4 for n in array.strides), shape)
    assert (got is not None) == kernels_cpu.kernels.can_view(array, shape)
    if got is not None:
        view = np.lib.stride_tricks.as_strided(array, shape, [4 * n for n in got])
        np.testing.assert_array_equal(view, array.reshape(shape))


def test_more_axes_than_a_walk_has(gpu):
    array, rows = normal(*[2] * 9), np.array([1, 0, 1])
    x = paddle.to_tensor(array)
    np.testing.assert_array_equal(x + x.T, array + array.T)
    np.testing.assert_array_equal(x.T[rows], array.T[rows])
    x.T[rows[:2]] = x
    np.testing.assert_array_equal(x.T[::-1], array)


def test_long_sums_keep_their_digits(gpu):
    x = normal(300_000) + np.float32(100)
    assert paddle.to_tensor(x).sum().item() == pytest.approx(x.sum(dtype=float), rel=3e-7)
    want = np.exp(ref.log_softmax(x.astype(float)))
    np.testing.assert_allclose(F.softmax(paddle.to_tensor(x)), want, 1e-5)


@settings(max_examples=40)
@given(rows=st.integers(3, 3000), channels=edges, processors=processor_counts)
def test_batch_norm_about_a_large_mean(gpu, rows, channels, processors):
    rows = min(rows, 60_000 // channels)
    x, dout = 3 * normal(rows, channels) + np.float32(1000), normal(rows, channels, seed=1)
    layer, tensor = paddle.nn.BatchNorm1D(channels, momentum=0), leaf(x)
    with planned_for(gpu, processors):
        layer(tensor).backward(paddle.to_tensor(dout))
    np.testing.assert_allclose(layer._mean, x.mean(0, float), 1e-7)
    np.testing.assert_allclose(layer._variance, x.var(0, float), 1e-5)
    np.testing.assert_allclose(layer.bias.grad, dout.sum(0, float), 0, 1e-5 * rows**0.5)


SPECIAL = np.array(
    [0, -0.0, 1, -1, 0.1, 0.5, -2.5, 3, 7, 1e-30, 3e9, -1e38, np.inf, -np.inf, np.nan]
)
BINARY = operator.floordiv, operator.mod, operator.pow, operator.truediv, operator.le, operator.ne
UNARY = "abs", "sign", "floor", "ceil", "round", "exp", "log", "sqrt", "sin", "cos", "tanh"


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_values_give_numpys_results(gpu, dtype):
    array = SPECIAL.astype(dtype)
    x, tolerance = paddle.to_tensor(array), 4 * np.finfo(dtype).eps
    with np.errstate(all="ignore"):
        for name in "maximum", "minimum":
            want = getattr(np, name)(array[:, None], array)
            np.testing.assert_array_equal(getattr(paddle, name)(x[:, None], x), want)
        for function in BINARY:
            want = function(array[:, None], array)
            np.testing.assert_allclose(
                function(x[:, None], x), want, tolerance, err_msg=str(function)
            )
        for name in UNARY:
            want = getattr(np, name)(array)
            np.testing.assert_allclose(getattr(paddle, name)(x), want, tolerance, err_msg=name)


def test_float32_sines_of_any_size(gpu):
    x = (normal(4000) * 10.0 ** np.linspace(-6, 37, 4000)).astype(np.float32)
    x[:300] = np.arange(300) * np.pi / 2  # next to the zeros
    for name in "sin", "cos":
        want = getattr(np, name)(x.astype(float))
        np.testing.assert_allclose(getattr(paddle, name)(paddle.to_tensor(x)), want, 1e-6)


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize(
    "dtype",
    ["int64", *(pytest.param(n, marks=pytest.mark.exhaustive) for n in ("bool", "uint8", "int8"))],
)
def test_integers_give_numpys_results(gpu, dtype):
    left = np.array([-128, -7, 0, 1, 5, 127, 2**63 - 1, -(2**63)]).astype(dtype)[:, None]
    right = np.array([-1, -3, 1, 2, 100]).astype(dtype)
    x, y = paddle.to_tensor(left), paddle.to_tensor(right)
    functions = [operator.add, operator.mul, operator.xor, operator.lt, lambda a, b: ~a @ b[None]]
    functions += [lambda a, b: a.max(0), lambda a, b: a.astype("float32")]
    if dtype != "bool":
        functions += [operator.floordiv, operator.mod, lambda a, b: abs(a) ** b[2:]]
    with np.errstate(all="ignore"):
        for function in functions:
            np.testing.assert_array_equal(function(x, y), function(left, right), strict=True)
