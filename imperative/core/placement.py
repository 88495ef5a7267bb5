"""Running a kernel when not everything is on the CPU."""

from collections.abc import Sequence
from typing import Any

from imperative.core import devices
from imperative.core.devices import CPU, Device
from imperative.core.op import Op


def _stays_on_host(op: type[Op], position: int, array: Any) -> bool:
    is_state = op.host_input is not None and position == op.inputs.index(op.host_input)
    return is_state or array.dtype.kind == "O"


def _device_for(op: type[Op], arrays: Sequence[Any]) -> Device:
    """That of what the op overwrites, or else its first GPU, or else the current one."""
    homes = {
        i: x.device for i, x in enumerate(arrays) if x is not None and not _stays_on_host(op, i, x)
    }
    if op.writes and op.returns_written:
        return homes[op.inputs.index(op.writes[0])]
    return (
        next((home for home in homes.values() if home != CPU), CPU) if homes else devices.current()
    )


def run(op: type[Op], arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """Inputs that are elsewhere are copied over, and copied back if the op writes them."""
    device = _device_for(op, arrays)
    inputs: list[Any] = [
        x if x is None else devices.moved(x, CPU if _stays_on_host(op, i, x) else device)
        for i, x in enumerate(arrays)
    ]
    if (buffer := attributes.get(op.buffer or "")) is not None:
        attributes = {**attributes, str(op.buffer): devices.moved(buffer, device)}
    if op.compute is None:
        result = getattr(devices.kernels_on(device), op.kernel)(*inputs, **attributes)
    else:
        with devices.on(device):
            result = op.compute(*inputs, **attributes)
    for position in map(op.inputs.index, op.writes):
        if inputs[position] is not arrays[position]:
            devices.assign(arrays[position], inputs[position])
    return result
