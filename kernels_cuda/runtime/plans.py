"""Plans for eager calls: from its second call with the same layouts, a wrapper is not run again."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from kernels_cuda.runtime.array import DeviceArray
from kernels_cuda.runtime.capture import Capture, LaunchList, is_stand_in, pack, place_of
from kernels_cuda.runtime.device import Array, Device, UncapturableError, selected
from kernels_cuda.runtime.pointers import QUAD_ALIGNMENT

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_PLANS = 4096  # on a device
_SEEN_ONCE, _UNPLANNED = "seen once", "unplanned"


def _stand_ins(capture: Capture, arrays: Sequence[Any]) -> tuple[list[Any], dict[Any, Any]]:
    """And their places. Views of one block stay so, since wrappers ask what overlaps."""
    made: dict[Any, Any] = {None: None}
    firsts: dict[Any, Array] = {}
    places = {}
    for slot, x in enumerate(arrays):
        if x in made:
            continue
        if (first := firsts.setdefault(x.owner, x)) is x:
            made[x] = capture.stand_in(x)
            places[made[x].owner] = slot, 0
        else:
            memory = made[first].owner, made[first].address + x.address - first.address
            made[x] = DeviceArray(x.device, *memory, x.dtype, x.shape, x.strides)
    return [made[x] for x in arrays], places


class _Plan:
    """The slots are the arguments, the blocks of the results, and one for all temporaries."""

    def __init__(self, device: Device, call: Callable[..., Any], arrays: Sequence[Any]) -> None:
        capture = Capture(device)
        given, places = _stand_ins(capture, arrays)
        with capture.noting() as noted:
            result = call(given)
        self._is_tuple = type(result) is tuple
        results = result if self._is_tuple else [result]
        if not all(x is None or is_stand_in(x) for x in results):
            raise UncapturableError("its result is not an array of its own")
        self._device, self._sizes = device, list[int]()
        for x in filter(None, results):
            if x.owner not in places:
                places[x.owner] = len(given) + len(self._sizes), 0
                self._sizes.append(x.owner.size)
        offsets, size = pack([[x for x, _ in each.arrays] for each in noted], places)
        if offsets:
            places |= {buffer: (len(given) + len(self._sizes), n) for buffer, n in offsets.items()}
            self._sizes.append(size)
        self._list = LaunchList(noted, places, len(given) + len(self._sizes))
        # An argument that is returned must be the very same object.
        self._results: list[Any] = [
            x and (given.index(x) if x in given else (*place_of(x, places), x)) for x in results
        ]

    def run(self, arrays: Sequence[Any]) -> Any:
        device, launches = self._device, self._list
        blocks: list[Any] = [*arrays, *map(device.lend, self._sizes)]
        if launches.launches:
            with device.lock:
                launches.bind([x and x.address for x in blocks])
                device.may_have_error |= launches.may_report_error
                device.launch_all(launches.launches)
        results = []
        for made in self._results:
            if type(made) is tuple:
                slot, offset, x = made
                block = blocks[slot]
                owner = block.owner if slot < len(arrays) else block
                made = DeviceArray(
                    device, owner, block.address + offset, x.dtype, x.shape, x.strides
                )
            elif made is not None:
                made = arrays[made]
            results.append(made)
        return tuple(results) if self._is_tuple else results[0]


def _plan_for(device: Device, function: Any, arrays: Sequence[Any], attributes: Any) -> Any:
    names = [name for name, value in attributes.items() if type(value) is DeviceArray]
    count = len(arrays) - len(names)

    def call(given: list[Any]) -> Any:
        return function(*given[:count], **attributes | dict(zip(names, given[count:], strict=True)))

    try:
        return _Plan(device, call, arrays)
    except UncapturableError:
        return _UNPLANNED


def planned(function: Function) -> Function:
    """For a wrapper whose positional arguments are arrays, and whose keywords are hashable.

    A call with anything else in place of an array, as with the random state, goes to the wrapper.
    """

    @functools.wraps(function)
    def call(*args: Any, **attributes: Any) -> Any:
        if selected.capture is not None:
            return function(*args, **attributes)
        arrays, device = [*args], None
        key: list[Any] = [function]
        for name, value in attributes.items():
            if type(value) is DeviceArray:
                arrays.append(value)
                key.append(name)
            elif name != "cache":  # in which no wrapper here keeps anything
                key += name, value or repr(value)  # 0.0 equals -0.0
        firsts: dict[Any, int] = {}  # for each block, the first array in it
        for slot, x in enumerate(arrays):
            if x is None:
                key.append(None)
                continue
            if type(x) is not DeviceArray or (device and device is not x.device):
                return function(*args, **attributes)
            device = x.device
            key += x.shape, x.strides, x.dtype, x.address % QUAD_ALIGNMENT
            if (first := firsts.setdefault(x.owner, slot)) != slot:
                key += first, x.address - arrays[first].address
        device = device or selected.device
        key += device.is_deterministic, device.tf32_convolutions, device.tf32_products
        plans, found = device.plans, tuple(key)
        plan = plans.get(found)
        if plan is _SEEN_ONCE:
            plan = plans[found] = _plan_for(device, function, arrays, attributes)
        if type(plan) is _Plan:
            return plan.run(arrays)
        if plan is None:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[found] = _SEEN_ONCE
        return function(*args, **attributes)

    return cast(Function, call)
