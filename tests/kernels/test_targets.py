"""The kernel tests again, with bounds checking on and for the vector widths that this CPU lacks."""

import platform

import pytest
from support.helpers import ROOT, python, script

from kernels_cpu.runtime import simd

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

PYTEST = "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-m", "not emulated"
TESTS = (
    "tests/kernels/test_shapes.py",
    "tests/kernels/test_conv_windows.py",
    "tests/kernels/test_volumes.py",
    "tests/kernels/test_image_shapes.py",
    "tests/kernels/test_moving.py",
    "tests/kernels/test_half_moving.py",
    "tests/kernels/test_along_axes.py",
    "tests/kernels/test_products.py",
    "tests/kernels/test_public_tools.py",
    "tests/ops/test_ops.py",
)
# The instruction exists only for the widest vectors.
BFLOAT16 = ("tests/kernels/test_conv_bfloat16.py",)
CHOSEN = "_shapes or _windows or test_volumes or _moving or test_values or reach_every"
CHOSEN += " or _along_axes or tutorials_op or greatest_lane or test_a_scan or test_a_loss"
CHOSEN += " or test_products"
FLOAT32 = "-k", f"({CHOSEN}) and not float64"
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
GENERIC = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
OTHERS = {4: GENERIC} | ({8: AVX2} if simd.LANES > 8 and platform.machine() == "x86_64" else {})
WIDEST = {"IMPERATIVE_FORCE_16_LANES": 1} if simd.LANES < 16 else {}
# Optimizing would double the time to compile, and the same accesses are checked without it.
CHECKED = {"NUMBA_BOUNDSCHECK": 1, "NUMBA_OPT": 0}


def _run_kernel_tests(lanes, settings, *more):
    report = "from kernels_cpu.runtime.simd import LANES; print(LANES)"
    assert int(python("-c", report, **settings).stdout) == lanes
    python(*PYTEST, *TESTS, *more, *FLOAT32, cwd=ROOT, **settings)


def test_with_bounds_checking_and_the_widest_vectors():
    _run_kernel_tests(16, WIDEST | CHECKED, *BFLOAT16)


@pytest.mark.parametrize("lanes", OTHERS)
def test_with_other_vectors(lanes):
    _run_kernel_tests(lanes, OTHERS[lanes])


def test_bounds_checking_sees_vector_accesses(tmp_path):
    source = """
        import numpy as np
        from kernels_cpu.runtime.kernel import Floats, kernel
        from kernels_cpu.runtime import simd

        @kernel
        def touch(part: int, parts: int, x: Floats, read: int, write: int, strip: int) -> None:
            simd.store(x, write * part, 2, simd.load(x, read * part, 2))
            simd.load_strip(simd.zero_strip(x, 1), x, strip * part)

        for offsets in (98, 98, 100 - simd.LANES), (99, 0, 0), (-1, 0, 0), (0, 99, 0), (0, 0, 98):
            try:
                touch(2, np.zeros(100, "float32"), *offsets)
                print("fine")
            except IndexError:
                print("caught")
    """
    result = python(script(tmp_path, source), IMPERATIVE_CACHE_DIR=tmp_path, **CHECKED)
    assert result.stdout.split() == ["fine", *["caught"] * 4]
