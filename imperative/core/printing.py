"""How a tensor's values are printed."""

import functools
from typing import Any

import numpy as np

from imperative.core.arguments import integer
from kernels_cpu import Array
from kernels_cpu.dtypes import computed_in

_options: dict[str, Any] = {}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Set how tensors print. What is left out stays as it is, and NumPy's arrays are not affected.

    Args:
        precision: The most digits after the point.
        threshold: A tensor with more elements than this is abbreviated.
        edgeitems: How many entries an abbreviated tensor shows at each end of each axis.
        sci_mode: True to print floats with exponents, and False to avoid them.
        linewidth: The number of characters at which lines wrap.
    """
    counts = {"precision": precision, "threshold": threshold}
    counts |= {"edgeitems": edgeitems, "linewidth": linewidth}
    _options.update({name: integer(n, name, 0) for name, n in counts.items() if n is not None})
    if sci_mode is not None:
        _options["sci_mode"] = bool(sci_mode)


def as_text(array: Array, indent: str) -> str:
    options = dict(_options)
    if (sci_mode := options.pop("sci_mode", None)) is not None:
        digits = options.get("precision", 8)
        scientific = functools.partial(np.format_float_scientific, precision=digits, unique=False)
        options |= {"formatter": {"float_kind": scientific}} if sci_mode else {"suppress": True}
    with np.printoptions(**options):
        return np.array2string(
            array.astype(computed_in(array.dtype), copy=False), separator=", ", prefix=indent
        )
