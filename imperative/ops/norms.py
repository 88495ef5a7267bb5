"""Norms, and other reductions that are made of sums and maxima."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from imperative.core.arguments import Ints, axes_of, axis_of, integers, number, one_of, takes_dim
from imperative.core.dispatch import apply_all, dtype_of, shape_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import refusal
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float
from imperative.ops.arithmetic import as_float
from imperative.ops.creation import ones_like
from imperative.ops.indexing import narrow
from imperative.ops.joining import concat
from imperative.ops.manipulation import permute, squeeze

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

_MATRIX_NORMS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf


class SingularValues(Op):
    outputs = "out", "left", "right"

    @staticmethod
    def infer(x: Spec) -> tuple[Spec, ...]:
        *batch, rows, columns = x.shape
        count, dtype = min(rows, columns), common_float(x)
        shapes = (count,), (rows, count), (columns, count)
        return tuple(Spec((*batch, *shape), dtype) for shape in shapes)

    @staticmethod
    def grad_x(dout: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if modes.grad:
            raise NotImplementedError("the matrix norms 2, -2 and 'nuc' have no second derivative")
        return (left * dout.unsqueeze(-2)).matmul(right, transpose_y=True)


def _finished(kept: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    return kept if keepdim or not axes else squeeze(kept, axes)


def vector_norm(x: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    """It keeps the axes. The gradient of a norm of 0 is 0."""
    if math.isinf(p):
        return x.abs().max(axes, True) if p > 0 else x.abs().min(axes, True)
    if p in (0, 1):
        return (x.abs() if p else (x != 0).astype(dtype_of(x))).sum(axes, keepdim=True)
    total = (x * x if p == 2 else x.abs() ** p).sum(axes, keepdim=True)
    safe = (is_zero := total == 0).where(1, total)
    return is_zero.where(0, safe.sqrt() if p == 2 else safe ** (1 / p))


def _matrix_norm(x: Tensor, p: float | str, rows: int, columns: int) -> Tensor:
    if p == "fro":
        return vector_norm(x, 2, (rows, columns))
    if p in ("nuc", 2, -2):
        others = [i for i in range(x.ndim) if i not in (rows, columns)]
        values = apply_all(SingularValues, (permute(x, (*others, rows, columns)),), {})[0]
        chosen = values.sum(-1) if p == "nuc" else values[..., 0 if p == 2 else -1]
        return chosen.unsqueeze(sorted([rows, columns]))
    summed, compared = (rows, columns) if p in (1, -1) else (columns, rows)
    return vector_norm(vector_norm(x, 1, (summed,)), math.copysign(math.inf, float(p)), (compared,))


@takes_dim
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The p-norm along an axis, or of all elements; by default the Euclidean one.

    Two axes give a matrix norm: "fro", "nuc", or the norm that 1, 2 or inf induces. Their negatives
    take the least in place of the greatest.
    """
    x, axes = as_float(x if dtype is None else x.astype(dtype)), axes_of(axis, len(shape_of(x)))
    if axis is not None and len(axes) > 2:
        raise refusal(ValueError, f"axis must be one axis or two, got {axis}")
    if len(axes) == 2 and (axis is not None or p == "nuc"):
        rows, columns = (axis_of(i, x.ndim) for i in integers(axis or axes, "axis"))
        kind = one_of("fro" if p is None else p, "a matrix norm's p", _MATRIX_NORMS)
        return _finished(_matrix_norm(x, kind, rows, columns), axes, keepdim)
    order = 2 if p is None or p == "fro" else number(p, "p")
    return _finished(vector_norm(x, order, axes), axes, keepdim)


@takes_dim
def logsumexp(
    x: Tensor, axis: Ints | None = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x, axes = as_float(x), axes_of(axis, len(shape_of(x)))
    highest = x.detach().max(axes, keepdim=True)
    shift = highest.isfinite().where(highest, 0)
    return _finished((x - shift).exp().sum(axes, keepdim=True).log() + shift, axes, keepdim)


@takes_dim
def prod(
    x: Tensor,
    axis: Ints | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The product. It multiplies halves, so its gradient is right at zeros too."""
    axes = axes_of(axis, len(shape_of(x)))
    out = x.cast(dtype_of(x) if dtype is None else dtype)
    for along in axes:
        while (size := int(shape_of(out)[along])) != 1:
            if size % 2 or not size:
                out = concat([out, ones_like(out.sum(along, dtype_of(out), keepdim=True))], along)
            else:
                out = narrow(out, along, 0, size // 2) * narrow(out, along, size // 2, size)
    return _finished(out, axes, keepdim)
