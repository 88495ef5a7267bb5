"""The three passes of a 3-D convolution, by each algorithm, on generated shapes."""

import contextlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.helpers import leaf, normal
from support.shapes import divided, only, spying

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu.convolution import direct, volumes, winograd
from kernels_cpu.runtime.simd import LANES

ONES, SAME = (1, 1, 1), (1,) * 6
TILED = (2, 24, 9, 12, 11), (16, 24, 3, 3, 3)  # Winograd is chosen in every pass
channel_counts = st.sampled_from([1, 3, LANES, LANES + 3, 2 * LANES + 1])


def several(count, low, high):
    return st.tuples(*[st.integers(low, high)] * count)


def exact_passes(x, weight, dout, stride, padding, dilation):
    """Tap by tap, in float64."""
    groups, sides = x.shape[1] // weight.shape[1], np.reshape(padding, (3, 2))
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *sides])
    source, grads = (a.reshape(len(a), groups, -1, *a.shape[2:]) for a in (padded, dout))
    filters = weight.astype(float).reshape(groups, -1, *weight.shape[1:])
    out, dx, dweight = np.zeros(grads.shape), np.zeros(source.shape), np.zeros(filters.shape)
    for tap in np.ndindex(weight.shape[2:]):
        axes = zip(tap, dilation, stride, dout.shape[2:], strict=True)
        read = ..., *[slice(i * gap, i * gap + n * step, step) for i, gap, step, n in axes]
        out += np.einsum("ngcdhw,gfc->ngfdhw", source[read], filters[..., *tap])
        dx[read] += np.einsum("ngfdhw,gfc->ngcdhw", grads, filters[..., *tap])
        dweight[..., *tap] = np.einsum("ngcdhw,ngfdhw->gfc", source[read], grads)
    inside = [slice(side, side + n) for side, n in zip(sides[:, 0], x.shape[2:], strict=True)]
    return (
        out.reshape(dout.shape),
        dx.reshape(padded.shape)[..., *inside],
        dweight.reshape(weight.shape),
    )


def check(x, weight, stride=ONES, padding=SAME, dilation=ONES, mask=lambda shape: 1):
    """Each result errs by a small part of the sum of its own terms' sizes, which may be 0."""
    tensors, geometry = (leaf(x), leaf(weight)), (stride, padding, dilation)
    out = F.conv3d(*tensors, None, *geometry, x.shape[1] // weight.shape[1])
    dout = np.float32(normal(*out.shape, seed=2) * mask(out.shape))
    results = out, *paddle.grad(out, tensors, paddle.to_tensor(dout))
    with np.errstate(invalid="ignore"):
        wanted = exact_passes(x, weight, dout, *geometry)
        sizes = exact_passes(abs(x), np.ones_like(weight), abs(dout), *geometry)
    for result, want, size in zip(results, wanted, sizes, strict=True):
        got, is_finite = result.numpy(), np.isfinite(want)
        np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
        error = abs(got[is_finite] - want[is_finite])
        np.testing.assert_array_less(error, 2e-4 * size[is_finite] + 1e-300)


def operands(x_shape, weight_shape):
    return normal(*x_shape), normal(*weight_shape, seed=1)


@contextlib.contextmanager
def going(slicewise):
    with mock.patch.object(volumes, "goes_slicewise", lambda *_, **__: slicewise):
        yield


@st.composite
def problems(draw):
    groups, channels, filters = draw(st.tuples(st.integers(1, 2), channel_counts, channel_counts))
    taps, padding = draw(several(3, 1, 3)), draw(st.just((0,) * 6) | several(6, 0, 3))
    stride, dilation = draw(several(3, 1, 3)), draw(several(3, 1, 2))
    least = [(taps[i] - 1) * dilation[i] + 1 - sum(padding[2 * i :][:2]) for i in range(3)]
    x = draw(st.integers(1, 2)), groups * channels, *map(max, draw(several(3, 1, 6)), least)
    return *operands(x, (groups * filters, channels, *taps)), stride, padding, dilation


@settings(max_examples=60)
@given(problem=problems(), parts=st.integers(1, 3), band_pixels=st.sampled_from([1, 10, 256]))
def test_direct(problem, parts, band_pixels):
    with divided(parts, band_pixels), only(None), going(slicewise=False):
        check(*problem)


@settings(max_examples=30)
@given(problem=problems())
def test_slicewise(problem):
    with going(slicewise=True):
        check(*problem)


@settings(max_examples=40)
@given(
    x=st.tuples(st.integers(1, 2), channel_counts, st.integers(4, 15), *[st.integers(4, 9)] * 2),
    filters=channel_counts,
    taps=st.tuples(st.integers(1, 4), st.integers(2, 4), st.integers(2, 4)),
    stride=st.just(ONES) | several(3, 1, 3),
    padding=several(6, 0, 2),
    parts=st.integers(1, 3),
    most_kept=st.sampled_from([0, 10**7]),
)
@example((1, 2 * 64 + 3, 4, 4, 4), 5, (3, 3, 3), ONES, SAME, 2, 0)
@example((1, 3, 80, 4, 5), 3, (3, 3, 3), ONES, SAME, 1, 10**7)
def test_winograd(x, filters, taps, stride, padding, parts, most_kept):
    with (
        divided(parts),
        only(winograd.winograd_cost),
        going(slicewise=False),
        mock.patch.multiple(winograd, MOST_KEPT=most_kept, _MOST_PIECES=99),
        spying(winograd.Winograd, "convolve") as sweeps,
        spying(winograd.WinogradCorrelator, "correlate") as correlations,
    ):
        check(*operands(x, (filters, x[1], *taps)), stride, padding)
    assert (sweeps.call_count, correlations.call_count) == (1 + (stride[0] == 1), 1)


def test_ordinary_volumes_stay_with_winograd():
    x, weight = operands(*TILED)
    with (
        spying(winograd.Winograd, "convolve") as sweeps,
        spying(winograd.WinogradCorrelator, "correlate") as correlations,
        spying(direct.Direct, "convolve") as repairs,
        spying(direct.DirectCorrelator, "correlate") as restarts,
    ):
        check(np.maximum(x, 0), weight)
    assert [spy.call_count for spy in (sweeps, correlations, repairs, restarts)] == [2, 1, 0, 0]


def test_windows_of_zeros_give_zero():
    def sparse(shape):
        return normal(shape[0], 1, *shape[2:], seed=3) > 2

    x, weight = operands(*TILED)
    check(x * sparse(x.shape), weight, mask=sparse)


def test_depth_taps_that_pair_only_zeros_with_gradients_get_zero():
    x, weight = operands(*TILED)
    x[:, :, 4:] = 0
    check(x, weight, mask=lambda shape: np.arange(shape[2])[:, None, None] >= 4)


@pytest.mark.parametrize("value", [-1e9, np.nan])
def test_a_wild_voxel_spoils_only_its_own_windows(value):
    x, weight = operands(*TILED)
    x[0, :, 4, 7, 7] = x[1, -1, -1, 6, 3] = value
    check(x, weight)
