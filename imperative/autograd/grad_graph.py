"""The gradient graph as an object, which computes each gradient when it is first asked for."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Self

from imperative.autograd.api import Tensors, Weights, listed, seeds_of
from imperative.autograd.engine import BackwardPass, Seed, ancestry, key_of, listeners
from imperative.autograd.graph_summary import GraphSummary, Norms
from imperative.core.arguments import integer
from imperative.core.grad_node import Node
from imperative.core.tensor import Tensor
from imperative.ir.drawing import Box, Drawable
from imperative.ir.static_builder import Variable


class GradGraph(Drawable):
    """The gradients that `grad_graph` describes, as a mapping from each input to its gradient.

    A gradient is computed when it is first looked up. Printing the graph gives its `summary`, and
    a notebook shows that as a picture.
    """

    _points_back = True

    def __init__(self, seeds: list[Seed], inputs: list[Tensor]) -> None:
        self._seeds = seeds
        self._nodes = {x: x._source() for x in inputs}
        self._known: dict[Node, Any] = {}
        self._norms = listeners.setdefault(key_of(seeds), Norms())
        self._answers: dict[Tensor, Tensor | None] = {}

    def __getitem__(self, x: Tensor) -> Tensor | None:
        """The gradient for `x`, or None if the outputs do not depend on it."""
        if x not in self._nodes:
            shown = f"{x.name} is" if isinstance(x, Tensor) else f"{x!r} is"
            raise KeyError(f"{shown} not one of the inputs that grad_graph was given")
        self._answer([x])
        return self._answers[x]

    def compute(self) -> Self:
        """Compute all the gradients that are still pending, in one pass, and return the graph."""
        self._answer(self._nodes)
        return self

    def _answer(self, inputs: Iterable[Tensor]) -> None:
        if nodes := {x: self._nodes[x] for x in inputs if x not in self._answers}:
            targets = {node for node in nodes.values() if node}
            grads = BackwardPass(self._seeds, targets, known=self._known).run(retain_graph=True)
            self._answers |= {x: grads.get(node) if node else None for x, node in nodes.items()}

    def __contains__(self, x: object) -> bool:
        return x in self._nodes

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def summary(self, depth: float | None = None) -> GraphSummary:
        """The calls that lie between the inputs and the outputs, nested by layer.

        Print the result for a table, or use its `to_dot()` for a picture. Neither computes a
        gradient. Each call has its source line, the shape of its result, the memory that it keeps
        for the backward pass, and the 2-norm of its result's gradient once that is computed, by
        this graph or by `backward` on the same outputs. An array that several calls keep counts for
        the first of them, and parameters do not count.

        `depth` is how many levels to show, and `math.inf` shows all. By default all are shown, but
        in a table of over 100 lines, a layer that repeats an earlier one is folded into one row.
        """
        if depth is not None and depth != math.inf:
            depth = integer(depth, "depth", minimum=1)
        inputs = set(self._nodes.values())
        on_path: dict[Node, None] = {}
        for node in ancestry([root for out, _ in self._seeds if (root := out._source())], ()):
            if node in inputs or any(parent in on_path for parent in node.parents):
                on_path[node] = None
        return GraphSummary(list(on_path), self._nodes, self._known, self._norms, depth)

    def _boxes(self) -> list[Box]:
        return self.summary()._boxes()

    def __repr__(self) -> str:
        return repr(self.summary())


def grad_graph(outputs: Tensors, inputs: Tensors, grad_outputs: Weights = None) -> GradGraph:
    """The gradient graph from `outputs` back to `inputs`, with no gradient computed yet.

    Print it to see the calls by layer, with their source lines, shapes and memory. `graph[x]`
    computes the gradient for `x`, and reuses what earlier lookups computed. `graph.compute()`
    computes them all. No tensor's `grad` changes, and the graph is kept for a later `backward`.

    Args:
        outputs: A tensor or several. The gradients are those of the sum of all their elements.
        inputs: The tensors whose gradients may be asked for, such as `model.parameters()`.
        grad_outputs: For each output, a tensor of its shape that weights that sum.

    >>> x = to_tensor([3.0, 4.0], stop_gradient=False)
    >>> graph = paddle.grad_graph(x.square().sum(), [x])
    >>> graph[x].tolist()
    [6.0, 8.0]
    >>> print(graph)  # doctest: +ELLIPSIS, +NORMALIZE_WHITESPACE
    call       line  shape  saved  grad norm
    square     ...   [2]      8 B       1.41
      input 0        [2]                  10
    sum        ...   []                    1
    total                     8 B
    """
    seeds = seeds_of(outputs, grad_outputs)
    if any(isinstance(out, Variable) for out, _ in seeds):
        raise TypeError("grad_graph needs eager tensors; for variables, use static.gradients")
    return GradGraph(seeds, listed(inputs, "inputs"))
