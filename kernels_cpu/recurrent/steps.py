"""One step of each cell, forward and backward, for a block of samples and units."""

from typing import NamedTuple

from kernels_cpu.recurrent.sequences import GRU, LSTM, TANH, Sequences
from kernels_cpu.recurrent.sweep import (
    SUMS_STRIDE,
    WIDTH,
    Block,
    Factors,
    first_panel,
    multiply,
    sweep_of,
)
from kernels_cpu.runtime.elementary import sigmoid, tanh
from kernels_cpu.runtime.kernel import Floats, Offsets, Packed, helper
from kernels_cpu.runtime.simd import LANES, Vector, load, peek, prefetch, splat, store, where


class Forward(NamedTuple):
    bias: Floats
    lengths: Offsets
    out: Floats
    hidden: Floats  # the initial states, which become the final ones
    memory: Floats
    gates: Floats  # at first, the inputs' share of them
    previous: Floats
    cells: Floats


class Backward(NamedTuple):
    lengths: Offsets
    dout: Floats
    gates: Floats
    previous: Floats
    cells: Floats
    dprojected: Floats  # the gradient of the inputs' share of the gates
    drecurred: Floats  # and of the states' share. Only for a GRU is it another array
    dhidden: Floats  # of the final states, and in the end of the initial ones
    dmemory: Floats


class _At(NamedTuple):
    """Where a vector of units is."""

    row: int  # in a sequence
    gate: int  # the first, in a sequence of gates
    state: int
    rest: int  # units from here on


@helper
def _time(s: Sequences, direction: int, step: int) -> int:
    return s.steps - 1 - step if direction >= s.first_reversed else step


@helper
def _at(s: Sequences, b: Block, time: int, sample: int, unit: int) -> _At:
    row = ((time * s.step_stride + sample * s.sample_stride) * s.directions + b.direction) * s.units
    state = (b.direction * s.samples + sample) * s.units
    return _At(row + unit, row * s.gates + unit, state + unit, b.right - unit)


@helper
def _onward(s: Sequences, direction: int) -> int:
    """From a place in a sequence to the same one a step later."""
    return (-1 if direction >= s.first_reversed else 1) * s.step_stride * s.directions * s.units


@helper
def _prefetch_gates(gates: Floats, s: Sequences, at: _At, distance: int) -> None:
    """Each sample is a stream in each array, which is more than the hardware follows."""
    for i in range(s.gates):
        prefetch(gates, at.gate + distance * s.gates + i * s.units)


@helper
def _gate(gates: Floats, s: Sequences, at: _At, i: int) -> Vector:
    return load(gates, at.gate + i * s.units, at.rest)


@helper
def _set_gate(gates: Floats, s: Sequences, at: _At, i: int, value: Vector) -> None:
    store(gates, at.gate + i * s.units, at.rest, value)


@helper
def _recurred(a: Forward, s: Sequences, b: Block, sums: Floats, m: int, u: int, i: int) -> Vector:
    """The state's share of gate i, for the block's sample m and unit u."""
    place = m * SUMS_STRIDE + (u // WIDTH * s.gates + i) * WIDTH + u % WIDTH
    bias = (b.direction * s.gates + i) * s.units + b.left + u
    return load(sums, place, LANES) + load(a.bias, bias, b.right - b.left - u)


@helper
def _activate(a: Forward, s: Sequences, b: Block, sums: Floats, time: int, m: int) -> None:
    """The gates that need no others. In a loop of their own, their long latencies overlap."""
    for i in range(2 if s.cell == GRU else s.gates):
        is_sigmoid = s.cell == GRU or (s.cell == LSTM and i != 2)
        for u in range(0, b.right - b.left, LANES):
            at = _at(s, b, time, b.top + m, b.left + u)
            total = _gate(a.gates, s, at, i) + _recurred(a, s, b, sums, m, u, i)
            if is_sigmoid:
                total = sigmoid(total)
            elif s.cell == LSTM or s.cell == TANH:
                total = tanh(total)
            else:
                total = where(total <= 0, 0, total)
            _set_gate(a.gates, s, at, i, total)


@helper
def _forward(panels: Packed, a: Forward, s: Sequences, b: Block, sums: Floats) -> None:
    time, height = _time(s, b.direction, b.step), b.bottom - b.top
    corner, count = _at(s, b, time, b.top, 0), -(-(b.right - b.left) // WIDTH) * s.gates
    stride = s.sample_stride * s.directions * s.units
    rows = a.previous, corner.row, stride, height, s.units
    multiply(Factors(*rows, panels, first_panel(panels, s, b), count), s.units, sums)
    for m in range(height):
        if time < peek(a.lengths, b.top + m):
            _activate(a, s, b, sums, time, m)
    onward = _onward(s, b.direction)
    for m in range(height):
        is_running = time < peek(a.lengths, b.top + m)
        for u in range(0, b.right - b.left, LANES):
            at = _at(s, b, time, b.top + m, b.left + u)
            _prefetch_gates(a.gates, s, at, onward)
            prefetch(a.out, at.row + onward)
            prefetch(a.cells, at.row + onward)
            prefetch(a.previous, at.row + 2 * onward)
            kept = splat(sums, 0)
            if not is_running:
                hidden = load(a.previous, at.row, at.rest)
            elif s.cell == LSTM:
                admit, keep = _gate(a.gates, s, at, 0), _gate(a.gates, s, at, 1)
                kept = load(a.memory, at.state, at.rest)
                memory = keep * kept + admit * _gate(a.gates, s, at, 2)
                store(a.memory, at.state, at.rest, memory)
                hidden = _gate(a.gates, s, at, 3) * tanh(memory)
            elif s.cell == GRU:
                reset, keep = _gate(a.gates, s, at, 0), _gate(a.gates, s, at, 1)
                kept = _recurred(a, s, b, sums, m, u, 2)
                candidate = tanh(_gate(a.gates, s, at, 2) + reset * kept)
                _set_gate(a.gates, s, at, 2, candidate)
                hidden = (load(a.previous, at.row, at.rest) - candidate) * keep + candidate
            else:
                hidden = _gate(a.gates, s, at, 0)
            if len(a.cells):
                store(a.cells, at.row, at.rest, kept)
            store(a.out, at.row, at.rest, where(is_running, hidden, 0))
            if b.step + 1 < s.steps:
                store(a.previous, at.row + onward, at.rest, hidden)
            else:
                store(a.hidden, at.state, at.rest, hidden)


@helper
def _begin_or_advance(panels: Packed, a: Forward, s: Sequences, b: Block, sums: Floats) -> None:
    """An extra first step puts the initial states where the products read them."""
    if b.step:
        _forward(panels, a, s, Block(b.direction, b.step - 1, *b[2:]), sums)
        return
    for sample in range(b.top, b.bottom):
        for unit in range(b.left, b.right, LANES):
            at = _at(s, b, _time(s, b.direction, 0), sample, unit)
            store(a.previous, at.row, at.rest, load(a.hidden, at.state, at.rest))


@helper
def _lstm_grad(a: Backward, s: Sequences, at: _At, dhidden: Vector) -> None:
    admit, keep = _gate(a.gates, s, at, 0), _gate(a.gates, s, at, 1)
    candidate, show = _gate(a.gates, s, at, 2), _gate(a.gates, s, at, 3)
    before = load(a.cells, at.row, at.rest)
    squashed = tanh(keep * before + admit * candidate)
    dmemory = load(a.dmemory, at.state, at.rest) + dhidden * show * (1 - squashed * squashed)
    store(a.dmemory, at.state, at.rest, dmemory * keep)
    _set_gate(a.dprojected, s, at, 0, dmemory * candidate * admit * (1 - admit))
    _set_gate(a.dprojected, s, at, 1, dmemory * before * keep * (1 - keep))
    _set_gate(a.dprojected, s, at, 2, dmemory * admit * (1 - candidate * candidate))
    _set_gate(a.dprojected, s, at, 3, dhidden * squashed * show * (1 - show))


@helper
def _gru_grad(a: Backward, s: Sequences, at: _At, dhidden: Vector) -> Vector:
    """It gives the part of the state's gradient that goes through no weight."""
    reset, keep = _gate(a.gates, s, at, 0), _gate(a.gates, s, at, 1)
    candidate = _gate(a.gates, s, at, 2)
    dcandidate = dhidden * (1 - keep) * (1 - candidate * candidate)
    dreset = dcandidate * load(a.cells, at.row, at.rest) * reset * (1 - reset)
    dkeep = dhidden * (load(a.previous, at.row, at.rest) - candidate) * keep * (1 - keep)
    _set_gate(a.dprojected, s, at, 0, dreset)
    _set_gate(a.dprojected, s, at, 1, dkeep)
    _set_gate(a.dprojected, s, at, 2, dcandidate)
    _set_gate(a.drecurred, s, at, 0, dreset)
    _set_gate(a.drecurred, s, at, 1, dkeep)
    _set_gate(a.drecurred, s, at, 2, dcandidate * reset)
    return dhidden * keep


@helper
def _backward(panels: Packed, a: Backward, s: Sequences, b: Block, sums: Floats) -> None:
    """Each step begins with the product for the one before, so it takes an extra one to end."""
    time, height = _time(s, b.direction, s.steps - 1 - b.step), b.bottom - b.top
    back = -_onward(s, b.direction)
    if b.step:
        corner = _at(s, b, _time(s, b.direction, s.steps - b.step), b.top, 0)
        depth, count = s.gates * s.units, -(-(b.right - b.left) // WIDTH)
        rows = a.drecurred, corner.gate, s.sample_stride * s.directions * depth, height, depth
        multiply(Factors(*rows, panels, first_panel(panels, s, b), count), s.units, sums)
    for m in range(height):
        for u in range(0, b.right - b.left, LANES):
            at = _at(s, b, time, b.top + m, b.left + u)
            _prefetch_gates(a.gates, s, at, back)
            _prefetch_gates(a.dprojected, s, at, back)
            prefetch(a.dout, at.row + back)
            prefetch(a.cells, at.row + back)
            dhidden, zero = load(a.dhidden, at.state, at.rest), splat(sums, 0)
            if b.step:
                dhidden += load(sums, m * SUMS_STRIDE + u, LANES)
            if b.step == s.steps:
                pass
            elif time >= peek(a.lengths, b.top + m):
                for i in range(s.gates):
                    _set_gate(a.dprojected, s, at, i, zero)
                    _set_gate(a.drecurred, s, at, i, zero)
            else:
                total, dhidden = dhidden + load(a.dout, at.row, at.rest), zero
                if s.cell == LSTM:
                    _lstm_grad(a, s, at, total)
                elif s.cell == GRU:
                    dhidden = _gru_grad(a, s, at, total)
                else:
                    out = _gate(a.gates, s, at, 0)
                    grad = total * (1 - out * out) if s.cell == TANH else where(out > 0, total, 0)
                    _set_gate(a.dprojected, s, at, 0, grad)
            store(a.dhidden, at.state, at.rest, dhidden)


sweep_forward = sweep_of("sweep_forward", Forward, _begin_or_advance)
sweep_backward = sweep_of("sweep_backward", Backward, _backward)
