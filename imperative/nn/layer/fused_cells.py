"""Running the built-in cells along a whole sequence, as one op."""

from collections.abc import Sequence
from typing import Any

from imperative.core.dispatch import apply_all
from imperative.core.modes import modes
from imperative.core.symbolic_sizes import is_same, is_symbolic
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.layer.cells import GatedCell
from imperative.nn.layer.hooks import has_hooks
from imperative.nn.layer.layers import Layer
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat
from imperative.ops.recurrent import Recurrent

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_STEP_COST = 30_000_000  # of an unrolled step's many ops, in multiplications


def check_sequences(inputs: Tensor, sequence_length: Tensor | None, time: int) -> None:
    shape = shape_of(inputs)
    if len(shape) < 2 or is_same(shape[time], 0):
        raise ValueError(f"a sequence needs a batch axis and at least one step, got {inputs.shape}")
    if sequence_length is not None and shape_of(sequence_length) != (shape[1 - time],):
        raise ValueError(
            f"sequence_length {sequence_length.shape} must have an entry for each of {inputs.shape}"
        )


def runs_as(layer: Layer, kind: type[Layer]) -> bool:
    """Whether calling the layer does just what `kind.forward` does."""
    is_own = type(layer).forward is kind.forward and "forward" not in vars(layer)
    return is_own and not has_hooks(layer)


def can_fuse(cell: Layer, inputs: Tensor, time_major: bool) -> bool:
    shape = shape_of(inputs)
    if len(shape) != 3 or not runs_as(cell, GatedCell) or cell._kind() is None:  # noqa: SLF001
        return False
    if modes.is_for_onnx and inputs.dtype == "float64" and not is_symbolic(shape[1 - time_major]):
        return False  # onnxruntime has recurrent nodes only for float32
    if not cell._proj_size or is_symbolic(shape[0]) or is_symbolic(shape[1]):  # noqa: SLF001
        return True
    units, width = shape_of(cell.weight_ho)
    folding = 4 * units * (units * width + shape[0] * shape[1] * (units - width))
    return folding < shape[1 - time_major] * _STEP_COST


def run_fused(
    cells: Sequence[Layer],
    inputs: Tensor,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    time_major: bool,
    is_reverse: bool = False,
) -> tuple[Tensor, Sequence[Tensor]]:
    """One cell, or one for each direction. States are [len(cells), batch, width], or are none."""
    kinds = [cell._kind() for cell in cells]  # noqa: SLF001
    how = {"cell": kinds[0], "direction": "reverse" if is_reverse else "forward"}
    how["time_major"] = bool(time_major)
    weights = [[getattr(cell, name) for name in _WEIGHTS] for cell in cells]
    is_projected = any(cell._proj_size for cell in cells)  # noqa: SLF001
    if len(cells) == 1:
        if is_projected:
            return _projected(cells[0].weight_ho, inputs, weights[0], states, lengths, how)
        return _layer(inputs, weights[0], states, lengths, how)
    shapes = [[x if x is None else shape_of(x) for x in each] for each in weights]
    if kinds[0] == kinds[1] and shapes[0] == shapes[1] and not is_projected:
        both = [x if x is None else concat([x, y]) for x, y in zip(*weights, strict=True)]
        return _layer(inputs, both, states, lengths, how | {"direction": "bidirectional"})
    (forward, ends), (backward, starts) = (
        run_fused([cell], inputs, [x[i : i + 1] for x in states], lengths, time_major, bool(i))
        for i, cell in enumerate(cells)
    )
    return concat([forward, backward], 2), list(map(concat, zip(ends, starts, strict=True)))


def _layer(
    x: Tensor,
    weights: list[Any],
    states: Sequence[Any],
    lengths: Tensor | None,
    how: dict[str, Any],
) -> tuple[Tensor, Sequence[Tensor]]:
    hidden, memory = [*states, None, None][:2]
    results = apply_all(Recurrent, (x, *weights, hidden, memory, lengths), how)
    return results[0], results[1 : 3 if how["cell"] == "lstm" else 2]


def _projected(
    weight_ho: Tensor,
    x: Tensor,
    weights: list[Any],
    states: Sequence[Tensor],
    lengths: Tensor | None,
    how: dict[str, Any],
) -> tuple[Tensor, Sequence[Tensor]]:
    """A plain LSTM, with the projection folded into its recurrent weight and applied to its
    outputs. An initial hidden state is already projected, so it joins the first step's input."""
    weight_ih, weight_hh, *biases = weights
    if states:
        time = 1 - how["time_major"]
        steps = shape_of(x)[time]
        first: Any = 0
        if how["direction"] == "reverse":
            first = (steps if lengths is None else lengths.clip(0, steps).unsqueeze([time, 2])) - 1
        is_first = coordinates(x, steps, time, 3) == first
        x = concat([x, is_first.where(states[0].swapaxes(0, time), 0)], 2)
        weight_ih = concat([weight_ih, weight_hh], 1)
    folded = [weight_ih, weight_hh @ weight_ho.T, *biases]
    out, (hidden, memory) = _layer(x, folded, [None, *states[1:]], lengths, how)
    hidden = hidden @ weight_ho
    if states and lengths is not None:
        hidden = (lengths > 0).unsqueeze([0, 2]).where(hidden, states[0])
    return out @ weight_ho, (hidden, memory)
