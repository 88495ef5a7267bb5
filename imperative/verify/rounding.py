"""Telling a real difference between two implementations from one that rounding explains.

No fixed tolerance can: a sum whose terms cancel may lose every digit. But rounding errors vanish
in float64, and they change at random when the inputs move a little, whereas a mistake stays.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.core.dtypes import finfo, is_inexact, widest
from imperative.core.kernel_checks import KernelFault, watching_kernels
from imperative.verify.report import Tolerance

Arrays = Sequence[Any]  # of NumPy, with None for an absent input
Results = dict[str, Any]  # arrays by name

_NUDGE = 1e-3  # relative; it changes how a sum of thousands of terms rounds
_TRIALS = 3
_STEADY = 0.1  # a mistake changes by less than this part of itself when the inputs are nudged
_GROSS = 1e-2  # of the largest magnitude among the inputs and the result


@contextlib.contextmanager
def on_trial() -> Iterator[None]:
    """For a run on inputs that the op never got, whose failure only ends the block."""
    with contextlib.suppress(Exception, KernelFault), watching_kernels(lambda _: None):
        yield


def scales(values: Any) -> Any:
    """Each element's own size, so that no step takes it out of a function's domain."""
    finite = np.abs(np.where(np.isfinite(values), values, 0))
    return np.where(finite > 0, finite, _NUDGE * (finite.max(initial=0) or 1))


def _is_inexact(x: Any) -> bool:
    return x is not None and is_inexact(x.dtype)


def in_double(arrays: Arrays) -> list[Any]:
    return [x if x is None else x.astype(widest(x.dtype)) for x in arrays]


def nudge(values: Any, random: np.random.Generator) -> Any:
    """A shift of up to 0.1% towards 0, or just above it: off the kinks of zeros and ties."""
    shift = np.where(values == 0, 1, -_NUDGE * np.sign(values)) * scales(values)
    return shift * random.uniform(0.1, 1, values.shape)


def nudged(arrays: Arrays, random: np.random.Generator) -> list[Any]:
    return [np.asarray(x + nudge(x, random), x.dtype) if _is_inexact(x) else x for x in arrays]


def _largest(*arrays: Any) -> float:
    floats = filter(_is_inexact, arrays)
    return max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in floats), default=0)


def _gap(a: Any, b: Any) -> Any:
    """Infinite where only one of them is NaN."""
    gap = a.astype(np.result_type(widest(a.dtype), float)) - b
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(gap), np.inf, gap))


class Pair(NamedTuple):
    """Two functions from arrays to named results, which should agree."""

    left: Callable[[Arrays], Results]
    right: Callable[[Arrays], Results]
    sides: tuple[str, str]
    tolerance: Tolerance
    may_overflow: bool = False  # so elements that are not finite on both sides are left out
    has_kinks: bool = False  # where either of two slopes is right
    compares_dtypes: bool = False  # `right` is `left` in float64

    def difference(self, inputs: Arrays, left: Results, right: Results) -> str | None:
        """The worst real difference between their results for these inputs, in words."""
        with np.errstate(all="ignore"):
            for name, a in left.items():
                b = right[name]
                allowed = self._allowed(inputs, a)
                differs = self._beyond(a, b, allowed)
                if differs.any() and self._is_real(inputs, name, a, b, differs):
                    worst = np.where(differs, np.abs(_gap(a, b)), 0).argmax()
                    index = np.unravel_index(worst, a.shape)
                    position = str([int(i) for i in index]) if index else ""
                    values = f"{self.sides[0]} {a[index]!s}, {self.sides[1]} {b[index]!s}"
                    return f"{name}{position}: {values} (allowed difference {allowed:.2g})"
        return None

    def _allowed(self, inputs: Arrays, result: Any) -> float:
        """The tolerance, and what a plain sum of the terms of one element may lose."""
        if not _is_inexact(result):
            return 0.0
        terms = max((x.size for x in inputs if x is not None), default=1) / max(result.size, 1)
        rtol = self.tolerance.rtol + 2 * float(finfo(result.real.dtype).eps) * math.sqrt(terms + 1)
        return self.tolerance.atol + rtol * _largest(result)

    def _beyond(self, a: Any, b: Any, allowed: float) -> Any:
        differs = np.abs(_gap(a, b)) > allowed
        return differs & np.isfinite(a) & np.isfinite(b) if self.may_overflow else differs

    def _is_gross(self, inputs: Arrays, a: Any, b: Any) -> bool:
        allowed = self.tolerance.atol + max(_GROSS, self.tolerance.rtol) * _largest(a, *inputs)
        return bool(self._beyond(a, b, allowed if _is_inexact(a) else 0).any())

    def _both(self, inputs: Arrays, name: str) -> tuple[Any, Any] | None:
        """None if either refuses these inputs, as a kernel for float32 alone does float64."""
        with on_trial():
            return self.left(inputs)[name], self.right(inputs)[name]
        return None

    def _is_real(self, inputs: Arrays, name: str, a: Any, b: Any, differs: Any) -> bool:
        if self.compares_dtypes:
            if self._is_gross(inputs, a, b):
                return True
        elif wide := self._both(in_double(inputs), name):
            if not self.has_kinks and self._is_gross(inputs, *wide):
                return True  # even if only these very values show it
            agree = not self._beyond(*wide, self._allowed(inputs, wide[0])).any()
            # Then only a gross difference can be more than rounding: code for float32 is wrong.
            if agree and (self.may_overflow or not self._is_gross(inputs, a, b)):
                return False
        return self._is_steady(inputs, name, _gap(a, b), differs)

    def _is_steady(self, inputs: Arrays, name: str, gap: Any, differs: Any) -> bool:
        random, steady = np.random.default_rng(4), differs
        for _ in range(_TRIALS):
            if (results := self._both(nudged(inputs, random), name)) is None:
                return True
            now = _gap(*results)
            change = np.abs(now - gap)
            steady = steady & ((now == gap) | (np.isfinite(gap) & (change <= _STEADY * abs(gap))))
        return bool(4 * steady.sum() >= differs.sum())
