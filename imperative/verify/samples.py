"""The inputs that a check runs on."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.control_ops import Cond, steering
from imperative.core.dtypes import finfo, is_half, is_inexact
from imperative.core.errors import raising_location
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.program import Program
from imperative.ops.creation import to_tensor
from imperative.verify.ranges import Range
from imperative.verify.report import TraceMismatch

Axes = Sequence[Sequence[int]]  # for each input, those whose size may vary

GIVEN = "the given inputs"
_MOST_ITERATIONS = 100


class Sample(NamedTuple):
    label: str
    tensors: list[Tensor]
    is_invented: bool = False  # so the code is entitled to refuse it
    branches: tuple[bool, ...] = ()  # that each `cond` must take, by depth of nesting
    is_spare: bool = False  # it is only tried if the code has refused the one before


class _Running(threading.local):
    sample: Sample | None = None  # the one that `steered` has last handed out


running = _Running()


def is_float(x: Tensor) -> bool:
    """Or complex."""
    return is_inexact(dtype_of(x))


_OTHER = "other values"
# Between them, these take most tests of a sign, a sum or a size to both sides.
_CHANGES: dict[str, Callable[[Any], Any]] = {
    "large positive values": lambda x: 100 * np.abs(x),
    "large negative values": lambda x: -100 * np.abs(x),
    "small values": lambda x: x / 100,
}


def _resampled(x: Tensor, shape: Sequence[int], random: np.random.Generator) -> Any:
    """Values like those of `x`. Integers may be indices, so they are only ones that occur in it."""
    values = x.numpy().ravel()
    drawn = np.asarray(
        random.choice(values, shape) if values.size else np.zeros(shape, values.dtype)
    )
    if not is_inexact(values.dtype):
        return drawn
    sizes = np.where(drawn == 0, 0.1 * (np.abs(values).max(initial=0) or 1), drawn)
    return sizes * random.uniform(0.5, 1, shape)


def _paths(program: Program) -> Iterator[tuple[bool, ...]]:
    """The choices that lead into each innermost branch."""
    for operation in program.ops:
        for name, block in operation.blocks().items():
            inner = list(_paths(block.program))
            if operation.op is Cond:
                inner = [(name == "if_true", *path) for path in inner or [()]]
            yield from inner


def branch_samples(inputs: list[Tensor], program: Program) -> Iterator[Sample]:
    for path in dict.fromkeys(_paths(program)):
        taken = ", then ".join(str(choice).lower() for choice in path)
        yield Sample(f"the given inputs, with each cond forced to {taken}", inputs, True, path)


class Inventor:
    """Makes up inputs that are like the given ones, and inside their ranges."""

    def __init__(self, inputs: list[Tensor], axes: Axes, ranges: Sequence[Range | None]) -> None:
        self._inputs, self._axes, self._ranges = inputs, axes, ranges
        self._random = np.random.default_rng(0)

    def _sample(self, label: str, arrays: Iterable[Any]) -> Sample:
        tensors = []
        for x, values, valid in zip(self._inputs, arrays, self._ranges, strict=True):
            if is_half(dtype_of(x)):
                values = np.clip(values, finfo(x.dtype).min, finfo(x.dtype).max)
            if valid is not None:
                values = valid.fitted(values, dtype_of(x), self._random)
            tensors.append(to_tensor(values, x.dtype))
        return Sample(f"fresh inputs ({label})", tensors, is_invented=True)

    def _drawn(self, label: str, growth: int = 0) -> Sample:
        def drawn(x: Tensor, free: Sequence[int], valid: Range | None) -> Any:
            shape = [size + growth * (axis in free) for axis, size in enumerate(x.shape)]
            values = _resampled(x, shape, self._random)
            if not is_float(x):
                return values
            if label in _CHANGES:
                return _CHANGES[label](values)
            return values if valid is None else valid.spread(values, self._random)

        return self._sample(label, map(drawn, self._inputs, self._axes, self._ranges))

    def _negated(self) -> Sample:
        arrays = [-x.numpy() if is_float(x) else x.numpy() for x in self._inputs]
        return self._sample("the given ones, negated", arrays)

    def _moved(self, shift: int) -> Iterator[Sample]:
        if not all(map(is_float, self._inputs)):
            moved = [
                x if is_float(x) else ~x if x.dtype == "bool" else x + shift for x in self._inputs
            ]
            yield self._sample(f"integers moved by {shift}", [x.numpy() for x in moved])

    def _resized(self) -> list[Sample]:
        """The second step keeps a size even, or a multiple of anything else that it must be."""
        pairs = zip(self._inputs, self._axes, strict=True)
        sizes = [x.shape[axis] for x, free in pairs for axis in free]
        steps = dict.fromkeys([1, max(sizes) or 1]) if sizes else ()
        return [self._drawn(f"sizes larger by {growth}", growth) for growth in steps]

    def many(self, has_reads: bool) -> Iterator[Sample]:
        yield self._negated()
        yield from map(self._drawn, [_OTHER, *_CHANGES])
        for shift in (1, -1) if has_reads else ():
            yield from self._moved(shift)
        yield from self._resized()

    def few(self, has_reads: bool) -> Iterator[Sample]:
        """Values can only matter if Python reads a tensor, and sizes if an axis is open."""
        resized = self._resized()
        if has_reads and any(map(is_float, self._inputs)):
            yield from map(self._drawn, ["large positive values", "large negative values"])
        elif has_reads or not resized:
            yield self._drawn(_OTHER)
        if has_reads:
            yield from self._moved(1)
        yield from (sample._replace(is_spare=i > 0) for i, sample in enumerate(resized))


def refuse_fixed_sizes(
    samples: Sequence[Sample], failures: Sequence[tuple[Sample, Exception]]
) -> None:
    def is_resized(sample: Sample) -> bool:
        return [x.shape for x in sample.tensors] != [x.shape for x in samples[0].tensors]

    refused = [(sample, error) for sample, error in failures if is_resized(sample)]
    if refused and len(refused) == sum(map(is_resized, samples)):
        sample, error = refused[0]
        raise TraceMismatch(
            "a size is declared open, but the code takes no other that was tried.",
            raising_location(error),
            on=sample.label,
            value=str(error),
            cause="the size is written into the code",
            fix="use x.shape[i] or -1 for it, or pass a size that works in check_inputs",
        ) from error


def steered(
    samples: Sequence[Sample], failures: Sequence[tuple[Sample, Exception]] = ()
) -> Iterator[Sample]:
    """A loop may never end on invented inputs, so both sides leave it after as many iterations.

    `failures` is the caller's growing list of the samples that the code has refused.
    """
    for sample in samples:
        if sample.is_spare and not (failures and failures[-1][0] is running.sample):
            continue
        steering.branches, running.sample = sample.branches, sample
        steering.most_iterations = _MOST_ITERATIONS if sample.is_invented else None
        yield sample
    steering.branches, steering.most_iterations, running.sample = (), None, None
