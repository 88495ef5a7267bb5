"""ONNX's own LSTM, GRU and RNN."""

from typing import Any

import numpy as np

from imperative.core.dtypes import INT32
from imperative.core.symbolic_sizes import is_symbolic, maximum
from imperative.onnx.graph import GraphBuilder, Wire, fixed

# The node, our gates in its order, and its attributes for one direction.
_NODES = {
    "lstm": ("LSTM", [0, 3, 1, 2], ["Sigmoid", "Tanh", "Tanh"]),
    "gru": ("GRU", [1, 0, 2], ["Sigmoid", "Tanh"]),
    "tanh": ("RNN", [0], ["Tanh"]),
    "relu": ("RNN", [0], ["Relu"]),
}


def _with_a_sample(g: GraphBuilder, x: Wire, axis: int) -> Wire:
    """With one of zeros, if there is none along `axis`."""
    sides = [(0, maximum(1 - size, 0) if i == axis else 0) for i, size in enumerate(x.shape)]
    return Wire(g.pad(x, sides), x.spec)


def _recurrent(
    g: GraphBuilder,
    x: Wire,
    weight_ih: Wire,
    weight_hh: Wire,
    bias_ih: Wire | None,
    bias_hh: Wire | None,
    hidden: Wire | None,
    memory: Wire | None,
    lengths: Wire | None,
    *,
    cell: str,
    direction: str,
    time_major: bool,
) -> list[str]:
    """The results that only gradients read are left out."""
    (kind, order, activations), (rows, units) = _NODES[cell], fixed(*weight_hh.shape)
    ways, starts = rows // len(order) // units, [hidden, memory][: 1 + (cell == "lstm")]
    places = g.constant(np.arange(rows).reshape(ways, -1, units)[:, order].reshape(ways, -1))
    biases = [bias or g.full([rows], 0, x.dtype) for bias in (bias_ih, bias_hh)]
    w, r, *b = (g("Gather", each, places) for each in (weight_ih, weight_hh, *biases))
    ends, batch, across = None, x.shape[time_major], int(time_major)
    is_padded = bool(lengths) and is_symbolic(batch)
    if lengths and is_padded:  # onnxruntime crashes on the lengths of an empty batch
        x, lengths = _with_a_sample(g, x, across), _with_a_sample(g, lengths, 0)
        starts = [start and _with_a_sample(g, start, 1) for start in starts]
    if lengths:  # runtimes refuse one that is out of range, and lose the state of an empty sequence
        steps, one = g.constant(x.shape[1 - time_major]), g.constant(1)
        is_empty = g("Less", lengths, one)
        ends = g("Where", is_empty, one, g("Where", g("Less", lengths, steps), lengths, steps))
    options: dict[str, Any] = {"linear_before_reset": 1} if cell == "gru" else {}
    options |= {"hidden_size": units, "direction": direction, "activations": activations * ways}
    sequence = x if time_major else g("Transpose", x, perm=[1, 0, 2])
    inputs = sequence, w, r, g("Concat", *b, axis=1), ends and g.cast(ends, INT32), *starts
    out, *finals = g.several(kind, 1 + len(starts), *inputs, **options)
    if lengths:
        is_empty, zero = g.along("Unsqueeze", is_empty, [1]), g.constant(0, x.dtype)
        out = g("Where", is_empty, zero, out)
        finals = [g("Where", is_empty, a or zero, z) for a, z in zip(starts, finals, strict=True)]
    out = g("Transpose", out, perm=[0, 2, 1, 3] if time_major else [2, 0, 1, 3])
    out = g("Reshape", out, g.constant([0, 0, ways * units]))
    if is_padded:
        return [g.slice(out, across, 0, batch, 1), *(g.slice(z, 1, 0, batch, 1) for z in finals)]
    return [out, *finals]


RULES = {"recurrent": _recurrent}
