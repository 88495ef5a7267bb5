"""A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright."""

import math
from collections.abc import Callable
from typing import NamedTuple

from imperative.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9  # c1 and c2
_MOST_TRIALS = 25


class Point(NamedTuple):
    """A point on the line, with the loss there and its derivative along the line."""

    step: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Of the cubic that has these points' losses and slopes, held between the bounds."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        mixed = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(mixed * mixed - a.slope * b.slope)
        back = (b.slope + root - mixed) / (b.slope - a.slope + 2 * root)
        best = b.step - back * (b.step - a.step)
    except (ValueError, ZeroDivisionError):  # it has no minimum
        best = math.nan
    return (low + high) / 2 if math.isnan(best) else min(max(best, low), high)


def strong_wolfe(
    evaluate: Callable[[float], Point], start: Point, step: float, resolution: float
) -> Point:
    """A point where the loss has fallen enough and the slope has flattened, or the best seen.

    It tries `step` first, and does not tell apart steps that are within `resolution`.
    """

    def is_lower(point: Point) -> bool:
        return point.loss <= start.loss + _DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go on until two points have an acceptable one between them.
    last, point, trials = start, evaluate(step), 0
    while is_lower(point) and (trials < 2 or point.loss < last.loss):
        if is_flat(point) or trials == _MOST_TRIALS:
            return point
        if point.slope >= 0:
            break
        nearest = point.step + (point.step - last.step) / 100
        last, point = point, evaluate(_cubic_minimum(last, point, nearest, 10 * point.step))
        trials += 1

    # Narrow that interval. A loss that is NaN counts as the higher one.
    best, other = (point, last) if point.loss < last.loss else (last, point)
    was_near_end = False
    for _ in range(trials, _MOST_TRIALS):
        low, high = sorted((best.step, other.step))
        if high - low < resolution:
            break
        step, margin = _cubic_minimum(best, other, low, high), (high - low) / 10
        is_near_end = min(step - low, high - step) < margin
        if is_near_end and (was_near_end or step in (low, high)):  # it would shrink too slowly
            step, is_near_end = min(max(step, low + margin), high - margin), False
        point, was_near_end = evaluate(step), is_near_end
        if not (is_lower(point) and point.loss < best.loss):
            other = point
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.step - best.step) >= 0 else other
    return best
