"""A table of a network's layers."""

import inspect
from typing import Any

import numpy as np

from imperative.core.dtypes import is_floating
from imperative.core.modes import modes, no_grad
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves
from imperative.nn import Layer
from imperative.nn.layer.switching import switched
from imperative.ops.creation import ones, zeros
from imperative.static import InputSpec
from imperative.utils.tables import table


def samples_of(sizes: Any, dtypes: Any) -> list[Tensor]:
    """Integers are 0, which is an id in every embedding."""
    is_one = isinstance(sizes, InputSpec | int) or (sizes and isinstance(sizes[0], int | None))
    listed = [sizes] if is_one else list(sizes or ())
    kinds = dtypes if isinstance(dtypes, list | tuple) else [dtypes] * len(listed)
    if not listed or len(kinds) != len(listed):
        raise ValueError(
            f"summary needs input, or input_size and as many dtypes; got {sizes} and {dtypes}"
        )
    specs = [
        size
        if isinstance(size, InputSpec)
        else InputSpec([size] if isinstance(size, int) else size, kind or "float32")
        for size, kind in zip(listed, kinds, strict=True)
    ]
    return [
        (ones if is_floating(spec.dtype.dtype) else zeros)([abs(n) for n in spec.shape], spec.dtype)
        for spec in specs
    ]


def shapes_in(values: Any) -> str:
    return " ".join(str(x.shape) for x in leaves(values) if isinstance(x, Tensor))


def _is_several(net: Layer, inputs: Any) -> bool:
    """A list is the arguments, unless `forward` takes fewer. Then it is the one argument."""
    if not isinstance(inputs, list | tuple):
        return False
    try:
        inspect.signature(net.forward).bind(*inputs)
    except TypeError:
        return False
    return True


def summary(
    net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None
) -> dict[str, int]:
    """Run a network once in evaluation mode, and print each layer's shapes and parameters.

    It returns a dict with the counts `"total_params"` and `"trainable_params"`.

    Args:
        input_size: The input's shape or `InputSpec`, or a list of them. None and -1 count as 1.
        dtypes: The inputs' dtype, or one for each. By default it is float32.
        input: A real input, or a list of them, in place of those two.
    """
    inputs = samples_of(input_size, dtypes) if input is None else input
    paths = {layer: path or "(all)" for path, layer in net.named_sublayers(include_self=True)}
    calls: list[tuple[Layer, str, str]] = []
    hooks = [
        layer.register_forward_post_hook(
            lambda own, x, out: calls.append((own, shapes_in(x), shapes_in(out)))
        )
        for layer in paths
        if not layer.sublayers() or layer.parameters(include_sublayers=False)
    ]
    try:
        with no_grad(), switched(net, False):
            net(*inputs) if input is None or _is_several(net, inputs) else net(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    rows = [
        (
            paths[layer],
            type(layer).__name__,
            *shapes,
            f"{sum(p.size for p in layer.parameters(False)):,}",
        )
        for layer, *shapes in calls
    ]
    total = sum(p.size for p in net.parameters())
    trainable = sum(p.size for p in net.parameters() if not p.stop_gradient)
    print(table(("Layer", "Type", "Input", "Output", "Parameters"), rows, texts=4))
    print(f"{total:,} parameters, of which {trainable:,} are trained")
    count: Any = np.int64 if modes.follows_paddle else int
    return {"total_params": count(total), "trainable_params": count(trainable)}
