"""A `Model`'s work on one batch, and its compiled form."""

import functools
from collections.abc import Callable
from typing import Any

from imperative.autograd import backward
from imperative.core.tensor import Tensor
from imperative.core.trees import map_leaves
from imperative.hapi.precision import FULL, Precision
from imperative.jit import to_static
from imperative.nn import Layer
from imperative.optimizer import Optimizer

Loss = Callable[..., Any] | None
Results = tuple[list[Any], list[Tensor]]  # the network's outputs, and the losses


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def assess(network: Layer, loss: Loss, precision: Precision, inputs: Any, labels: Any) -> Results:
    """Without labels there are no losses."""
    with precision.forward(network.training):
        outputs = listed(network(*inputs))
    return outputs, [] if loss is None or labels is None else listed(loss(*outputs, *labels))


def add_gradients(losses: list[Tensor], weight: float | None, precision: Precision) -> None:
    weighted = losses if weight is None else [loss * weight for loss in losses]
    backward(list(map(precision.scaler.scale, weighted)))


def update_weights(optimizer: Optimizer, precision: Precision) -> None:
    precision.scaler.step(optimizer)
    precision.scaler.update()
    optimizer.clear_grad()


def _train(
    network: Layer,
    loss: Loss,
    optimizer: Optimizer,
    precision: Precision,
    inputs: Any,
    labels: Any,
    weight: float | None,
    update: bool,
) -> Results:
    results = _, losses = assess(network, loss, precision, inputs, labels)
    add_gradients(losses, weight, precision)
    if update:
        update_weights(optimizer, precision)
    return map_leaves(lambda x: x.detach() if isinstance(x, Tensor) else x, results)  # type: ignore[no-any-return]


class CompiledSteps:
    """They are given only these parts, since all that a trace can reach is guarded."""

    def __init__(
        self, network: Layer, loss: Loss, optimizer: Any, precision: Precision = FULL
    ) -> None:
        self.parts = network, loss, optimizer, precision
        self.assess = _compiled("a batch of Model", assess, network, loss, precision)
        self.train = _compiled("Model's training step", _train, *self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledSteps, self.parts


def _compiled(name: str, function: Callable[..., Results], *parts: Any) -> Callable[..., Results]:
    compiled = to_static(functools.partial(function, *parts), full_graph=True)
    compiled.__name__ = name  # for messages
    return compiled  # type: ignore[no-any-return]
