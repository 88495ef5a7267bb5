"""Half tensors on a GPU: they are rounded as NumPy rounds them, and never leave the device."""

import functools
import operator
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.helpers import normal

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
from imperative import nn
from imperative.core import devices
from imperative.core.trees import leaves
from kernels_cuda import layout, strided
from kernels_cuda.emulator.device import Emulator
from kernels_cuda.recorder import Graph
from kernels_cuda.runtime.compilation import OLDEST, assemble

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


@pytest.mark.exhaustive
@pytest.mark.parametrize(("source", "target"), [HALVES, HALVES[::-1]], ids=str)
def test_the_oldest_card_can_convert_them(source, target):
    variant = strided._mapping(layout._same, 1).variant((target, source, source, source))
    assert assemble(variant.lower(), OLDEST).image.startswith(b"\x7fELF")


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
@pytest.mark.parametrize("way", ["interface", "dlpack"])
def test_other_libraries_get_and_give_them_on_the_device(half, way, transfers):
    values = every_value(half)[63::64].reshape(32, 32)
    x = paddle.to_tensor(values).T
    transfers.clear()
    if way == "dlpack":
        y = paddle.from_dlpack(paddle.utils.dlpack.to_dlpack(x))
    else:
        y = paddle.to_tensor(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    assert (transfers, y.dtype, y.place.is_gpu_place()) == ([], half, True)
    assert y.numpy().tobytes() == values.T.tobytes()


def chain(x, y):
    """NumPy rounds after each step, and so must a formula."""
    return ((x * y + x) / y).astype("float32") * x.astype("float32"), x - y


@each_half
@pytest.mark.parametrize(
    "function", [operator.truediv, pytest.param(chain, marks=pytest.mark.exhaustive)]
)
def test_an_elementwise_op_or_a_formula_is_one_launch(half, function, emulator, monkeypatch):
    arrays = every_value(half)[::3], np.random.default_rng(0).permutation(every_value(half)[::3])
    tensors, launches, launch = list(map(paddle.to_tensor, arrays)), [], Emulator.launch
    monkeypatch.setattr(Emulator, "launch", lambda *args: launches.append(launch(*args)))
    call = paddle.fuse(chain) if function is chain else function
    for _ in range(3):  # the later ones by plans
        launches.clear()
        results = call(*tensors)
    assert len(launches) == 1
    with np.errstate(all="ignore"):
        for got, want in zip(leaves(results), leaves(function(*arrays)), strict=True):
            assert_same_numbers(got.numpy(), want)


def train_in_float16(compiled, transfers):
    """The first scale overflows. Gives the weights, the scale, and the last step's transfers."""
    paddle.seed(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    model, optimizer = paddle.amp.decorate(model, optimizer, level="O2", dtype="float16")
    scaler = paddle.amp.GradScaler(init_loss_scaling=2.0**20, decr_ratio=2.0**-10)

    def step(x, labels):
        with paddle.amp.auto_cast(level="O2", dtype="float16"):
            loss = nn.functional.cross_entropy(model(x), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    step, batch = compiled(step), (paddle.to_tensor(normal(6, 4)), paddle.arange(6) % 3)
    for _ in range(6):
        transfers.clear()
        step(*batch)
    last = list(transfers)
    return [x.numpy() for x in model.parameters()], scaler.state_dict()["scale"].item(), last


@pytest.mark.exhaustive_if_emulated
def test_a_compiled_step_with_a_scaler_is_one_graph(transfers, monkeypatch):
    if "float16" not in devices.kernels_on(devices.current()).precisions():
        pytest.skip("amp keeps float32 on this card")
    runs, run = [], Graph.run
    monkeypatch.setattr(Graph, "run", lambda graph, x: runs.append(graph) or run(graph, x))
    wanted, _, eager_transfers = train_in_float16(lambda step: step, transfers)
    compiled = functools.partial(paddle.jit.to_static, full_graph=True)
    weights, scale, compiled_transfers = train_in_float16(compiled, transfers)
    assert (scale, eager_transfers, compiled_transfers) == (2.0**10, [], [])
    assert len(runs) >= 2 and {(graph, graph.python_calls) for graph in runs} == {(runs[0], 0)}
    for got, want in zip(weights, wanted, strict=True):
        assert got.dtype == np.float16
        assert_same_numbers(got, want)
