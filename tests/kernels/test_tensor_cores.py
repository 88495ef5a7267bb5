"""Products on tensor cores, against float64 NumPy on operands that NumPy has rounded."""

import functools
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support.cuda import NO_CUDA

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
import kernels_cpu
from imperative.core import devices
from kernels_cuda import fragments, tensor_cores, tensor_gemm, tiled_gemm
from kernels_cuda.emulator.device import KernelError, bank_conflicts
from kernels_cuda.runtime import instructions
from kernels_cuda.runtime.capture import Capture
from kernels_cuda.runtime.kernel import kernel_with
from kernels_cuda.runtime.language import In, Out, cuda, helper, int32
from kernels_cuda.runtime.pointers import pointer_to, store_quad

exhaustive = pytest.mark.exhaustive_if_emulated


def rounded(x, precision):
    if precision == "tf32":
        return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32).astype(float)
    return x.astype(ml_dtypes.bfloat16 if precision == "bfloat16" else np.float16).astype(float)


def assert_near(got, want, tolerance=2e-6):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.fixture
def run(gpu, monkeypatch):
    """Calls a kernel on NumPy arrays. Any size gets tensor cores, and none has a bank conflict."""
    if gpu.capability < (8, 0):
        pytest.skip("this card has no tensor cores for bfloat16")
    monkeypatch.setattr(tensor_cores, "LEAST_WORK", 0)
    monkeypatch.setattr(tensor_cores, "LEAST_REUSE", 0)
    monkeypatch.setattr(gpu, "plans", {})

    def moved(x):
        if not isinstance(x, np.ndarray) or x.dtype != np.float32:
            return x
        order = np.argsort(np.negative(x.strides), kind="stable")
        return gpu.write(x.transpose(order)).transpose(tuple(np.argsort(order)))

    def call(name, *arrays, **settings):
        kernels = devices.kernels_on(gpu)
        settings = {name: moved(value) for name, value in settings.items()}
        out = getattr(kernels, name)(*map(moved, arrays), **settings)
        return [*map(kernels.to_host, out)] if type(out) is tuple else kernels.to_host(out)

    before = bank_conflicts()
    yield call
    assert bank_conflicts() == before


def use_side(monkeypatch, side):
    monkeypatch.setattr(tiled_gemm, "_side_for", lambda *_: side)


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@exhaustive
@pytest.mark.parametrize("precision", fragments.PACKED)
def test_packing_rounds_to_nearest_and_pads(run, gpu, precision):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2**32, (2, 50, 21), dtype=np.uint32)
    bits[0] &= 0xFFFFF000  # many ties
    x = bits.view(np.float32)
    x[np.isnan(x)] = np.inf
    x[1, 0, :6] = 65519.9, 65520, 2**-25, 1.5 * 2**-24, -0.0, np.nan
    got = gpu.read(tensor_cores.packed(gpu.write(x), precision, 52))
    got = got.view({"bfloat16": ml_dtypes.bfloat16, "float16": "f2", "tf32": "f4"}[precision])
    with np.errstate(all="ignore"):
        want = np.pad(rounded(x, precision), [(0, 0), (0, 2), (0, 3)])
        np.testing.assert_array_equal(got.astype(float), want)


@exhaustive
@pytest.mark.parametrize(
    ("precision", "side", "flips"),
    [("bfloat16", 64, "--"), ("float16", 128, "xy"), ("tf32", 64, "x-")],
)
def test_matmul(run, monkeypatch, precision, side, flips):
    use_side(monkeypatch, side)
    monkeypatch.setattr(tiled_gemm, "_is_sound", lambda *_: True)  # it would hide a wrong result
    for batch, rows, columns, depth in [(1, 2, 3, 2), (2, 130, 67, 101), (1, 20, 24, 1100)]:
        x, y, bias = draw((batch, rows, depth), (batch, depth, columns), columns)
        x, y = (each.mT.copy().mT if n in flips else each for n, each in (("x", x), ("y", y)))
        want = rounded(x, precision) @ rounded(y, precision) + bias
        for _ in "called", "planned", "replayed":
            assert_near(run("matmul", x, y, bias, precision=precision), want)


@exhaustive
@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "stride", "dilation"),
    [
        ((2, 3, 13, 11), (70, 3, 3, 2), (2, 1), (1, 2)),
        ((3, 24, 17, 17), (10, 12, 3, 3), (1, 1), (1, 1)),
        ((1, 16, 7, 7), (8, 16, 1, 1), (2, 3), (1, 1)),
    ],
)
def test_convolution(run, monkeypatch, x_shape, weight_shape, stride, dilation):
    use_side(monkeypatch, 64)
    how = {"stride": stride, "padding": (1, 0, 2, 1), "dilation": dilation}
    shape = kernels_cpu.convolution.output_shape(x_shape, weight_shape, *how.values())
    x, weight, dout, bias, dx = draw(x_shape, weight_shape, shape, shape[1], x_shape)
    exact, cpu = functools.partial(rounded, precision="bfloat16"), kernels_cpu.kernels
    own = functools.partial(run, precision="bfloat16", **how)
    want = cpu.conv2d(exact(x), exact(weight), bias.astype(float), relu=True, **how)
    assert_near(own("conv2d", x, weight, bias, relu=True), want)
    want = dx + cpu.conv2d_input_grad(exact(dout), exact(weight), None, x_shape=x_shape, **how)
    assert_near(own("conv2d_input_grad", dout, weight, None, x_shape=x_shape, accumulate=dx), want)
    want = cpu.conv2d_weight_grad(exact(x), exact(dout), weight_shape=weight_shape, **how)
    assert_near(own("conv2d_weight_grad", x, dout, weight_shape=weight_shape), want)


def attend(call, dout, *inputs, for_bias=False, **settings):
    out, statistics = call("attention", *inputs, **settings)
    grads = call("attention_grad", dout, *inputs, out, statistics, for_bias=for_bias, **settings)
    return out, *grads[: 3 + for_bias]


def on_the_cpu(name, *arrays, **settings):
    return getattr(kernels_cpu.kernels, name)(*arrays, **settings)


def check_attention(run, precision, features, queries, keys, is_causal, has_bias, dropout):
    """Weights and their gradients are rounded on the way, so the error is a few such steps."""
    q_shape, k_shape = (2, queries, 4, features), (2, keys, 2, features)
    arrays = draw((*q_shape[:3], 12), q_shape, k_shape, (*k_shape[:3], 12), (2, 1, queries, keys))
    arrays[4][arrays[4] > 1], arrays[4][0, 0, 1] = -np.inf, -np.inf
    exact = [rounded(x, precision) for x in arrays[:4]] + [arrays[4].astype(float)] * has_bias
    seed = np.array([3, 0]) if dropout else None
    how = {"scale": 0.25, "is_causal": is_causal, "dropout": dropout, "for_bias": has_bias}
    rest = [None] * (not has_bias) + [seed]
    got = attend(run, *[np.float32(x) for x in exact], *rest, precision=precision, **how)
    step = 2**-8 if precision == "bfloat16" else 2**-11
    for own, want in zip(got, attend(on_the_cpu, *exact, *rest, **how), strict=True):
        assert_near(own, want, 2 * step)
        assert np.abs(own - want).max() > step / 100 * np.abs(want).max(), "it ran in float32"


@exhaustive
@pytest.mark.parametrize(
    ("queries", "keys", "is_causal", "has_bias", "dropout"),
    [(70, 101, False, False, 0), (97, 97, True, False, 0.3), (33, 70, True, True, 0)],
)
def test_attention(run, queries, keys, is_causal, has_bias, dropout):
    check_attention(run, "bfloat16", 20, queries, keys, is_causal, has_bias, dropout)


@exhaustive
def test_attention_in_tf32(run):
    """Its weights are multiplied in another order than those in half precision."""
    inputs = [rounded(x, "tf32") for x in draw(*[(1, 70, 2, 40)] * 3)]
    how = {"scale": 0.25, "is_causal": False, "dropout": 0.0}
    got = run("attention", *map(np.float32, inputs), None, None, precision="tf32", **how)
    assert_near(got[0], on_the_cpu("attention", *inputs, None, None, **how)[0], 2**-10)


@exhaustive
def test_hidden_positions_reach_no_result_of_attention(run):
    dout, q, k, v = draw(*[(1, 40, 1, 16)] * 4)
    bias = np.where(np.arange(40) < 37, 0, -np.inf).astype("float32").reshape(1, 1, 1, 40)
    how = {"scale": 0.25, "is_causal": False, "dropout": 0.0}
    wanted = attend(on_the_cpu, dout, q, k, v, bias, None, **how)
    k[0, 37], v[0, 38], v[0, 39] = np.nan, np.nan, np.inf
    got = attend(run, dout, q, k, v, bias, None, precision="bfloat16", **how)
    for own, want in zip(got, wanted, strict=True):
        assert_near(own, want, 2**-6)


@exhaustive
def test_tf32_is_off_until_its_flag_is_set(run, monkeypatch):
    use_side(monkeypatch, 64)
    x, y = draw((40, 30), (40, 20))
    try:
        for allows in False, True, False:
            paddle.set_flags({"FLAGS_cublas_allow_tf32": allows})
            a, b = (rounded(each, "tf32") if allows else each.astype(float) for each in (x, y))
            for _ in "called", "planned":
                assert_near(paddle.matmul(paddle.to_tensor(x), paddle.to_tensor(y), True), a.T @ b)
    finally:
        paddle.set_flags({"FLAGS_cublas_allow_tf32": False})


@exhaustive
def test_auto_cast_reaches_them_in_a_compiled_function(run, monkeypatch):
    use_side(monkeypatch, 64)
    tiled_gemm._is_sound.cache_clear()
    x, y = draw((40, 32), (32, 24))

    @paddle.jit.to_static(full_graph=True)
    def product(x, y):
        with paddle.amp.auto_cast(dtype="bfloat16"):
            return x @ y

    for _ in range(3):
        got = product(paddle.to_tensor(x), paddle.to_tensor(y))
        assert_near(got.astype("float32"), rounded(x, "bfloat16") @ rounded(y, "bfloat16"))


def test_float32_is_kept_where_tensor_cores_are_absent_or_no_faster(emulator):
    def choice(rows, dtype="float32"):
        x, y = (
            emulator.empty((rows, 512), np.dtype(dtype)),
            emulator.empty((512, 512), np.dtype(dtype)),
        )
        return tensor_cores.worthwhile("float16", rows * 512 * 512, x, y)

    assert (choice(64), choice(1), choice(64, "float64")) == ("float16", None, None)
    assert devices.kernels_on(emulator).precisions() == {"bfloat16", "float16"}
    with mock.patch.object(emulator, "capability", (7, 5)):
        assert (choice(64), devices.kernels_on(emulator).precisions()) == (None, set())


@exhaustive
def test_a_wrong_layout_is_caught_at_first_use_even_within_a_capture(run, gpu, monkeypatch):
    use_side(monkeypatch, 64)
    right = tensor_gemm.loader
    monkeypatch.setattr(tensor_gemm, "loader", lambda *how: right(*how[:3], True))
    for module, name in (
        (tensor_gemm, "_operand"),
        (tiled_gemm, "tensor_gemm"),
        (tiled_gemm, "_is_sound"),
    ):
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    x, y = draw((40, 32), (32, 24))
    capture, kernels = Capture(gpu), devices.kernels_on(gpu)
    stand_ins = [capture.stand_in(gpu.write(each)) for each in (x, y)]
    with (
        pytest.warns(RuntimeWarning, match="bfloat16 product disagrees"),
        capture.noting() as noted,
    ):
        kernels.matmul(*stand_ins, None, precision="bfloat16")
    assert [each.kernel.name for each in noted] == ["gemm"]
    assert_near(run("matmul", x, y, None, precision="bfloat16"), x.astype(float) @ y)


NO_SLIP, NO_WAIT, SHORT_WAIT, NO_BARRIER, EARLY_COPY, PART_OF_A_WARP, STRAY_COPY, ONE_BANK = range(
    8
)


@helper
def start_copy(shared, row, x):
    instructions.copy_async(shared + 16 * cuda.threadIdx.x, x + 4 * row, True)
    instructions.commit_copies()


@kernel_with(threads=64, resident=1)
def swap_warps(out: Out, x: In, slip: int) -> None:
    """Each thread copies a row of four words, and each warp loads the other's as matrices."""
    shared = instructions.shared_address(pointer_to(cuda.shared.array(256, int32, alignment=128)))
    thread = cuda.threadIdx.x
    start_copy(shared, thread + (slip == STRAY_COPY), x)
    if slip == SHORT_WAIT:
        instructions.wait_for_copies(1)
    elif slip != NO_WAIT:
        instructions.wait_for_copies(0)
    if slip != NO_BARRIER:
        cuda.syncthreads()
    if slip != PART_OF_A_WARP or thread:
        row = 8 * (thread & 7) if slip == ONE_BANK else thread ^ 32
        store_quad(out, 4 * thread, instructions.load_matrices(shared + 16 * row))
    if slip == EARLY_COPY:
        start_copy(shared, thread, x)


@pytest.mark.exhaustive
def test_the_emulator_checks_asynchronous_copies(emulator):
    values = np.arange(256, dtype=np.int32)
    x, out = emulator.write(values), emulator.empty((256,), values.dtype)
    before = bank_conflicts()
    swap_warps(1, out, x, NO_SLIP)
    want = values.reshape(2, 4, 32)[::-1].transpose(0, 2, 1)  # from [warp, matrix, lane]
    np.testing.assert_array_equal(emulator.read(out), want.ravel())
    assert bank_conflicts() == before
    swap_warps(1, out, x, ONE_BANK)
    assert bank_conflicts() - before == 8 * 28  # the pairs of rows in each of eight matrices
    for slip, message in [
        (NO_WAIT, "is a wait missing"),
        (SHORT_WAIT, "is a wait missing"),
        (NO_BARRIER, "is a barrier missing"),
        (EARLY_COPY, "target of an asynchronous copy"),
        (PART_OF_A_WARP, "only part of a warp"),
        (STRAY_COPY, "out-of-bounds read"),
    ]:
        with pytest.raises(KernelError, match=message):
            swap_warps(1, out, x, slip)
