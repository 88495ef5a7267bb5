"""Optimizer updates: one pass over a parameter, its gradient and its state, in place.

`rate` is an array of one element. `l2` times the parameter is added to the gradient. The state
should have the parameter's layout; arrays that do not are copied, and copied back. A rate of 0
freezes the parameter, even if its gradient is infinite.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu import layout
from kernels_cpu.registry import implements
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, Floats, Kernel, Real, helper, kernel, share_vectors
from kernels_cpu.runtime.simd import (
    LANES,
    Vector,
    fma,
    magnitude,
    sqrt,
    store,
    where,
)
from kernels_cpu.runtime.streaming import read


@helper
def _negligible(like: Floats) -> float:
    """Just above the subnormal numbers of its dtype."""
    return np.float64(np.finfo(like.dtype).tiny) * 100


@helper
def _flushed(state: Vector, like: Floats) -> Vector:
    """With no gradient, state decays into subnormal numbers and stays there. They are very slow."""
    return where(magnitude(state) < _negligible(like), 0, state)


@helper
def _decayed(grad: Vector, weight: Vector, l2: float) -> Vector:
    """Without decay, an infinite weight, such as a barred transition's, makes no NaN."""
    return fma(l2, weight, grad) if l2 else grad


@kernel
def _sgd(part: int, parts: int, weight: Floats, grad: Floats, rate: Real, l2: Real) -> None:
    first, last = share_vectors(len(weight), part, parts)
    for i in range(first, last, LANES):
        w = read(weight, i, last - i)
        store(weight, i, last - i, w - rate * _decayed(read(grad, i, last - i), w, l2))


@kernel
def _momentum(
    part: int,
    parts: int,
    weight: Floats,
    velocity: Floats,
    grad: Floats,
    rate: Real,
    l2: Real,
    momentum: Real,
    nesterov: bool,
) -> None:
    first, last = share_vectors(len(weight), part, parts)
    for i in range(first, last, LANES):
        count = last - i
        w = read(weight, i, count)
        g = _decayed(read(grad, i, count), w, l2)
        v = _flushed(fma(momentum, read(velocity, i, count), g), weight)
        store(velocity, i, count, v)
        store(weight, i, count, w - rate * (fma(momentum, v, g) if nesterov else v))


class _AdamStep(NamedTuple):
    """Adam's constants, with the bias corrections folded into the rate and epsilon."""

    rate: float
    epsilon: float
    beta1: float
    beta2: float
    l2: float
    shrink: float


@helper
def _adam_range(
    first: int, last: int, arrays: tuple[Floats, ...], step: _AdamStep, l2: float, amsgrad: bool
) -> None:
    weight, moment1, moment2, peak, grad = arrays
    # At least the root of what is flushed, so that an epsilon of 0 never divides by 0.
    epsilon = max(step.epsilon, math.sqrt(_negligible(weight)))
    for i in range(first, last, LANES):
        count = last - i
        w = read(weight, i, count)
        g = _decayed(read(grad, i, count), w, l2)
        m = _flushed(fma(step.beta1, read(moment1, i, count), (1 - step.beta1) * g), weight)
        v = _flushed(fma(step.beta2, read(moment2, i, count), (1 - step.beta2) * g * g), weight)
        store(moment1, i, count, m)
        store(moment2, i, count, v)
        if amsgrad:
            highest = read(peak, i, count)
            v = where(highest > v, highest, v)
            store(peak, i, count, v)
        store(weight, i, count, step.shrink * w - step.rate * m / (sqrt(v) + epsilon))


@kernel
def _adam(
    part: int,
    parts: int,
    weight: Floats,
    moment1: Floats,
    moment2: Floats,
    peak: Floats,
    grad: Floats,
    step: _AdamStep,
    amsgrad: bool,
) -> None:
    first, last = share_vectors(len(weight), part, parts)
    arrays = weight, moment1, moment2, peak, grad
    if step.l2 or amsgrad:
        _adam_range(first, last, arrays, step, step.l2, amsgrad)
    else:  # the usual case gets a loop without branches
        _adam_range(first, last, arrays, step, 0.0, False)


def _update(update: Kernel, written: tuple[Array, ...], grad: Array, *settings: Any) -> None:
    """Run a kernel over arrays of one shape, in the memory order of the first."""
    parts = threads.parts_for(2 * len(written) * grad.size)
    order, arrays = layout.memory_order(written[0]), (*written, grad)
    views = arrays if grad.ndim == 1 else [x.transpose(order) for x in arrays]
    flats = [view.ravel() for view in views if view.flags.carray]
    if len(flats) == len(views):
        update(parts, *flats, *settings)
        return
    arranged = [layout.arrange(x, order) for x in written]
    update(parts, *[x.ravel() for x in arranged], layout.arrange(grad, order).ravel(), *settings)
    for x, result in zip(written, arranged, strict=True):
        if x is not grad and not layout.is_dense(x, order):
            x.transpose(order)[...] = result


@implements("sgd")
def sgd(weight: Array, grad: Array, rate: Array, *, l2: float) -> Array:
    if rate.item():
        _update(_sgd, (weight,), grad, rate.item(), l2)
    return weight


@implements("momentum")
def momentum(
    weight: Array,
    velocity: Array,
    grad: Array,
    rate: Array,
    *,
    l2: float,
    momentum: float,
    nesterov: bool,
) -> Array:
    step = rate.item()
    moved = weight if step else weight.copy("K")  # a branch in the kernel would slow every step
    _update(_momentum, (moved, velocity), grad, step, l2, momentum, nesterov)
    return weight


@implements("adam")
def adam(
    weight: Array,
    moment1: Array,
    moment2: Array,
    moment2_max: Array | None,
    beta1_power: Array,
    beta2_power: Array,
    grad: Array,
    rate: Array,
    *,
    l2: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    corrects_first: bool,
) -> Array:
    """The powers are those of this step, and are advanced. `decay` is AdamW's.

    Without `corrects_first`, epsilon is added before the second moment's bias is corrected.
    """
    # Rounded as the powers are, or 1 - beta2 and its correction would differ in the fifth digit.
    beta1, beta2 = float(weight.dtype.type(beta1)), float(weight.dtype.type(beta2))
    power1, power2, base_rate = beta1_power.item(), beta2_power.item(), rate.item()
    root = math.sqrt(1 - power2)
    step = _AdamStep(
        base_rate * root / (1 - power1),
        epsilon * (root if corrects_first else 1),
        beta1,
        beta2,
        l2,
        1 - base_rate * decay,
    )
    peak = grad if moment2_max is None else moment2_max  # without amsgrad, it is not touched
    written = weight if base_rate else weight.copy("K"), moment1, moment2, peak
    _update(_adam, written, grad, step, moment2_max is not None)
    beta1_power.fill(power1 * beta1)
    beta2_power.fill(power2 * beta2)
    return weight
