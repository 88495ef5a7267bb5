"""`imperative.kernels.gpu`, and ops with kernels for both devices, as a user would write them."""

# ruff: noqa: N805 - an op is never instantiated, so its rules take no `self`

import math
import runpy

import numpy as np
import pytest
from numba import cuda
from support.cuda import NO_CUDA
from support.helpers import assert_close, leaf, normal, python, rounding, script
from support.tutorial import tutorial

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
from imperative.autograd import CustomOp, Spec
from imperative.kernels import cpu, gpu
from imperative.kernels.cpu import LANES, Array, Floats, load, splat, store
from kernels_cuda.emulator.device import KernelError
from kernels_cuda.runtime.compilation import binary_of


@pytest.mark.exhaustive_if_emulated
@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2, 3, 301), (5, 1), (0, 4)])
def test_the_tutorials_op(shape, device):
    x, weight, dout = normal(*shape), normal(shape[-1]), normal(*shape, seed=1)
    results = []
    for function, dtype in (tutorial().CudaRMSNorm.apply, "float32"), (tutorial().rms_norm, float):
        inputs = [leaf(each.astype(dtype)) for each in (x, weight)]
        out = function(*inputs, eps=0.1)
        results.append([out, *paddle.grad(out, inputs, paddle.to_tensor(dout.astype(dtype)))])
    for got, want in zip(*results, strict=True):
        assert_close(got, want, atol=2e-6)


def on_gpu(function, launch, result=lambda x: x):
    class Own(CustomOp):
        infer = staticmethod(result)
        cpu_kernel = staticmethod(lambda x, out: pytest.fail("the CUDA kernel should have run"))
        cuda_kernel = staticmethod(function)
        cuda_launch = staticmethod(lambda x, out: launch)

    return lambda x: Own.apply(paddle.to_tensor(x) if isinstance(x, np.ndarray) else x)


@cuda.jit
def centred(x, out):
    i = (cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y) * cuda.blockDim.x + cuda.threadIdx.x
    value = x[i] - gpu.block_max(x[i])
    out[i] = gpu.block_sum(value) + gpu.block_sum(gpu.like(value, 1))


@pytest.mark.parametrize("block", [(32, 1), (96, 1), (16, 10), (1024, 1)])
def test_block_reductions(block, gpu):
    x = normal(2, math.prod(block))
    want = (x - x.max(1, keepdims=True) + 1.0).sum(1).repeat(x.shape[1])
    assert_close(on_gpu(centred, (2, block))(x.ravel()), want)


def test_a_block_reduction_needs_whole_warps(gpu):
    with pytest.raises(ValueError, match=r"multiple of 32 threads; got \(40, 1, 1\)"):
        on_gpu(centred, (1, 40))(normal(40))


@cuda.jit
def reversed_quads(x, out):
    """Through two dynamic arrays, which are one memory, and a static one."""
    source, target = cuda.shared.array(0, x.dtype), cuda.shared.array(0, x.dtype)
    length = cuda.shared.array(1, x.dtype)
    quads = range(4 * cuda.threadIdx.x, x.size, 4 * cuda.blockDim.x)
    for i in quads:
        source[i], source[i + 1], source[i + 2], source[i + 3] = gpu.load_quad(gpu.pointer_to(x), i)
    if cuda.threadIdx.x == 0:
        length[0] = len(target)
    cuda.syncthreads()
    for i in quads:
        j = x.size - 1 - i
        quad = target[j], target[j - 1], target[j - 2], target[j - 3] + length[0]
        gpu.store_quad(gpu.pointer_to(out), i, quad)


@pytest.mark.parametrize("size", [8, 15_000])
def test_dynamic_shared_memory_and_quads_of_a_view(size, gpu):
    x = normal(size + 1)
    got = on_gpu(reversed_quads, (1, 64, 4 * size))(paddle.to_tensor(x)[1:])
    assert_close(got, x[:0:-1] + np.tile([0, 0, 0, size], size // 4))


@pytest.mark.parametrize(
    ("launch", "kind", "message"),
    [
        ((1, 2, 28), KernelError, "out-of-bounds write"),
        ((1, 2), KernelError, "out-of-bounds write"),
        ((2, 2, 32), KernelError, "race in global"),
        ((1, 2, 1 << 20), ValueError, "1,048,576 bytes of dynamic .* has 232,444 for it"),
        ((1, 2, -4), ValueError, "shared_bytes must be a whole number, got -4"),
        ((1, 2, 0, 32), TypeError, r"or \(grid, block, shared_bytes\)"),
    ],
)
def test_dynamic_shared_memory_is_checked(launch, kind, message, emulator):
    with pytest.raises(kind, match=message):
        on_gpu(reversed_quads, launch)(normal(8))


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (9, 0)])
def test_the_tutorials_cuda_kernels_build_with_no_float64(capability, emulator):
    op = tutorial().CudaRMSNorm
    op.apply(leaf(normal(2, 3)), leaf(normal(3))).backward()
    kernels = op.cuda_kernel, op.cuda_grad_kernel
    variants = [x[0].variant for key, x in emulator.functions.items() if key[0] in kernels]
    assert len(variants) >= 2
    for variant in variants:
        assert binary_of(variant, capability).image.startswith(b"\x7fELF")
    assert ".f64" not in variants[-1].lower().get_asm_str(capability)


def test_a_cuda_kernel_that_cannot_be_compiled_is_explained(emulator):
    @cuda.jit
    def wrong(x, out):
        out[0] = gpu.load_quad(x, 0)[0]

    with pytest.raises(TypeError, match=r"cannot compile wrong: load_quad does not take \(array"):
        on_gpu(wrong, (1, 1))(normal(8))


@pytest.mark.exhaustive
def test_users_kernels_are_cached_until_they_are_edited(tmp_path):
    source = """
        import imperative as paddle
        from numba import cuda
        from imperative.kernels import cpu

        FACTOR = {}

        class Scaled(paddle.autograd.CustomOp):
            def infer(x):
                return x

            @cpu.kernel
            def cpu_kernel(part: int, parts: int, x: cpu.Floats, out: cpu.Floats):
                out[0] = FACTOR * x[0]

            @cuda.jit
            def cuda_kernel(x, out):
                if cuda.grid(1) == 0:
                    out[0] = FACTOR * x[0]

        x = paddle.to_tensor([1.0])
        print(Scaled.apply(x).item(), Scaled.apply(x.cpu()).item())
    """
    settings = {"IMPERATIVE_DEVICE": "emulator", "IMPERATIVE_SHOW_COMPILATION": 1}
    for factor, compiled in (2, 2), (2, 0), (3, 2):
        path = script(tmp_path, source.format(factor))
        result = python(path, IMPERATIVE_CACHE_DIR=tmp_path, **settings)
        assert result.stdout.split() == [f"{factor}.0"] * 2
        assert result.stderr.count("compiling Scaled") == compiled


# Other kinds of kernel


class Scan(CustomOp):
    """h[t] = decay[t] * h[t - 1] + x[t], over the first of two axes."""

    def infer(x, decay):
        return x

    @cpu.kernel
    def _forward(part: int, parts: int, x: Floats, decay: Floats, out: Floats, n: int):
        first, last = cpu.share(n, part, parts)
        for i in range(first, last, LANES):
            state = splat(x, 0)
            for at in range(i, len(x), n):
                state = cpu.fma(load(decay, at, last - i), state, load(x, at, last - i))
                store(out, at, last - i, state)

    def cpu_kernel(x, decay, out):
        Scan._forward(x, decay, out, x.shape[1], parts=2)

    @cuda.jit
    def cuda_kernel(x, decay, out):
        i, state = cuda.grid(1), x.dtype.type(0)
        for t in range(len(x) if i < x.shape[1] else 0):
            out[t, i] = state = decay[t, i] * state + x[t, i]

    def grad(dout, decay, out):
        dx = Scan.apply(dout.flip(0), paddle.roll(decay.flip(0), 1, 0)).flip(0)
        return dx, dx * paddle.concat([paddle.zeros_like(out[:1]), out[:-1]])


@pytest.mark.exhaustive
def test_a_scan(device):
    x, decay = normal(6, 37), normal(6, 37, seed=1) / 2
    states = [np.zeros(37)]
    for row, factor in zip(x, decay, strict=True):
        states.append(factor * states[-1] + row)
    assert_close(Scan.apply(*map(paddle.to_tensor, (x, decay))), states[1:], atol=rounding(4))
    assert "differences agree" in paddle.check_trace(Scan.apply, [x, decay], numeric=True).summary


class CrossEntropy(CustomOp):
    intermediates = ("log_total",)

    def infer(logits, labels):
        return (Spec(labels.shape, logits.dtype),) * 2

    @cpu.kernel
    def cpu_kernel(
        part: int, parts: int, logits: Floats, labels: Array, out: Floats, log_total: Floats
    ):
        n = len(logits) // len(labels)
        first, last = cpu.share(len(labels), part, parts)
        for row in range(first, last):
            most, total = logits[row * n], cpu.widen(splat(out, 0))
            for i in range(n):
                most = max(most, logits[row * n + i])
            for i in range(0, n, LANES):
                terms = cpu.exp(load(logits, row * n + i, n - i) - most)
                total += cpu.widen(cpu.where(cpu.first_lanes(n - i), terms, 0))
            log_total[row] = most + math.log(cpu.lane_sum(total))
            out[row] = log_total[row] - logits[row * n + labels[row]]

    @cuda.jit
    def cuda_kernel(logits, labels, out, log_total):
        row, i = cuda.blockIdx.x, cuda.threadIdx.x
        value = logits[row, i] if i < logits.shape[1] else logits.dtype.type(-math.inf)
        most = gpu.block_max(value)
        total = gpu.block_sum(gpu.exp(value - most))
        if i == 0:
            log_total[row] = most + gpu.log(total)
            out[row] = log_total[row] - logits[row, labels[row]]

    def cuda_launch(logits, labels, out, log_total):
        return logits.shape[0], 64

    @cpu.kernel
    def cpu_grad_kernel(
        part: int,
        parts: int,
        dout: Floats,
        logits: Floats,
        labels: Array,
        log_total: Floats,
        dlogits: Floats,
    ):
        n = len(logits) // len(labels)
        first, last = cpu.share(len(labels), part, parts)
        for row in range(first, last):
            for i in range(0, n, LANES):
                chances = cpu.exp(load(logits, row * n + i, n - i) - log_total[row])
                store(dlogits, row * n + i, n - i, chances * dout[row])
            dlogits[row * n + labels[row]] -= dout[row]

    @cuda.jit
    def cuda_grad_kernel(dout, logits, labels, log_total, dlogits):
        row, i = divmod(cuda.grid(1), logits.shape[1])
        if row < len(logits):
            chance = gpu.exp(logits[row, i] - log_total[row])
            dlogits[row, i] = dout[row] * (chance - gpu.like(chance, i == labels[row]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_loss(dtype, device):
    logits, labels = 3 * normal(3, 37), np.array([36, 0, 5], dtype)
    chances = np.exp(logits.astype(float))
    chances /= chances.sum(1, keepdims=True)
    out = CrossEntropy.apply(x := leaf(logits), paddle.to_tensor(labels))
    assert_close(out, -np.log(chances[range(3), labels]))
    assert_close(paddle.grad(out, x)[0], chances - np.eye(37)[labels])


@pytest.mark.exhaustive
def test_the_elementary_functions_agree_on_both_devices(gpu, tmp_path):
    names = sorted({*paddle.kernels.cpu.__all__} & {*paddle.kernels.gpu.__all__} - {"helper"})
    special = {"erf": np.vectorize(math.erf), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    x = abs(normal(LANES)) + 0.1
    for name in names:
        operands = "v, v" if name in ("maximum", "minimum", "power") else "v"
        own = {"kernels": paddle.kernels, "cuda": cuda, **vars(cpu)}
        source = f"""
def for_cpu(part: int, parts: int, x: Floats, out: Floats):
    v = load(x, 0, LANES)
    store(out, 0, LANES, kernels.cpu.{name}({operands}))
def for_gpu(x, out):
    v = x[cuda.grid(1)]
    out[cuda.grid(1)] = kernels.gpu.{name}({operands})"""
        own = runpy.run_path(str(script(tmp_path, source, f"{name}.py")), own)
        want = (special.get(name) or getattr(np, name))(*[x.astype(float)] * operands.count("v"))
        cpu.kernel(own["for_cpu"])(x, out := np.empty_like(x))
        assert_close(out, want)
        assert_close(on_gpu(cuda.jit(own["for_gpu"]), (1, LANES))(x), want)
    assert len(names) == 14
