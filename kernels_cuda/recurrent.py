"""A recurrent layer over a whole sequence. `kernels_cpu/recurrent` has the layout and its words.

A thread has one unit of one sample in one direction. If a block holds all the units, it runs the
whole time loop, with a barrier after each step. A wider layer would leave most of the card idle
that way, so each of its steps is a tiled GEMM and then one launch for the gates.
"""

from typing import Any

import numpy as np

from kernels_cpu.recurrent.sequences import GRU, LSTM, TANH, Sequences, sequences_of
from kernels_cuda import layout
from kernels_cuda.formulas import sigmoid, tanh
from kernels_cuda.gemm import matmul
from kernels_cuda.reduction import reduce_sum
from kernels_cuda.registry import implements
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.kernel import kernel
from kernels_cuda.runtime.language import BLOCK, In, Out, blocks_for, cuda, helper, int32

_INT64 = np.dtype(np.int64)


@helper
def _own(s: Sequences) -> tuple[int, int, int]:
    """This thread's direction, sample and unit."""
    blocks = (s.units + BLOCK - 1) // BLOCK
    chain, unit = cuda.blockIdx.x // blocks, cuda.blockIdx.x % blocks * BLOCK + cuda.threadIdx.x
    return int32(chain // s.samples), int32(chain % s.samples), int32(unit)


@helper
def _row(s: Sequences, direction: int, sample: int, step: int) -> tuple[int, int]:
    """A step's time, and where its units start in a sequence."""
    time = s.steps - 1 - step if direction >= s.first_reversed else step
    row = (time * s.step_stride + sample * s.sample_stride) * s.directions + direction
    return int32(time), int32(row * s.units)


@helper
def _dot(a: In, start: int, weight: In, first: int, depth: int, stride: int) -> Any:
    total = a.dtype(0)
    for k in range(depth):
        total += a[start + k] * weight[first + k * stride]
    return total


@kernel
def _sweep_forward(
    out: Out,
    hidden: Out,
    memory: Out,
    gates: Out,
    previous: Out,
    cells: Out,
    recurred: Out,
    weight: In,
    bias: In,
    lengths: In,
    s: Sequences,
    first: int,
    last: int,
) -> None:
    """Steps `first` to `last`. `weight` is transposed, so that a warp reads adjacent addresses.
    `recurred` is the states' share of one step's gates, which a wide layer's caller provides."""
    direction, sample, unit = _own(s)
    chain, size, zero = direction * s.samples + sample, s.units, out.dtype(0)
    state, own = chain * size + unit, chain * s.gates * size + unit
    for step in range(first, last):
        time, row = _row(s, direction, sample, step)
        if unit < size:
            previous[row + unit] = hidden[state]
        cuda.syncthreads()
        if unit < size:
            gate, new, kept = row * s.gates + unit, zero, zero
            if time < lengths[sample]:
                for i in range(s.gates):
                    column = (direction * s.gates + i) * size + unit
                    if size <= BLOCK:
                        stride = s.directions * s.gates * size
                        recurred[own + i * size] = _dot(previous, row, weight, column, size, stride)
                    kept = recurred[own + i * size] + bias[column]
                    total = gates[gate + i * size] + kept
                    if s.cell == GRU and i == 2:
                        new = tanh(gates[gate + i * size] + gates[gate] * kept)
                    elif s.cell == TANH or i == 2:
                        new = tanh(total)
                    elif s.gates > 1:
                        new = sigmoid(total)
                    else:
                        new = zero if total <= zero else total
                    gates[gate + i * size] = new
                if s.cell == LSTM:
                    kept = memory[state]
                    memory[state] = gates[gate + size] * kept + gates[gate] * gates[gate + 2 * size]
                    new *= tanh(memory[state])
                elif s.cell == GRU:
                    new += (hidden[state] - new) * gates[gate + size]
                hidden[state] = new
            out[row + unit] = new
            if s.gates > 1:
                cells[row + unit] = kept


@kernel
def _sweep_backward(
    dprojected: Out,
    drecurred: Out,
    dhidden: Out,
    dmemory: Out,
    products: In,
    dout: In,
    gates: In,
    previous: In,
    cells: In,
    weight: In,
    lengths: In,
    s: Sequences,
    first: int,
    last: int,
) -> None:
    """Turn k undoes the k-th step from the end. It begins with the product for the turn before,
    which a wide layer's caller provides, so it takes an extra turn to end."""
    direction, sample, unit = _own(s)
    size, depth, zero, one = s.units, s.gates * s.units, dout.dtype(0), dout.dtype(1)
    state = (direction * s.samples + sample) * size + unit
    for turn in range(first, last):
        cuda.syncthreads()
        if unit < size and turn:
            later = _row(s, direction, sample, s.steps - turn)[1] * s.gates
            if size > BLOCK:
                dhidden[state] += products[state]
            else:
                column = direction * depth * size + unit
                dhidden[state] += _dot(drecurred, later, weight, column, depth, size)
        if unit < size and turn < s.steps:
            time, row = _row(s, direction, sample, s.steps - 1 - turn)
            gate, grads, reset = row * s.gates + unit, (zero, zero, zero, zero), one
            if time < lengths[sample]:
                grad, dhidden[state] = dhidden[state] + dout[row + unit], zero
                if s.cell == LSTM:
                    admit, keep, before = gates[gate], gates[gate + size], cells[row + unit]
                    candidate, show = gates[gate + 2 * size], gates[gate + 3 * size]
                    squashed = tanh(keep * before + admit * candidate)
                    dnew = dmemory[state] + grad * show * (one - squashed * squashed)
                    dmemory[state] = dnew * keep
                    grads = (
                        dnew * candidate * admit * (one - admit),
                        dnew * before * keep * (one - keep),
                        dnew * admit * (one - candidate * candidate),
                        grad * squashed * show * (one - show),
                    )
                elif s.cell == GRU:
                    reset, keep, candidate = gates[gate], gates[gate + size], gates[gate + 2 * size]
                    dnew = grad * (one - keep) * (one - candidate * candidate)
                    dreset = dnew * cells[row + unit] * reset * (one - reset)
                    dkeep = grad * (previous[row + unit] - candidate) * keep * (one - keep)
                    grads, dhidden[state] = (dreset, dkeep, dnew, zero), grad * keep
                elif s.cell == TANH:
                    grads = grad * (one - gates[gate] * gates[gate]), zero, zero, zero
                elif gates[gate] > zero:
                    grads = grad, zero, zero, zero
            for i in range(s.gates):
                dprojected[gate + i * size] = grads[i]
                if s.cell == GRU:
                    drecurred[gate + i * size] = grads[i] * reset if i == 2 else grads[i]


def _start(value: Array | None, shape: tuple[int, ...], like: Array) -> Array:
    out = like.device.empty(shape, like.dtype)
    return layout.filled(out, 0) if value is None else layout.assign(out, value)


def _lengths(lengths: Array | None, s: Sequences, like: Array) -> Array:
    if lengths is None:
        return layout.filled(like.device.empty((s.samples,), _INT64), s.steps)
    return layout.dense(lengths)


def _blocks(s: Sequences) -> int:
    return s.directions * s.samples * blocks_for(s.units)


def _at_step(gates: Array, s: Sequences, step: int) -> Array:
    """A view of one step of a sequence of gates: [directions, samples, gates * units]."""
    depth = s.gates * s.units
    times = [s.steps - 1 - step if i >= s.first_reversed else step for i in (0, 1)]
    starts = [(time * s.step_stride * s.directions + i) * depth for i, time in enumerate(times)]
    strides = starts[1] - starts[0], s.sample_stride * s.directions * depth, 1
    return layout.dense(gates.view((s.directions, s.samples, depth), strides, starts[0]))


@implements("recurrent")
def recurrent(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    hidden: Array | None,
    memory: Array | None,
    lengths: Array | None,
    *,
    cell: str,
    direction: str,
    time_major: bool,
    cache: dict[Any, Any] | None = None,
    precision: str | None = None,
) -> tuple[Array, ...]:
    s, empty = (
        sequences_of(x.shape, weight_hh.shape[1], cell, direction, time_major),
        x.device.empty,
    )
    rows, width, depth = s.steps * s.samples, s.directions * s.units, s.gates * s.units
    gates = matmul(
        layout.reshape(x, shape=(rows, x.shape[2])),
        weight_ih.transpose((1, 0)),
        bias_ih,
        precision=precision,
    )
    out, previous = empty((*x.shape[:2], width), x.dtype), empty((rows, width), x.dtype)
    cells = empty((rows, width if s.gates > 1 else 0), x.dtype)
    hidden, memory = _start(hidden, s.hidden_shape, x), _start(memory, s.memory_shape, x)
    results = out, hidden, memory, gates, previous, cells
    weight = layout.dense(weight_hh.transpose((1, 0)))
    given = weight, _start(bias_hh, weight_hh.shape[:1], x), _lengths(lengths, s, x), s
    if s.units <= BLOCK:
        recurred = empty((s.directions, s.samples, depth), x.dtype)
        _sweep_forward(_blocks(s), *results, recurred, *given, 0, s.steps)
    else:
        by_direction = weight.reshape(s.units, s.directions, depth).transpose((1, 0, 2))
        for step in range(s.steps):
            recurred = matmul(hidden, by_direction, None, precision=precision)
            _sweep_forward(_blocks(s), *results, recurred, *given, step, step + 1)
    return results


@implements("recurrent_grad")
def recurrent_grad(
    dout: Array,
    dhidden: Array | None,
    dmemory: Array | None,
    gates: Array,
    previous: Array,
    cells: Array,
    weight_hh: Array,
    lengths: Array | None,
    *_for_higher_derivatives: Array | None,
    cell: str,
    direction: str,
    time_major: bool,
    precision: str | None = None,
) -> tuple[Array, ...]:
    s = sequences_of(dout.shape, weight_hh.shape[1], cell, direction, time_major)
    rows, depth = gates.shape[0], s.gates * s.units
    dprojected = dout.device.empty(gates.shape, dout.dtype)
    drecurred = dout.device.empty(gates.shape, dout.dtype) if s.cell == GRU else dprojected
    dhidden, dmemory = _start(dhidden, s.hidden_shape, dout), _start(dmemory, s.memory_shape, dout)
    weight = layout.dense(weight_hh).reshape(s.directions, depth, s.units)
    results = dprojected, drecurred, dhidden, dmemory
    given = (
        *map(layout.dense, (dout, gates, previous, cells)),
        weight,
        _lengths(lengths, s, dout),
        s,
    )
    _sweep_backward(_blocks(s), *results, weight, *given, 0, 1 if s.units > BLOCK else s.steps + 1)
    for turn in range(1, s.steps + 1) if s.units > BLOCK else ():
        products = matmul(_at_step(drecurred, s, s.steps - turn), weight, None, precision=precision)
        _sweep_backward(_blocks(s), *results, products, *given, turn, turn + 1)
    dweight = matmul(
        drecurred.reshape(rows, s.directions, depth).transpose((1, 2, 0)),
        layout.dense(previous).reshape(rows, s.directions, s.units).transpose((1, 0, 2)),
        None,
        precision=precision,
    )
    dbias = reduce_sum(drecurred, axes=(0,), keepdim=False)
    return dprojected, dweight.reshape(*weight_hh.shape), dbias, dhidden, dmemory
