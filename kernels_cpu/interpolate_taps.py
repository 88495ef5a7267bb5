"""The index and weight tables of resizing and padding, on both devices.

Along one axis, each output is a weighted sum of a few inputs, its *taps*. A `rule` says which:

    ("nearest", "linear" or "cubic", scale, placing)    placing is "centres", "corners" or "origins"
    ("smooth linear" or "smooth cubic", scale)    widened when shrinking, against aliasing
    ("area",)
    ("reflect", "replicate" or "circular", padding before, padding after)

`scale` is the ratio of outputs to inputs, or None to take that of the sizes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.runtime.kernel import Array

Rule = tuple[Any, ...]


class Taps(NamedTuple):
    """Output j has the taps from starts[j] up to starts[j + 1]."""

    starts: Array
    sources: Array
    weights: Array


def _triangle(distance: Array) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Array, a: float) -> Array:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _padded(position: Array, size: int, mode: str) -> Any:
    if mode == "reflect":
        return size - 1 - np.abs(size - 1 - np.abs(position))
    return position % size if mode == "circular" else position


def _interpolated(j: Array, size: int, kind: str, step: float, placing: str) -> tuple[Array, Array]:
    if placing == "corners":
        step = (size - 1) / max(len(j) - 1, 1)
    position = (j + 0.5) * step - 0.5 if placing == "centres" else j * step
    sources = np.floor(position).astype(int) + (np.arange(2) if kind == "linear" else np.r_[-1:3])
    distance = np.abs(sources - position)
    return sources, _triangle(distance) if kind == "linear" else _cubic(distance, -0.75)


def _smoothed(j: Array, size: int, kind: str, step: float) -> tuple[Array, Array]:
    position, width = (j + 0.5) * step - 0.5, max(step, 1)
    reach = int(np.ceil(width * (1 if kind == "smooth linear" else 2)))
    sources = np.floor(position).astype(int) + np.arange(1 - reach, reach + 1)
    distance = np.abs(sources - position) / width
    weights = _triangle(distance) if kind == "smooth linear" else _cubic(distance, -0.5)
    weights = weights * ((sources >= 0) & (sources < size))
    return sources, weights / weights.sum(1, keepdims=True)


def _by_output(size: int, outputs: int, rule: Rule) -> tuple[Array, Array]:
    """Sources and weights, both [output, tap]. A source past an end means that end."""
    j, kind = np.arange(outputs)[:, None], rule[0]
    if kind == "area":
        first, stop = j * size // outputs, -(-(j + 1) * size // outputs)
        sources = first + np.arange((stop - first).max())
        return sources, (sources < stop) / (stop - first)
    if kind in ("reflect", "replicate", "circular"):
        return _padded(j - rule[1], size, kind), np.ones(j.shape)
    step = size / outputs if rule[1] is None else 1 / rule[1]
    if kind == "nearest":  # in float32, as Paddle decides between two pixels
        if rule[2] == "corners":
            step = np.float32((size - 1) / max(outputs - 1, 1))
            return (step * j.astype(np.float32) + 0.5).astype(int), np.ones(j.shape)
        return (np.float32(step) * j.astype(np.float32)).astype(int), np.ones(j.shape)
    if kind.startswith("smooth"):
        return _smoothed(j, size, kind, step)
    return _interpolated(j, size, kind, step, rule[2])


@functools.lru_cache(maxsize=256)
def taps(size: int, new_size: int, rule: Rule, transposed: bool) -> Taps:
    """If `transposed`, those of the gradient of the resizing from `new_size` to `size`."""
    inputs, outputs = (new_size, size) if transposed else (size, new_size)
    sources, weights = _by_output(inputs, outputs, rule)
    targets, tap = np.nonzero(weights)
    sources, weights = sources[targets, tap].clip(0, inputs - 1), weights[targets, tap]
    if transposed:
        order = np.argsort(sources, kind="stable")
        targets, sources, weights = sources[order], targets[order], weights[order]
    return Taps(np.searchsorted(targets, np.arange(new_size + 1)), sources, weights)
