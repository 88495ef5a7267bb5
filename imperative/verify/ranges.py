"""The valid range of an input, which the inputs that a check makes up stay inside."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.core.dtypes import is_inexact
from imperative.core.errors import did_you_mean
from imperative.ops.creation import to_tensor


class Range(NamedTuple):
    """Both ends are valid. Each is a float64 array that broadcasts, and may be infinite."""

    low: Any
    high: Any

    def __str__(self) -> str:
        return f"from {self.low.tolist()} to {self.high.tolist()}".replace(".0 ", " ").removesuffix(
            ".0"
        )

    def _ends(self, values: Any) -> tuple[Any, Any]:
        """In the values' shape. They are rounded as those were, so that 0.1 is within (0, 0.1)."""
        try:
            low, high = (np.broadcast_to(end, values.shape) for end in self)
        except ValueError:
            raise ValueError(
                f"the range {self} does not broadcast to an input of shape {list(values.shape)}; "
                "give numbers, or one for each position along an axis whose size is fixed"
            ) from None
        if not is_inexact(values.dtype):
            return np.ceil(low), np.floor(high)
        with np.errstate(over="ignore"):
            return low.astype(values.dtype).astype(float), high.astype(values.dtype).astype(float)

    def holds(self, values: Any) -> Any:
        low, high = self._ends(values)
        return (low <= values) & (values <= high)

    def expect(self, given: Any, name: str) -> None:
        values = to_tensor(given).numpy()
        if values.dtype.kind in "bc":
            raise TypeError(f"{name} is {values.dtype}, and only real numbers have a range")
        if (outside := values[~self.holds(values)]).size:
            raise ValueError(
                f"{name} holds {outside[0]}, which is outside its range, {self}; "
                "widen the range, or pass valid inputs"
            )

    def fitted(self, values: Any, dtype: Any, random: np.random.Generator) -> Any:
        """With those that are outside moved in. A float lands near the end that it was beyond,
        and not on it, where a function often has a pole or a kink."""
        values = np.asarray(values).astype(dtype)
        low, high = self._ends(values)
        if not is_inexact(values.dtype):
            return np.where(self.holds(values), values, np.clip(values, low, high).astype(dtype))
        nearest, width = np.clip(values.astype(float), low, high), high - low
        with np.errstate(invalid="ignore"):  # of infinite values
            depth = np.where(np.isfinite(width), width / 10, np.abs(nearest - values))
            moved = nearest + np.sign(nearest - values) * depth * random.uniform(0.1, 1, low.shape)
        return np.where(self.holds(values), values, np.clip(moved, low, high).astype(dtype))

    def nudged(self, values: Any, shift: Any) -> Any:
        """Shifted a little, but never so near an end that a finite difference would cross it."""
        is_clear = self.holds(values + 2 * shift)
        return np.where(is_clear, values + shift, np.clip(values - 2 * shift, *self._ends(values)))

    def spread(self, values: Any, random: np.random.Generator) -> Any:
        """Values from all over the range, or these ones where it has no end."""
        low, high = self._ends(values)
        with np.errstate(invalid="ignore"):
            drawn = low + (high - low) * random.uniform(0.001, 0.999, values.shape)
        return np.where(np.isfinite(drawn), drawn, values)


def _parsed(pair: Any, name: str) -> Range:
    problem = f"the range of {name} must be a pair (low, high) of numbers or None, got {pair!r:.80}"
    try:
        low, high = (
            np.asarray(unbounded if end is None else end, float)
            for end, unbounded in zip(pair, (-np.inf, np.inf), strict=True)
        )
        is_ordered = np.all(low <= high)
    except (TypeError, ValueError):
        raise TypeError(problem) from None
    if not is_ordered:
        raise ValueError(f"the range of {name} must have low <= high, got {pair!r:.80}")
    return Range(low, high)


def ranges_by_path(
    ranges: Any, positional: Sequence[str], paths: Sequence[str]
) -> dict[str, Range]:
    """What the user's `ranges` says of the inputs at these paths. The longest key decides."""
    if isinstance(ranges, list | tuple) and len(ranges) == len(positional):
        ranges = dict(enumerate(ranges))
    if not isinstance(ranges, Mapping | None):
        raise TypeError(
            "ranges must be a dict such as {'x': (0, 1)}, or a list with a pair or None for each "
            f"of the {len(positional)} inputs; got {ranges!r:.80}"
        )
    aliases = {key: name for i, name in enumerate(positional) for key in (i, f"input_{i}")}
    named = {str(aliases.get(key, key)).replace('"', "'"): x for key, x in (ranges or {}).items()}
    found: dict[str, Range] = {}
    for name in sorted(named, key=len):
        if named[name] is None:
            continue
        within = [path for path in paths if f"{path}.".startswith((f"{name}.", f"{name}["))]
        if not within:
            raise ValueError(
                f"ranges names {name}, which is not among the input tensors: {', '.join(paths)}"
                + did_you_mean(name, paths)
            )
        found |= dict.fromkeys(within, _parsed(named[name], name))
    return found
