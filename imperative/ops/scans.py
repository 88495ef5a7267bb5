"""Running products and extremes, differences, and integrals along an axis.

A GPU, and ONNX, scan by doubling: after k rounds, each element has met the 2 ** k up to it.
"""

import math
from collections.abc import Iterator

from imperative.core import dtypes
from imperative.core.arguments import axis_of, integer
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Axis
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import as_float, strong_multiply
from imperative.ops.creation import zeros_like
from imperative.ops.formulas import formula
from imperative.ops.gathering import coordinates, put_along_axis
from imperative.ops.joining import concat
from imperative.ops.manipulation import with_shape
from imperative.ops.promotion import in_float32
from imperative.ops.reduction import index_dtype

__all__ = [
    "cummax", "cummin", "cumprod", "cumulative_trapezoid", "diff", "logcumsumexp", "trapezoid",
]  # fmt: skip


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def delayed(x: Tensor, axis: int, steps: int = 1, first: Tensor | None = None) -> Tensor:
    """Each element moved on along an axis. The start of `first`, or else zeros, fills the gap."""
    gap = _part(x if first is None else first, axis, None, steps)
    return concat([zeros_like(gap) if first is None else gap, _part(x, axis, None, -steps)], axis)


def _doublings(x: Tensor, axis: int) -> Iterator[int]:
    return (2**n for n in range(max(int(shape_of(x)[axis]) - 1, 0).bit_length()))


def _expect_an_axis(x: Spec) -> Spec:
    if not x.ndim:
        raise op_error(ValueError, f"needs an axis to run along, got {x}")
    return x


class Recurrence(Op):
    """out[0] = terms[0], and out[i] = factors[i] * out[i - 1] + terms[i], with a strong zero.

    Its gradient is the same recurrence backwards. It divides by nothing, so zeros do no harm.
    """

    saved_as = "recurrence"  # the rounds depend on the sizes
    keeps_inputs = True  # `cumprod_` overwrites the factors

    def infer(factors: Spec, terms: Spec, *, axis: Axis) -> Spec:
        expect_shape(factors, "factors", _expect_an_axis(terms).shape)
        return Spec(terms.shape, common_float(factors, terms))

    def grad(dout: Tensor, factors: Tensor, out: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        later = delayed(factors.flip(axis), axis)
        dterms = apply(Recurrence, later, dout.flip(axis), axis=axis).flip(axis)
        return strong_multiply(dterms, delayed(out, axis)), dterms

    def decompose(factors: Tensor, terms: Tensor, *, axis: int) -> Tensor:
        factors = concat(
            [zeros_like(_part(terms, axis, 0, 1)), _part(factors, axis, 1, None)], axis
        )
        for steps in _doublings(terms, axis):
            terms = terms + strong_multiply(factors, delayed(terms, axis, steps))
            factors = strong_multiply(factors, delayed(factors, axis, steps))
        return terms


class RunningExtreme(Op):
    """NaN wins. Of equal values, the last one gets the gradient."""

    saved_as = "running_extreme"

    def infer(x: Spec, *, axis: Axis, largest: bool) -> Spec:
        return _expect_an_axis(x)

    def grad_x(dout: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
        return put_along_axis(zeros_like(x), _sources(x, out, axis), dout, axis, "add")

    def decompose(x: Tensor, *, axis: int, largest: bool) -> Tensor:
        for steps in _doublings(x, axis):
            earlier = delayed(x, axis, steps, first=x)
            x = x.maximum(earlier) if largest else x.minimum(earlier)
        return x


def _lines(x: Tensor, axis: int | None) -> tuple[Tensor, int, tuple[int, ...]]:
    """What to scan, along which axis, and the result's shape."""
    along = 0 if axis is None else axis_of(axis, len(shape_of(x)))
    lines = x.flatten() if axis is None or not x.ndim else x
    return lines, along, shape_of(lines if axis is None else x)


def cumprod(
    x: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Running products, of the flattened tensor if `dim` is None.

    The gradient is right at zeros too. Integers of under 32 bits multiply as int64.

    >>> cumprod(to_tensor([[1.0, 2.0, 3.0], [4.0, 0.0, 6.0]]), 1).tolist()
    [[1.0, 2.0, 6.0], [4.0, 0.0, 0.0]]
    """
    is_short = dtype_of(x).kind in "biu" and dtype_of(x).itemsize < 4
    x = x.astype(dtypes.resolve(dtype, dtypes.INT64 if is_short else dtype_of(x)))
    lines, axis, shape = _lines(x, dim)
    first = concat([_part(lines, axis, 0, 1), zeros_like(_part(lines, axis, 1, None))], axis)
    if is_floating(dtype_of(x)):
        return with_shape(apply(Recurrence, lines, first, axis=axis), shape)
    return with_shape(Recurrence.decompose(lines, first, axis=axis), shape)


def latest(is_marked: Tensor, axis: int) -> Tensor:
    """For each element, the position of the last marked one up to it, or else 0."""
    positions = coordinates(is_marked, shape_of(is_marked)[axis], axis, is_marked.ndim)
    return apply(RunningExtreme, is_marked.where(positions, 0), axis=axis, largest=True)


def _sources(x: Tensor, extremes: Tensor, axis: int) -> Tensor:
    return latest((x == extremes) | x.isnan(), axis)


def _records(x: Tensor, axis: int | None, dtype: DTypeLike, largest: bool) -> tuple[Tensor, Tensor]:
    lines, along, shape = _lines(x, axis)
    values = apply(RunningExtreme, lines, axis=along, largest=largest)
    positions = _sources(lines, values, along).astype(index_dtype(dtype))
    return with_shape(values, shape), with_shape(positions, shape)


def cummax(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Running maxima along `axis`, or of the flattened tensor, and their positions.

    Of equal values the last one counts, and gets the gradient. From a NaN on, the result is NaN.

    >>> [part.tolist() for part in cummax(to_tensor([1, 3, 2, 3]))]
    [[1, 3, 3, 3], [0, 1, 1, 3]]
    """
    return _records(x, axis, dtype, largest=True)


def cummin(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """Running minima and their positions, as `cummax` gives the maxima."""
    return _records(x, axis, dtype, largest=False)


@formula
def _exp_below(x: Tensor, peak: Tensor) -> Tensor:
    """exp(x - peak). An infinite element at the peak counts as 1, and has no gradient."""
    return ((x == peak) & peak.isinf()).where(0, x - peak).exp()


@in_float32
def _log_running_sums(lines: Tensor, axis: int) -> Tensor:
    peaks = apply(RunningExtreme, lines.detach(), axis=axis, largest=True)
    rescaling = _exp_below(delayed(peaks, axis, first=peaks), peaks)
    return apply(Recurrence, rescaling, _exp_below(lines, peaks), axis=axis).log() + peaks


def logcumsumexp(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))` along `axis`, or of the flattened tensor, without overflow."""
    lines, along, shape = _lines(as_float(x if dtype is None else x.astype(dtype)), axis)
    return with_shape(_log_running_sums(lines, along), shape)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """All but the first along an axis, and all but the last."""
    along = axis_of(axis, _expect_an_axis(Spec(shape_of(x), dtype_of(x))).ndim)
    return _part(x, along, 1, None), _part(x, along, None, -1)


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x[i + 1] - x[i]` along an axis, `n` times over. Booleans give where they change.

    `prepend` and `append` are first joined to `x` along that axis.

    >>> diff(to_tensor([1, 4, 9, 16])).tolist()
    [3, 5, 7]
    """
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(integer(n, "n", minimum=1)):
        later, earlier = _neighbours(x, axis)
        x = later != earlier if dtype_of(x).kind == "b" else later - earlier
    return x


@broadcasts_plainly
def _trapezoids(y: Tensor, x: Tensor | None, dx: float | Tensor | None, axis: int) -> Tensor:
    later, earlier = _neighbours(as_float(y), axis)
    heights, along = (later + earlier) / 2, axis_of(axis, y.ndim)
    if x is None:
        if isinstance(dx, Tensor) and math.prod(shape_of(dx)) != 1:
            raise op_error(ValueError, f"dx must be one number, got {dx.shape}; give points as x")
        return heights if dx is None else heights * dx
    if dx is not None:
        raise op_error(ValueError, "give the points x or their spacing dx, not both")
    after = y.ndim - 1 - along
    points = with_shape(x, (*shape_of(x), *[1] * after)) if x.ndim == 1 else x
    if points.ndim <= after or shape_of(points)[-1 - after] != shape_of(y)[along]:
        raise op_error(
            ValueError, f"x {x.shape} needs a point for each value along axis {axis} of {y.shape}"
        )
    return heights * diff(points if is_floating(dtype_of(x)) else points * 1.0, axis=-1 - after)


@in_float32
def trapezoid(
    y: Tensor,
    x: Tensor | None = None,
    dx: float | Tensor | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """The integral of `y` along an axis, by the trapezoidal rule.

    The samples are at the points `x`, a vector or a tensor like `y`, or else `dx` or 1 apart.

    >>> trapezoid(to_tensor([0.0, 2.0, 2.0]), dx=0.5).item()
    1.5
    """
    return _trapezoids(y, x, dx, axis).sum(axis)


@in_float32
def cumulative_trapezoid(
    y: Tensor,
    x: Tensor | None = None,
    dx: float | Tensor | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """`trapezoid` up to each sample but the first, so the axis becomes one shorter."""
    return _trapezoids(y, x, dx, axis).cumsum(axis)
