"""Generated shapes, chosen to end on every kind of partial tile, panel, band and share."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import references as ref
from helpers import assert_close, leaf, normal, python
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import imperative as paddle
import imperative.nn.functional as F
import kernels_cpu
from kernels_cpu import convolution_plan, layout, winograd
from kernels_cpu.microkernel import DEPTH, ROWS, WIDEST
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.simd import LANES

COLUMNS = [n * LANES + extra for n in range(1, WIDEST + 2) for extra in (-1, 0, 1)]
channel_counts = st.integers(1, 5) | st.sampled_from(COLUMNS)
part_counts = st.integers(1, 5)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def paddings(most):
    return st.tuples(*[st.integers(0, most)] * 4)


@contextlib.contextmanager
def divided(parts, band_pixels=256):
    """Make even the smallest job split as a large one would."""
    plans = convolution_plan.forward_plan, convolution_plan.input_grad_plans
    with (
        mock.patch.multiple(threads, COUNT=parts, GRAIN=1),
        mock.patch.object(convolution_plan, "BAND_PIXELS", band_pixels),
    ):
        try:
            yield
        finally:
            for plan in plans:
                plan.cache_clear()


def assert_adjoint(out, weights, tensor, reference):
    """For a linear map f, <f(v), weights> = <v, gradient> for every v."""
    (grad,) = paddle.grad(out, tensor, paddle.to_tensor(weights), retain_graph=True)
    for seed in 5, 6:
        probe = normal(*tensor.shape, seed=seed, dtype="float64")
        allowed = 2e-5 * float(np.linalg.norm(grad.numpy())) + 1e-6
        want = np.sum(reference(probe) * weights)
        assert np.sum(probe * grad.numpy()) == pytest.approx(want, abs=allowed)


def check_conv(x_shape, weight_shape, *geometry):
    x, weight, bias = normal(*x_shape), normal(*weight_shape, seed=1), normal(weight_shape[0])
    tensors = leaf(x), leaf(weight)
    out = F.conv2d(*tensors, paddle.to_tensor(bias), *geometry, x_shape[1] // weight_shape[1])
    assert_close(out, ref.conv2d(x.astype(float), weight, bias, *geometry), 2e-5)
    dout = normal(*out.shape, seed=2)
    assert_adjoint(out, dout, tensors[0], lambda v: ref.conv2d(v, weight, None, *geometry))
    assert_adjoint(out, dout, tensors[1], lambda v: ref.conv2d(x, v, None, *geometry))


@settings(max_examples=400)
@given(
    images=st.integers(1, 4),
    grouping=st.tuples(st.integers(1, 3), channel_counts, channel_counts)
    | st.tuples(channel_counts, st.just(1), st.just(1)),
    size=pairs(1, 11),
    taps=pairs(1, 4),
    stride=pairs(1, 4),
    padding=st.just((0, 0, 0, 0)) | paddings(4),
    dilation=pairs(1, 3),
    parts=part_counts,
    band_pixels=st.sampled_from([1, 10, 256]),
)
@example(1, (1, 2, 3), (1, 3 * DEPTH), (1, 3), (1, 1), (0, 0, 1, 1), (1, 1), 2, 256)
def test_convolution(images, grouping, size, taps, stride, padding, dilation, parts, band_pixels):
    groups, channels, filters = grouping
    least = [(taps[i] - 1) * dilation[i] + 1 - sum(padding[2 * i : 2 * i + 2]) for i in (0, 1)]
    x_shape = images, groups * channels, *map(max, size, least)
    with divided(parts, band_pixels):
        check_conv(x_shape, (groups * filters, channels, *taps), stride, padding, dilation)


@contextlib.contextmanager
def winograd_for_any_size():
    limits = {"LEAST_CHANNELS": 1, "LEAST_TILES": 1, "_LEAST_SAVING": 0}
    with (
        mock.patch.multiple(winograd, **limits),
        mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as spy,
    ):
        yield spy


@settings(max_examples=200)
@given(
    images=st.integers(1, 9),
    channels=channel_counts,
    filters=channel_counts,
    size=pairs(3, 14),
    padding=paddings(4),
    parts=part_counts,
)
@example(2, DEPTH + 3, 5, (4, 5), (1, 1, 1, 1), 2)
def test_winograd(images, channels, filters, size, padding, parts):
    with divided(parts), winograd_for_any_size() as spy:
        check_conv((images, channels, *size), (filters, channels, 3, 3), (1, 1), padding, (1, 1))
    assert spy.call_count == 2


def test_winograd_can_be_turned_off():
    source = """if True:
        import imperative as paddle
        x, weight = paddle.randn([8, 16, 16, 16]).round(), paddle.randn([16, 16, 3, 3]).round()
        out = paddle.nn.functional.conv2d(x, weight, padding=1)
        print((out == out.round()).all().item())
    """
    exact = [python("-c", source, IMPERATIVE_WINOGRAD=setting).stdout for setting in "01"]
    assert exact == ["True\n", "False\n"]


@pytest.mark.parametrize("columns", [1, *COLUMNS])
def test_every_edge_tile(columns):
    """Each remainder of rows, against each remainder of columns, in each pass."""
    for rows in range(1, 2 * ROWS + 1):
        check_conv((1, rows, 1, rows), (columns, rows, 1, 1), (1, 1), (0, 0, 0, 0), (1, 1))
        check_conv((1, columns, 1, rows), (3, columns, 1, 1), (1, 1), (0, 0, 0, 0), (1, 1))
        check_conv((1, columns, rows, rows), (columns, 1, 1, rows), (1, 1), (0, 0, 0, 0), (1, 1))


@settings(max_examples=300)
@given(
    planes=st.tuples(st.integers(0, 3), channel_counts),
    size=pairs(1, 9),
    window=pairs(1, 4),
    stride=pairs(1, 4),
    padding=paddings(3),
    ceil_mode=st.booleans(),
    cells=st.none() | pairs(1, 11),
    how=st.sampled_from(["max", "pixels", "padded"]),
    parts=part_counts,
)
def test_pooling(planes, size, window, stride, padding, ceil_mode, cells, how, parts):
    x = normal(*planes, *size).round(1)  # with ties
    tensor = leaf(x)
    if cells:
        assume(how != "padded")
        spans = [ref.adaptive(size[i], cells[i]) for i in (0, 1)]
        pool, args = F.adaptive_max_pool2d if how == "max" else F.adaptive_avg_pool2d, [cells]
    else:
        spans = [
            ref.sliding(size[i], window[i], stride[i], *padding[2 * i : 2 * i + 2], ceil_mode)
            for i in (0, 1)
        ]
        assume(all(spans))
        pool, args = F.max_pool2d if how == "max" else F.avg_pool2d, [window, stride, padding]
    options = {} if cells else {"ceil_mode": ceil_mode}
    with divided(parts):
        if how == "max":
            out, mask = pool(tensor, *args, return_mask=True, **options)
            want = ref.pool(x, *spans, "mask")
            np.testing.assert_array_equal(mask, want, strict=True)
            np.testing.assert_array_equal(out, ref.pool(x, *spans, "max"))

            def linear(v):
                flat = v.reshape(*planes, 1, size[0] * size[1])
                return np.take_along_axis(flat, want, 3) * (want >= 0)
        else:
            out = pool(
                tensor, *args, **options, **({"exclusive": False} if how == "padded" else {})
            )

            def linear(v):
                return ref.pool(v, *spans, how)

            assert_close(out, linear(x.astype(float)))
        assert_adjoint(out, normal(*out.shape, seed=2), tensor, linear)


@settings(max_examples=200)
@given(
    batches=st.sampled_from([((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))]),
    rows=st.integers(1, 40),
    depth=st.integers(1, 40) | st.sampled_from([DEPTH, DEPTH + 1, 2 * DEPTH + 7]),
    columns=channel_counts,
    flips=st.tuples(st.booleans(), st.booleans()),
    parts=part_counts,
)
def test_matmul(batches, rows, depth, columns, flips, parts):
    x, y = normal(*batches[0], rows, depth), normal(*batches[1], depth, columns, seed=1)
    stored = [paddle.to_tensor(a.mT if flip else a) for a, flip in zip((x, y), flips, strict=True)]
    with divided(parts):
        got = paddle.matmul(*stored, *flips)
    np.testing.assert_allclose(got, x.astype(float) @ y, rtol=0, atol=1e-5 * depth**0.5)


@settings(max_examples=100)
@given(rows=st.integers(3, 300), channels=channel_counts, parts=part_counts)
def test_batch_norm(rows, channels, parts):
    x, dout = 3 * normal(rows, channels) + 5, normal(rows, channels, seed=1)
    layer, tensor = paddle.nn.BatchNorm1D(channels), leaf(x)
    with divided(parts):
        out = layer(tensor)
        out.backward(paddle.to_tensor(dout))
    want = ref.batch_norm(x.astype(float))
    assert_close(out, want)
    assert_close(layer.weight.grad, (dout * want).sum(0), 1e-4)
    inner = dout - dout.mean(0) - want * (dout * want).mean(0)
    assert_close(tensor.grad, inner / np.sqrt(x.var(0) + 1e-5), 1e-4)


@settings(max_examples=100)
@given(
    shape=st.tuples(st.integers(1, 3), channel_counts, st.integers(1, 70), st.integers(1, 9)),
    source=st.permutations(range(4)),
    target=st.permutations(range(4)),
    parts=part_counts,
)
def test_layouts(shape, source, target, parts):
    x = normal(*shape)
    with divided(parts):
        got = layout.arrange(layout.copy(x, order=tuple(source)), tuple(target))
    assert got.flags.c_contiguous
    np.testing.assert_array_equal(got, x.transpose(target))


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("order", [None, layout.CHANNELS_LAST, kernels_cpu.WEIGHT_ORDER])
@pytest.mark.parametrize("stride", [(2, 1), (1, 1)])  # the second is Winograd's
def test_convolution_accumulates_as_a_sum_would(parts, order, stride):
    x, weight, bias = normal(16, 40, 8, 8), normal(17, 40, 3, 3), normal(17)
    geometry = {"stride": stride, "padding": (1, 1, 1, 1), "dilation": (1, 1)}
    y = kernels_cpu.conv2d(x, weight, bias, **geometry)
    for kernel, args, options in [
        (kernels_cpu.conv2d, (x, weight, bias), {"relu": True}),
        (kernels_cpu.conv2d_input_grad, (y, weight, None), {"x_shape": x.shape}),
        (kernels_cpu.conv2d_weight_grad, (x, y), {"weight_shape": weight.shape}),
    ]:
        with divided(parts):
            plain = kernel(*args, **options, **geometry)
            total = layout.copy(normal(*plain.shape, seed=3), order=order)
            want = total + plain
            got = kernel(*args, **options, **geometry, accumulate=total)
        np.testing.assert_array_equal(got, want)
    rectified = kernels_cpu.conv2d(x, weight, bias, relu=True, **geometry)
    np.testing.assert_array_equal(rectified, np.maximum(y, 0))
