"""Decoding with weights in half precision, where widening one takes longer than its product."""

import numpy as np

from imperative.core.dispatch import Inputs
from imperative.core.dtypes import FLOAT32, is_half
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, wrap
from kernels_cpu import few_rows, kernels


def few_rows_product(inputs: Inputs) -> Tensor | None:
    """A `Matmul` of a few rows on the CPU, if nothing would record the casts that this saves.

    It has the bits that they would give.
    """
    arrays = [each._data for each in inputs if each is not None]
    is_plain = all(
        type(a) is np.ndarray and (is_half(a.dtype) or a.dtype == FLOAT32) for a in arrays
    )
    if modes.grad or modes.builder is not None or op_hooks or not is_plain:
        return None
    x, y, *bias = arrays
    is_valid = (
        x.ndim >= y.ndim == 2
        and x.shape[-1] == len(y)
        and all(b.shape == y.shape[1:] for b in bias)
    )
    if not (is_valid and x.size and few_rows.suits(x, y)):
        return None
    rows, *bias = (kernels.cast(each, dtype=FLOAT32) for each in (x, *bias))
    return wrap(kernels.cast(few_rows.matmul(rows, y, bias[0] if bias else None), dtype=x.dtype))
