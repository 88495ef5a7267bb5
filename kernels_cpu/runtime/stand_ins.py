"""Arrays that have a shape, a dtype and a layout, but no values: what a plan is made with.

They offer views, plain copies and simple ufuncs. All else raises, so code that needs values
cannot be planned by mistake.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_VIEW_FUNCTIONS = {np.broadcast_to, np.expand_dims, np.moveaxis, np.squeeze, np.swapaxes}


class UnplannableError(Exception):
    """The code needs values, or does something that a plan cannot repeat."""


class Owner(Protocol):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...
    def fill(self, out: StandIn, value: Any) -> None: ...
    def copy(self, out: StandIn, x: Any) -> None: ...
    def ufunc(self, ufunc: np.ufunc, operands: Any, out: Any) -> StandIn: ...
    def check(self, status: StandIn, callback: Any) -> None: ...


def address_of(x: Array) -> int:
    return int(x.__array_interface__["data"][0])


def extent_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """In bytes from the first element: the start of the lowest, and the end of the highest."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0) + itemsize


class _Interface:
    def __init__(self, owner: Array, interface: dict[str, Any]) -> None:
        self.owner, self.__array_interface__ = owner, interface


def bytes_at(x: Array, start: int, count: int) -> Array:
    """Writable memory that begins `start` bytes from the first element of `x`."""
    data = address_of(x) + start, False
    return np.asarray(_Interface(x, {"data": data, "shape": (count,), "typestr": "|u1"}))


class Buffer:
    """Memory that gets its address when the plan runs."""

    def __init__(self, owner: Owner, size: int, is_new: bool) -> None:
        self._owner = weakref.ref(owner)  # whose commands hold this
        self.size = size
        self.is_new = is_new  # the plan allocates it, so it shares memory with nothing

    @property
    def owner(self) -> Owner:
        if (owner := self._owner()) is None:
            raise UnplannableError("it has kept a stand-in from another plan")
        return owner


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise UnplannableError("it reads an array's values in Python")


class StandIn:
    """`shadow` has its layout, over memory that is never touched. `origin` is where the buffer
    starts in that memory."""

    # So that an assignment, as to `real`, raises too.
    __slots__ = (
        "_origin", "buffer", "dtype", "flags", "itemsize", "nbytes", "ndim", "shadow", "shape",
        "size", "strides",
    )  # fmt: skip
    device = "cpu"
    __array__ = __bool__ = __eq__ = __ne__ = _refuse

    def __init__(self, buffer: Buffer, shadow: Array, origin: int) -> None:
        self.buffer, self.shadow, self._origin = buffer, shadow, origin
        self.shape, self.strides, self.dtype = shadow.shape, shadow.strides, shadow.dtype
        self.ndim, self.size, self.flags = shadow.ndim, shadow.size, shadow.flags
        self.itemsize, self.nbytes = shadow.itemsize, shadow.nbytes

    def __repr__(self) -> str:
        return f"StandIn({self.dtype}{list(self.shape)}, strides={self.strides})"

    @property
    def offset(self) -> int:
        """Of the first element in the buffer, in bytes."""
        return address_of(self.shadow) - self._origin if self.size else 0

    def viewed(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> StandIn:
        """`function(self, ...)`, which must give a view."""
        if any(type(each) is StandIn for each in args):
            _refuse()
        view = function(self.shadow, *args, **kwargs)
        if type(view) is not np.ndarray:
            _refuse()
        if view.size and not np.may_share_memory(view, self.shadow):
            raise UnplannableError(f"NumPy makes a copy in {function.__name__}")
        return StandIn(self.buffer, view, self._origin)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function in _VIEW_FUNCTIONS:
            return self.viewed(function, *args[1:], **kwargs)
        if function is np.may_share_memory and all(type(x) is StandIn for x in args):
            one, other = (x.buffer for x in args)
            if one is not other and (one.is_new or other.is_new):
                return False
        raise UnplannableError(f"it calls numpy.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or ufunc.signature:
            raise UnplannableError(f"it calls numpy.{ufunc.__name__}.{method}")
        return self.buffer.owner.ufunc(ufunc, operands, out)

    def __len__(self) -> int:
        return len(self.shadow)

    def __iter__(self) -> Iterator[StandIn]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> StandIn:
        return self.viewed(np.ndarray.__getitem__, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(value) is StandIn:
            self.buffer.owner.copy(self[key], value)
        else:
            self[key].fill(value)

    def transpose(self, *order: Any) -> StandIn:
        return StandIn(self.buffer, self.shadow.transpose(*order), self._origin)

    def swapaxes(self, one: int, other: int) -> StandIn:
        return self.viewed(np.swapaxes, one, other)

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))  # noqa: N815

    def squeeze(self, axis: Any = None) -> StandIn:
        return self.viewed(np.squeeze, axis)

    def reshape(self, *shape: Any, copy: bool | None = None) -> StandIn:
        return self.viewed(np.ndarray.reshape, *shape, copy=copy)

    def ravel(self, order: str = "C") -> StandIn:
        return self.viewed(np.ndarray.ravel, order)

    def view(self, dtype: Any) -> StandIn:
        return self.viewed(np.ndarray.view, dtype)

    def fill(self, value: Any) -> None:
        self.buffer.owner.fill(self, value)

    def copy(self) -> StandIn:
        out: StandIn = self.buffer.owner.empty(self.shape, self.dtype)
        self.buffer.owner.copy(out, self)
        return out

    def flatten(self) -> StandIn:
        return self.copy().ravel()

    def astype(self, dtype: Any, copy: bool = True) -> StandIn:
        if self.dtype != dtype:
            raise UnplannableError("NumPy converts it; layout.cast may not have to")
        return self.copy() if copy else self
