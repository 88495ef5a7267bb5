"""A recurrent layer over a whole sequence. `kernels_cpu/recurrent` has the method."""

from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias, Unpack

from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import INT64
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, Wanted, common_float, expect_shape
from imperative.core.schema import Rank1, Rank2, Rank3, Rounding
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import full, on_device_of
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat, split_views, stack
from imperative.ops.linalg import Matmul, linear
from imperative.ops.manipulation import with_shape
from imperative.ops.unary import sigmoid, tanh
from kernels_cpu.recurrent.sequences import GATES

Cell: TypeAlias = Literal["lstm", "gru", "tanh", "relu"]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]


def is_within(x: Tensor, lengths: Tensor, time: int) -> Tensor:
    """Whether each step is within its sequence. It broadcasts against `x`."""
    shape = shape_of(x)
    ends = lengths.unsqueeze([time, *range(2, len(shape))])
    return coordinates(x, shape[time], time, len(shape)) < ends


def _without_padding(x: Tensor, lengths: Tensor | None, time: int) -> Tensor:
    """A gradient of 0 would not cancel a NaN there."""
    return x if lengths is None else is_within(x, lengths, time).where(x, 0)


def _zeros(like: Tensor, *shape: int) -> Tensor:
    with on_device_of(like):
        return full(shape, 0, dtype_of(like))


class Recurrent(Op):
    """One layer of cells, from x [batch, time, features], or [time, batch, features].

    The weights and biases of the directions are concatenated, and so are their outputs. States are
    [directions, batch, units], and zeros if absent. Only an LSTM's memory has any units.
    """

    outputs = "out", "last_hidden", "last_memory", "gates", "previous", "cells"
    auxiliary = "gates", "previous", "cells"
    caches = "weight_hh"
    is_product = True

    def infer(
        x: Rank3,
        weight_ih: Rank2,
        weight_hh: Rank2,
        bias_ih: Rank1 | None,
        bias_hh: Rank1 | None,
        hidden: Rank3 | None,
        memory: Rank3 | None,
        lengths: Rank1 | None,
        *,
        cell: Cell,
        direction: Direction,
        time_major: bool,
        **_: Unpack[Rounding],
    ) -> tuple[Spec, ...]:
        dtype = common_float(x, weight_ih, weight_hh, bias_ih, bias_hh, hidden, memory)
        ways, batch = 1 + (direction == "bidirectional"), x.shape[int(time_major)]
        rows, units = x.shape[0] * x.shape[1], weight_hh.shape[-1]
        gates, state = ways * GATES[cell] * units, Spec((ways, batch, units), dtype)
        last_memory = state if cell == "lstm" else Spec((ways, batch, 0), dtype)
        expect_shape(weight_hh, "weight_hh", (gates, units))
        if x.shape[2] != weight_ih.shape[-1]:
            raise op_error(ValueError, f"the cell takes {weight_ih.shape[-1]} features, got {x}")
        expect_shape(weight_ih, "weight_ih", (gates, x.shape[2]))
        expect_shape(bias_ih, "bias_ih", (gates,))
        expect_shape(bias_hh, "bias_hh", (gates,))
        expect_shape(hidden, "the hidden state", state.shape)
        expect_shape(memory, "the memory", last_memory.shape)
        expect_shape(lengths, "sequence_length", (batch,))
        if lengths is not None and lengths.dtype != INT64:
            raise op_error(TypeError, f"sequence_length must be int64, got {lengths}; use astype")
        kept = gates, ways * units, ways * units if GATES[cell] > 1 else 0
        out = Spec((*x.shape[:2], ways * units), dtype)
        return out, state, last_memory, *(Spec((rows, width), dtype) for width in kept)

    def grad(
        douts: list[Tensor | None],
        x: Tensor,
        weight_ih: Tensor,
        weight_hh: Tensor,
        bias_ih: Tensor | None,
        bias_hh: Tensor | None,
        hidden: Tensor | None,
        memory: Tensor | None,
        lengths: Tensor | None,
        gates: Tensor,
        previous: Tensor,
        cells: Tensor,
        wanted: Wanted,
        **how: Any,
    ) -> tuple[Tensor | None, ...]:
        shape, dx, dweight_ih = shape_of(x), None, None
        dout = _zeros(x, *shape[:2], shape_of(previous)[1]) if douts[0] is None else douts[0]
        x = _without_padding(x, lengths, time := 1 - how["time_major"])
        is_open = modes.builder and modes.builder.is_static and is_symbolic(shape[time])
        read = dout, *douts[1:3], gates, previous, cells, weight_hh, lengths
        dprojected, dweight_hh, dbias_hh, *dstates = apply_all(
            _OpenRecurrentGrad if is_open and modes.grad else RecurrentGrad,
            (*read, x, weight_ih, bias_ih, bias_hh, hidden, memory),
            how,
        )
        rounding = {name: how[name] for name in how.keys() & {"precision"}}
        if wanted[0]:
            dx = with_shape(apply(Matmul, dprojected, weight_ih, None, **rounding), shape)
        if wanted[1]:
            rows = with_shape(x, (shape[0] * shape[1], shape[2]))
            dweight_ih = apply(Matmul, dprojected.T, rows, None, **rounding)
        dbias_ih = dprojected.sum(0) if how["cell"] == "gru" and wanted[3] else dbias_hh
        return dx, dweight_ih, dweight_hh, dbias_ih, dbias_hh, *dstates, None


class RecurrentGrad(Op, savable=False):
    """The gradients of the inputs' share of the gates, `weight_hh`, `bias_hh` and the two initial
    states. Only the decomposition, which is for higher derivatives, reads from `x` on."""

    outputs = "projected_grad", "weight_grad", "bias_grad", "hidden_grad", "memory_grad"
    is_product = True

    def infer(
        y: Rank3,
        y_hidden: Rank3 | None,
        y_memory: Rank3 | None,
        gates: Rank2,
        previous: Rank2,
        cells: Rank2,
        weight_hh: Rank2,
        lengths: Rank1 | None,
        x: Rank3,
        weight_ih: Rank2,
        bias_ih: Rank1 | None,
        bias_hh: Rank1 | None,
        hidden: Rank3 | None,
        memory: Rank3 | None,
        *,
        cell: Cell,
        direction: Direction,
        time_major: bool,
        **_: Unpack[Rounding],
    ) -> tuple[Spec, ...]:
        inputs = x, weight_ih, weight_hh, bias_ih, bias_hh, hidden, memory, lengths
        results = Recurrent.infer(*inputs, cell=cell, direction=direction, time_major=time_major)
        given = y, y_hidden, y_memory, gates, previous, cells
        for spec, name, result in zip(given, Recurrent.outputs, results, strict=True):
            expect_shape(spec, name, result.shape)
        bias = Spec(weight_hh.shape[:1], common_float(x, *given))
        return gates, weight_hh, bias, *results[1:3]

    def decompose(*inputs: Any, cell: str, direction: str, time_major: bool) -> list[Tensor]:
        y, y_hidden, y_memory, gates, _, _, weight_hh, lengths = inputs[:8]
        x, weight_ih, bias_ih, bias_hh, hidden, memory = inputs[8:]
        time, ways = 1 - time_major, 1 + (direction == "bidirectional")
        (steps, batch), units = shape_of(x.swapaxes(0, time))[:2], shape_of(weight_hh)[1]
        states = [
            _zeros(x, ways, batch, units * is_used) if each is None else each
            for each, is_used in zip(
                (hidden, memory, y_hidden, y_memory), [True, cell == "lstm"] * 2, strict=True
            )
        ]
        ends = _zeros(x, batch).astype(INT64) + steps if lengths is None else lengths
        running = is_within(x, ends, time).unbind(time)
        bias_hh = _zeros(x, shape_of(weight_hh)[0]) if bias_hh is None else bias_hh
        sequences = [split_views(each, ways, 2) for each in (linear(x, weight_ih.T, bias_ih), y)]
        weights, grads = [split_views(each, ways, 0) for each in (weight_hh, bias_hh)], []
        for i in range(ways):
            order = -1 if i or direction == "reverse" else 1
            rows = zip(running, *(each[i].unbind(time) for each in sequences), strict=True)
            own = *(each[i] for each in weights), *(each[i] for each in states)
            dprojected, *others = _through_time(cell, list(rows)[::order], *own)
            grads.append((stack(dprojected[::order], time), *others))
        dgates, dweight, dbias, dhidden, dmemory = zip(*grads, strict=True)
        dgates = with_shape(concat(dgates, 2), shape_of(gates))
        return [dgates, concat(dweight), concat(dbias), stack(dhidden), stack(dmemory)]


class _OpenRecurrentGrad(RecurrentGrad, abstract=True):
    """For a program that leaves the length open, where the decomposition cannot be unrolled."""

    name = kernel = RecurrentGrad.name

    def grad(douts: list[Tensor | None]) -> NoReturn:
        raise NotImplementedError(
            "a recurrent layer's second derivative needs a fixed length; declare it in static.data"
        )


# From the gradients of a step's new states: those of the inputs' and the states' shares of its
# gates, and what reaches the old states through no weight.
_Pullback: TypeAlias = Callable[[Tensor, Tensor], tuple[Any, ...]]


def _lstm(new: Tensor, old: Tensor, _: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, _Pullback]:
    gates = split_views(new + old, 4, 1)
    admit, keep, candidate, show = (tanh(x) if i == 2 else sigmoid(x) for i, x in enumerate(gates))
    updated = keep * memory + admit * candidate
    squashed = tanh(updated)

    def pullback(dhidden: Tensor, dmemory: Tensor) -> tuple[Any, ...]:
        dmemory = dmemory + dhidden * show * (1 - squashed * squashed)
        dgates = [
            dmemory * candidate * admit * (1 - admit),
            dmemory * memory * keep * (1 - keep),
            dmemory * admit * (1 - candidate * candidate),
            dhidden * squashed * show * (1 - show),
        ]
        return (joined := concat(dgates, 1)), joined, 0, dmemory * keep

    return show * squashed, updated, pullback


def _gru(
    new: Tensor, old: Tensor, hidden: Tensor, none: Tensor
) -> tuple[Tensor, Tensor, _Pullback]:
    news, olds = split_views(new, 3, 1), split_views(old, 3, 1)
    reset, keep = sigmoid(news[0] + olds[0]), sigmoid(news[1] + olds[1])
    candidate = tanh(news[2] + reset * olds[2])

    def pullback(dhidden: Tensor, dnone: Tensor) -> tuple[Any, ...]:
        dcandidate = dhidden * (1 - keep) * (1 - candidate * candidate)
        dreset = dcandidate * olds[2] * reset * (1 - reset)
        dkeep = dhidden * (hidden - candidate) * keep * (1 - keep)
        dnew, dold = (concat([dreset, dkeep, x], 1) for x in (dcandidate, dcandidate * reset))
        return dnew, dold, dhidden * keep, dnone

    return (hidden - candidate) * keep + candidate, none, pullback


def _elman(is_relu: bool, total: Tensor, none: Tensor) -> tuple[Tensor, Tensor, _Pullback]:
    out = (total <= 0).where(0, total) if is_relu else tanh(total)

    def pullback(dhidden: Tensor, dnone: Tensor) -> tuple[Any, ...]:
        grad = (out > 0).where(dhidden, 0) if is_relu else dhidden * (1 - out * out)
        return grad, grad, 0, dnone

    return out, none, pullback


_STEPS: dict[str, Callable[..., tuple[Tensor, Tensor, _Pullback]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda new, old, _, none: _elman(False, new + old, none),
    "relu": lambda new, old, _, none: _elman(True, new + old, none),
}


def _through_time(
    cell: str, steps: list[tuple[Tensor, ...]], weight: Tensor, bias: Tensor, *states: Tensor
) -> tuple[Any, ...]:
    """Backpropagation through time, in one direction. A step is whether each sample is running,
    the inputs' share of the gates, and the output's gradient."""
    (hidden, memory, dhidden, dmemory), tape, grads = states, [], []
    for is_running, projected, dout in steps:
        *new, pullback = _STEPS[cell](projected, linear(hidden, weight.T, bias), hidden, memory)
        tape.append((is_running, dout, hidden, pullback))
        hidden, memory = is_running.where(new[0], hidden), is_running.where(new[1], memory)
    for is_running, dout, hidden, pullback in reversed(tape):
        dnew, dold, *direct = pullback(
            is_running.where(dhidden + dout, 0), is_running.where(dmemory, 0)
        )
        dhidden = is_running.where(dold @ weight + direct[0], dhidden)
        dmemory = is_running.where(direct[1], dmemory)
        grads.append((dnew, dold, hidden))
    dprojected, drecurred, previous = zip(*grads[::-1], strict=True)
    joined = concat(drecurred)
    return dprojected, joined.T @ concat(previous), joined.sum(0), dhidden, dmemory
