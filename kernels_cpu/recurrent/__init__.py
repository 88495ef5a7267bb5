"""A recurrent layer over a whole sequence, in one or two directions.

One product gives the inputs' share of every step's gates. A *sweep* then runs the time loop in one
launch. Sequences are flat: a row is one step of one sample, in the order of `x`, and has the
directions side by side. The forward sweep keeps these for the backward one:

| Array | A row has, for each direction |
|---|---|
| `gates` | the activated gates |
| `previous` | the hidden state that the step began with |
| `cells` | the memory that an LSTM began with, or the state's share of a GRU's candidate |

Past a sample's length, its states stay as they are, and its outputs and gradients are 0.
"""

from typing import Any

import numpy as np

from kernels_cpu.gemm import matmul
from kernels_cpu.layout import copy, elements, filled, reshape
from kernels_cpu.recurrent.sequences import GRU, LSTM, Sequences, sequences_of
from kernels_cpu.recurrent.steps import Backward, Forward, sweep_backward, sweep_forward
from kernels_cpu.recurrent.sweep import packed, panels_dtype
from kernels_cpu.reduction import reduce_sum
from kernels_cpu.registry import implements
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.kernel import Array

_INT64 = np.dtype(np.int64)


def _flat(x: Array) -> Array:
    return x.ravel() if x.flags.carray else elements(x, tuple(range(x.ndim)))


def _lengths(lengths: Array | None, s: Sequences) -> Array:
    return filled(pool.empty((s.samples,), _INT64), s.steps) if lengths is None else _flat(lengths)


def _state(start: Array | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return pool.zeros(shape, dtype) if start is None else copy(start, order=(0, 1, 2))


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
    cache: dict[Any, Array] | None = None,
    precision: str | None = None,
) -> tuple[Array, ...]:
    s, dtype = sequences_of(x.shape, weight_hh.shape[1], cell, direction, time_major), x.dtype
    rows, width = s.steps * s.samples, s.directions * s.units
    gates = matmul(reshape(x, shape=(rows, x.shape[2])), weight_ih.T, bias_ih, precision=precision)
    out, previous = pool.empty((*x.shape[:2], width), dtype), pool.empty((rows, width), dtype)
    cells = pool.empty((rows, width if s.cell in (LSTM, GRU) else 0), dtype)
    hidden, memory = _state(hidden, s.hidden_shape, dtype), _state(memory, s.memory_shape, dtype)
    if out.size:
        cache = {} if cache is None else cache
        form = panels_dtype(s, dtype, precision)
        if (panels := cache.get(key := (s.gates, s.directions, form))) is None:
            panels = cache[key] = packed(_flat(weight_hh), s, form, transposed=True)
        bias = pool.zeros(weight_hh.shape[:1], dtype) if bias_hh is None else _flat(bias_hh)
        written = [each.ravel() for each in (out, hidden, memory, gates, previous, cells)]
        sweep_forward(panels, Forward(bias, _lengths(lengths, s), *written), s)
    return out, hidden, memory, gates, previous, cells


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
    s, dtype = sequences_of(dout.shape, weight_hh.shape[1], cell, direction, time_major), dout.dtype
    dprojected = pool.empty(gates.shape, dtype)
    drecurred = pool.empty(gates.shape, dtype) if s.cell == GRU else dprojected
    dhidden = _state(dhidden, s.hidden_shape, dtype)
    dmemory = _state(dmemory, s.memory_shape, dtype)
    if dout.size:
        read = map(_flat, (dout, gates, previous, cells))
        written = [each.ravel() for each in (dprojected, drecurred, dhidden, dmemory)]
        arrays = Backward._make([_lengths(lengths, s), *read, *written])
        panels = packed(_flat(weight_hh), s, panels_dtype(s, dtype, precision), transposed=False)
        sweep_backward(panels, arrays, s)
    dweight = matmul(
        drecurred.reshape(len(gates), s.directions, s.gates * s.units).transpose(1, 2, 0),
        reshape(previous, shape=(len(gates), s.directions, s.units)).transpose(1, 0, 2),
        None,
        precision=precision,
    )
    dbias = reduce_sum(drecurred, axes=(0,), keepdim=False)
    return dprojected, reshape(dweight, shape=weight_hh.shape), dbias, dhidden, dmemory
