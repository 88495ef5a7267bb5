"""Normalization by the root mean square: a formula, or for a small inference one op."""

import math

import numpy as np

from imperative.core.dispatch import apply_all
from imperative.core.errors import op_error
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float
from imperative.core.schema import Rank1
from imperative.core.tensor import Tensor
from imperative.ops.formulas import formula
from kernels_cpu.formula import SMALL


@formula
def _over_rms(x: Tensor, weight: Tensor | None, eps: float, rank: int) -> tuple[Tensor, Tensor]:
    inverse = (x.square().mean(list(range(-rank, 0)), True) + eps).rsqrt()
    return (x * inverse if weight is None else x * inverse * weight), inverse


class SmallRmsNorm(Op):
    """Along the last axis. It gives the bits of its decomposition, in a third of the time."""

    outputs = "out", "inverse"

    def infer(x: Spec, weight: Rank1, *, eps: float) -> tuple[Spec, Spec]:
        if x.shape[-1:] != weight.shape:
            raise op_error(ValueError, f"the input must end in the size of {weight}, got {x}")
        return Spec(x.shape, common_float(x, weight)), Spec((math.prod(x.shape[:-1]),), x.dtype)

    def decompose(x: Tensor, weight: Tensor, *, eps: float) -> tuple[Tensor, Tensor]:
        out, inverse = _over_rms(x, weight, eps, 1)
        return out, inverse.flatten()


def over_rms(x: Tensor, weight: Tensor | None, eps: float, rank: int) -> tuple[Tensor, ...]:
    """The result, and the vector of the inverse roots. The weight has the last `rank` sizes."""
    if rank == 1 and weight is not None and not (modes.grad or modes.builder or op_hooks):
        a, b = x._data, weight._data
        is_plain = type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.dtype.char in "fd"
        if is_plain and a.size < SMALL:
            return apply_all(SmallRmsNorm, (x, weight), {"eps": eps})
    out, inverse = _over_rms(x, weight, eps, rank)
    return out, inverse.flatten()
