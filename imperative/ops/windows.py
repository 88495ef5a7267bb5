"""The arguments that convolution and pooling share, for sequences, images and volumes.

Their *rank* is the number of axes that a window slides along: 1, 2 or 3.
"""

from typing import Any

from imperative.core.arguments import integers, one_of
from imperative.core.errors import op_error
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import maximum

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_COUNTS = {1: "one integer", 2: "one integer or two", 3: "one integer or three"}


def has_channels_last(data_format: str, rank: int) -> bool:
    return one_of(data_format, "data_format", FORMATS[rank])[1] != "C"


def per_axis(value: Any, rank: int, name: str, minimum: int = 1) -> Shape:
    """From one number for all axes, or one for each."""
    if type(value) is int and value >= minimum:
        return (value,) * rank
    if type(value) is tuple and len(value) == rank:  # as layers keep them
        for item in value:
            if type(item) is not int or item < minimum:
                break
        else:
            return value
    items = integers(value, name, minimum)
    if len(items) not in (1, rank):
        raise op_error(ValueError, f"{name} must be {_COUNTS[rank]}, got {value!r}")
    return items * (rank // len(items))


def _spatial_pairs(value: Any, rank: int, channels_last: bool) -> Shape:
    pairs = [integers(item, "padding") for item in value]
    if [len(item) for item in pairs] != [2] * (rank + 2) or any(
        pairs[0] + pairs[-1 if channels_last else 1]
    ):
        count = ("three", "four", "five")[rank - 1]
        raise op_error(
            ValueError, f"padding {value} must be {count} pairs, zero for batch and channels"
        )
    return sum(pairs[1:-1] if channels_last else pairs[2:], ())


def sides_of(value: Any, size: Shape, extent: Shape, stride: Shape, channels_last: bool) -> Shape:
    """The padding before and after each axis in turn, from any of Paddle's spellings.

    It is for an input of `size`, under a window of that `extent`.
    """
    rank = len(size)
    if type(value) is int and value >= 0:
        return (value,) * (2 * rank)
    if isinstance(value, str):
        if one_of(value.upper(), "padding", ("SAME", "VALID")) == "VALID":
            return (0,) * (2 * rank)
        totals = [maximum(extent[i] - 1 - (size[i] - 1) % stride[i], 0) for i in range(rank)]
        return tuple(side for total in totals for side in (total // 2, total - total // 2))
    is_nested = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
    given = _spatial_pairs(value, rank, channels_last) if is_nested else value
    sides = integers(given, "padding", minimum=0)
    if len(sides) not in (1, rank, 2 * rank):
        counts = "1" if rank == 1 else f"1, {rank}"
        raise op_error(
            ValueError, f"padding must have {counts} or {2 * rank} integers, got {value}"
        )
    return tuple(side for side in sides for _ in range(2 * rank // len(sides)))
