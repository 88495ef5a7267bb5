"""Moving tensors between devices."""

from typing import Any

from imperative.core import devices, place
from imperative.core.dispatch import apply, builder_for
from imperative.core.dtypes import DTypeLike
from imperative.core.op import Op, Spec, unchanged
from imperative.core.tensor import Tensor, dtype_of


class Transfer(Op):
    """The engine takes a gradient back to its input's device."""

    def infer(x: Spec, *, device: str) -> Spec:
        return x

    def compute(x: Any, *, device: str) -> Any:
        there = devices.moved(x, place.resolve(device))
        return devices.copied(x) if there is x else there

    grad_x = unchanged

    def decompose(x: Tensor, *, device: str) -> Tensor:
        return x.clone()  # whoever loads a file chooses the device


def on_device(x: Tensor, device: devices.Device) -> Tensor:
    """`x` itself if it is there. A static program cannot know, unless there is only the CPU."""
    builder = builder_for(x)
    is_unknown = builder is not None and builder.is_static and place.is_compiled_with_cuda()
    return apply(Transfer, x, device=str(device)) if is_unknown or x._data.device != device else x


def cpu(x: Tensor) -> Tensor:
    """A copy on the CPU, or the tensor itself if it is there already. Gradients flow back.

    >>> paddle.ones([2]).cpu().place
    Place(cpu)
    """
    return on_device(x, devices.CPU)


def cuda(x: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """A copy on the GPU `device_id`, or the tensor itself if it is there already.

    Gradients flow back. Without such a GPU, the result is on the CPU, with one warning.
    """
    return on_device(x, place.resolve("gpu" if device_id is None else place.CUDAPlace(device_id)))


def _is_place(value: object) -> bool:
    is_name = isinstance(value, str) and value.lower().startswith(("cpu", "gpu", "cuda"))
    return is_name or isinstance(value, place.Place)


def to(
    x: Tensor,
    *args: Any,
    device: place.PlaceLike = None,
    dtype: DTypeLike | None = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
) -> Tensor:
    """Convert to another device, another dtype or both. Gradients flow back.

    The positional arguments are a device and a dtype in either order, or a tensor whose device and
    dtype to take. If nothing has to change, the result is `x` itself.

    >>> paddle.to_tensor([1, 2]).to("cpu", "float32").tolist()
    [1.0, 2.0]
    """
    for value in *args, other:
        if isinstance(value, Tensor):
            device, dtype = value.place, dtype_of(value)
        elif _is_place(value):
            device = value
        elif not isinstance(value, bool | None):  # `blocking`, which changes no result
            dtype = value
    converted = x if dtype is None else x.astype(dtype)
    return converted if device is None else on_device(converted, place.resolve(device))
