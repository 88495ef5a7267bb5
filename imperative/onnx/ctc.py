"""The loss of CTC. ONNX has no node for it, so it is written in ops, as a loop over the frames."""

import math

from imperative.core.modes import building, changed, modes
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.program import Block, Program
from imperative.ir.static_builder import StaticBuilder
from imperative.onnx.graph import GraphBuilder, Wire
from imperative.ops.creation import full_like
from imperative.ops.ctc import state_classes, transition
from imperative.ops.gathering import coordinates
from imperative.static.control_flow import while_loop


def _loss(blank: int, x: Tensor, labels: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    classes = state_classes(labels, lengths, blank)
    state, advance = coordinates(x, shape_of(classes)[1], 1, 2), transition(classes, -math.inf)
    frames = frames.astype("int64")[:, None]

    def step(t: Tensor, paths: Tensor) -> tuple[Tensor, Tensor]:
        longer = advance(paths) + x[t].take_along_axis(classes, 1, broadcast=False)
        return t + 1, (t < frames).where(longer, paths)

    start = (state == 0).where(full_like(classes, 0, dtype_of(x)), -math.inf)
    _, paths = while_loop(lambda t, _: (t < frames).any(), step, [0, start])
    states_left = 2 * lengths.astype("int64")[:, None] - state
    return -((states_left == 0) | (states_left == 1)).where(paths, -math.inf).logsumexp(1)


def _ctc_loss(g: GraphBuilder, *inputs: Wire, blank: int) -> str:
    builder = StaticBuilder(Program())
    specs = [Spec(declared_shape(x.shape), x.dtype) for x in inputs]
    variables = [
        builder.variable(builder.declare(f"input_{i}", spec, None, is_input=True))
        for i, spec in enumerate(specs)
    ]
    with building(builder), changed(modes, "shows_symbols", True):
        loss = builder.value_of(_loss(blank, *variables))
    return g.inlined(Block(builder.program, (loss,)), inputs)[0]


RULES = {"ctc_loss": _ctc_loss}
