"""Rounding to pairs of bfloat16, and the microkernel on them."""

import platform
import re

import ml_dtypes
import numpy as np
import pytest
from support.helpers import python, script

from kernels_cpu.microkernel import Product, multiply_into, whole_tiles
from kernels_cpu.pairing import pack_pairs
from kernels_cpu.runtime.kernel import Floats, Offsets, Pairs, kernel
from kernels_cpu.runtime.pairs import HAS_INSTRUCTIONS
from kernels_cpu.runtime.simd import LANES

UNTOUCHED = 0xDEADBEEF


@kernel
def _pack(part: int, parts: int, out: Pairs, x: Floats, sizes: Offsets, along_rows: bool) -> None:
    pack_pairs(x, 0, sizes[0], sizes[1], sizes[2], sizes[3], out, sizes[4], along_rows)


@kernel
def _multiply(
    part: int, parts: int, a: Pairs, rows: Offsets, steps: Offsets, panel: Pairs, sums: Floats
) -> None:
    multiply_into(Product(a, rows, steps, panel, 2 * LANES, sums, False, sums[:0]))


def packed(x, along_rows):
    height, width = np.add(x.shape, (0, 1) if along_rows else (1, 0)) // (
        (1, 2) if along_rows else (2, 1)
    )
    out = np.full((height + 1, width + 3), UNTOUCHED, np.uint32)
    sizes = np.array([*np.floor_divide(x.strides, 4), *x.shape, width + 3])
    _pack(1, out.ravel(), x.ravel("K"), sizes, along_rows)
    assert (out[height:] == UNTOUCHED).all()
    assert (out[:, width:] == UNTOUCHED).all()
    return np.ascontiguousarray(out[:height, :width])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("along_rows", [False, True])
def test_pairs_are_rounded_neighbours(order, along_rows):
    for shape in (1, 1), (5, 7), (32, 32), (33, 70), (71, 35), (64, 3), (31, 31), (15, 15):
        x = np.random.default_rng(0).standard_normal(shape, np.float32).copy(order)
        lines = x if along_rows else x.T
        even = np.pad(lines, [(0, 0), (0, lines.shape[1] % 2)])
        want = even.astype(ml_dtypes.bfloat16, order="C").view(np.uint32)
        np.testing.assert_array_equal(packed(x, along_rows), want if along_rows else want.T)


def test_rounding_ties_overflow_subnormal_numbers_and_nan():
    cases = {0x3F808000: 0x3F80, 0x3F818000: 0x3F82, 0x3F808001: 0x3F81, 0x7F7FFFFF: 0x7F80}
    cases |= {0xFF800000: 0xFF80, 0x807FFFFF: 0x8000, 0x7F800001: 0x7FC0, 0xFFFFFFFF: 0xFFFF}
    x = np.array([list(cases)], np.uint32).view(np.float32)
    assert packed(x, True).view(np.uint16)[0].tolist() == list(cases.values())


def test_the_microkernel_adds_the_later_product_of_each_pair_first():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(s, np.float32) for s in [(7, 22), (22, 2 * LANES)])
    sums = np.empty((whole_tiles(7), 2 * LANES), np.float32)
    operands = packed(a, True).ravel(), np.arange(7) * 11, np.arange(11), packed(b, False).ravel()
    _multiply(1, *operands, sums.ravel())
    a, b = (x.astype(ml_dtypes.bfloat16).astype(np.float32) for x in (a, b))
    want = sum(np.outer(a[:, k ^ 1], b[k ^ 1]) for k in range(22))
    # The plain form follows Intel's manual. Nothing relies on a CPU's own order of rounding.
    rounding = 22 * np.finfo(np.float32).eps * (abs(a) @ abs(b)) if HAS_INSTRUCTIONS else 0
    assert (abs(sums[:7] - want) <= rounding).all()


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds for x86")
def test_the_main_loops_have_the_instruction_and_do_not_spill(tmp_path):
    source = """
        import numba
        from kernels_cpu import gemm_kernels, kernels, microkernel
        from kernels_cpu.pairing import pair_rows
        from kernels_cpu.runtime.compilation import OPTIONS

        assert kernels.precisions() == {"bfloat16"}

        @numba.njit("void(float32[::1], uint32[::1], int64[::1], int64)", **OPTIONS)
        def tiles(x, z, table, n):
            pair_rows(x, n, 2 * n, n, z, n)
            microkernel.multiply_into(microkernel.Product(z, table, table, z, 64, x, n > 0, x))
            soon = gemm_kernels._Soon(x, n, n, n, n)
            gemm_kernels._whole_tiles(z, z, n, n, x, (n, n, n, n, n, n), n > 0, x, soon, soon)

        print(tiles.inspect_asm(tiles.signatures[0]))
    """
    features = "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512bf16"
    target = {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": features, "IMPERATIVE_BFLOAT16": ""}
    assembly = python(script(tmp_path, source), **target).stdout
    blocks = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1$", assembly, re.MULTILINE)
    loops = [body for _, body in blocks if body.count("vdpbf16ps") >= 48]  # two steps of a tile
    assert len(loops) >= 2
    for body in loops:
        assert not re.search(r"vfmadd|vmov\w+\t%zmm|%rsp.*%zmm", body)
    assert "vcvtne2ps2bf16" in assembly
