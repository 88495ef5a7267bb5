"""Seeing what a hook or PyLayer does, which a trace holds as one opaque op."""

from typing import Any

from imperative.core.dispatch import Inputs, RunOp
from imperative.core.grad_node import Node
from imperative.core.modes import eagerly
from imperative.core.op import Op
from imperative.core.storage import Storage
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor
from imperative.ir.builder import ProgramBuilder
from imperative.ir.program import Program
from imperative.ir.tracer import Tracer


class Spy(ProgramBuilder):
    """Runs the ops of a hook or PyLayer, and notes the memory from outside that they use."""

    is_eager = True

    def __init__(self, tracer: Tracer, start: int) -> None:
        super().__init__(Program())
        self._tracer, self._start = tracer, start  # nodes from before that time are outside
        self.read: set[Storage] = set()
        self.written: set[Storage] = set()

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        self.read |= {x._storage for x in inputs if x is not None}
        written = (inputs[i] for i in op.written_positions(len(inputs)))
        self.written |= {x._storage for x in written if x is not None}
        return eagerly(run, hints(attributes))

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        if node is not None and node.time < self._start:
            self._tracer.graph_break(f"{what} of an outside tensor within a hook or PyLayer")
        return False
