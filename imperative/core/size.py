"""What `Tensor.shape` and `Tensor.size` give."""

import math
from typing import Any


class Size(list[int]):
    """The type of `Tensor.shape`: a list that also equals, and can be added to, a tuple."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return super().__ne__(list(other) if isinstance(other, tuple) else other)

    def __getitem__(self, index: Any) -> Any:
        part = list.__getitem__(self, index)
        return Size(part) if type(index) is slice else part

    def __add__(self, other: Any) -> Any:
        return Size([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size([*other, *self]) if isinstance(other, tuple) else NotImplemented

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)


class Count(int):
    """A number of elements. Called as PyTorch's `size` is, it gives the shape or one size."""

    shape: Size

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)
