"""The inputs that a check runs on."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.control_ops import Cond, steering
from imperative.core.dtypes import finfo, is_half, is_inexact
from imperative.core.errors import raising_location
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.program import Program
from imperative.ops.creation import to_tensor
from imperative.verify.report import TraceMismatch

Axes = Sequence[Sequence[int]]  # for each input, those whose size may vary

GIVEN = "the given inputs"
_MOST_ITERATIONS = 100


class Sample(NamedTuple):
    label: str
    tensors: list[Tensor]
    is_invented: bool = False  # so the code is entitled to refuse it
    branches: tuple[bool, ...] = ()  # that each `cond` must take, by depth of nesting


def is_float(x: Tensor) -> bool:
    """Or complex."""
    return is_inexact(dtype_of(x))


def as_tensors(inputs: Any, name: str) -> list[Tensor]:
    items = inputs if isinstance(inputs, list | tuple) else [inputs]
    for item in items:
        if not isinstance(item, Tensor | np.ndarray | np.generic):
            raise TypeError(
                f"{name} must be a list of tensors or arrays, got a {type(item).__name__} in it; "
                "bind other arguments with a lambda"
            )
    return [to_tensor(item) for item in items]


def given_samples(inputs: list[Tensor], check_inputs: Sequence[Any]) -> list[Sample]:
    is_one_set = len(inputs) > 1 and not any(isinstance(x, list | tuple) for x in check_inputs)
    sets = [check_inputs] if is_one_set and len(check_inputs) else check_inputs
    samples = [
        Sample(f"check_inputs[{i}]", as_tensors(each, "each of check_inputs"))
        for i, each in enumerate(sets)
    ]
    for label, tensors, *_ in samples:
        got, expected = ([f"{x.ndim}-D {x.dtype.dtype}" for x in xs] for xs in (tensors, inputs))
        if got != expected:
            raise ValueError(f"{label} must be like the inputs, {expected}, got {got}")
    return samples


# Between them, these take most tests of a sign, a sum or a size to both sides.
_CHANGES: dict[str, Callable[[Any], Any]] = {
    "other values": lambda x: x,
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


def invented_samples(
    inputs: list[Tensor], axes: Axes, with_other_integers: bool
) -> Iterator[Sample]:
    random = np.random.default_rng(0)

    def sample(label: str, change: Callable[[Any], Any], growth: int) -> Sample:
        tensors = []
        for x, free in zip(inputs, axes, strict=True):
            shape = [size + growth * (axis in free) for axis, size in enumerate(x.shape)]
            values = _resampled(x, shape, random)
            values = change(values) if is_inexact(values.dtype) else values
            if is_half(dtype_of(x)):
                values = np.clip(values, finfo(x.dtype).min, finfo(x.dtype).max)
            tensors.append(to_tensor(values, x.dtype))
        return Sample(f"fresh inputs ({label})", tensors, is_invented=True)

    negated = [-x if is_float(x) else x for x in inputs]
    yield Sample("fresh inputs (the given ones, negated)", negated, is_invented=True)
    for label, change in _CHANGES.items():
        yield sample(label, change, 0)
    others = [x for x in inputs if not is_float(x)]
    for shift in (1, -1) if others and with_other_integers else ():
        moved = [x if is_float(x) else ~x if x.dtype == "bool" else x + shift for x in inputs]
        yield Sample(f"fresh inputs (integers moved by {shift})", moved, is_invented=True)
    # The second step keeps a size even, or a multiple of anything else that it must be.
    sizes = [x.shape[axis] for x, free in zip(inputs, axes, strict=True) for axis in free]
    for growth in dict.fromkeys([1, max(sizes) or 1]) if sizes else ():
        yield sample(f"sizes larger by {growth}", lambda x: x, growth)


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


def steered(samples: Sequence[Sample]) -> Iterator[Sample]:
    """A loop may never end on invented inputs, so both sides leave it after as many iterations."""
    for sample in samples:
        steering.branches = sample.branches
        steering.most_iterations = _MOST_ITERATIONS if sample.is_invented else None
        yield sample
    steering.branches, steering.most_iterations = (), None
