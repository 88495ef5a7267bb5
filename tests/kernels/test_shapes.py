"""Generated shapes, chosen to end on every kind of partial tile, panel, band and share."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from support import references as ref
from support.helpers import assert_close, leaf, normal, python, rounding
from support.shapes import assert_same_slopes, check_conv, divided, only, paddings, pairs, spying

import imperative as paddle
import imperative.nn.functional as F
import kernels_cpu
from kernels_cpu import few_rows, gemm, gemv, layout
from kernels_cpu.convolution import WEIGHT_ORDER, col2im, planar, pointwise, trimmed, winograd
from kernels_cpu.microkernel import DEPTH, ROWS, WIDEST
from kernels_cpu.runtime.simd import LANES

COLUMNS = [n * LANES + extra for n in range(1, WIDEST + 2) for extra in (-1, 0, 1)]
channel_counts = st.integers(1, 5) | st.sampled_from(COLUMNS)
part_counts = st.integers(1, 5)


def winograd_rounding(depth):
    """For sums of this many products of standard normals. Each element gets its whole tile's."""
    return 1.2e-5 * depth**0.5


def at_least_a_window(size, taps, padding, dilation):
    least = [(taps[i] - 1) * dilation[i] + 1 - sum(padding[2 * i : 2 * i + 2]) for i in (0, 1)]
    return map(max, size, least)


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
@example(2, (1, 2, 3), (2, 101), (1, 3), (1, 2), (1, 0, 3, 2), (1, 2), 3, 1)
def test_convolution(images, grouping, size, taps, stride, padding, dilation, parts, band_pixels):
    groups, channels, filters = grouping
    x_shape = images, groups * channels, *at_least_a_window(size, taps, padding, dilation)
    with divided(parts, band_pixels), only(None):
        check_conv(x_shape, (groups * filters, channels, *taps), stride, padding, dilation)


@settings(max_examples=300)
@given(
    images=st.integers(1, 9),
    channels=channel_counts,
    filters=channel_counts,
    size=pairs(5, 14),
    taps=st.just((3, 3)) | pairs(2, 5),
    stride=st.just((1, 1)) | pairs(1, 3),
    padding=paddings(4),
    parts=part_counts,
    most_kept=st.sampled_from([0, 10**7]),
)
@example(2, 2 * 64 + 3, 5, (5, 5), (3, 3), (1, 1), (1, 1, 1, 1), 2, 0)
@example(1, 20, 130, (5, 5), (4, 4), (2, 2), (1, 1, 1, 1), 5, 0)
def test_winograd(images, channels, filters, size, taps, stride, padding, parts, most_kept):
    shapes = (images, channels, *size), (filters, channels, *taps)
    with (
        divided(parts),
        only(winograd.winograd_cost),
        mock.patch.multiple(winograd, MOST_KEPT=most_kept, _MOST_PIECES=99),
        spying(winograd.Winograd, "convolve") as sweeps,
        spying(winograd.WinogradCorrelator, "correlate") as correlations,
    ):
        check_conv(*shapes, stride, padding, (1, 1), spread=winograd_rounding)
    assert (sweeps.call_count, correlations.call_count) == (2, 1)


@pytest.mark.parametrize(
    ("shape", "filters", "taps", "stride"),
    [
        ((8, 512, 7, 7), 512, 3, 1),
        ((16, 16, 32, 32), 16, 3, 1),
        ((8, 64, 16, 16), 128, 4, 2),
        ((8, 20, 19, 19), 36, 5, 1),
    ],
)
def test_winograd_errs_by_under_2e_5_in_every_pass(shape, filters, taps, stride):
    """On inputs as a ReLU leaves them, whose mean is not zero. float64 is always direct."""
    results = []
    for dtype in "float64", "float32":
        x = paddle.to_tensor(np.maximum(normal(*shape), 0), dtype, stop_gradient=False)
        weight = paddle.to_tensor(normal(filters, shape[1], taps, taps), dtype, stop_gradient=False)
        with spying(winograd.Winograd, "convolve") as sweeps:
            out = F.conv2d(x, weight, None, stride, 1)
            dout = paddle.to_tensor(normal(*out.shape, seed=2), dtype)
            results.append([out, *paddle.grad(out, [x, weight], dout)])
        assert sweeps.call_count == (2 if dtype == "float32" else 0)
    depths = shape[1] * taps**2, filters * taps**2 / stride**2, out.size / filters
    for want, got, depth in zip(*results, depths, strict=True):
        assert_close(got, want, 2e-5, winograd_rounding(depth))


def cached_arrays(weight):
    """Plans are kept there too."""
    return sum(type(x) is np.ndarray for x in weight._storage.cache_for(weight._data).values())


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_transformed_filters_are_cached_within_a_bound(parts):
    x, weight = paddle.randn([1, 96, 14, 14]), paddle.randn([96, 96, 3, 3])
    with divided(parts), only(winograd.winograd_cost):
        want = F.conv2d(x, leaf(weight.numpy())).numpy()  # in training, nothing is cached
        for factor in 1, 2:
            for _ in range(2):
                np.testing.assert_array_equal(F.conv2d(x, weight), factor * want)
                assert cached_arrays(weight) == 1
            weight.scale_(2)
        with mock.patch.object(winograd, "MOST_CACHED", 4 * weight.size - 1):
            np.testing.assert_array_equal(F.conv2d(x, weight), 4 * want)
        assert cached_arrays(weight) == 0


@settings(max_examples=200)
@given(
    images=st.integers(1, 3),
    channels=st.integers(1, 7),
    filters=channel_counts | st.just(DEPTH + 1),
    size=pairs(5, 30),
    taps=pairs(1, 5),
    stride=pairs(1, 4),
    padding=paddings(6),
    parts=part_counts,
    band_pixels=st.sampled_from([1, 256]),
)
def test_col2im(images, channels, filters, size, taps, stride, padding, parts, band_pixels):
    shapes = (images, channels, *size), (filters, channels, *taps)
    with (
        divided(parts, band_pixels),
        only(col2im.col2im_cost),
        spying(col2im.Col2im, "convolve") as spy,
    ):
        check_conv(*shapes, stride, padding, (1, 1))
    assert spy.call_count == 1


@settings(max_examples=40)
@given(
    images=st.integers(1, 2),
    grouping=st.sampled_from([(1, 1, 1), (1, 2, 1), (1, 1, 2), (1, 2, 2), (2, 1, 1)]),
    size=st.tuples(st.integers(1, 5), channel_counts | st.just(17 * LANES)),
    taps=pairs(1, 4),
    stride=st.integers(1, 2),
    padding=st.just((0, 0, 0, 0)) | paddings(4),
    dilation=pairs(1, 2),
    parts=part_counts,
)
def test_planar(images, grouping, size, taps, stride, padding, dilation, parts):
    groups, channels, filters = grouping
    x_shape = images, groups * channels, *at_least_a_window(size, taps, padding, dilation)
    with divided(parts), only(planar.planar_cost), spying(planar.Planar, "correlate") as spy:
        check_conv(x_shape, (groups * filters, channels, *taps), (stride, 1), padding, dilation)
    assert spy.call_count == 1


@settings(max_examples=40)
@given(
    channels=channel_counts,
    filters=channel_counts,
    size=pairs(3, 9),
    stride=pairs(1, 3),
    has_patches=st.tuples(st.booleans(), st.booleans()),
    parts=part_counts,
)
def test_pointwise(channels, filters, size, stride, has_patches, parts):
    taps = [step if is_patch else 1 for step, is_patch in zip(stride, has_patches, strict=True)]
    with (
        mock.patch.object(pointwise, "LEAST_SIDE", 1),
        divided(parts),
        only(pointwise.pointwise_cost),
        spying(pointwise.Pointwise, "correlate") as spy,
    ):
        check_conv((2, channels, *size), (filters, channels, *taps), stride, (0,) * 4, (1, 1))
    assert spy.call_count == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_pointwise_has_the_bits_of_the_direct_algorithm(stride):
    """Which takes its place for an epilogue or a cache."""
    x, weight = normal(2, 2 * DEPTH + 3, 17, 18), normal(DEPTH + 5, 2 * DEPTH + 3, 1, 1, seed=1)
    how = {"stride": (stride, stride), "padding": (0,) * 4, "dilation": (1, 1)}
    bias, results = normal(len(weight)), []
    for cache in None, {}:
        with spying(pointwise.gemm, "product_into") as spy:
            out = kernels_cpu.kernels.conv2d(x, weight, bias, cache=cache, **how)
            grad = kernels_cpu.kernels.conv2d_input_grad(
                out, weight, None, x_shape=x.shape, cache=cache, **how
            )
        assert spy.call_count == 2 * (cache is None)
        results.append((out, grad))
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want)


@settings(max_examples=40)
@given(
    grouping=st.sampled_from([(1, 3, 2), (2, 2, LANES + 1)]),
    size=pairs(1, 6),
    taps=pairs(2, 4),
    stride=pairs(1, 3),
    padding=paddings(7),
    dilation=pairs(1, 4),
    parts=part_counts,
)
def test_trimmed(grouping, size, taps, stride, padding, dilation, parts):
    groups, channels, filters = grouping
    x_shape = 2, groups * channels, *at_least_a_window(size, taps, padding, dilation)
    with divided(parts), only(trimmed.trimmed_cost):
        check_conv(x_shape, (groups * filters, channels, *taps), stride, padding, dilation)


@settings(max_examples=200)
@given(
    images=st.integers(1, 3),
    channels=channel_counts,
    group=st.just((1, 1)) | pairs(1, LANES // 2),
    size=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    taps=pairs(1, 7),
    stride=pairs(1, 3),
    padding=paddings(4),
    dilation=st.just((1, 1)) | pairs(1, 3),
    parts=part_counts,
    band_pixels=st.sampled_from([1, 256]),
)
def test_depthwise(
    images, channels, group, size, taps, stride, padding, dilation, parts, band_pixels
):
    groups = channels // max(group) + 2
    x_shape = images, groups * group[0], *at_least_a_window(size, taps, padding, dilation)
    with divided(parts, band_pixels):
        check_conv(x_shape, (groups * group[1], group[0], *taps), stride, padding, dilation)


@settings(max_examples=100)
@given(
    rows=st.integers(1, 200),
    classes=st.integers(1, 40),
    spread=st.sampled_from([1, 300]),
    parts=part_counts,
)
def test_cross_entropy(rows, classes, spread, parts):
    x, labels = spread * normal(rows, classes), np.arange(rows) * 7 % classes
    tensor, shifted = leaf(x), x.astype(float) - x.max(1, keepdims=True)
    chances = np.exp(shifted) / np.exp(shifted).sum(1, keepdims=True)
    losses = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(rows), labels]
    counted = labels != 2
    with divided(parts):
        loss = F.cross_entropy(tensor, paddle.to_tensor(labels), ignore_index=2)
        loss.backward()
    assert_close(loss, losses[counted].mean())
    assert_close(
        tensor.grad * counted.sum(),
        (chances - np.eye(classes)[labels]) * counted[:, None],
        atol=2e-7,
    )


def test_winograd_can_be_turned_off():
    source = """if True:
        import imperative as paddle
        x, weight = paddle.randn([8, 16, 16, 16]).round(), paddle.randn([16, 16, 3, 3]).round()
        out = paddle.nn.functional.conv2d(x, weight, padding=1)
        print((out == out.round()).all().item())
        flag = "FLAGS_use_winograd"
        paddle.set_flags({flag: not paddle.get_flags(flag)[flag]})
        out = paddle.nn.functional.conv2d(x, weight, padding=1)
        print((out == out.round()).all().item())
    """
    exact = [python("-c", source, IMPERATIVE_WINOGRAD=setting).stdout for setting in "01"]
    assert exact == ["True\nFalse\n", "False\nTrue\n"]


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
        dout = normal(*out.shape, seed=2)
        (grad,) = paddle.grad(out, tensor, paddle.to_tensor(dout))
    assert_same_slopes(grad.numpy(), lambda v: np.sum(linear(v) * dout))
    # Each plane's pixels, one at a time, give the whole of its linear map.
    want = [
        (linear(np.broadcast_to(pixel, x.shape)) * dout).sum((2, 3))
        for pixel in np.eye(math.prod(size)).reshape(-1, *size)
    ]
    assert_close(grad, np.stack(want, 2).reshape(x.shape), atol=1e-6)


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


@settings(max_examples=200)
@given(
    batches=st.sampled_from([((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))]),
    sizes=st.tuples(*[channel_counts] * 3),
    flips=st.tuples(st.booleans(), st.booleans()),
    block=st.sampled_from([8 * 16, gemv.BLOCK]),
    slab=st.sampled_from([3, gemv.SLAB]),
    parts=part_counts,
)
def test_thin_matmul(batches, sizes, flips, block, slab, parts):
    rows, depth, columns = sizes
    x, y = normal(*batches[0], rows, depth), normal(*batches[1], depth, columns, seed=1)
    stored = [a.mT.copy().mT if flip else a for a, flip in zip((x, y), flips, strict=True)]
    bias, results = normal(columns, seed=2), []
    with (
        mock.patch.multiple(gemm, LEAST_SAVING=-math.inf, _plan=gemm._plan.__wrapped__),
        mock.patch.multiple(gemv, BLOCK=block, SLAB=slab),
        mock.patch.object(few_rows, "suits", return_value=False),
        spying(gemv.Gemv, "__call__") as spy,
    ):
        for count in 1, parts:
            with divided(count):
                results.append(gemm.matmul(*stored, bias))
    assert spy.call_count == 2 and results[0].flags.c_contiguous
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], x.astype(float) @ y + bias, 0, 1e-5 * depth**0.5)


@settings(max_examples=200)
@given(
    sizes=st.tuples(st.integers(1, 7), st.integers(1, 40), st.integers(64, 200) | st.just(5001)),
    order=st.sampled_from("CF"),
    parts=part_counts,
)
def test_few_rows(sizes, order, parts):
    rows, depth, columns = sizes
    x, y = normal(rows, depth), normal(depth, columns, seed=1).copy(order)
    bias, results = normal(columns, seed=2), []
    for count in 1, parts:
        with divided(count):
            results.append(few_rows.matmul(x, y, bias))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], x.astype(float) @ y + bias, 0, 1e-5 * depth**0.5)


@settings(max_examples=200)
@given(
    sizes=st.tuples(st.integers(1, 110), st.integers(1, 20) | st.just(DEPTH + 9), channel_counts),
    orders=st.tuples(*[st.permutations(range(4))] * 2),
    gaps=st.tuples(*[st.sampled_from([slice(1, None), slice(None, 0, -1)])] * 2),
    parts=part_counts,
)
def test_matmul_of_views(sizes, orders, gaps, parts):
    """Heads that are cut from a larger array, in any order of axes."""
    operands = []
    for shape, order, gap in zip([sizes[:2], sizes[1:]], orders, gaps, strict=True):
        stored = normal(*[(2, 3, *shape)[axis] + 1 for axis in order])
        operands.append(layout.restore(stored[gap, 1:, :-1, 1:], tuple(order)))
    (x, y), bias = operands, normal(sizes[2])
    with divided(parts):
        results = gemm.matmul(x, y, bias) - bias, gemm.matmul(x, y, None)
    assert layout.fills_memory(results[1])
    for got in results:
        np.testing.assert_allclose(got, x.astype(float) @ y, 0, 1e-5 * sizes[1] ** 0.5)


@pytest.mark.parametrize("n", [1, 2, 3, 7, 32])
def test_batches_of_inverses(n):
    x = normal(4 * 16 + 3, n, n)
    x[0] = np.eye(n)[::-1]  # every pivot is in another row
    with divided(3), mock.patch.object(np.linalg, "inv", side_effect=AssertionError):
        got = paddle.inverse(paddle.to_tensor(x))
    np.testing.assert_allclose(got, np.linalg.inv(x.astype(float)), 1e-6, 1e-9)
    x[-1, :, -1] = 0
    with pytest.raises(ZeroDivisionError, match="singular"):
        paddle.inverse(paddle.to_tensor(x))


@settings(max_examples=100)
@given(rows=st.integers(3, 300), channels=channel_counts, parts=part_counts)
def test_batch_norm(rows, channels, parts):
    x, dout = 3 * normal(rows, channels) + 5, normal(rows, channels, seed=1)
    layer, tensor = paddle.nn.BatchNorm1D(channels), leaf(x)
    with divided(parts):
        out = layer(tensor)
        out.backward(paddle.to_tensor(dout))
    want = ref.batch_norm(x.astype(float))
    assert_close(out, want, atol=rounding((abs(x) + abs(x.mean(0))) / x.std(0)))
    assert_close(layer.weight.grad, (dout * want).sum(0), 1e-4, rounding(abs(dout * want).sum(0)))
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
@pytest.mark.parametrize("order", [None, layout.CHANNELS_LAST, WEIGHT_ORDER])
@pytest.mark.parametrize("stride", [(2, 1), (1, 1)])  # the second is Winograd's
def test_convolution_accumulates_as_a_sum_would(parts, order, stride):
    x, weight, bias = normal(16, 40, 8, 8), normal(17, 40, 3, 3), normal(17)
    geometry = {"stride": stride, "padding": (1, 1, 1, 1), "dilation": (1, 1)}
    y = kernels_cpu.kernels.conv2d(x, weight, bias, **geometry)
    for kernel, args, options in [
        (kernels_cpu.kernels.conv2d, (x, weight, bias), {"relu": True}),
        (kernels_cpu.kernels.conv2d_input_grad, (y, weight, None), {"x_shape": x.shape}),
        (kernels_cpu.kernels.conv2d_weight_grad, (x, y), {"weight_shape": weight.shape}),
    ]:
        with divided(parts):
            plain = kernel(*args, **options, **geometry)
            total = layout.copy(normal(*plain.shape, seed=3), order=order)
            want = total + plain
            got = kernel(*args, **options, **geometry, accumulate=total)
        np.testing.assert_array_equal(got, want)
    rectified = kernels_cpu.kernels.conv2d(x, weight, bias, relu=True, **geometry)
    np.testing.assert_array_equal(rectified, np.maximum(y, 0))


def test_an_infinite_pixel_reaches_only_the_depthwise_taps_that_read_it():
    x, weight = np.ones((1, 2, 5, 5), "float32"), leaf(normal(2, 1, 3, 3))
    x[0, 0, 2, 4] = np.inf
    (grad,) = paddle.grad(F.conv2d(paddle.to_tensor(x), weight, groups=2), weight)
    assert grad[:, 0].tolist() == [[[9, 9, np.inf]] * 3, [[9, 9, 9]] * 3]
