"""Convolution in bfloat16, against float64 on operands that were rounded beforehand."""

import contextlib
import math
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import references as ref
from support.helpers import normal
from support.shapes import divided, only, paddings, pairs, spying

from kernels_cpu import convolution, kernels, layout, plans
from kernels_cpu.convolution import pointwise, trimmed, volumes

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("bfloat16_products")]

HALF = {"precision": "bfloat16"}
SAME = {"stride": (1, 1), "padding": (1, 1, 1, 1), "dilation": (1, 1)}


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("float32")


@contextlib.contextmanager
def always_rounding(algorithm=None, parts=1, band_pixels=256):
    def cost(job, correlates=False):
        return 1 if job.is_paired else math.inf

    def if_paired(job, correlates=False):
        return algorithm(job, correlates) * 1e-30 if job.is_paired else math.inf

    costs = {"direct_cost": cost, "depthwise_cost": lambda job: math.inf}
    costs |= {algorithm.__name__: if_paired} if algorithm else {}
    with only(None), mock.patch.multiple(convolution, **costs), divided(parts, band_pixels):
        yield


def operands(x_shape, weight_shape, **geometry):
    out_shape = convolution.output_shape(x_shape, weight_shape, **geometry)
    return normal(*x_shape), normal(*weight_shape, seed=1), normal(*out_shape, seed=2)


def passes(x, weight, dout, **how):
    name = f"conv{x.ndim - 2}d"
    return (
        getattr(kernels, name)(x, weight, None, **how),
        getattr(kernels, f"{name}_input_grad")(dout, weight, None, x_shape=x.shape, **how),
        getattr(kernels, f"{name}_weight_grad")(x, dout, weight_shape=weight.shape, **how),
    )


def exact_passes(*arrays, stride, padding, dilation):
    x, weight, dout = (each.astype(float) for each in arrays)
    grads = ref.conv2d_grads(x, weight, dout, stride, padding, dilation)
    return ref.conv2d(x, weight, None, stride, padding, dilation), *grads


def check(x_shape, weight_shape, **geometry):
    """The error allowed is a thousandth of bfloat16's own."""
    arrays = operands(x_shape, weight_shape, **geometry)
    wanted = exact_passes(*map(rounded, arrays), **geometry)
    sizes = exact_passes(*map(abs, arrays), **geometry)
    for got, want, size in zip(passes(*arrays, **geometry, **HALF), wanted, sizes, strict=True):
        assert got.dtype == np.float32
        np.testing.assert_array_less(abs(got - want), 2e-6 * size + 1e-300)


counts = st.integers(1, 5) | st.sampled_from([16, 17, 33, 34, 70])


@settings(max_examples=150)
@given(
    images=st.integers(1, 4),
    grouping=st.tuples(st.integers(1, 3), counts, counts),
    size=pairs(1, 12),
    taps=pairs(1, 3),
    stride=pairs(1, 3),
    padding=st.just((0,) * 4) | paddings(3),
    dilation=pairs(1, 2),
    algorithm=st.sampled_from([None, trimmed.trimmed_cost]),
    parts=st.integers(1, 3),
    band_pixels=st.sampled_from([1, 10, 256]),
)
@example(2, (1, 256, 128), (5, 5), (3, 3), (1, 1), (1,) * 4, (1, 1), None, 2, 256)  # stretches
@example(3, (1, 3, 5), (30, 41), (3, 3), (1, 1), (1,) * 4, (1, 1), None, 1, 900)  # long sums
@example(1, (1, 4, 5), (2, 61), (1, 1), (1, 2), (0,) * 4, (1, 1), None, 2, 4)  # rows in pieces
def test_shapes(
    images, grouping, size, taps, stride, padding, dilation, algorithm, parts, band_pixels
):
    groups, channels, filters = grouping
    least = [(taps[i] - 1) * dilation[i] + 1 - sum(padding[2 * i :][:2]) for i in range(2)]
    shapes = (
        (images, groups * channels, *map(max, size, least)),
        (groups * filters, channels, *taps),
    )
    with always_rounding(algorithm, parts, band_pixels):
        check(*shapes, stride=stride, padding=padding, dilation=dilation)


@pytest.mark.parametrize("by_slices", [False, True])
@pytest.mark.parametrize(("samples", "height"), [(2, 5), (1, 6), (3, 5)])
def test_volumes(samples, height, by_slices):
    geometry = {"stride": (2, 1, 1), "padding": (1,) * 6, "dilation": (1, 1, 1)}
    x, weight = normal(samples, 5, 5, height, 4), normal(6, 5, 3, 3, 3, seed=1)
    arrays = x, weight, normal(samples, 6, 3, height, 4, seed=2)
    wanted = passes(*map(rounded, arrays), **geometry)
    with (
        always_rounding(),
        mock.patch.object(volumes, "goes_slicewise", lambda *_, **__: by_slices),
    ):
        for got, want in zip(passes(*arrays, **geometry, **HALF), wanted, strict=True):
            np.testing.assert_allclose(got, want, atol=2e-5 * abs(want).max())


@pytest.mark.parametrize(("images", "height"), [(2, 5), (1, 6), (3, 5)])
def test_a_nan_reaches_only_the_sums_that_hold_it(images, height):
    x, weight, dout = operands((images, 6, height, 4), (6, 3, 3, 3), **SAME)
    x[-1, 3, -1, 0] = x[0, 0, 0, -1] = np.nan
    wanted = exact_passes(x, weight, dout, **SAME)
    with always_rounding():
        for got, want in zip(passes(x, weight, dout, **SAME, **HALF), wanted, strict=True):
            np.testing.assert_array_equal(np.isnan(got), np.isnan(want))


def test_epilogues_are_not_rounded():
    x, weight, dout = operands((2, 7, 6, 5), (9, 7, 3, 3), **SAME)
    bias, vectors = normal(9, seed=3), [abs(normal(9, seed=seed)) for seed in range(4, 8)]
    fused, how = {"epsilon": 1e-5, **SAME}, SAME | HALF
    with always_rounding():
        out, dx, dw = passes(x, weight, dout, **how)
        got = kernels.conv2d(x, weight, bias, relu=True, accumulate=out.copy("K"), **how)
        np.testing.assert_array_equal(got, out + np.maximum(out + bias[:, None, None], 0))
        got = kernels.conv2d_weight_grad(
            x, dout, weight_shape=weight.shape, accumulate=dw.copy("K"), **how
        )
        np.testing.assert_array_equal(got, 2 * dw)
        mask = layout.copy(x, order=layout.CHANNELS_LAST)
        got = kernels.merged_conv2d(
            *(mask, dout, weight, *[None] * 5),
            **{"merge": "relu_grad", "x_shape": x.shape, "into": mask, **fused, **HALF},
        )
        np.testing.assert_array_equal(got, np.where(x > 0, dx, 0))
        got = kernels.fused_conv2d(x, weight, bias, *vectors, relu=True, **fused, **HALF)
    want = kernels.fused_conv2d(rounded(x), rounded(weight), bias, *vectors, relu=True, **fused)
    np.testing.assert_allclose(got, want, atol=2e-5 * want.max())


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "plain_products"),
    [(129, 1, 1, 3), (700, 1, 2, 3), (34, 2, 2, 2), (33, 2, 2, 2)],
)
def test_the_direct_algorithm_stands_in_for_a_plain_product(channels, taps, stride, plain_products):
    geometry = {"stride": (stride, stride), "padding": (0,) * 4, "dilation": (1, 1)}
    shapes = (2, channels, 9 * stride, 8 * stride), (130, channels, taps, taps)
    with spying(pointwise.gemm, "product_into") as products:
        check(*shapes, **geometry)
    assert products.call_count == plain_products
    x, weight, dout = operands(*shapes, **geometry)
    how = {"cache": {}, **geometry, **HALF}
    out, dx, _ = passes(x, weight, dout, **geometry, **HALF)
    np.testing.assert_array_equal(kernels.conv2d(x, weight, None, **how), out)
    got = kernels.conv2d_input_grad(dout, weight, None, x_shape=x.shape, **how)
    np.testing.assert_array_equal(got, dx)


def test_one_cache_serves_both_precisions():
    x, weight, _ = operands((1, 32, 9, 9), (32, 32, 1, 1), **SAME)
    cache = {}
    for how in SAME, SAME | HALF, SAME, SAME | HALF:
        got = kernels.conv2d(x, weight, None, cache=cache, **how)
        np.testing.assert_array_equal(got, kernels.conv2d(x, weight, None, **how))
    assert {panels.dtype.name for panels in cache.values()} == {"float32", "uint32"}


@pytest.mark.skipif(not plans.can_plan(kernels.conv2d), reason="bounds are checked")
def test_plans_give_the_same_bits():
    arrays = operands((2, 6, 7, 7), (10, 6, 3, 3), **SAME)
    with always_rounding(parts=2):
        like = passes(*arrays, **SAME, **HALF)
        plan = plans.plan_of(plans.plannable(passes), arrays, SAME | HALF, like)
        others = [-2.5 * each for each in arrays]
        for got, want in zip(plan.run(others), passes(*others, **SAME, **HALF), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("channels", "weight_shape", "dtype", "precision", "rounds"),
    [
        (256, (256, 256, 1, 1), "float32", "bfloat16", True),
        (256, (256, 256, 1, 1), "float32", "float16", False),
        (64, (64, 1, 3, 3), "float32", "bfloat16", False),
        (64, (64, 64, 1, 1), "float64", "bfloat16", False),
    ],
)
def test_it_rounds_only_where_that_pays(channels, weight_shape, dtype, precision, rounds):
    geometry = SAME | {"padding": (0,) * 4}
    arrays = [x.astype(dtype) for x in operands((2, channels, 14, 14), weight_shape, **geometry)]
    results = passes(*arrays, **geometry, precision=precision), passes(*arrays, **geometry)
    assert [not np.array_equal(*two) for two in zip(*results, strict=True)] == [rounds] * 3
