"""Gradients of several outputs, and with respect to chosen inputs."""

from typing import Any

from imperative.autograd.arguments import Tensors, Weights, listed, seeds_of
from imperative.autograd.symbolic import gradients
from imperative.core.backward import Walk, accumulate
from imperative.core.variable import Variable


def backward(tensors: Tensors, grad_tensors: Weights = None, retain_graph: bool = False) -> None:
    """`Tensor.backward` for several tensors, in one pass."""
    accumulate(seeds_of(tensors, grad_tensors), retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Weights = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
) -> list[Any]:
    """The gradient of the outputs' sum, weighted by `grad_outputs`, for each input.

    It computes only the paths to `inputs`, and changes no tensor's `grad`. With `create_graph`
    the results can be differentiated in turn, and the graph is retained unless `retain_graph` is
    False. `no_grad_vars` count as constants. With `allow_unused`, an input that the outputs do not
    depend on gets None.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; call backward() instead")
    outputs, inputs = listed(outputs, "outputs"), listed(inputs, "inputs")
    constants = [] if no_grad_vars is None else listed(no_grad_vars, "no_grad_vars")
    if any(isinstance(out, Variable) for out in outputs):
        return gradients(outputs, inputs, grad_outputs, constants)
    nodes = [x._source() for x in inputs]
    walk = Walk(
        seeds_of(outputs, grad_outputs),
        targets={node for node in nodes if node is not None},
        blocked={node for x in constants if (node := x._source())},
    )
    for position, node in enumerate(nodes):
        if node not in walk.reached and not allow_unused:
            why = "has stop_gradient=True" if node is None else "does not affect the outputs"
            raise ValueError(f"grad: input {position} {why}; allow_unused=True gives None for it")
    results = walk.run(create_graph if retain_graph is None else retain_graph, create_graph)
    return [node and results.get(node) for node in nodes]
