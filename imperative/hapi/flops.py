"""Counting a network's arithmetic, by Paddle's conventions: a multiply-add counts as one."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from imperative import nn
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor
from imperative.hapi.summary import samples_of, shapes_in
from imperative.nn.layer.switching import switched
from imperative.utils.tables import table

Hook = Callable[[Any, tuple[Tensor, ...], Any], object]


def _convolution(layer: Any, x: Tensor, out: Tensor) -> int:
    window = layer._in_channels // layer._groups * math.prod(layer._kernel_size)  # noqa: SLF001
    return out.size * int(window + (layer.bias is not None))


def _adaptive_pool(layer: Any, x: Tensor, out: Tensor) -> int:
    window = math.prod(n // m for n, m in zip(x.shape, out.shape, strict=True))
    return out.size * (window + 1)


_RULES: dict[type, Callable[[Any, Tensor, Tensor], int]] = {
    kind: rule
    for kinds, rule in [
        ((nn.Conv1D, nn.Conv2D, nn.Conv3D), _convolution),
        ((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), _convolution),
        ((nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D), _adaptive_pool),
        ((nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D, nn.LeakyReLU), lambda layer, x, out: out.size),
        ((nn.BatchNorm, nn.BatchNorm2D), lambda layer, x, out: 2 * out.size),
        ((nn.Linear,), lambda layer, x, out: x.shape[-1] * out.size),
    ]
    for kind in kinds
}


def _counted_by(hook: Hook, layer: nn.Layer, inputs: tuple[Tensor, ...], out: Any) -> int:
    vars(layer)["total_ops"] = 0
    try:
        hook(layer, inputs, out)
        return int(layer.total_ops)
    finally:
        delattr(layer, "total_ops")


def flops(
    net: nn.Layer,
    input_size: Sequence[int],
    custom_ops: Mapping[type, Hook] | None = None,
    print_detail: bool = False,
) -> int:
    """Run a network once in evaluation mode, and print and return its number of operations.

    Only layers without sublayers count: convolutions, `Linear`, `BatchNorm`, `BatchNorm2D`, average
    pools and `LeakyReLU`. `custom_ops` maps a class to a function of a layer, its inputs and its
    output, which adds to `layer.total_ops`. With `print_detail`, each layer gets a row of a table.

    >>> flops(nn.Linear(8, 5), [1, 8])
    Total Flops: 40     Total Params: 45
    40
    """
    if not isinstance(net, nn.Layer):
        raise TypeError(f"flops needs a Layer, got {type(net).__name__}")
    paths = {layer: path or "(all)" for path, layer in net.named_sublayers(include_self=True)}
    counts, shapes = Counter[nn.Layer](), {}

    def count(layer: nn.Layer, inputs: tuple[Tensor, ...], out: Any) -> None:
        shapes[layer] = shapes_in(inputs), shapes_in(out)
        if hook := (custom_ops or {}).get(type(layer)):
            counts[layer] += _counted_by(hook, layer, inputs, out)
        elif rule := _RULES.get(type(layer)):
            counts[layer] += rule(layer, inputs[0], out)

    hooks = [layer.register_forward_post_hook(count) for layer in paths if not layer.sublayers()]
    try:
        with no_grad(), switched(net, False):
            net(*samples_of(input_size, None))
    finally:
        for hook in hooks:
            hook.remove()
    sizes = {layer: sum(p.size for p in layer.parameters()) for layer in shapes}
    if print_detail:
        rows = [(paths[x], *shapes[x], f"{sizes[x]:,}", f"{counts[x]:,}") for x in shapes]
        print(table(("Layer", "Input", "Output", "Parameters", "Operations"), rows, texts=3))
    total = counts.total()
    print(f"Total Flops: {total}     Total Params: {sum(sizes.values())}")
    return total
