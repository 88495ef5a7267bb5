"""The window tables of pooling, on both devices.

`window` is (size, stride, padding), with padding as (top, bottom, left, right), or None to divide
the image evenly among the outputs. Either becomes a table of *spans*: for each output row, then
each output column, the range of the input that it covers. Gradients use the inverse table, so that
each element is written once, by one thread, and nothing needs clearing first.
"""

import functools

import numpy as np

from kernels_cpu.runtime.kernel import Array

Pair = tuple[int, int]
Window = tuple[Pair, Pair, tuple[int, int, int, int]] | None


def _extents(size: int, outputs: int, window: Window, axis: int) -> Array:
    """The start and stop of each window along one axis, as far as the padding reaches."""
    index = np.arange(outputs)
    if window is None:
        return np.stack([index * size // outputs, -(-(index + 1) * size // outputs)], 1)
    length, stride, padding = window
    starts = index * stride[axis] - padding[2 * axis]
    return np.minimum(np.stack([starts, starts + length[axis]], 1), size + padding[2 * axis + 1])


def _covered(size: Pair, output_size: Pair, window: Window) -> list[Array]:
    return [_extents(size[i], output_size[i], window, i).clip(0, size[i]) for i in (0, 1)]


@functools.lru_cache(maxsize=256)
def spans(size: Pair, output_size: Pair, window: Window) -> Array:
    return np.concatenate(_covered(size, output_size, window)).ravel()


@functools.lru_cache(maxsize=256)
def inverse_spans(size: Pair, output_size: Pair, window: Window) -> Array:
    """For each input row and column, the range of windows over it."""
    inverse = [
        np.stack([np.searchsorted(ends, np.arange(count), "right") for ends in covered.T[::-1]], 1)
        for count, covered in zip(size, _covered(size, output_size, window), strict=True)
    ]
    return np.concatenate(inverse).ravel()


@functools.lru_cache(maxsize=256)
def weights(size: Pair, output_size: Pair, window: Window, divisor: str | float) -> Array:
    """One over the divisor of each output pixel."""
    if not isinstance(divisor, str):
        return np.full(output_size[0] * output_size[1], 1 / divisor)
    if divisor == "pixels":
        bounds = _covered(size, output_size, window)
    else:
        bounds = [_extents(size[i], output_size[i], window, i) for i in (0, 1)]
    areas: Array = np.outer(*(np.diff(span) for span in bounds)).clip(1)
    return 1 / areas.ravel()
