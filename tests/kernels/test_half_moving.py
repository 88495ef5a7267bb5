"""Converting and moving half precision, bit for bit as NumPy and ml_dtypes do."""

import numpy as np
import pytest
from numba import config

from imperative.core.dtypes import FLOAT32, named
from kernels_cpu import kernels
from kernels_cpu.plans import plan_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of overflow and NaN


@pytest.fixture(params=["float16", "bfloat16"])
def every(request):
    """All 65,536 values of a dtype."""
    return np.arange(2**16, dtype=np.uint16).view(named(request.param))


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), want.view(f"u{got.itemsize}"))


def neighbours(every):
    """The finite values from 0 up, and the next of each, in float64."""
    values = every[: 2**15].astype(np.float64)
    values = values[np.isfinite(values)]
    return values[:-1], values[1:]


def test_widening_is_exact(every):
    for x in every, every[1:-2], np.random.default_rng(0).permutation(every):
        assert_same_bits(kernels.cast(x, dtype=FLOAT32), x.astype(FLOAT32))


def test_rounding_at_and_around_every_value_and_tie(every):
    low, high = neighbours(every)
    ties = np.append((low + high) / 2, high[-1] + (high[-1] - low[-1]) / 2).astype(FLOAT32)
    centres = np.concatenate([every.astype(FLOAT32), ties, -ties]).view(np.uint32)
    anywhere = np.random.default_rng(0).integers(0, 2**32, 100_003, np.uint32)
    x = np.concatenate([centres - 1, centres, centres + 1, anywhere]).view(FLOAT32)
    assert_same_bits(kernels.cast(x, dtype=every.dtype), x.astype(every.dtype))


def test_float64_and_integers_are_rounded_once(every):
    low, high = neighbours(every)
    ties = (low + high) / 2
    for x, want in (np.nextafter(ties, 0), low), (np.nextafter(ties, np.inf), high):
        for sign in 1, -1:
            assert np.array_equal(kernels.cast(sign * x, dtype=every.dtype), sign * want)
    special = np.array([np.nan, np.inf, -1e300, 1e-300, -0.0])
    assert_same_bits(kernels.cast(special, dtype=every.dtype), special.astype(every.dtype))
    rounded = kernels.cast(np.array(2**30 + 2**22 + 1), dtype=named("bfloat16"))
    assert float(rounded) == 2**30 + 2**23


VIEWS = {
    "transposed": lambda x: x.T,
    "channels last": lambda x: x.transpose(0, 2, 1),
    "sliced": lambda x: x[:, 1:, 1:-1],
    "pairs": lambda x: x.reshape(-1)[:184000].reshape(4, 230, 200)[:, ::-1, 2:],
    "odd pairs": lambda x: x.reshape(-1)[:184000].reshape(4, 230, 200)[:, :, 1:-1],
    "strided": lambda x: x[::-1, :, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("view", VIEWS)
def test_copies_and_casts_of_any_layout(every, view):
    x = VIEWS[view](np.resize(every, (21, 67, 131)))
    assert_same_bits(kernels.copy(x, order=(0, 1, 2)), x)
    assert_same_bits(kernels.cast(x, dtype=FLOAT32), x.astype(FLOAT32))


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [77, 78])
def test_gathering_and_scattering(every, width):
    table, index = np.resize(every, (900, width)), np.random.default_rng(0).permutation(900)
    assert_same_bits(kernels.take(table, index), table[index])
    assert_same_bits(kernels.put(np.zeros_like(table), table[index], index), table)
    ones = np.ones_like(table)
    assert np.array_equal(kernels.scatter_add(ones, index // 2, shape=(450, width)), 2 * ones[:450])


@pytest.mark.skipif(config.BOUNDSCHECK, reason="bounds checking turns plans off")
def test_a_cast_of_any_size_can_be_planned(every):
    x = every[15000:15021]
    plan = plan_of(kernels.cast, [x], {"dtype": FLOAT32}, want := x.astype(FLOAT32))
    assert_same_bits(plan.run([x]), want)
