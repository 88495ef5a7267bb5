"""Rules for what fluid's `StaticRNN`, cells and decoders saved."""

from typing import Any

from imperative.core.tensor import Tensor, shape_of
from imperative.ops.creation import full
from imperative.serialization.paddle_programs.description import Node
from imperative.static import recurrences
from imperative.static.control_flow import while_loop
from imperative.static.importer.rules.registry import Frame, namesakes, rule
from imperative.static.tensor_array import TensorArray

namesakes(recurrences, "gather_tree")
rule(legacy="lstm_unit", outputs="H C", gates="X", cell="C_prev")(recurrences.lstm_step)


@rule(legacy="gru_unit", outputs="Hidden ResetHiddenPrev Gate")
def _gru_unit(
    input: Tensor,
    hidden_prev: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    gate_activation: int,
    origin_mode: bool = False,
) -> tuple[Tensor, ...]:
    names = list(recurrences.GRU_ACTIVATIONS)
    how = names[activation], names[gate_activation], origin_mode
    return recurrences.gru_step(input, hidden_prev, weight, bias, *how)


@rule(legacy="rnn_memory_helper", ignores="dtype")
def _same(x: Tensor) -> Tensor:
    return x


@rule(legacy="recurrent", outputs="outputs")
def _recurrent(
    node: Node, frame: Frame, *, ex_states: list[str], states: list[str], reverse: bool = False
) -> list[Tensor]:
    """In the block, the name of a sequence stands for its current step."""
    if reverse:
        raise ValueError("reverse=True is not supported")
    sequences = {name: frame[name] for name in node.inputs["inputs"]}
    arrays = {name: TensorArray() for name in node.outputs["outputs"]}
    length = shape_of(next(iter(sequences.values())))[0]

    def step(time: Tensor, *memories: Tensor) -> list[Any]:
        rows = {name: x[time] if x.ndim > 1 else x[time][None] for name, x in sequences.items()}
        after = frame.run(node.blocks[0], rows | dict(zip(ex_states, memories, strict=True)))
        for name, array in arrays.items():
            array.append(after[name])
        return [time + 1, *(after[name] for name in states)]

    starts = [frame[name] for name in node.inputs.get("initial_states", ())]
    while_loop(lambda time, *_: time < full([], length, "int64"), step, [0, *starts])
    return [array.stacked(length) for array in arrays.values()]
