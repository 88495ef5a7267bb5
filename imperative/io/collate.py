"""From a list of samples to a batch of tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.tensor import Tensor
from imperative.ops.creation import to_tensor
from imperative.ops.transfer import on_device


def _expect_alike(values: list[Any], what: str) -> None:
    other = next((i for i, value in enumerate(values) if value != values[0]), None)
    if other is not None:
        raise ValueError(
            f"samples 0 and {other} of a batch differ in {what}: {values[0]} and {values[other]}. "
            "Make them alike, or pass a collate_fn."
        )


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack arrays and numbers along a new first axis, within any lists, tuples and dicts."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Mapping):
        _expect_alike([set(sample) for sample in batch], "keys")
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        _expect_alike([len(sample) for sample in batch], "length")
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    arrays = [np.asarray(sample) for sample in batch]
    if arrays[0].dtype.kind not in "biuf":
        raise TypeError(f"cannot stack {type(first).__name__} samples; pass a collate_fn")
    _expect_alike([array.shape for array in arrays], "shape")
    return np.array(arrays)


def as_tensors(batch: Any) -> Any:
    """Turn the arrays of numbers in a batch into tensors, all on the current device."""
    if isinstance(batch, Tensor):
        return on_device(batch, devices.current())
    if isinstance(batch, np.ndarray | np.generic) and batch.dtype.kind in "biuf":
        return to_tensor(batch)
    if isinstance(batch, Mapping):
        return {key: as_tensors(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [as_tensors(value) for value in batch]
    return batch
