"""Lists of tensors that a program's branches and loops can write to. Eagerly they are lists."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from imperative.core.arguments import axis_of, integer
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import building, modes
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import declared_shape, maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.block_builder import Resizable
from imperative.ir.static_builder import in_static_mode
from imperative.ops.creation import full, to_tensor, zeros
from imperative.ops.gathering import within_range
from imperative.ops.joining import concat, stack
from imperative.ops.manipulation import with_shape
from imperative.static.control_flow import while_loop

__all__ = ["array_length", "array_read", "array_write", "create_array", "tensor_array_to_tensor"]

_COLUMNS = 10  # of the table: a number of elements, and up to 9 sizes

Position: TypeAlias = Tensor | int


def _row_of(x: Tensor) -> Tensor:
    sizes = [full([1, 1], n, "int64") for n in (math.prod(shape_of(x)), *shape_of(x))]
    return concat([*sizes, full([1, _COLUMNS - len(sizes)], 1, "int64")], 1)


def _checked(i: Position, length: int) -> int:
    position = i.reshape([]) if isinstance(i, Tensor) else full([], i, "int64")
    return integer(within_range(position, length, "position"), "i")


class TensorArray:
    """A list of tensors in a program. They have one dtype and rank, and any sizes.

    It is two variables that grow: all the elements end to end, and a table with each one's shape.
    So it needs no op of its own, and has gradients and can be saved as any other part of a program.
    """

    def __init__(self) -> None:
        self._home = modes.builder
        self._table = Resizable(zeros([0, _COLUMNS], "int64"))
        self._contents: tuple[Resizable, Spec] | None = None  # with -1 where the sizes may differ

    def _admit(self, x: Tensor) -> Resizable:
        if not isinstance(x, Tensor) or x.ndim >= _COLUMNS:
            raise TypeError(f"an array holds tensors of up to {_COLUMNS - 1} axes, got {x!r:.80}")
        new = Spec(declared_shape(shape_of(x)), dtype_of(x))
        if self._contents is None:
            with building(self._home):
                self._contents = Resizable(zeros([0], new.dtype)), new
        data, old = self._contents
        if (old.ndim, old.dtype) != (new.ndim, new.dtype):
            raise ValueError(
                f"an array's tensors must agree in dtype and rank, got {old} and {new}"
            )
        shape = tuple(a if a == b else -1 for a, b in zip(old.shape, new.shape, strict=True))
        self._contents = data, Spec(shape, new.dtype)
        return data

    def _written(self) -> tuple[Tensor, Spec]:
        if self._contents is None:
            raise ValueError("the array is read before anything is written to it")
        return self._contents[0].read(), self._contents[1]

    def _shape_from(self, row: Tensor) -> tuple[int, ...]:
        sizes = enumerate(self._written()[1].shape, 1)
        return tuple(integer(row[column], "a size") if n == -1 else n for column, n in sizes)

    def length(self) -> int:
        return shape_of(self._table.read())[0]

    def append(self, x: Tensor) -> None:
        data = self._admit(x)
        data.replace(concat([data.read(), x.flatten()]))
        self._table.replace(concat([self._table.read(), _row_of(x)]))

    def __setitem__(self, i: Position, x: Tensor) -> None:
        """As in Paddle, a position past the end leaves a gap of empty tensors."""
        data, missing = self._admit(x), maximum(integer(i, "i") + 1 - self.length(), 0)
        table, flat = concat([self._table.read(), zeros([missing, _COLUMNS], "int64")]), data.read()
        at = _checked(i, shape_of(table)[0])
        start, end = table[:at, 0].sum(), table[: at + 1, 0].sum()
        data.replace(concat([flat[:start], x.flatten(), flat[end:]]))
        self._table.replace(concat([table[:at], _row_of(x), table[at + 1 :]]))

    def __getitem__(self, i: Position) -> Tensor:
        table, at = self._table.read(), _checked(i, self.length())
        start, end = table[:at, 0].sum(), table[: at + 1, 0].sum()
        return with_shape(self._written()[0][start:end], self._shape_from(table[at])).clone()

    def __iter__(self) -> Any:
        raise TypeError("a program's array is no list; use array_length or tensor_array_to_tensor")

    __len__ = __iter__

    def sizes(self, axis: int) -> Tensor:
        """Of each tensor, along this axis."""
        return self._table.read()[:, 1 + axis]

    def stacked(self, length: int | None = None) -> Tensor:
        """Along a new first axis, whose `length` the caller may know."""
        # The elements fill the largest shape only if all have it, so the reshape checks that.
        largest = concat([self._table.read(), zeros([1, _COLUMNS], "int64")]).max(0)
        shape = self.length() if length is None else length, *self._shape_from(largest)
        return with_shape(self._written()[0], shape)

    def joined(self, axis: int) -> Tensor:
        return while_loop(  # type: ignore[no-any-return]
            lambda i, _: i < full([], self.length(), "int64"),
            lambda i, so_far: (i + 1, concat([so_far, self[i]], axis)),
            [1, self[0]],
        )[1]

    @property
    def ndim(self) -> int:
        """Of its tensors."""
        return self._written()[1].ndim


Array: TypeAlias = TensorArray | list[Tensor]


def _expect_array(array: Any) -> None:
    if not isinstance(array, TensorArray | list):
        raise TypeError(f"expected an array from create_array, got {array!r:.80}")


def create_array(dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None) -> Array:
    """A list, or in a program its counterpart. As in Paddle, the first write decides the dtype.

    >>> array = create_array("float32", [paddle.ones([2])])
    >>> array = array_write(paddle.zeros([1]), paddle.to_tensor([1]), array)
    >>> tensor_array_to_tensor(array, axis=0)[0].tolist()
    [1.0, 1.0, 0.0]
    """
    array: Array = TensorArray() if in_static_mode() else []
    for x in initialized_list or ():
        array.append(x)
    return array


def array_write(x: Tensor, i: Position, array: Array | None = None) -> Array:
    """Put `x` at position `i` of the array, or of a new one, and return that array."""
    array = create_array(x.dtype) if array is None else array
    _expect_array(array)
    if isinstance(array, TensorArray):
        array[i] = x
    elif 0 <= (at := integer(i, "i")) <= len(array):
        array[at : at + 1] = [x]
    else:
        raise IndexError(f"cannot write at position {at} of an array of length {len(array)}")
    return array


def array_read(array: Array, i: Position) -> Tensor:
    """The tensor at position `i`."""
    _expect_array(array)
    return array[i] if isinstance(array, TensorArray) else array[integer(i, "i")]


def array_length(array: Array) -> Tensor | int:
    """The number of tensors in an array: an int64 tensor in a program, and otherwise an int."""
    _expect_array(array)
    return full([], array.length(), "int64") if isinstance(array, TensorArray) else len(array)


def tensor_array_to_tensor(
    input: Array, axis: int = 1, use_stack: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The tensors concatenated or stacked along `axis`, and each one's size there, as int32."""
    _expect_array(input)
    if isinstance(input, list):
        joined = (stack if use_stack else concat)(input, axis)
        sizes = [(*shape_of(x), 1)[axis_of(axis, joined.ndim)] for x in input]
        return joined, to_tensor(sizes, "int32")
    axis = axis_of(axis, input.ndim + bool(use_stack))
    joined = input.stacked().moveaxis(0, axis) if use_stack else input.joined(axis)
    return joined, input.sizes(axis).astype("int32")
