"""Recurrent ops of Paddle 1.8, for fluid's functions and for the models that it saved."""

from collections.abc import Callable

from imperative.core.arguments import one_of
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, shape_of
from imperative.nn import functional as F
from imperative.ops.creation import full
from imperative.ops.gathering import coordinates, take_along_axis
from imperative.ops.joining import concat
from imperative.ops.manipulation import broadcast, with_shape
from imperative.static.control_flow import while_loop

# In the order of their numbers in files.
GRU_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "relu": F.relu,
}


def gru_step(
    input: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The memory of `weight` [n, 3n] holds the gates' matrix [n, 2n], and then the candidate's."""
    act = GRU_ACTIVATIONS[one_of(activation, "activation", GRU_ACTIVATIONS)]
    gate_act = GRU_ACTIVATIONS[one_of(gate_activation, "gate_activation", GRU_ACTIVATIONS)]
    n = shape_of(weight)[0]
    for_gates, for_candidate = weight.flatten().split([2 * n * n, n * n])
    x = input if bias is None else input + bias.flatten()
    gates = gate_act(x[:, : 2 * n] + hidden @ for_gates.reshape([n, 2 * n]))
    update, reset_hidden = gates[:, :n], gates[:, n:] * hidden
    candidate = act(x[:, 2 * n :] + reset_hidden @ for_candidate.reshape([n, n]))
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    return start + update * (end - start), reset_hidden, concat([gates, candidate], 1)


def lstm_step(gates: Tensor, cell: Tensor, forget_bias: float = 0.0) -> tuple[Tensor, Tensor]:
    """The new hidden state and cell, from the gates before their activations."""
    admit, forget, show, candidate = gates.chunk(4, 1)
    cell = (forget + forget_bias).sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequence of each final beam, from [time, batch, beam] where time may be open."""
    shape = shape_of(ids)
    if len(shape) != 3 or not is_symbolic(shape[0]):
        return F.gather_tree(ids, parents)
    links = parents.astype("int64")

    def step_back(time: Tensor, beams: Tensor) -> tuple[Tensor, Tensor]:
        return time - 1, concat([take_along_axis(links[time].unsqueeze(0), beams[:1], 2), beams])

    last = broadcast(coordinates(ids, shape[2], 2, 3), (1, *shape[1:]))
    _, beams = while_loop(
        lambda time, _: time > 0, step_back, [full([], shape[0] - 1, "int64"), last]
    )
    return take_along_axis(ids, with_shape(beams[: shape[0]], shape), 2)
