"""Fluid's scalars have shape [1], and its scripts print them with "%f", which NumPy now refuses."""

from typing import Any

import numpy as np


class OneElement(np.ndarray[Any, Any]):
    """An array that converts to a number, as all arrays of one element used to."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return convertible(plain) if plain.ndim else plain[()]


def convertible(array: Any) -> Any:
    return array.view(OneElement) if array.size == 1 and array.ndim else array
