"""Half tensors on a GPU: their casts and moves are exact, and need no help from the host."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import imperative as paddle
from imperative.core import devices

HALVES = [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
each_half = pytest.mark.parametrize("half", HALVES, ids=str)


@pytest.fixture
def transfers(gpu, monkeypatch):
    """The size of each copy between the host and the GPU, but for those of the error record."""
    device, sizes = devices.current(), []
    record, upload, download = device.record.address, device.upload, device.download

    def note(host, address):
        sizes.extend([host.size] * (address != record))

    monkeypatch.setattr(device, "upload", lambda at, host: note(host, at) or upload(at, host))
    monkeypatch.setattr(device, "download", lambda host, at: note(host, at) or download(host, at))
    return sizes


def every_value(half):
    return np.arange(2**16, dtype=np.uint16).view(half)


def assert_same_numbers(got, want):
    """Bit for bit, but that any NaN will do for another."""
    assert got.dtype == want.dtype
    with np.errstate(invalid="ignore"):
        is_nan = want != want
        np.testing.assert_array_equal(got != got, is_nan)
    words = f"u{want.dtype.itemsize}"
    np.testing.assert_array_equal(got.view(words)[~is_nan], want.view(words)[~is_nan])


def around_ties(half, dtype):
    """Numbers of `dtype` at and next to the ties of `half`, and the half that each rounds to."""
    below = np.arange(np.array(np.inf, half).view(np.uint16), dtype=np.uint16)
    low, high = (words.view(half).astype(np.float64) for words in (below, below + 1))
    high[-1] = 2 * low[-1] - low[-2]  # where the next would be, but for overflow
    if dtype.kind == "i":
        kept = (high - low >= 4) & (high <= 2.0 ** (8 * dtype.itemsize - 1))
        below, low, high = below[kept], low[kept], high[kept]
    ties = ((low + high) / 2).astype(dtype)
    if dtype.kind == "i":
        less, more = ties - 1, ties + 1
    else:
        less, more = np.nextafter(ties, dtype.type(0)), np.nextafter(ties, dtype.type(np.inf))
    x = np.concatenate([less, ties, more])
    want = np.concatenate([below, below + below % 2, below + 1])
    return np.concatenate([x, -x]), np.concatenate([want, want | 0x8000]).view(half)


def cast_on_gpu(x, dtype, transfers):
    tensor = paddle.to_tensor(x)
    transfers.clear()
    result = tensor.astype(dtype)
    assert transfers == []
    return result.numpy()


@each_half
def test_widening_is_exact(half, transfers):
    x = every_value(half)
    with np.errstate(invalid="ignore"):
        assert_same_numbers(cast_on_gpu(x, "float32", transfers), x.astype("float32"))


@each_half
@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(n, marks=pytest.mark.exhaustive) for n in ("float64", "int64"))],
)
def test_narrowing_rounds_once_to_nearest_even(half, dtype, transfers):
    x, want = around_ties(half, np.dtype(dtype))
    assert_same_numbers(cast_on_gpu(x, half, transfers), want)
    if dtype == "int64":
        extremes = np.array([0, -(2**63), 2**63 - 1])
    else:
        tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        all_ones = np.array(-1, f"i{x.itemsize}").view(dtype)  # a NaN that a carry would spoil
        extremes = np.array([0, -0.0, np.inf, -np.inf, np.nan, all_ones, -tiny, huge], dtype)
    with np.errstate(all="ignore"):
        assert_same_numbers(cast_on_gpu(extremes, half, transfers), extremes.astype(half))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float16", "bfloat16"),
        ("bfloat16", "bool"),
        ("float16", "uint8"),
        ("int16", "bfloat16"),
    ],
)
def test_other_casts_are_numpys(source, target, transfers):
    x = every_value(source)
    with np.errstate(all="ignore"):
        x = x[np.isfinite(x)] if target == "uint8" else x
        assert_same_numbers(cast_on_gpu(x, target, transfers), x.astype(target))


def moves(x, rows):
    """`x` is [32, 32], and `rows` has three different indices."""
    made = paddle.full([3, 32], 1 + 2**-8 + 2**-11 + 2**-40, x.dtype)
    changed = x.clone()
    changed[rows] = x[:3]
    changed[5, ::2] = x[7, 1::2]
    return [
        *paddle.split(paddle.concat([x.T, made, paddle.ones_like(made)]), 2),
        *(x[rows], changed, x[::-3, 4:].clone(), x.view("uint8"), x.view("int16").view(x.dtype)),
    ]


@each_half
def test_moves_keep_every_bit(half, transfers):
    x, rows = every_value(half)[63::64].reshape(32, 32), np.array([31, 0, 15])
    with devices.on("cpu"):
        wanted = moves(paddle.to_tensor(x), paddle.to_tensor(rows))
    inputs = paddle.to_tensor(x), paddle.to_tensor(rows)
    for _ in range(3):  # the later ones by plans
        transfers.clear()
        results = moves(*inputs)
        assert transfers == []
        for got, want in zip(results, wanted, strict=True):
            assert got.place.is_gpu_place()
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert got.numpy().tobytes() == want.numpy().tobytes()


@each_half
def test_the_cuda_array_interface(half, transfers):
    values = every_value(half)[63::64].reshape(32, 32)
    x = paddle.to_tensor(values).T
    transfers.clear()
    y = paddle.to_tensor(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    assert (transfers, y.dtype) == ([], half)
    assert y.numpy().tobytes() == values.T.tobytes()
