"""Jacobians and Hessians, whose rows are computed when they are first read."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.autograd.api import grad, listed
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.creation import zeros_like
from imperative.ops.joining import stack


def _gradient(y: Tensor, x: Tensor, weights: Tensor | None = None) -> Tensor:
    (found,) = grad(y, x, weights, create_graph=True, allow_unused=True)
    return zeros_like(x) if found is None else found


def _batch_shape(batch_axis: int | None, *tensors: Tensor) -> tuple[int, ...]:
    if batch_axis is None:
        return ()
    if batch_axis != 0:
        raise ValueError(f"batch_axis must be None or 0, got {batch_axis}")
    shapes = [shape_of(x) for x in tensors]
    if any(not shape or shape[0] != shapes[0][0] for shape in shapes):
        raise ValueError(f"batch_axis=0 needs one first size, got {[x.shape for x in tensors]}")
    return shapes[0][:1]


class Jacobian:
    """The derivative of each element of y by each element of x. Index it to get a tensor.

    Each element of y costs one backward pass, when its row is first read. Operators and the
    attributes of a tensor, such as `numpy`, act on the whole.
    """

    def __init__(self, y: Tensor, x: Tensor, batch_axis: int | None = None) -> None:
        self._y, self._x, self._batch = y, x, _batch_shape(batch_axis, y, x)
        self._y_shape, self._x_shape = (shape_of(each)[len(self._batch) :] for each in (y, x))
        self._rows: dict[int, Tensor] = {}
        self.shape = [*self._batch, *self._y_shape, *self._x_shape]

    def _row(self, number: int) -> Tensor:
        """The gradient of one element of y, in all the samples at once."""
        if number not in self._rows:
            weights = zeros_like(self._y)
            weights[(..., *np.unravel_index(number, self._y_shape))] = 1
            self._rows[number] = _gradient(self._y, self._x, weights)
        return self._rows[number]

    def _numbered(self, key: Any, *shape: int) -> Any:
        """What the key selects of the numbers 0, 1, 2... in this shape, broadcast to the whole."""
        return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), self.shape)[key]

    def __getitem__(self, key: Any) -> Tensor:
        entries = key if isinstance(key, tuple) else (key,)
        key = tuple(each.numpy() if isinstance(each, Tensor) else each for each in entries)
        rows = self._numbered(key, *self._y_shape, *[1] * len(self._x_shape))
        columns = self._numbered(key, *self._batch, *[1] * len(self._y_shape), *self._x_shape)
        needed, places = np.unique(rows, return_inverse=True)
        found = stack([self._row(number) for number in needed.tolist()] or [self._x.detach()])
        return found.flatten()[places.reshape(rows.shape) * self._x.size + columns]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[...], name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self[...], dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"


class Hessian(Jacobian):
    """The Jacobian of a gradient."""


def _on_the_whole(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*[x[...] if isinstance(x, Jacobian) else x for x in operands])


for _name in "add sub mul truediv floordiv mod pow matmul neg eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Jacobian, f"__{_name}__", _on_the_whole(getattr(operator, _name)))


def _each(function: Callable[[Tensor], Any], tensors: Tensor | Sequence[Tensor], name: str) -> Any:
    results = tuple(map(function, listed(tensors, name)))
    return results[0] if isinstance(tensors, Tensor) else results


def jacobian(
    ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None
) -> Any:
    """The derivatives of `ys` by `xs`, as a lazy matrix with `J[i, j] = d ys[i] / d xs[j]`.

    Index it to get a tensor, which can be differentiated again. Each row costs one backward pass,
    when it is first read. Its shape is that of `ys` followed by that of `xs`. With `batch_axis=0`,
    both start with a batch of samples that do not affect each other, and the result is
    `[batch, m, n]`. Lists of tensors give tuples, indexed first by `ys` and then by `xs`.

    >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    >>> jacobian(x * x[0], x)[:].tolist()
    [[2.0, 0.0], [2.0, 1.0]]
    """
    return _each(lambda y: _each(lambda x: Jacobian(y, x, batch_axis), xs, "xs"), ys, "ys")


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """The second derivatives of one number, as a lazy matrix like that of `jacobian`.

    With `batch_axis=0`, `ys` has one number for each sample, and the result is `[batch, n, n]`. A
    sequence `xs` gives a tuple of tuples, with a block for each pair.

    >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    >>> hessian((x**3).sum(), x)[:].tolist()
    [[6.0, 0.0], [0.0, 12.0]]
    """
    batch = _batch_shape(batch_axis, ys)
    if math.prod(shape_of(ys)[len(batch) :]) != 1:
        raise ValueError(
            f"hessian needs one number{' for each sample' if batch else ''}, got shape {ys.shape}; "
            "sum it, or take one element"
        )

    def blocks(first: Tensor) -> Any:
        slope = _gradient(ys, first)
        return _each(lambda second: Hessian(slope, second, batch_axis), xs, "xs")

    return _each(blocks, xs, "xs")
