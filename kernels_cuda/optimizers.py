"""Optimizer updates: one pass over a parameter, its gradient and its state, in place.

None of them changes anything while a device error is pending, since the gradient then comes
from bad input that the user has not yet heard of. A rate of 0 freezes the parameter, even if its
gradient is infinite.
"""

import math
from typing import Any

from kernels_cuda import layout
from kernels_cuda.device_errors import has_error
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import Kernel, kernel, kernel_with
from kernels_cuda.runtime.language import In, Out, Real, blocks_for, float64, helper, thread_number
from kernels_cuda.runtime.pointers import is_given

_RATE, _EPSILON, _SHRINK = range(3)  # the constants of one of Adam's steps


@helper
def _is_due(count: int, record: In) -> bool:
    return thread_number() < count and not has_error(record)


@helper
def _decayed(grad: Any, weight: Any, l2: Any) -> Any:
    """Without decay, an infinite weight, such as a barred transition's, makes no NaN."""
    return l2 * weight + grad if l2 else grad


@kernel
def _sgd(weight: Out, grad: In, count: int, record: In, rate: In, l2: Real) -> None:
    """The rate is float64, and is converted."""
    if _is_due(count, record) and rate[0] != 0:
        i = thread_number()
        weight[i] -= weight.dtype(rate[0]) * _decayed(grad[i], weight[i], l2)


@kernel
def _momentum(
    weight: Out,
    velocity: Out,
    grad: In,
    count: int,
    record: In,
    rate: In,
    l2: Real,
    momentum: Real,
    nesterov: bool,
) -> None:
    """The rate is float64, and is converted."""
    if _is_due(count, record):
        i = thread_number()
        w = weight[i]
        g = _decayed(grad[i], w, l2)
        v = velocity[i] = momentum * velocity[i] + g
        if rate[0] != 0:
            weight[i] = w - weight.dtype(rate[0]) * (momentum * v + g if nesterov else v)


@kernel_with(threads=1, resident=1)
def _adam_step(
    step: Out,
    power1: Out,
    power2: Out,
    record: In,
    rate: In,
    decay: float,
    beta1: Real,
    beta2: Real,
    epsilon: float,
    corrects_first: bool,
) -> None:
    """Folds the bias corrections into the rate and epsilon, and advances the powers.

    It is one thread, so float64 costs nothing.
    """
    if _is_due(1, record):
        root = math.sqrt(1 - float64(power2[0]))
        step[_RATE] = rate[0] * root / (1 - float64(power1[0]))
        step[_EPSILON] = epsilon * (root if corrects_first else 1)
        step[_SHRINK] = 1 - rate[0] * decay
        power1[0], power2[0] = power1[0] * beta1, power2[0] * beta2


@kernel
def _adam(
    weight: Out,
    moment1: Out,
    moment2: Out,
    peak: Out,
    grad: In,
    count: int,
    record: In,
    step: In,
    l2: Real,
    beta1: Real,
    beta2: Real,
) -> None:
    if _is_due(count, record):
        i, one = thread_number(), weight.dtype(1)
        w, m, v = weight[i], moment1[i], moment2[i]
        g = _decayed(grad[i], w, l2)
        m = moment1[i] = beta1 * m + (one - beta1) * g
        v = moment2[i] = beta2 * v + (one - beta2) * g * g
        if is_given(peak):
            v = peak[i] = peak[i] if peak[i] > v else v
        scale = math.sqrt(v) + step[_EPSILON]  # 0 if there has been no gradient, and epsilon is 0
        if step[_RATE] != 0:
            weight[i] = step[_SHRINK] * w - step[_RATE] * m / (scale if scale else one)


def _update(update: Kernel, written: list[Any], grad: Array, *settings: Any) -> Array:
    """Run a kernel over arrays of one shape, in the memory order of the first."""
    weight: Array = written[0]
    arranged = [x and layout.dense(x, weight.order) for x in written]
    grad = layout.dense(grad, weight.order)
    update(blocks_for(grad.size), *arranged, grad, grad.size, grad.device.record, *settings)
    for x, result in zip(written, arranged, strict=True):
        if result is not x:
            layout.assign(x, result)
    return weight


@implements("sgd")
def sgd(weight: Array, grad: Array, rate: Array, *, l2: float) -> Array:
    return _update(_sgd, [weight], grad, rate, l2)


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
    return _update(_momentum, [weight, velocity], grad, rate, l2, momentum, nesterov)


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
    step, record = weight.device.empty((3,), weight.dtype), weight.device.record
    _adam_step(
        1,
        step,
        beta1_power,
        beta2_power,
        record,
        rate,
        decay,
        beta1,
        beta2,
        epsilon,
        corrects_first,
    )
    return _update(_adam, [weight, moment1, moment2, moment2_max], grad, step, l2, beta1, beta2)
