"""Checks of a tensor's values, where reading them is free."""

from collections.abc import Callable
from typing import Any

from imperative.core.dispatch import builder_for
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor
from kernels_cpu import Array


def expect_values(x: Tensor, is_right: Callable[[Array], Any], fault: str) -> None:
    """The error names the first wrong value, and goes on with `fault`.

    It checks nothing where reading `x` would break a trace, or wait for a GPU.
    """
    if builder_for(x) is None and x.place.is_cpu_place():
        values = x.numpy()
        if (wrong := values[~is_right(values)]).size:
            raise op_error(ValueError, f"{wrong[0]!s} {fault}")
