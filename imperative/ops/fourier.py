"""The three transforms that `imperative.fft` is made of.

Each is linear, so its gradient is its adjoint: the opposite transform, with the opposite norm.
"""

from typing import Literal, TypeAlias

from imperative.core.dispatch import apply
from imperative.core.dtypes import complex_of, real_of
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op, Spec
from imperative.core.schema import Axis, Shape, Size
from imperative.core.symbolic_sizes import is_same, is_unknown
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.complex import expect_complex, expect_real
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import PlaceSlice, indices_along, narrow

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
OPPOSITE: dict[str, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _length(x: Spec, axes: Shape) -> int:
    """Of the last of the axes."""
    if not (x.ndim and axes) or len(set(axes)) < len(axes):
        raise op_error(ValueError, f"needs one or more different axes of {x}, got {list(axes)}")
    if any(x.shape[axis] == 0 for axis in axes):
        raise op_error(ValueError, f"axes {list(axes)} of {x} must hold at least one element")
    return x.shape[axes[-1]]


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return *shape[:axis], size, *shape[axis + 1 :]


def resized(x: Tensor, axis: int, size: int, start: int = 0) -> Tensor:
    """Cut to `size` along an axis, or put at `start` among zeros."""
    shape = shape_of(x)
    if is_same(shape[axis], size):
        return x
    if is_unknown(shape[axis]) or is_unknown(size):  # either may be needed
        shape = shape_of(x := narrow(x, axis, 0, size))
    elif shape[axis] > size:
        return narrow(x, axis, 0, size)
    (index,) = indices_along(axis, [(start, start + shape[axis], None)])
    return apply(PlaceSlice, x, shape=_with_size(shape, axis, size), index=index)


@broadcasts_plainly
def _weighted(half: Tensor, axis: int, length: int, weight: float) -> Tensor:
    """Scale those frequencies of half a spectrum that stand for their mirror images too."""
    k = coordinates(half, shape_of(half)[axis], axis, half.ndim)
    return half * ((k == 0) | (2 * k == length)).where(1.0, weight).astype(dtype_of(half))


class Transform(Op, abstract=True):
    on_host = takes_complex = True


class Fft(Transform):
    def infer(x: Spec, *, axes: tuple[Axis, ...], norm: Norm, inverse: bool) -> Spec:
        _length(x, axes)
        return expect_complex(x)

    def grad_x(dout: Tensor, axes: Shape, norm: str, inverse: bool) -> Tensor:
        return apply(Fft, dout, axes=axes, norm=OPPOSITE[norm], inverse=not inverse)


class Rfft(Transform):
    """Of real numbers. The last of the axes keeps only the frequencies that are not negative."""

    def infer(x: Spec, *, axes: tuple[Axis, ...], norm: Norm) -> Spec:
        count = _length(expect_real(x), axes) // 2 + 1
        return Spec(_with_size(x.shape, axes[-1], count), complex_of(x.dtype))

    def grad_x(dout: Tensor, x_spec: Spec, axes: Shape, norm: str) -> Tensor:
        length = x_spec.shape[axes[-1]]
        halved = _weighted(dout, axes[-1], length, 0.5)
        return apply(Irfft, halved, axes=axes, norm=OPPOSITE[norm], length=length)


class Irfft(Transform):
    """The inverse of Rfft, for a signal with `length` elements along the last of the axes."""

    def infer(x: Spec, *, axes: tuple[Axis, ...], norm: Norm, length: Size) -> Spec:
        if _length(expect_complex(x), axes) != length // 2 + 1 or length == 0:
            raise op_error(ValueError, f"{x} is not half the spectrum of {length} values")
        return Spec(_with_size(x.shape, axes[-1], length), real_of(x.dtype))

    def grad_x(dout: Tensor, axes: Shape, norm: str, length: int) -> Tensor:
        return _weighted(apply(Rfft, dout, axes=axes, norm=OPPOSITE[norm]), axes[-1], length, 2.0)
