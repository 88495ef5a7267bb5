"""The sizes of a recurrent layer's call, for the kernels of both devices."""

import functools
from typing import NamedTuple

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
LSTM, GRU, TANH, RELU = range(4)


class Sequences(NamedTuple):
    cell: int
    gates: int
    units: int
    steps: int
    samples: int
    directions: int
    first_reversed: int  # directions from this one on run backward in time
    step_stride: int  # in rows
    sample_stride: int

    @property
    def hidden_shape(self) -> tuple[int, int, int]:
        return self.directions, self.samples, self.units

    @property
    def memory_shape(self) -> tuple[int, int, int]:
        return self.directions, self.samples, self.units if self.cell == LSTM else 0


@functools.lru_cache(maxsize=256)
def sequences_of(
    shape: tuple[int, ...], units: int, cell: str, direction: str, time_major: bool
) -> Sequences:
    steps, samples = shape[:2] if time_major else shape[1::-1]
    ways = 1 + (direction == "bidirectional"), int(direction != "reverse")
    strides = (samples, 1) if time_major else (1, steps)
    return Sequences(list(GATES).index(cell), GATES[cell], units, steps, samples, *ways, *strides)
