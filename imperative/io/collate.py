"""From a list of samples to a batch of tensors."""

import collections
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.dtypes import is_half
from imperative.core.tensor import Tensor
from imperative.ops.creation import to_tensor
from imperative.ops.transfer import on_device


def holds_numbers(array: Any) -> bool:
    return array.dtype.kind in "biufc" or is_half(array.dtype)


def _expect_alike(values: list[Any], what: str) -> None:
    other = next((i for i, value in enumerate(values) if value != values[0]), None)
    if other is not None:
        raise ValueError(
            f"samples 0 and {other} of a batch differ in {what}: {values[0]} and {values[other]}. "
            "Make them alike, or pass a collate_fn."
        )


def _mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """Of the model's class, if that is a kind of dict. `Model` and `to_static` know no others."""
    kind: Any = type(model)
    if kind is not dict and isinstance(model, dict):
        factory = [model.default_factory] if isinstance(model, collections.defaultdict) else []
        with contextlib.suppress(TypeError, ValueError):
            if (made := kind(*factory, items)).keys() == items.keys():
                return made
    return items


def _sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    """A named tuple keeps its class. As in Paddle, any other sequence becomes a list."""
    return model._make(items) if hasattr(model, "_make") else items


def stacked(batch: Sequence[Any]) -> Any:
    arrays = [np.asarray(sample) for sample in batch]
    for i, array in enumerate(arrays):
        if not holds_numbers(array):
            raise TypeError(
                f"cannot stack {type(batch[i]).__name__} samples, such as sample {i} of a batch, "
                f"{batch[i]!r:.60}; pass a collate_fn"
            )
    _expect_alike([array.shape for array in arrays], "shape")
    result = np.array(arrays)
    if result.dtype.kind == "f":
        for i, array in enumerate(arrays):
            if (
                array.dtype.kind in "iu"
                and (result[i].astype(object) != array.astype(object)).any()
            ):
                raise ValueError(
                    f"sample {i} of a batch has integers that {result.dtype}, the batch's common "
                    "dtype, would round. Give the samples one dtype."
                )
    return result


def collated(batch: Sequence[Any], stack: Callable[[Sequence[Any]], Any]) -> Any:
    """The samples' structure, with `stack` of all their values at each place in it."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        _expect_alike([set(sample) for sample in batch], "keys")
        fields = {key: collated([sample[key] for sample in batch], stack) for key in first}
        return _mapping_like(first, fields)
    if isinstance(first, Sequence):
        _expect_alike([len(sample) for sample in batch], "length")
        if names := getattr(first, "_fields", None):
            _expect_alike([getattr(sample, "_fields", names) for sample in batch], "fields")
        return _sequence_like(first, [collated(x, stack) for x in zip(*batch, strict=True)])
    return stack(batch)


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack arrays and numbers along a new first axis, within any lists, tuples and dicts.

    Named tuples and dicts keep their classes. Other sequences become lists, and mappings dicts.
    """
    return collated(batch, stacked)


def map_leaves(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply a function to all that is in a batch's mappings, lists and tuples."""
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {key: map_leaves(function, x) for key, x in batch.items()})
    if isinstance(batch, list | tuple):
        return _sequence_like(batch, [map_leaves(function, x) for x in batch])
    return function(batch)


def _as_tensor(value: Any) -> Any:
    if isinstance(value, Tensor):
        return on_device(value, devices.current())
    is_array = isinstance(value, np.ndarray | np.generic)
    return to_tensor(value) if is_array and holds_numbers(value) else value


def as_tensors(batch: Any) -> Any:
    """Copy the arrays of numbers in a batch into tensors. All tensors go to the current device."""
    return map_leaves(_as_tensor, batch)


@functools.cache
def _portable_class(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(self: Any) -> tuple[Any, ...]:
        return _portable_tuple, (name, fields, tuple(self))

    base = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return type(name, (base,), {"__reduce__": reduce, "__slots__": ()})


def _portable_tuple(name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return _portable_class(name, fields)._make(values)


def without_own_classes(batch: Any) -> Any:
    """For a batch whose classes pickle cannot find, such as those made in a function.

    Mappings become dicts, and named tuples get a new class with the same fields.
    """
    if isinstance(batch, Mapping):
        return {key: without_own_classes(value) for key, value in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    values = [without_own_classes(value) for value in batch]
    fields = getattr(batch, "_fields", None)
    return _portable_tuple(type(batch).__name__, fields, values) if fields else values
