"""Noting what a kernel's wrapper allocates and launches, by running it on stand-ins.

The notes are a plan, which `plans.py` runs without the wrapper. A wrapper can be planned if it

- allocates all that it or its kernels write through `pool`, `layout` or `new_queue`;
- touches arrays only by views, launches, `fill`, and copies or ufuncs on one dense layout;
- passes kernels no other arrays than tables that outlive the call, as cached ones do, or that it
  marks with `table`; and
- lets values decide nothing, except through `is_set` and `when`.

Any other wrapper raises on a stand-in, and is then simply called each time. What a wrapper decides
may depend on its arguments and on the number of threads. Other settings must call `forget_plans`.
"""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu.runtime.launch_list import CHECK, COPY, FILL, LAUNCH, MOST_OPERANDS, TABLE, UFUNC
from kernels_cpu.runtime.numpy_calls import inner_loop
from kernels_cpu.runtime.stand_ins import (
    Array,
    Buffer,
    StandIn,
    UnplannableError,
    address_of,
    extent_of,
)
from kernels_cpu.runtime.threads import Launcher

Shape = tuple[int, ...]

# What all shadows lie in, by size. One step makes hundreds of plans, and address space may be
# limited. A WeakValueDictionary would run Python as they go, which can swallow a Ctrl-C.
_untouched: dict[int, weakref.ref[Array]] = {}


class Command(NamedTuple):
    """An operand is a number, a stand-in for its address, or the `Callback` of a check."""

    kind: int
    operands: list[Any]


class Callback(NamedTuple):
    """Python within a plan. Without a function, it is the whole call that the check is part of."""

    function: Callable[..., Any] | None
    arguments: tuple[Any, ...] = ()


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list | dict):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(each)
    else:
        yield tree


def _shadows(tree: Any) -> Any:
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(map(_shadows, tree))
    return tree.shadow if type(tree) is StandIn else tree


def is_dense(x: Array | StandIn) -> bool:
    has_span = extent_of(x.shape, x.strides, x.itemsize) == (0, x.nbytes)
    return has_span and (not x.size or all(_steps_of(x)))


class Capture:
    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.kept: list[Any] = []  # whose addresses the commands hold
        self.workspaces: dict[np.dtype[Any], StandIn] = {}
        self._borrowed: list[weakref.ref[Array]] = []

    def begin(self) -> list[Command]:
        """The list that the next call's commands go to."""
        self.commands, self._borrowed = [], []
        return self.commands

    def stand_in(self, shape: Shape, dtype: np.dtype[Any], strides: Shape, is_new: bool) -> StandIn:
        """A new buffer starts at the lowest element, and any other at the first."""
        low, high = extent_of(shape, strides, dtype.itemsize)
        bits = (high - low).bit_length()
        if (memory := _untouched[bits]() if bits in _untouched else None) is None:
            memory = np.empty(1 << bits, np.uint8)
            _untouched[bits] = weakref.ref(memory)
        shadow: Array = np.ndarray(shape, dtype, memory, -low, strides)
        origin = address_of(memory) - (0 if is_new else low)
        return StandIn(Buffer(self, high - low, is_new), shadow, origin)

    def empty(self, shape: Shape, dtype: np.dtype[Any], strides: Shape | None = None) -> Any:
        if strides is None:
            steps = [dtype.itemsize]
            for size in reversed(shape):
                steps.append(steps[-1] * (size or 1))
            strides = tuple(reversed(steps[:-1]))
        return self.stand_in(shape, dtype, strides, True)

    def workspace(self, count: int, dtype: np.dtype[Any]) -> Any:
        """The start of the one that `pool.scratch` keeps for the thread that runs the plan."""
        if dtype not in self.workspaces or len(self.workspaces[dtype]) < count:
            larger = self.stand_in((count,), dtype, (dtype.itemsize,), False)
            larger.buffer = self.workspaces.get(dtype, larger).buffer
            self.workspaces[dtype] = larger
        return self.workspaces[dtype][:count]

    def launch(self, launcher: Launcher, parts: int, args: tuple[Any, ...]) -> None:
        words, places = launcher.words_for(_shadows(args))
        arrays = [x for x in leaves(args) if isinstance(x, StandIn | np.ndarray)]
        for place, x in zip(places, arrays, strict=True):
            words[place] = self.address(x)
        if len(words) >= MOST_OPERANDS:
            raise UnplannableError("a kernel has too many arguments")
        self.kept.append(launcher)
        self.commands.append(Command(LAUNCH, [parts, *words]))

    def address(self, x: Array | StandIn) -> StandIn | int:
        if isinstance(x, StandIn):
            if x.buffer.owner is not self:
                raise UnplannableError("it has kept a stand-in from another plan")
            return x
        if x.size:
            root = x.base if type(x.base) is np.ndarray else x
            self._borrowed.append(weakref.ref(root))
        return address_of(x)

    def keep_tables(self) -> None:
        """After a call. An array that is gone by then may have been written and read."""
        tables = [each() for each in self._borrowed]
        if any(each is None for each in tables):
            raise UnplannableError("it gives a kernel a temporary array of NumPy's")
        self.kept += tables

    def fill(self, out: StandIn, value: Any) -> None:
        if not is_dense(out) or out.itemsize > 8 or np.ndim(value):
            raise UnplannableError("NumPy fills an array with gaps")
        pattern = np.empty(8 // out.itemsize, out.dtype)
        pattern.fill(value)
        self.commands.append(Command(FILL, [out, out.nbytes, int(pattern.view(np.int64)[0])]))

    def copy(self, out: StandIn, x: StandIn) -> None:
        if not have_one_layout(out, x) or out.buffer is x.buffer:
            raise UnplannableError("NumPy rearranges an array")
        self.commands.append(Command(COPY, [out, x, out.nbytes]))

    def ufunc(self, ufunc: np.ufunc, operands: Any, out: Any) -> Any:
        """A plan calls NumPy's own loop, so it needs no compiler and gives NumPy's bits."""
        arrays = [x for x in operands if type(x) not in (int, float)]
        like = max(arrays, key=lambda x: (x.size, x.ndim))
        loop = inner_loop(ufunc, like.dtype) if like.dtype.kind in "fib" else None
        has_numbers = len(arrays) < len(operands)
        if not loop or ufunc is np.power or (has_numbers and like.dtype.kind != "f"):
            raise UnplannableError(f"numpy.{ufunc.__name__} may convert its operands, or raise")
        function, data, dtype = loop
        strides = tuple([step // like.itemsize * dtype.itemsize for step in like.strides])
        out = self.empty(like.shape, dtype, strides) if out is None else out
        is_fit = type(out) is StandIn and (out.shape, out.dtype) == (like.shape, dtype)
        if not (is_fit and is_dense(like) and _steps(out.shape, strides) == _steps_of(out)):
            raise UnplannableError(f"numpy.{ufunc.__name__} needs more than one loop")
        addresses, steps = [], []
        for x in operands:
            x = table(np.array(x, like.dtype)) if type(x) in (int, float) else x
            is_single = x.size == 1 and x.ndim <= like.ndim and x.dtype == like.dtype
            overlaps = type(x) is StandIn and x.buffer is out.buffer and x is not out
            if overlaps or not (is_single or have_one_layout(like, x)):
                raise UnplannableError(f"numpy.{ufunc.__name__} needs more than one loop")
            addresses.append(self.address(x))
            steps.append(0 if is_single and x is not like else x.itemsize)
        unused = [0] * (2 - len(operands))
        words = *addresses, out, *unused, *steps, out.itemsize, *unused
        self.commands.append(Command(UFUNC, [function, data, out.size, *words]))
        return out

    def table(self, entries: Sequence[Any]) -> Any:
        out = self.empty((len(entries),), np.dtype(np.int64))
        self.commands.append(Command(TABLE, [out, *entries]))
        return out

    def check(self, status: StandIn, callback: Callback) -> None:
        if not is_dense(status):
            raise UnplannableError("a status has gaps")
        for each in leaves(callback.arguments):
            if type(each) is np.ndarray:
                self.address(each)
        self.commands.append(Command(CHECK, [callback, status, status.nbytes]))


def have_one_layout(one: Any, other: Any) -> bool:
    """Whether a copy from one to the other is that of a run of bytes."""
    is_alike = one.shape == other.shape and one.dtype == other.dtype
    return is_alike and is_dense(one) and steps_alike(one, other)


def steps_alike(one: Any, other: Any) -> bool:
    """Whether two arrays of one shape have the same strides, wherever those are used."""
    return not one.size or _steps_of(one) == _steps_of(other)


def _steps(shape: Shape, strides: Shape) -> list[int]:
    return [step for size, step in zip(shape, strides, strict=True) if size > 1]


def _steps_of(x: Any) -> list[int]:
    return _steps(x.shape, x.strides)


class _Thread(threading.local):
    capture: Capture | None = None


current = _Thread()
settings = 0  # how often they have changed


def forget_plans() -> None:
    global settings
    settings += 1


def is_set(status: Array) -> bool:
    """Whether a kernel has left anything but zeros in `status`, as for a bad label.

    A plan is made for the answer no, and calls the wrapper anew if it finds otherwise. So ask
    before writing to any argument.
    """
    if not isinstance(status, StandIn):
        return bool(np.count_nonzero(status))
    status.buffer.owner.check(status, Callback(None))
    return False


def when(status: Array, function: Callable[..., Any], *arguments: Any) -> None:
    """Call `function(*arguments)` if `status` is set, also within a plan, which then goes on.

    The function must get the call's arrays from `arguments`, and can only write into them.
    """
    if isinstance(status, StandIn):
        status.buffer.owner.check(status, Callback(function, arguments))
    elif np.count_nonzero(status):
        function(*arguments)


def table(array: Array) -> Array:
    """Mark an array that follows from shapes and attributes alone, and that nothing writes."""
    if current.capture is not None:
        current.capture.kept.append(array)
    return array


def addresses(*arrays: Array) -> Array:
    """Where each one's first element is, for a kernel that takes any number of arrays.

    The caller keeps the arrays until the launch.
    """
    if (capture := current.capture) is None:
        return np.array(list(map(address_of, arrays)), np.int64)
    return capture.table(list(map(capture.address, arrays)))  # type: ignore[no-any-return]
