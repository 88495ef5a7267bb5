"""A convolution's result depends on its own window alone, whichever algorithm computes it."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import references as ref
from support.helpers import leaf, normal
from support.shapes import divided, only, paddings, pairs, spying

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu import convolution, kernels, layout
from kernels_cpu.convolution import col2im, direct, planar, trimmed, winograd

SAME = {"stride": (1, 1), "padding": (1, 1, 1, 1), "dilation": (1, 1)}
WILD = [1e4, -1e9, 1e30, np.inf, np.nan]
# Shapes of x and the weight, stride and padding, for which Winograd is chosen in every pass.
TILED = {
    "3x3": ((3, 40, 22, 19), (48, 40, 3, 3), (1, 1), (1, 1, 1, 1)),
    "5x5": ((3, 32, 20, 20), (32, 32, 5, 5), (1, 1), (2, 2, 2, 2)),
    "4x4-strided": ((3, 64, 24, 24), (64, 64, 4, 4), (2, 2), (1, 1, 1, 1)),
}
tiled = pytest.mark.parametrize("problem", TILED.values(), ids=list(TILED))
wild = pytest.mark.parametrize(
    ("problem", "value"),
    [
        pytest.param(TILED[name], value, id=f"{name}-{value:g}")
        for name, value in [*itertools.product(["3x3"], WILD), ("5x5", 1e4), ("4x4-strided", -1e9)]
    ],
)


def operands(x_shape, weight_shape, stride, padding):
    out_shape = convolution.output_shape(x_shape, weight_shape, stride, padding, (1, 1))
    return normal(*x_shape), normal(*weight_shape, seed=1), normal(*out_shape, seed=2)


def passes(x, weight, dout, stride, padding):
    tensors = leaf(x), leaf(weight)
    out = F.conv2d(*tensors, None, stride, padding, 1, x.shape[1] // weight.shape[1])
    return [each.numpy() for each in (out, *paddle.grad(out, tensors, paddle.to_tensor(dout)))]


def exact_passes(x, weight, dout, stride, padding):
    x, weight, dout = (each.astype(float) for each in (x, weight, dout))
    with np.errstate(invalid="ignore"):
        grads = ref.conv2d_grads(x, weight, dout, stride, padding, (1, 1))
        return ref.conv2d(x, weight, None, stride, padding), *grads


def assert_within_own_terms(x, weight, dout, *geometry, rtol=1e-5):
    """Each result errs by a small part of the sum of its own terms' sizes, which may be 0.

    Winograd mixes a filter's taps, so each weight that is not zero counts as one of the mean size.
    """
    problem = x, weight, dout, *geometry
    sizes = exact_passes(abs(x), (weight != 0) * abs(weight).mean(), abs(dout), *geometry)
    for got, want, size in zip(passes(*problem), exact_passes(*problem), sizes, strict=True):
        is_finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
        np.testing.assert_array_less(
            abs(got[is_finite] - want[is_finite]), rtol * size[is_finite] + 1e-300
        )


def causal_mask(taps, sees_centre):
    return np.float32(np.arange(taps**2) < taps**2 // 2 + sees_centre).reshape(taps, taps)


@tiled
def test_ordinary_data_stays_with_winograd(problem):
    """Activations after a ReLU, and gradients after it and a 2x2 max pool."""
    x, weight, dout = operands(*problem)
    dout *= normal(*dout.shape, seed=3) > 1.15
    with (
        spying(winograd.Winograd, "convolve") as sweeps,
        spying(winograd.WinogradCorrelator, "correlate") as correlations,
        spying(direct.Direct, "convolve") as repairs,
        spying(direct.DirectCorrelator, "correlate") as restarts,
    ):
        passes(np.maximum(x, 0), weight, dout, *problem[2:])
    assert [spy.call_count for spy in (sweeps, correlations, repairs, restarts)] == [2, 1, 0, 0]


def test_a_partial_convolution_finds_its_holes():
    mask = np.ones((2, 64, 32, 32), "float32")
    mask[:, :, 9:22, 9:22] = 0
    seen = F.conv2d(paddle.to_tensor(mask), paddle.ones([64, 64, 3, 3]), padding=1).numpy()
    holes = np.zeros(seen.shape, bool)
    holes[:, :, 10:21, 10:21] = True
    np.testing.assert_array_equal(seen == 0, holes)


@tiled
def test_windows_of_zeros_give_zero(problem):
    x, weight, dout = operands(*problem)
    x *= normal(len(x), 1, *x.shape[2:], seed=3) > 1.7
    x[0] *= 1e-25
    dout *= normal(len(x), 1, *dout.shape[2:], seed=4) > 1.7
    assert_within_own_terms(x, weight, dout, *problem[2:])


def test_windows_of_padding_give_zero():
    problem = (3, 40, 18, 18), (48, 40, 3, 3), (1, 1), (3, 4, 5, 3)
    assert_within_own_terms(*operands(*problem), *problem[2:])


@tiled
@pytest.mark.parametrize("place", [(0, 0), (5, 6)])
def test_the_gradient_of_one_output_reaches_only_what_it_read(problem, place):
    x, weight, dout = operands(*problem)
    one = np.zeros_like(dout)
    one[1, 2, *place] = 1
    assert_within_own_terms(np.maximum(x, 0), weight, one, *problem[2:])


def test_taps_that_pair_only_zeros_with_gradients_get_zero():
    x, weight, dout = operands(*TILED["3x3"])
    x[:, :, 10:], dout[:, :, :10] = 0, 0
    assert_within_own_terms(x, weight, dout, *TILED["3x3"][2:])


@wild
def test_a_wild_pixel_spoils_only_its_own_windows(problem, value):
    x, weight, dout = operands(*problem)
    x[0, :, 13, 13] = x[1, -1, 6, 9] = x[2, 0, 0, -1] = value
    assert_within_own_terms(x, weight, np.maximum(dout, 0), *problem[2:])


@wild
def test_a_wild_gradient_spoils_only_its_own_windows(problem, value):
    x, weight, dout = operands(*problem)
    dout[1, -1, 6, 5] = value
    assert_within_own_terms(np.maximum(x, 0), weight, dout, *problem[2:])


def test_a_region_without_data_that_the_loss_ignores_leaves_the_weight_gradient_alone():
    x, weight, dout = operands(*TILED["3x3"])
    x[:, :, 6:15, 6:15], dout[:, :, 5:16, 5:16] = -1e9, 0
    assert_within_own_terms(x, weight, dout, *TILED["3x3"][2:])


def test_a_pixel_near_the_largest_float_does_not_overflow():
    x, weight, dout = operands(*TILED["3x3"])
    x[0, 0, 4:12, 4:12] = 3e38
    assert_within_own_terms(x, weight / 1000, dout / 1000, *TILED["3x3"][2:])


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 3), st.sampled_from([3, 17, 70]), *[st.integers(5, 14)] * 2),
    filters=st.sampled_from([5, 33, 70]),
    taps=pairs(2, 5),
    stride=st.just((1, 1)) | pairs(1, 3),
    padding=paddings(4),
    value=st.sampled_from([0, *WILD]),
    parts=st.integers(1, 5),
    most_kept=st.sampled_from([0, 10**7]),
)
def test_any_tiling(shape, filters, taps, stride, padding, value, parts, most_kept):
    x, weight, dout = operands(shape, (filters, shape[1], *taps), stride, padding)
    x *= normal(len(x), 1, *x.shape[2:], seed=3) > 0.5
    dout *= normal(len(x), 1, *dout.shape[2:], seed=4) > 0.5
    x[-1, -1, 3, -2] = dout[0, 0, -1, 0] = value
    with (
        divided(parts, band_pixels=10),
        only(winograd.winograd_cost),
        mock.patch.multiple(winograd, MOST_KEPT=most_kept, _MOST_PIECES=99),
    ):
        assert_within_own_terms(x, weight, dout, stride, padding, rtol=1e-4)


def test_bits_depend_on_neither_threads_nor_other_images():
    x, weight, _ = operands(*TILED["3x3"])
    x[0, :, 5:11, 3:9], x[1, :, 7, 7] = 0, 1e9
    want = kernels.conv2d(x, weight, None, **SAME)
    x[2] = np.nan
    for parts in 1, 3, 5:
        with divided(parts):
            np.testing.assert_array_equal(kernels.conv2d(x, weight, None, **SAME)[:2], want[:2])


def test_repaired_outputs_go_through_the_epilogue_once():
    x, weight, _ = operands(*TILED["3x3"])
    x[0, :, 5:11, 3:9], x[1, :, 7, 7] = 0, 1e9
    bias, plain = normal(len(weight)), kernels.conv2d(x, weight, None, **SAME)
    total = layout.copy(normal(*plain.shape), order=layout.CHANNELS_LAST)
    want = total + np.maximum(plain + bias[:, None, None], 0)
    got = kernels.conv2d(x, weight, bias, relu=True, accumulate=total, **SAME)
    np.testing.assert_array_equal(got, want)
    twos = np.full_like(bias, 2)
    norm = bias, 2 * twos, 4 * twos, None
    got = kernels.fused_conv2d(x, weight, None, *norm, epsilon=0, relu=False, **SAME)
    np.testing.assert_array_equal(got, 4 * (plain - bias[:, None, None]))


@pytest.mark.parametrize("channels", [1, 2])
def test_planar_outputs_go_through_the_epilogue(channels):
    x, weight, _ = operands((2, 2, 3, 300), (channels, 2, 3, 3), (1, 1), (1, 1, 1, 1))
    bias, twos = normal(channels), np.full(channels, 2, "float32")
    with divided(2), only(planar.planar_cost):
        plain = kernels.conv2d(x, weight, None, **SAME)
        total = layout.copy(normal(*plain.shape), order=layout.CHANNELS_LAST)
        want = total + np.maximum(plain + bias[:, None, None], 0)
        got = kernels.conv2d(x, weight, bias, relu=True, accumulate=total, **SAME)
        np.testing.assert_array_equal(got, want)
        norm = bias, 2 * twos, 4 * twos, None
        got = kernels.fused_conv2d(x, weight, None, *norm, epsilon=0, relu=False, **SAME)
    np.testing.assert_array_equal(got, 4 * (plain - bias[:, None, None]))


def test_a_wild_value_stays_in_its_windows_in_planes():
    x, weight, dout = operands((2, 2, 5, 70), (2, 1, 3, 3), (1, 1), (1, 1, 1, 1))
    x[0, 0, 2, -1] = x[1, 0, 0, 0] = np.inf
    with divided(2), only(planar.planar_cost):
        assert_within_own_terms(x, weight, dout, (1, 1), (1, 1, 1, 1))


def test_a_restarted_weight_gradient_accumulates_once():
    x, weight, dout = operands((2, 64, 8, 8), (64, 64, 3, 3), (1, 1), (1, 1, 1, 1))
    x[0, :, 0, 0] = 1e9
    total = layout.copy(weight, order=convolution.WEIGHT_ORDER)
    with only(winograd.winograd_cost), divided(1):
        plain = kernels.conv2d_weight_grad(x, dout, weight_shape=weight.shape, **SAME)
        got = kernels.conv2d_weight_grad(
            x, dout, weight_shape=weight.shape, accumulate=total, **SAME
        )
    np.testing.assert_array_equal(got, weight + plain)


@pytest.mark.parametrize("taps", [3, 5])
def test_a_pixelcnn_gives_future_pixels_no_gradient(taps):
    x = out = leaf(normal(2, 64, 16, 16))
    for layer in range(3):
        weight = normal(64, 64, taps, taps, seed=layer) * causal_mask(taps, layer > 0)
        out = F.conv2d(out, paddle.to_tensor(weight), padding=taps // 2)
    out.flatten(2)[..., : 7 * 16 + 7].sum().backward()
    reached = x.grad.flatten(2).numpy().any((0, 1))
    assert np.flatnonzero(reached).max() == 7 * 16 + 5


@pytest.mark.parametrize("value", [3, 1e30, np.nan])
@pytest.mark.parametrize(("channels", "groups"), [(64, 1), (64, 2), (64, 64), (3, 1)])
def test_what_lies_under_a_zero_tap_changes_no_bit(value, channels, groups):
    x, weight, dout = operands(
        (2, channels, 16, 16), (64, channels // groups, 3, 3), (1, 1), (1,) * 4
    )
    weight *= causal_mask(3, sees_centre=False)
    before = passes(x, weight, dout, (1, 1), (1,) * 4)
    x[:, :, 7, 6] = dout[:, :, 7, 6] = value
    after = passes(x, weight, dout, (1, 1), (1,) * 4)
    for i, pixels in enumerate([slice(7 * 16 + 7), slice(7 * 16 + 6, None)]):
        old, new = (each[i].reshape(2, -1, 256)[..., pixels] for each in (before, after))
        assert old.tobytes() == new.tobytes()


@settings(max_examples=60)
@given(
    grouping=st.sampled_from(
        [(1, 2, 2), (1, 3, 20), (1, 33, 20), (2, 17, 17), (19, 1, 1), (6, 2, 3)]
    ),
    taps=pairs(1, 5),
    stride=pairs(1, 3),
    padding=paddings(3),
    kept=st.integers(0, 2**25 - 1),
    algorithm=st.sampled_from(
        [None, winograd.winograd_cost, col2im.col2im_cost, planar.planar_cost, trimmed.trimmed_cost]
    ),
)
def test_any_taps_may_be_zero(grouping, taps, stride, padding, kept, algorithm):
    groups, channels, filters = grouping
    shapes = (2, groups * channels, 9, 11), (groups * filters, channels, *taps)
    x, weight, dout = operands(*shapes, stride, padding)
    weight *= (kept >> np.arange(weight[0, 0].size) & 1).reshape(taps)
    with divided(2), only(algorithm):
        assert_within_own_terms(x, weight, dout, stride, padding)


def test_a_tap_counts_if_its_last_weight_alone_is_not_zero():
    x, weight, dout = operands(*TILED["3x3"])
    weight[:, :, 2, 1] = 0
    weight[-1, -1, 2, 1] = 1
    assert_within_own_terms(x, weight, dout, *TILED["3x3"][2:])


def test_a_cached_weight_may_be_masked_and_unmasked_between_calls():
    x, values = normal(1, 96, 14, 14), normal(96, 96, 3, 3)
    x[:, :, :7] = 0
    weight = paddle.to_tensor(values)
    for mask in 1, causal_mask(3, True), causal_mask(3, False), 0, 1:
        weight.set_value(values * mask)
        want = ref.conv2d(x.astype(float), values * mask, **SAME)
        for _ in range(2):
            got = F.conv2d(paddle.to_tensor(x), weight, padding=1).numpy()
            np.testing.assert_array_equal(got == 0, want == 0)
            np.testing.assert_allclose(got, want, atol=1e-3)


@pytest.mark.parametrize("value", [1e30, np.inf])
@pytest.mark.parametrize(
    ("groups", "channels", "filters"), [(1, 3, 6), (2, 5, 9), (3, 2, 2), (5, 1, 2)]
)
def test_a_wild_value_stays_in_its_windows_and_group_in_small_convolutions(
    device, value, groups, channels, filters
):
    geometry = (2, 1), (1, 1, 1, 1)
    x, weight, dout = operands(
        (2, groups * channels, 7, 7), (groups * filters, channels, 3, 3), *geometry
    )
    x[0, -1, 0, -1] = x[1, channels - 1, -1, 0] = dout[1, -1, 1, 3] = value
    assert_within_own_terms(x, weight, dout, *geometry)
