"""Averaging many arrays over the ranks in one exchange, since each exchange has a fixed cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from imperative.core import devices
from imperative.core.dtypes import NumpyDType, computed_in
from imperative.core.op import Spec
from kernels_cpu import Array, layout

if TYPE_CHECKING:
    from imperative.comm.mpi import MpiWorld

USUAL_MEGABYTES, LAST_MEGABYTES = 25, 1  # Paddle's
_ALIGNMENT = 16  # in elements: a cache line of float32


def grouped(specs: Sequence[Spec], limit: float, last_limit: float) -> list[list[int]]:
    """Positions in `specs`, which come in the order in which they will be ready, by bucket.

    Nothing overlaps with the last bucket's exchange, so that has its own limit. Both are in MB.
    """
    groups: list[list[int]] = []
    filling: dict[Any, tuple[list[int], float]] = {}  # by dtype, with the room that is left
    for position, spec in reversed(list(enumerate(specs))):
        size = math.prod(spec.shape) * spec.dtype.itemsize / 2**20
        group, room = filling.get(spec.dtype, ([], -1))
        if size > room:
            group, room = [], limit if groups else last_limit
            groups.append(group)
        group.insert(0, position)
        filling[spec.dtype] = group, room - size
    return groups[::-1]


class Bucket:
    """The mean over the ranks of some arrays of one dtype. Making a bucket starts the exchange.

    An array of None counts as zeros. `orders` say how each lies in the bucket and in the result,
    and must be the same on all ranks. `marks` are counted up along with the arrays. Half precision
    is added up in float32, and the means are rounded to the dtypes in `specs`.
    """

    def __init__(
        self,
        world: MpiWorld,
        device: devices.Device,
        specs: Sequence[Spec],
        orders: Sequence[tuple[int, ...]],
        arrays: Sequence[Array | None],
        marks: Sequence[bool] = (),
    ) -> None:
        rooms = [-(-math.prod(spec.shape) // _ALIGNMENT) * _ALIGNMENT for spec in specs]
        *starts, self._end = itertools.accumulate(rooms, initial=0)
        self._places, self._count = list(zip(starts, specs, orders, strict=True)), world.size
        kernels = devices.kernels_on(device)
        dtype = computed_in(specs[0].dtype)
        flat = kernels.full(shape=(self._end + len(marks),), value=0, dtype=dtype)
        for part, array in zip(self._parts(flat), arrays, strict=True):
            if array is not None:
                devices.assign(part, _in_dtype(array, dtype))
        devices.assign(_section(flat, self._end, flat.size), np.array(marks, dtype))
        self._reduction = world.start_sum(flat)

    def _parts(self, flat: Array) -> list[Array]:
        parts = []
        for start, spec, order in self._places:
            section = _section(flat, start, start + math.prod(spec.shape))
            arranged = devices.kernels_of(flat).reshape(
                section, shape=tuple([spec.shape[axis] for axis in order])
            )
            parts.append(layout.restore(arranged, order))
        return parts

    def result(self) -> tuple[list[Array], list[bool]]:
        """The means, and whether any rank has set each mark."""
        total = self._reduction.result()
        kernels = devices.kernels_of(total)
        marks = kernels.to_host(_section(total, self._end, total.size)) > 0
        mean = kernels.divide(total, kernels.scalar(self._count, total.dtype), into=total)
        parts = zip(self._parts(mean), self._places, strict=True)
        return [_in_dtype(part, spec.dtype) for part, (_, spec, _) in parts], marks.tolist()


def _in_dtype(array: Any, dtype: NumpyDType) -> Any:
    return array if array.dtype == dtype else devices.kernels_of(array).cast(array, dtype=dtype)


def _section(flat: Any, start: int, stop: int) -> Any:
    return flat[start:stop] if flat.device == devices.CPU else flat.at(slice(start, stop))
