"""`Layer`'s methods that only spell a call of its others, many of them as PyTorch does."""

from collections.abc import Iterator
from typing import Any

from imperative.core.dtypes import DTypeLike
from imperative.core.place import CUDAPlace
from imperative.core.tensor import is_statistic
from imperative.nn.layer.conversion import convert_layers
from imperative.nn.parameter import Parameter


class Shorthands:
    """A layer's member may have one of these names, and then hides the method."""

    def astype(self: Any, dtype: DTypeLike | None = None) -> Any:
        """Convert the floating-point parameters and buffers in place, and return the layer."""
        return self.to(dtype=dtype)

    def float(self, excluded_layers: Any = None) -> Any:
        """Convert to float32 in place, except for sublayers of the `excluded_layers` types."""
        convert_layers(self, "float32", excluded_layers, spares_batch_norms=False)
        return self

    def float16(self, excluded_layers: Any = None) -> Any:
        """Convert to float16 in place, except `excluded_layers`, by default the batch norms."""
        convert_layers(self, "float16", excluded_layers, spares_batch_norms=True)
        return self

    def bfloat16(self, excluded_layers: Any = None) -> Any:
        """Convert to bfloat16 in place, except `excluded_layers`, by default the batch norms."""
        convert_layers(self, "bfloat16", excluded_layers, spares_batch_norms=True)
        return self

    def half(self) -> Any:
        """Convert all floating-point parameters and buffers to float16, and return the layer."""
        return Shorthands.astype(self, "float16")

    def double(self) -> Any:
        """Convert all floating-point parameters and buffers to float64, and return the layer."""
        return Shorthands.astype(self, "float64")

    def cpu(self: Any) -> Any:
        """Move the parameters and buffers to the CPU, and return the layer."""
        return self.to("cpu")

    def cuda(self: Any, device: CUDAPlace | int | None = None) -> Any:
        """Move the layer to a GPU, by default the current one, and return the layer."""
        return self.to("gpu" if device is None else device)

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        """Set the parameters' gradients to None, or with `set_to_none=False` to zeros."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
        """Freeze or thaw all parameters, and return the layer."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad or is_statistic(parameter)
        return self

    def modules(self: Any) -> Iterator[Any]:
        """This layer, and those in it at any depth."""
        yield from self.sublayers(include_self=True)

    def named_modules(
        self: Any, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """`named_sublayers`, with this layer first."""
        yield from self.named_sublayers(
            prefix, include_self=True, remove_duplicate=remove_duplicate
        )

    def add_module(self: Any, name: str, module: Any) -> None:
        """PyTorch's name for `add_sublayer`."""
        self.add_sublayer(name, module)

    def register_parameter(self: Any, name: str, param: Parameter | None) -> None:
        """PyTorch's name for `add_parameter`."""
        self.add_parameter(name, param)

    def register_forward_hook(self: Any, hook: Any, **options: bool) -> Any:
        """PyTorch's name for `register_forward_post_hook`."""
        return self.register_forward_post_hook(hook, **options)

    def get_sublayer(self, target: str) -> Any:
        """The layer at a path such as `"blocks.0.conv"`."""
        return _member(self, "_sub_layers", target, "sublayer") if target else self

    def get_parameter(self, target: str) -> Any:
        """The parameter at a path such as `"blocks.0.conv.weight"`."""
        return _member(self, "_parameters", target, "parameter")

    def get_buffer(self, target: str) -> Any:
        """The buffer at a path such as `"blocks.0.mask"`."""
        return _member(self, "_buffers", target, "buffer")

    def set_sublayer(self, target: str, layer: Any, strict: bool = False) -> None:
        """Put a layer at a path. If `strict`, one must be there already."""
        if strict:
            _member(self, "_sub_layers", target, "sublayer")
        path, _, name = target.rpartition(".")
        Shorthands.get_sublayer(self, path).add_sublayer(name, layer)

    get_submodule, register_module = get_sublayer, add_module


def _member(layer: Shorthands, registry: str, target: str, kind: str) -> Any:
    path, _, name = target.rpartition(".")
    members = vars(Shorthands.get_sublayer(layer, path))[registry]
    if name not in members:
        raise AttributeError(f"there is no {kind} {target!r}; its owner has {list(members)}")
    return members[name]
