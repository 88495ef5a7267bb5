"""Giving a layer's tensors another dtype or device, in place."""

from typing import Any

from imperative.core.devices import Device
from imperative.core.dtypes import NumpyDType, is_floating, resolve
from imperative.core.tensor import Tensor, dtype_of, has_no_values, is_statistic
from imperative.ir.static_builder import initializing, take_over
from imperative.ops.transfer import on_device


def convert(tensor: Tensor, dtype: NumpyDType | None, home: Device | None = None) -> None:
    """With its gradient. Only floats change their dtype."""
    own = dtype_of(tensor)
    converted = dtype if dtype is not None and is_floating(own) else own
    moves = home not in (None, tensor._data.device) and not has_no_values(tensor)
    if moves or converted != own:
        with initializing(tensor):
            grad, fresh = tensor.grad, tensor.detach().astype(converted)
            take_over(tensor, on_device(fresh, home) if moves else fresh)
            if converted != own and tensor._node is not None:
                tensor._node.grad_dtype = None
            tensor.grad = grad


def is_batch_norm(layer: Any) -> bool:
    return any(map(is_statistic, layer.parameters(include_sublayers=False)))


def convert_layers(root: Any, dtype: str, excluded_layers: Any, spares_batch_norms: bool) -> None:
    """All but those of the excluded classes, or by default perhaps the batch norms."""
    kinds = excluded_layers if isinstance(excluded_layers, list | tuple) else [excluded_layers]
    if excluded_layers is not None and not all(isinstance(kind, type) for kind in kinds):
        raise TypeError(f"excluded_layers must be a class or a list of them, got {kinds!r}")
    spares = spares_batch_norms and excluded_layers is None
    for layer in root.sublayers(include_self=True):
        if type(layer) not in kinds and not (spares and is_batch_norm(layer)):
            for tensor in *layer.parameters(False), *layer.buffers(False):
                convert(tensor, resolve(dtype))
            layer._dtype = dtype  # noqa: SLF001
