"""The emulator catches planted faults in users' kernels, and keeps device memory apart."""

import re

import numpy as np
import pytest
from numba import cuda
from support.cuda import NO_CUDA
from support.helpers import ROOT, assert_close, normal, python

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
import kernels_cuda
from imperative.autograd import CustomOp, Spec
from kernels_cuda.emulator.device import KernelError
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import In, Out
from kernels_cuda.runtime.pointers import load_quad

THREADS = 64


def op_of(function, shape=None, launch=(2, THREADS)):
    class Own(CustomOp):
        cuda_kernel = staticmethod(cuda.jit(function))

        @staticmethod
        def infer(x, **_):
            return x if shape is None else Spec(shape, x.dtype)

        @staticmethod
        def cpu_kernel(x, out, **_):
            raise AssertionError("the CUDA kernel should have run")

        @staticmethod
        def cuda_launch(x, out, **_):
            return launch

    return Own.apply


def reverse_blocks(x, out, is_right):
    tile = cuda.shared.array(THREADS, out.dtype)
    tile[cuda.threadIdx.x] = x[cuda.grid(1)]
    if is_right:
        cuda.syncthreads()
    out[cuda.grid(1)] = tile[THREADS - 1 - cuda.threadIdx.x]


def overwrite_after_reading(x, out, is_right):
    tile = cuda.shared.array(THREADS, out.dtype)
    tile[cuda.threadIdx.x] = x[cuda.grid(1)]
    cuda.syncthreads()
    out[cuda.grid(1)] = tile[0]
    if is_right:
        cuda.syncthreads()
    tile[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    out[cuda.grid(1)] += tile[1]


def shift(x, out, is_right):
    if cuda.grid(1) + is_right < len(out):
        out[cuda.grid(1) + 1] = x[cuda.grid(1)]


def read_ahead(x, out, is_right):
    if cuda.grid(1) + is_right < len(out):
        out[cuda.grid(1)] = x[cuda.grid(1) + 1]


def add_up(x, out, is_right):
    if is_right:
        cuda.atomic.add(out, 0, x[cuda.grid(1)])
    else:
        out[0] += x[cuda.grid(1)]


def add_blocks(x, out, is_right):
    if cuda.threadIdx.x == 0:
        out[cuda.blockIdx.x if is_right else 0] += x[cuda.blockIdx.x]


def change_input(x, out, is_right):
    (out if is_right else x)[cuda.grid(1)] = 1


def diverge(x, out, is_right):
    if is_right or cuda.threadIdx.x < 8:
        cuda.syncthreads()
    out[cuda.grid(1)] = 1
    cuda.syncthreads()


X = normal(2 * THREADS)
REST = np.zeros(2 * THREADS - 2)
FAULTS = {
    "missing barrier": (reverse_blocks, X.reshape(2, -1)[:, ::-1].ravel(), "barrier missing"),
    "missing second barrier": (overwrite_after_reading, X[::THREADS].repeat(THREADS), "race in sh"),
    "stray write": (shift, np.r_[0, X[:-1]], "out-of-bounds write, by thread 63 of block 1"),
    "stray read": (read_ahead, np.r_[X[1:], 0], "out-of-bounds read"),
    "missing atomic": (add_up, np.r_[X.sum(), 0, REST], "race in global memory .is an atomic"),
    "race between blocks": (add_blocks, np.r_[X[:2], REST], "race in global.* block 1"),
    "changed input": (change_input, np.ones(len(X)), "write to an input"),
    "divergent barrier": (diverge, np.ones(len(X)), "different barriers"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_its_repair_is_not(fault, emulator):
    function, want, message = FAULTS[fault]
    op = op_of(function)
    with pytest.raises(KernelError, match=message) as caught:
        op(paddle.to_tensor(X), is_right=False)
    line = int(re.search(r"test_emulator.py:(\d+)", str(caught.value))[1])
    assert 0 < line - function.__code__.co_firstlineno < 12
    assert_close(op(paddle.to_tensor(X), is_right=True), want)


def test_a_misaligned_quad_is_caught(emulator):
    @kernel
    def last_of_quad(out: Out, x: In, start: int) -> None:
        if cuda.threadIdx.x == 0:
            out[0] = load_quad(x, start)[3]

    x, out = emulator.write(X), emulator.write(X[:1])
    last_of_quad(1, out, x, 4)
    assert emulator.read(out) == X[7]
    with pytest.raises(KernelError, match="misaligned"):
        last_of_quad(1, out, x, 2)


def test_device_memory_is_not_an_array(emulator):
    on_device = emulator.write(X)
    with pytest.raises(TypeError, match="NumPy cannot read"):
        np.exp(on_device)
    with pytest.raises(TypeError, match="needs arrays on one GPU"):
        kernels_cuda.batch_norm._moving_average(1, on_device, X, 0.5, 0.5, 1, 1)


def test_users_kernels_take_grids_attributes_and_shuffles(gpu):
    def warp_sums(x, out, scale, offsets):
        column, row = cuda.grid(2)
        total = x[row, column]
        for distance in 16, 8, 4, 2, 1:
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, distance)
        if cuda.laneid == 0:
            out[row] = scale * total + offsets[1]

    x = normal(32, 6)
    op = op_of(warp_sums, (6,), ((1, 3), (32, 2)))
    assert_close(op(paddle.to_tensor(x).T, offsets=(1, 5), scale=0.5), x.sum(0) / 2 + 5)


@pytest.mark.parametrize(
    ("launch", "attribute", "message"),
    [
        ((1, 2048), 1, "block has up to three"),
        ((1, (64, 64)), 1, "1 to 1024 threads"),
        ((1.5, 32), 1, "whole sizes"),
        ((2, THREADS), "yes", "numbers and tuples"),
    ],
)
def test_a_bad_launch_is_refused(launch, attribute, message, emulator):
    with pytest.raises((TypeError, ValueError), match=message):
        op_of(shift, launch=launch)(paddle.to_tensor(X), is_right=attribute)


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("example", ["custom_op.py", "custom_cuda_op.py"])
def test_the_examples_run(example):
    printed = python(ROOT / "examples" / example, IMPERATIVE_DEVICE="emulator").stdout
    assert "Place(gpu:0)" in printed
    assert "trace check passed" in printed
