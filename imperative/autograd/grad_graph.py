"""The gradient graph as an object, which computes each gradient when it is first asked for."""

from collections.abc import Iterator
from typing import Any

from imperative.autograd.api import Tensors, Weights, listed, seeds_of
from imperative.autograd.engine import BackwardPass, Seed, ancestry
from imperative.core.grad_node import Node
from imperative.core.tensor import Tensor, spec_of
from imperative.ir.drawing import Box, Drawable
from imperative.ir.static_builder import Variable


class GradGraph(Drawable):
    """What `grad_graph` returns. Index it with one of its inputs."""

    def __init__(self, seeds: list[Seed], inputs: list[Tensor]) -> None:
        self._seeds = seeds
        self._nodes = {x: x._source() for x in inputs}
        self._known: dict[Node, Any] = {}
        self._answers: dict[Tensor, Tensor | None] = {}

    def __getitem__(self, x: Tensor) -> Tensor | None:
        """The gradient for `x`, or None if the outputs do not depend on it."""
        if x not in self._nodes:
            shown = f"{x.name} is" if isinstance(x, Tensor) else f"{x!r} is"
            raise KeyError(f"{shown} not one of the inputs that grad_graph was given")
        if x not in self._answers:
            node = self._nodes[x]
            backward = BackwardPass(self._seeds, [node] if node else [], known=self._known)
            self._answers[x] = backward.run(retain_graph=True).get(node) if node else None
        return self._answers[x]

    def __contains__(self, x: object) -> bool:
        return x in self._nodes

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def _boxes(self) -> list[Box]:
        """From the outputs to the inputs, in the order that a backward pass takes."""
        inputs = {node: x for x, node in self._nodes.items()}
        on_path: dict[Node | None, None] = {}
        for node in ancestry([root for out, _ in self._seeds if (root := out._source())], ()):
            if node in inputs or any(parent in on_path for parent in node.parents):
                on_path[node] = None
        order = [node for node in reversed(on_path) if node is not None]
        consumers: dict[Node | None, list[int]] = {node: [] for node in order}
        boxes = []
        for i, node in enumerate(order):
            for parent in on_path.keys() & node.parents:
                consumers[parent].append(i)
            title = f"grad of {node.call.op.kernel}" if node.call else f"grad of output {node.port}"
            spec = node.call.outputs[0] if node.call else ""
            if node in inputs:
                title, spec = f"{inputs[node].name}@GRAD", spec_of(inputs[node])
            status = "computed" if node in self._known else "pending"
            kind = "source" if node in inputs else "backward"
            boxes.append(Box(title, f"{spec} {status}".strip(), kind, consumers[node]))
        return boxes

    def __repr__(self) -> str:
        lines = [
            f"  {i}: {box.title}, {box.detail}"
            + (f", from {', '.join(map(str, box.inputs))}" if box.inputs else "")
            for i, box in enumerate(self._boxes())
        ]
        return "\n".join(["GradGraph(", *lines, ")"])


def grad_graph(outputs: Tensors, inputs: Tensors, grad_outputs: Weights = None) -> GradGraph:
    """The gradients of the outputs' sum, none of which is computed yet.

    `graph[x]` computes what that one needs and earlier ones have not. No tensor's `grad` changes.
    """
    seeds = seeds_of(outputs, grad_outputs)
    if any(isinstance(out, Variable) for out, _ in seeds):
        raise TypeError("grad_graph needs eager tensors; for variables, use static.gradients")
    return GradGraph(seeds, listed(inputs, "inputs"))
