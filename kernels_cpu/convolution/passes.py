"""The passes of a convolution, in the terms that all of its algorithms share.

In each, a window slides over a *source*, which is zero outside its edges. The forward
pass and the weight gradient slide it over the input. The input gradient slides it over the output's
gradient, in one *phase* for each position within a stride. A phase has only the taps that reach its
position, so nothing is multiplied by inserted zeros.

The slices of volumes count as a batch of images. An image is a volume with a depth of one.
"""

import math
from typing import Any, NamedTuple, Protocol

from kernels_cpu.layout import Order
from kernels_cpu.microkernel import MULTIPLICATIONS_PER_MOVE, Epilogue
from kernels_cpu.runtime import threads
from kernels_cpu.runtime.kernel import Array, helper

Pair = tuple[int, int]
Shape = tuple[int, ...]
Padding = tuple[int, int, int, int]
Cache = dict[Any, Array] | None


class Axis(NamedTuple):
    """One phase along one axis.

    Output i reads source `i * stride + shift` for each tap, and lands at `first + i * step`.
    """

    outputs: int
    stride: int
    taps: list[int]
    shifts: list[int]
    first: int = 0
    step: int = 1


FLAT = Axis(1, 1, [0], [0])


class Pass(NamedTuple):
    """Shapes are Paddle's, but `source` and `out` have any depth folded into the batch.

    The phases are all combinations of one each from `deep`, `down` and `across`.
    """

    source: Shape
    weight: Shape
    out: Shape
    depth: int  # of the source
    out_depth: int
    deep: list[Axis]
    down: list[Axis]
    across: list[Axis]
    is_dilated: bool
    is_backward: bool
    zero_taps: frozenset[int] = frozenset()  # in every filter, so they are left out of the sums
    is_paired: bool = False  # whether the operands are rounded to pairs of bfloat16

    @property
    def groups(self) -> int:
        return (self.out if self.is_backward else self.source)[1] // self.weight[1]

    @property
    def samples(self) -> int:
        return self.source[0] // self.depth

    @property
    def phases(self) -> int:
        return len(self.deep) * len(self.down) * len(self.across)

    @property
    def windows(self) -> int:
        """How many times each weight is used."""
        images, _, height, width = self.source if self.is_backward else self.out
        return images * height * width

    @property
    def products(self) -> int:
        """The pairs of an output pixel and one of its taps, including those that read padding."""
        every = self.deep, self.down, self.across
        uses = (sum(axis.outputs * len(axis.taps) for axis in axes) for axes in every)
        return self.samples * math.prod(uses)

    @property
    def weight_strides(self) -> Pair:
        """Within a tap's matrix: from one source channel to the next, and between columns."""
        return (1, self.weight[0]) if self.is_backward else (self.weight[0], 1)

    @property
    def parts(self) -> int:
        products = self.windows * math.prod(self.weight) // MULTIPLICATIONS_PER_MOVE
        return threads.parts_for(products + math.prod(self.out))


class Convolver(Protocol):
    """An algorithm that is ready for one pass. Arrays are flat, and weights in WEIGHT_ORDER."""

    @property
    def order(self) -> Order:
        """That of the images which it reads."""

    def convolve(
        self, source: Array, weight: Array, bias: Array, out: Array, how: Epilogue, cache: Cache
    ) -> None: ...


class Correlator(Protocol):
    """The same for the weight gradient. `out` takes `copies` partial results, to be added up."""

    copies: int
    rounds_once: bool  # whether a single copy is finished before it is written

    @property
    def order(self) -> Order: ...

    def correlate(self, source: Array, dout: Array, out: Array, how: Epilogue) -> None: ...


@helper
def locate_slice(number: int, depth: int) -> tuple[int, int]:
    """`divmod`, but images do not pay for a division."""
    return (number, 0) if depth == 1 else divmod(number, depth)


def forward_axis(size: int, taps: int, stride: int, padding: Shape, dilation: int) -> Axis:
    shifts = [tap * dilation - padding[0] for tap in range(taps)]
    outputs = (size + padding[1] - shifts[-1] - 1) // stride + 1
    return Axis(outputs, stride, list(range(taps)), shifts)


def reach(axis: Axis, shift: int, size: int) -> range:
    """The outputs for which a tap is inside a source of this size."""
    return range(
        max(-(shift // axis.stride), 0), min(-((shift - size) // axis.stride), axis.outputs)
    )


def forward_pass(x: Shape, weight: Shape, stride: Shape, padding: Shape, dilation: Shape) -> Pass:
    axes = [
        forward_axis(x[2 + i], weight[2 + i], stride[i], padding[2 * i :], dilation[i])
        for i in range(len(stride))
    ]
    (deep, down, across), depth = [FLAT, *axes][-3:], math.prod(x[2:-2])
    source = x[0] * depth, x[1], *x[-2:]
    out = x[0] * deep.outputs, weight[0], down.outputs, across.outputs
    return Pass(
        source, weight, out, depth, deep.outputs, [deep], [down], [across], max(dilation) > 1, False
    )


def phases_of(size: int, forward: Axis) -> list[Axis]:
    """Input i was read by output (i - shift) / stride, for each tap that makes this whole."""
    phases, stride = [], forward.stride
    for first in range(min(stride, size)):
        taps = [tap for tap, shift in enumerate(forward.shifts) if (first - shift) % stride == 0]
        shifts = [(first - forward.shifts[tap]) // stride for tap in taps]
        phases.append(Axis(len(range(first, size, stride)), 1, taps, shifts, first, stride))
    return phases


def backward_pass(forward: Pass) -> Pass:
    return forward._replace(
        source=forward.out,
        out=forward.source,
        depth=forward.out_depth,
        out_depth=forward.depth,
        deep=phases_of(forward.depth, forward.deep[0]),
        down=phases_of(forward.source[2], forward.down[0]),
        across=phases_of(forward.source[3], forward.across[0]),
        is_backward=True,
    )
