"""A layer's `_helper`, with which its `forward` appends Paddle's ops by name."""

import functools
from collections.abc import Iterator
from typing import Any

from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.fluid.custom_layers import LayerHelper
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.elementwise import activated

__all__ = ["LayerObjectHelper"]


class LayerObjectHelper(LayerHelper):
    """As `LayerHelper`, but its methods are given the arguments that that one keeps."""

    def __init__(self, name: str) -> None:
        super().__init__(name, name=name)

    def input_dtype(self, inputs_in: Any) -> Any:  # type: ignore[override]
        return next((x.dtype for x in leaves(inputs_in)), None)

    def iter_inputs_and_params(
        self, inputs_in: Any, param_attr_in: Any = None
    ) -> Iterator[tuple[Tensor, Any]]:
        """Each input with its attr. One attr may stand for all."""
        inputs = list(leaves(inputs_in))
        attrs = list(param_attr_in) if isinstance(param_attr_in, list | tuple) else [param_attr_in]
        return zip(inputs, attrs * len(inputs) if len(attrs) == 1 else attrs, strict=True)

    def append_activation(
        self,
        input_var: Tensor,
        act: str | None = None,
        use_cudnn: bool | None = None,
        use_mkl_dnn: bool | None = None,
    ) -> Tensor:
        return activated(input_var, act)


def attach() -> None:
    """It cannot be in the class's body, since a helper makes its parameters with a `Layer`."""
    kind: Any = Layer
    kind._helper = functools.cached_property(lambda layer: LayerObjectHelper(layer.full_name()))  # noqa: SLF001
    kind._helper.__set_name__(Layer, "_helper")  # noqa: SLF001
