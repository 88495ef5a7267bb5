"""Generated shapes and both layouts for resizing, sampling, unfolding, pooling and the norms."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import references as ref
from support.helpers import assert_close, normal
from support.shapes import assert_same_slopes, divided, paddings, pairs

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu import normalization_planes, pooling
from kernels_cpu.runtime.simd import LANES

channel_counts = st.integers(1, 5) | st.sampled_from([LANES, 2 * LANES + 1])
widths = st.integers(1, 5) | st.integers(15, 70)
part_counts = st.integers(1, 5)


def stored(x, is_channels_last):
    tensor = paddle.to_tensor(x)
    if is_channels_last:
        tensor = paddle.to_tensor(x.transpose(0, 2, 3, 1)).transpose([0, 3, 1, 2]).clone()
    tensor.stop_gradient = False
    return tensor


def gradients(out, inputs, is_channels_last=False):
    """A random gradient for `out`, then those of the inputs."""
    dout = normal(*out.shape, seed=2)
    given = stored(dout, is_channels_last).detach()
    return dout, *(each.numpy() for each in paddle.grad(out, inputs, given))


@contextlib.contextmanager
def as_if_large(parts):
    with (
        divided(parts),
        mock.patch.object(pooling, "SMALL", 1),
        mock.patch.object(normalization_planes, "SMALL", 1),
    ):
        yield


@settings(max_examples=50)
@given(
    shape=st.tuples(st.integers(1, 3), channel_counts, st.integers(1, 9), widths | st.just(300)),
    size=st.tuples(st.integers(1, 9), widths),
    is_channels_last=st.booleans(),
    parts=part_counts,
)
def test_resizing(shape, size, is_channels_last, parts):
    x = normal(*shape)
    tensor = stored(x, is_channels_last)
    with divided(parts):
        out = F.interpolate(tensor, size, mode="bilinear")
        dout, grad = gradients(out, [tensor], is_channels_last)
    assert_close(out, ref.bilinear(x.astype(float), size), atol=5e-7)
    assert_same_slopes(grad, lambda v: np.sum(ref.bilinear(v, size) * dout))


@pytest.mark.parametrize("mode", ["nearest", "bicubic", "area"])
@pytest.mark.parametrize("size", [(9, 70), (3, 17)])
def test_resizing_gives_the_same_bits_in_any_layout_and_axis_by_axis(mode, size):
    x = normal(3, 3, 6, 41)
    x[0, 0, 2, 5], x[1, 1, 3, 20], x[2] = np.inf, np.nan, -0.0
    by_rows = F.interpolate(stored(x, True), (size[0], 41), mode=mode)
    want = F.interpolate(by_rows, size, mode=mode).numpy()
    assert np.isfinite(want[:, 2]).all()
    for is_channels_last in False, True:
        got = F.interpolate(stored(x, is_channels_last), size, mode=mode).numpy()
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(np.signbit(got[2]), np.signbit(want[2]))


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 3), channel_counts, st.integers(1, 6), st.integers(1, 6)),
    size=st.tuples(st.integers(1, 3), widths),
    mode=st.sampled_from(["bilinear", "nearest"]),
    parts=part_counts,
)
def test_grid_sample(shape, size, mode, parts):
    x = normal(*shape)
    grid = ((normal(shape[0], *size, 2, seed=1) * 32).round() + 0.5) / 32  # on no kink or tie

    def loss(x, grid):
        return np.sum(ref.grid_sample(x, grid, mode, "zeros", False) * dout)

    tensors = stored(x, False), stored(grid, False)
    with divided(parts):
        out = F.grid_sample(*tensors, mode, align_corners=False)
        dout, x_grad, grid_grad = gradients(out, tensors)
    x, grid = x.astype(float), grid.astype(float)
    assert_close(out, ref.grid_sample(x, grid, mode, "zeros", False), atol=5e-7)
    assert_same_slopes(x_grad, lambda v: loss(v, grid))
    assert_same_slopes(
        grid_grad, lambda v: (loss(x, grid + 1e-5 * v) - loss(x, grid - 1e-5 * v)) / 2e-5
    )


@settings(max_examples=50)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 7), widths),
    window=st.tuples(pairs(1, 4), pairs(1, 4), paddings(4), pairs(1, 3)),
    parts=part_counts,
)
def test_unfold_and_fold(shape, window, parts):
    taps, _, sides, gaps = window
    assume(all(shape[2 + i] + sum(sides[i::2]) > (taps[i] - 1) * gaps[i] for i in (0, 1)))
    x = normal(*shape)
    with divided(parts):
        columns = F.unfold(paddle.to_tensor(x), *window)
        others = normal(*columns.shape, seed=1)
        images = F.fold(paddle.to_tensor(others), shape[2:], *window)
    np.testing.assert_array_equal(columns, ref.unfold(x, *window), strict=True)
    assert_close(images, ref.fold(others, shape[2:], *window), atol=1e-6)


def test_fold_refuses_columns_of_another_size():
    with pytest.raises(ValueError, match=r"must be \[N, C \* 4, 12\], got float32\[1, 8, 11\]"):
        paddle.nn.Fold([4, 5], 2)(paddle.zeros([1, 8, 11]))


@settings(max_examples=50)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 4), st.integers(8, 170)),
    window=st.tuples(st.integers(1, 3), st.integers(2, 5)),
    stride=st.tuples(st.integers(1, 2), st.sampled_from([1, 2, 3, 9])),
    padding=paddings(3),
    cells=st.none() | st.tuples(st.integers(1, 3), st.integers(8, 40)),
    how=st.sampled_from(["max", "pixels"]),
    parts=part_counts,
)
def test_pooling_of_planes(shape, window, stride, padding, cells, how, parts):
    x = normal(*shape).round(1)  # with ties
    tensor, args = stored(x, False), [cells] if cells else [window, stride, padding]
    spans = [
        ref.adaptive(shape[2 + i], cells[i])
        if cells
        else ref.sliding(shape[2 + i], window[i], stride[i], *padding[2 * i : 2 * i + 2])
        for i in (0, 1)
    ]
    assume(all(spans))
    with as_if_large(parts):
        if how == "max":
            pool = F.adaptive_max_pool2d if cells else F.max_pool2d
            out, mask = pool(tensor, *args, return_mask=True)
        else:
            out = (F.adaptive_avg_pool2d if cells else F.avg_pool2d)(tensor, *args)
        dout, grad = gradients(out, [tensor])
    if how == "max":
        want = ref.pool(x, *spans, "mask")
        np.testing.assert_array_equal(mask, want, strict=True)
        np.testing.assert_array_equal(out, ref.pool(x, *spans, "max"))
        taken = dout * (want >= 0)
        assert_same_slopes(
            grad,
            lambda v: np.sum(np.take_along_axis(v.reshape(*shape[:2], 1, -1), want, 3) * taken),
        )
    else:
        assert_close(out, ref.pool(x.astype(float), *spans, how), atol=2e-7)
        assert_same_slopes(grad, lambda v: np.sum(ref.pool(v, *spans, how) * dout))


def test_pooling_treats_nan_and_infinities_alike_in_both_layouts():
    values = np.float32([np.nan, np.inf, 1, *[-np.inf] * 17])
    x = np.random.default_rng(0).choice(values, (2, 3, 9, 50))
    with as_if_large(2):
        planar, channels_last = (
            [*F.max_pool2d(images, 3, 2, 1, return_mask=True), F.avg_pool2d(images, 2, 1, 1)]
            for images in (stored(x, False), stored(x, True))
        )
    for got, want in zip(planar, channels_last, strict=True):
        np.testing.assert_array_equal(got, want)


@settings(max_examples=50)
@given(
    samples=st.integers(1, 3),
    groups=st.sampled_from([1, 2, 3, 32]),
    each=st.sampled_from([1, 2, 3, LANES + 1]),
    size=st.sampled_from([(1, 1), (2, 3), (7, 9), (5, 250)]),
    layouts=st.tuples(st.booleans(), st.booleans()),
    offset=st.sampled_from([0, 1000]),
    parts=part_counts,
)
def test_group_norm(samples, groups, each, size, layouts, offset, parts):
    assume(5 < each * size[0] * size[1] < 5000)
    x = normal(samples, groups * each, *size) + offset
    arrays = x, normal(groups * each, seed=3), normal(groups * each, seed=4)
    tensors = stored(x, layouts[0]), stored(arrays[1], False), stored(arrays[2], False)
    with as_if_large(parts):
        out = F.group_norm(tensors[0], groups, 1e-5, *tensors[1:])
        dout, x_grad, weight_grad, bias_grad = gradients(out, tensors, layouts[1])
    x, weight, bias = (each.astype(float) for each in arrays)
    rounding = 2e-6 + 4e-7 * offset  # of the mean, which is kept in float32
    np.testing.assert_allclose(out, ref.group_norm(x, groups, weight, bias), 1e-5, rounding)
    normals = ref.group_norm(x, groups)
    scaled, n = (
        each.reshape(samples, groups, -1) for each in (dout * weight[:, None, None], normals)
    )
    centred = scaled - scaled.mean(2, keepdims=True) - n * (scaled * n).mean(2, keepdims=True)
    want = centred / np.sqrt(x.reshape(n.shape).var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(x_grad, want.reshape(x.shape), 1e-5, rounding)
    for got, terms in (weight_grad, dout * normals), (bias_grad, dout.astype(float)):
        np.testing.assert_allclose(got, terms.sum((0, 2, 3)), 1e-5, rounding * x[:, 0].size ** 0.5)
