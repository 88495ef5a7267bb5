"""What a check says when it passes, and when it does not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imperative.core.dtypes import is_inexact, widest
from imperative.core.errors import Location
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, spec_of


class TraceMismatch(AssertionError):  # noqa: N818 - it is a finding rather than a fault
    """Two ways of computing the same thing disagree. `file` and `line` say where that starts.

    If `check_trace` raised it, `findings` has what a report would have had, and the message too.
    """

    def __init__(self, headline: str, location: Location | None = None, **fields: str) -> None:
        self.file = location.file if location else None
        self.line = location.line if location else None
        fields = {"from": location.quoted() if location else "", **fields}
        rows = [f"  {label:<7} {text}" for label, text in fields.items() if text]
        super().__init__("\n".join([headline, *rows]))
        self.findings: list[Any] = []

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *(f"  finding {each}" for each in self.findings)])


@dataclass
class Report:
    """A check that passed. `summary` is one line; printing the report adds the rest.

    `findings` are probably mistakes, although both sides of the check make them. `reads` are the
    lines where Python read a tensor, and `notes` say what the check had to leave out.
    """

    summary: str
    reads: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[Any] = field(default_factory=list)

    def __repr__(self) -> str:
        rows = [
            *(f"  finding {finding}" for finding in self.findings),
            *(f"  read    {read}" for read in self.reads),
            *(f"  note    {n}" for n in self.notes),
        ]
        return "\n".join([self.summary, *rows])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def left_out(passes: Sequence[object]) -> str:
    """What the summary of a quick check admits to. It has passes only if the user gave some."""
    return "not checked: " + ("" if passes else "the passes, and ") + "the compiled graph"


def differing_specs(name: str, left: Spec, right: Spec, sides: tuple[str, str]) -> str:
    pairs = zip(sides, (left, right), strict=True)
    return f"{name}: {', '.join(f'{side} {x.dtype}{list(x.shape)}' for side, x in pairs)}"


def _is_within(a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float) -> bool:
    """A fast test for real floats. If there is a NaN or an infinity, it says no."""
    with np.errstate(all="ignore"):
        gap, largest = np.asarray(a - b), max(float(a.max()), -float(a.min()))
    return largest < np.inf and max(float(gap.max()), -float(gap.min())) < atol + rtol * largest


@dataclass(frozen=True)
class Tolerance:
    """Elements may differ by `atol + rtol * the largest finite magnitude in the tensor`."""

    rtol: float
    atol: float

    def difference(
        self, name: str, left: Tensor, right: Tensor, sides: tuple[str, str]
    ) -> str | None:
        """The worst disagreement in words, if there is one. NaN equals NaN."""
        if spec_of(left) != spec_of(right):
            return differing_specs(name, spec_of(left), spec_of(right), sides)
        if spec_of(left).dtype.kind == "O":  # a PyLayer's token
            return None
        return self.between_arrays(name, left.numpy(), right.numpy(), sides)

    def between_arrays(
        self, name: str, a: NDArray[Any], b: NDArray[Any], sides: tuple[str, str]
    ) -> str | None:
        """`difference`, for NumPy arrays of one shape and dtype."""
        if a.size and a.dtype.char in "fd" and _is_within(a, b, self.rtol, self.atol):
            return None
        differs = (a != b) & ((a == a) | (b == b))
        if not differs.any():
            return None
        allowed = 0.0
        if is_inexact(a.dtype):
            allowed = self.atol + self.rtol * float(np.abs(a[np.isfinite(a)]).max(initial=0))
        with np.errstate(all="ignore"):
            gap = np.nan_to_num(
                np.abs(a.astype(np.result_type(widest(a.dtype), float)) - b),
                nan=np.inf,
                posinf=np.inf,
            )
        gap = np.where(differs, np.maximum(gap, np.finfo(float).tiny), 0)
        if gap.max() <= allowed:
            return None
        index = np.unravel_index(gap.argmax(), a.shape)
        position = str([int(i) for i in index]) if index else ""
        values = f"{sides[0]} {a[index]!s}, {sides[1]} {b[index]!s}"
        return f"{name}{position}: {values} (allowed difference {allowed:.2g})"


EXACT = Tolerance(0, 0)
