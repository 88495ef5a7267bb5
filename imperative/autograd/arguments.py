"""The outputs, inputs and weights that every way of asking for gradients takes."""

from collections.abc import Iterable, Sequence
from typing import Any

from imperative.core.backward import Seed
from imperative.core.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]
Weights = Tensor | Sequence[Tensor | None] | None


def listed(value: Any, name: str) -> list[Tensor]:
    is_many = isinstance(value, Iterable) and not hasattr(value, "shape")
    items = list(value) if is_many else [value]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name} must be a Tensor or a list of them, got {type(item).__name__}")
    return items


def seeds_of(outputs: Tensors, weights: Weights) -> list[Seed]:
    tensors = listed(outputs, "outputs")
    if weights is None:
        return [(output, None) for output in tensors]
    given: list[Any] = list(weights) if isinstance(weights, list | tuple) else [weights]
    if len(given) != len(tensors):
        raise ValueError(f"{len(tensors)} outputs need as many gradients, got {len(given)}")
    return list(zip(tensors, given, strict=True))
