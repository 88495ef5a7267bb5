"""Whether products that may round their operands to bfloat16 do so."""

import os
from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime import capture
from kernels_cpu.runtime.pairs import HAS_INSTRUCTIONS
from kernels_cpu.runtime.simd import TARGET_FEATURES

SPEEDUP = 1.95  # of a tile, over float32's

# Intel's cores with AMX have the dot product too, but it is reported to be slower than float32.
_IS_FASTER = HAS_INSTRUCTIONS and "+amx-bf16" not in TARGET_FEATURES.split(",")


def _from_environment() -> bool:
    value = os.environ.get("IMPERATIVE_BFLOAT16") or None
    if value not in (None, "0", "1"):
        raise ValueError(f"IMPERATIVE_BFLOAT16 must be 0 or 1, or unset; got {value!r}")
    return _IS_FASTER if value is None else value == "1"


_allows_bfloat16 = _from_environment()


def allow_bfloat16(allowed: bool) -> None:
    global _allows_bfloat16
    _allows_bfloat16 = allowed
    capture.forget_plans()


@implements("precisions")
def precisions() -> frozenset[str]:
    """The half types in which this CPU multiplies faster, or is told to multiply anyway."""
    return frozenset({"bfloat16"} if _allows_bfloat16 else ())


def wants_pairs(precision: str | None, dtype: np.dtype[Any]) -> bool:
    """Whether a product should round its operands, if that pays for its shape."""
    return precision == "bfloat16" and _allows_bfloat16 and dtype == np.float32


def describe() -> str:
    if _allows_bfloat16:
        return "by AVX512-BF16" if HAS_INSTRUCTIONS else "emulated, which is slower than float32"
    if _IS_FASTER:
        return "off, since IMPERATIVE_BFLOAT16 is 0"
    return f"off, since AVX512-BF16 is {'slow on' if HAS_INSTRUCTIONS else 'missing from'} this CPU"
