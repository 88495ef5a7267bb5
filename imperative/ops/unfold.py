"""A convolution's windows as columns (im2col), and the transpose of that (col2im)."""

import math
from typing import Any, TypeAlias

from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float
from imperative.core.schema import Padding, Pair, Rank3, Rank4
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.indexing import PlaceSlice
from imperative.ops.joining import stack
from imperative.ops.manipulation import with_shape

Window: TypeAlias = tuple[Pair, Pair, Padding, Pair]  # size, stride, padding and dilation


def _padded(size: Any, window: Window) -> list[int]:
    return [size[i] + sum(window[2][2 * i : 2 * i + 2]) for i in (0, 1)]


def _room(size: Any, window: Window) -> list[int]:
    """In how many rows and columns of the padded image a window can start."""
    (taps, _, _, gaps), padded = window, _padded(size, window)
    room = [padded[i] - (taps[i] - 1) * gaps[i] for i in (0, 1)]
    if any(n < 1 for n in room):
        raise op_error(
            ValueError, f"the kernel {list(taps)} does not fit the padded image {padded}"
        )
    return room


def _counts(size: Any, window: Window) -> list[int]:
    return [(n - 1) // step + 1 for n, step in zip(_room(size, window), window[1], strict=True)]


def _frame(shape: Any, window: Window) -> tuple[tuple[int, ...], Any, list[Any]]:
    """The padded images' shape, and as indices into them the images and what each tap reads."""
    (taps, steps, sides, gaps), room = window, _room(shape[2:], window)
    rows, columns = (
        [(k * gaps[i], k * gaps[i] + room[i], steps[i]) for k in range(taps[i])] for i in (0, 1)
    )
    planes = ((None, None, None),) * 2
    inner = [(sides[2 * i], sides[2 * i] + shape[2 + i], None) for i in (0, 1)]
    reads = [(*planes, row, column) for row in rows for column in columns]
    return (*shape[:2], *_padded(shape[2:], window)), (*planes, *inner), reads


def _sliced(x: Tensor, index: Any) -> Tensor:
    return x[tuple(slice(*each) for each in index)]


class Unfold(Op):
    def infer(x: Rank4, *, window: Window) -> Spec:
        sizes = x.shape[1] * math.prod(window[0]), math.prod(_counts(x.shape[2:], window))
        return Spec((x.shape[0], *sizes), common_float(x))

    def grad_x(dout: Tensor, x_spec: Spec, window: Window) -> Tensor:
        return apply(Fold, dout, size=x_spec.shape[2:], window=window)

    def decompose(x: Tensor, *, window: Window) -> Tensor:
        shape, inner, reads = _frame(shape_of(x), window)
        padded = apply(PlaceSlice, x, shape=shape, index=inner)
        windows = stack([_sliced(padded, index) for index in reads], axis=2)
        sizes = shape[1] * len(reads), math.prod(shape_of(windows)[3:])
        return with_shape(windows, (shape[0], *sizes))


class Fold(Op):
    def infer(x: Rank3, *, size: Pair, window: Window) -> Spec:
        taps, counts = math.prod(window[0]), _counts(size, window)
        if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != math.prod(counts):
            raise op_error(
                ValueError,
                f"images of size {list(size)} have {counts} windows of {taps} pixels, so the "
                f"columns must be [N, C * {taps}, {math.prod(counts)}], got {x}",
            )
        return Spec((x.shape[0], x.shape[1] // taps, *size), common_float(x))

    def grad_x(dout: Tensor, window: Window) -> Tensor:
        return apply(Unfold, dout, window=window)

    def decompose(x: Tensor, *, size: Pair, window: Window) -> Tensor:
        planes = shape_of(x)[0], shape_of(x)[1] // math.prod(window[0])
        shape, inner, reads = _frame((*planes, *size), window)
        windows = with_shape(x, (*planes, len(reads), *_counts(size, window)))
        first, *others = (
            apply(PlaceSlice, windows[:, :, tap], shape=shape, index=index)
            for tap, index in enumerate(reads)
        )
        return _sliced(sum(others, first), inner)
