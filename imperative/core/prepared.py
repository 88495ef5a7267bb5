"""What `apply` works out once for all eager calls that are alike, and where their kernels run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.devices import CPU, Device
from imperative.core.dtypes import is_complex
from imperative.core.grad_node import Node
from imperative.core.op import Call, Op
from kernels_cpu.plans import Planned


def _needs_host(op: type[Op], arrays: Sequence[Any], attributes: dict[str, Any]) -> bool:
    """A GPU can hold complex numbers, and make views of them, but no more."""
    for dtype in [*[x.dtype for x in arrays if x is not None], attributes.get("dtype")]:
        if isinstance(dtype, np.dtype) and is_complex(dtype):
            return op.compute is None and not (op.moves_data and op.shares is not None)
    return op.on_host


def placement(
    op: type[Op], arrays: Sequence[Any], attributes: dict[str, Any]
) -> tuple[Device, Device, list[Device]]:
    """Where the results belong, where the kernel runs, and where it needs each input.

    They belong with what the op overwrites, or else on its first GPU, or else on the current one.
    """
    host_input = op.inputs.index(op.host_input) if op.host_input else None
    places = {
        i: x.device
        for i, x in enumerate(arrays)
        if x is not None and i != host_input and x.dtype.kind != "O"
    }
    if op.host_output:
        home = CPU
    elif op.writes and op.returns_written:
        home = places[op.inputs.index(op.writes[0])]
    else:
        home = next((d for d in places.values() if d != CPU), CPU) if places else devices.current()
    device = CPU if home == CPU or _needs_host(op, arrays, attributes) else home
    return home, device, [device if i in places else CPU for i in range(len(arrays))]


class Prepared:
    """A `Call` whose inputs are on given devices, and of which given ones need gradients."""

    def __init__(self, call: Call, arrays: Sequence[Any], sources: Sequence[Node | None]) -> None:
        op = call.op
        self.call, self.share = call, op.share
        self.written = [i for i in call.written if arrays[i] is not None]
        self.cached = op.inputs.index(op.caches) if op.caches else None
        self.input_devices = [x if x is None else x.device for x in arrays]
        self.is_on_cpu = op.follows_inputs and {CPU, None}.issuperset(self.input_devices)
        self.gpu = None  # if the kernel runs on one, and nothing has to move
        if not self.is_on_cpu and (op.follows_inputs or op.compute is None):
            home, device, needed = placement(op, arrays, call.attributes)
            pairs = zip(self.input_devices, needed, strict=True)
            if home == device and all(own in (None, there) for own, there in pairs):
                self.is_on_cpu, self.gpu = (True, None) if device == CPU else (False, device)
        # A plan freezes the attributes, and the key of a call does not tell 0.0 from -0.0.
        self.planned = None if op.is_opaque or call.attributes.get("value") == 0 else Planned()
        self.decomposes, self.recipe, self.stopped = False, None, []
        if any(sources):
            self.decomposes = bool(op.decompose and not op.rules)
            flows = call.differentiable
            self.stopped = [i for i, node in enumerate(sources) if node and not flows[i]]
            wanted = tuple([node is not None and flows[i] for i, node in enumerate(sources)])
            self.recipe = call.recipe(wanted) if True in wanted else None
