"""Using an integer that a program computes as a size."""

import math
from typing import Any

import numpy as np

from imperative.core.dtypes import BOOL
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec
from imperative.core.schema import Size


class ReadSize(Op):
    """Symbols come from shapes, so element n becomes the empty shape [0, max(n, 0), max(-n, 0)]."""

    saved_as = "read_size"
    host_input = "x"

    def infer(x: Spec, *, position: Size) -> Spec:
        if x.dtype.kind != "i" or position >= math.prod(x.shape):
            raise op_error(ValueError, f"{x} has no integer at position {position}")
        return Spec((0, -1, -1), BOOL)

    def compute(x: Any, *, position: int) -> Any:
        n = x.item(position)
        return np.empty((0, max(n, 0), max(-n, 0)), BOOL)
