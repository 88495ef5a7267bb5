"""`loss.numpy()[0]`, from the time when Paddle's scalars had shape [1].

Paddle 3.3.1 raises there, but published trainers still do it, as paddleseg's does to log its loss.
"""

import functools
from typing import Any

import numpy as np

from imperative.core.tensor import Tensor


class ScalarArray(np.ndarray[Any, Any]):
    """A 0-D array that also takes the index 0. What is computed from it is plain."""

    def __getitem__(self, index: Any) -> Any:
        is_first = not self.ndim and type(index) is int and index == 0
        return self.view(np.ndarray)[() if is_first else index]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return self if array is self else plain if plain.ndim else plain[()]  # as after `+=`

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)


_plain_numpy = Tensor.numpy


@functools.wraps(_plain_numpy)
def numpy(self: Tensor) -> Any:
    array = _plain_numpy(self)
    return array if array.ndim else array.view(ScalarArray)
