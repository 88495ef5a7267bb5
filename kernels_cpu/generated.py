"""A formula as one threaded SIMD kernel.

The kernel walks over rows. Along a row, each operand is contiguous or repeats one element, and only
that pattern and the dtype are compiled in. `walk` holds the length of a row, the sizes of three
outer axes, and then each operand's strides along those. Each part adds into float64 totals of its
own, and those are added in order.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cpu import formula as formulas
from kernels_cpu import layout, tables
from kernels_cpu.dtypes import is_half
from kernels_cpu.formula import Analysis, Formula, Shape, analysed, coalesced, defined, indented
from kernels_cpu.layout import Order
from kernels_cpu.registry import implements, kernels
from kernels_cpu.runtime import elementary, halves, simd, streaming, threads
from kernels_cpu.runtime.kernel import (
    Array,
    Doubles,
    Flags,
    Floats,
    Kernel,
    Offsets,
    helper,
    kernel,
    share,
    share_vectors,
)
from kernels_cpu.tiles import memory_of

Place = tuple[int, int, int]  # along the outer axes, the innermost first
Operand = tuple[Shape, Shape, np.dtype[Any]]  # its shape, strides and dtype

_OUTER, _BYTE, _DOUBLE = 3, np.dtype(np.uint8), np.dtype(np.float64)
_SHORTEST_ROW = 8  # that is worth its own turn of the loop
_FEWEST_TERMS = 16  # of a total that is worth adding up on the way


@helper
def tile(walk: Offsets, part: int, parts: int, may_split_rows: bool) -> tuple[int, Place, int, int]:
    """One part's share: how many rows, the place of the first, and a range of columns."""
    rows = walk[1] * walk[2] * walk[3]
    first, last = share(rows, part, parts)
    left, right = 0, walk[0]
    if may_split_rows and rows < 8 * parts:
        first, last = 0, rows
        left, right = share_vectors(walk[0], part, parts)
    place = first % walk[1], first // walk[1] % walk[2], first // walk[1] // walk[2]
    return last - first, place, left, right


@helper
def start_of(walk: Offsets, operand: int, place: Place) -> int:
    at = 1 + _OUTER * (1 + operand)
    return place[0] * walk[at] + place[1] * walk[at + 1] + place[2] * walk[at + 2]  # type: ignore[no-any-return]


@helper
def next_row(walk: Offsets, place: Place) -> Place:
    i, j, k = place
    if i + 1 < walk[1]:
        return i + 1, j, k
    return (0, j + 1, k) if j + 1 < walk[2] else (0, 0, k + 1)


@kernel
def _add_shares(part: int, parts: int, out: Floats, shares: Doubles) -> None:
    for i in range(len(out)):
        total = shares[i]
        for other in range(i + len(out), len(shares), len(out)):
            total += shares[other]
        out[i] = total


_NAMES = {"__name__": __name__, "absolute": simd.magnitude, "Flags": Flags, "Floats": Floats}
_NAMES |= {"Doubles": Doubles, "Offsets": Offsets, "share_vectors": share_vectors}
_NAMES |= {"tile": tile, "start_of": start_of, "next_row": next_row}
_NAMES |= {"array_at": tables.array_at, "share_of_row": tables.share_of_row, "float64": np.float64}
_NAMES |= {"int16": np.int16, "uint16": np.uint16}
_ANNOTATIONS = {"?": "Flags", "e": "Float16s", "E": "Bfloat16s"}  # by `dtype.char`
_OF_LANES = {"reduce_max": "max_of_lanes({})", "reduce_min": "min_of_lanes({})"}


def _reducing(found: Analysis, steps: list[Any], load: Any) -> list[str]:
    """One pass over a row. Sums are kept in float64."""
    before, after = [], []
    inside = found.statements([step.operands[0] for _, step in steps], load)
    for i, step in steps:
        combine, start = formulas.REDUCTIONS[step.kernel]
        term = f"where(first_lanes(right - i), {found.name(step.operands[0])}, {start})"
        if step.kernel == "reduce_sum":
            start, term = f"widen({start})", f"widen({term})"
        before.append(f"row{i} = {start}")
        inside.append(f"row{i} = " + combine.format(f"row{i}", term))
        after.append(
            f"v{i} = " + _OF_LANES.get(step.kernel, "real(lane_sum({}))").format(f"row{i}")
        )
    return [*before, "for i in range(left, right, LANES):", *indented(inside), *after]


def _loaded(vector: str, dtype: np.dtype[Any]) -> str:
    """An expression for the values of a vector as it lies in memory."""
    return f"widened({vector})" if is_half(dtype) else vector + " != 0" * (dtype.kind == "b")


def _stored(value: str, array: str, dtype: np.dtype[Any]) -> str:
    if dtype.kind == "b":
        return f"where({value}, splat({array}, 1), 0)"
    return f"rounded({array}, {value})" if is_half(dtype) else value


def source_of(found: Analysis, repeats: Sequence[bool]) -> str:
    """`repeats` says of each input and output whether it has one element for a whole row."""
    count, outputs = found.formula.inputs, found.formula.outputs
    names = [*(f"x{i}" for i in range(count)), *(f"out{n}" for n in range(len(outputs)))]
    dtypes = [found.dtypes[i] for i in (*range(count), *outputs)]

    def load(i: int) -> str | None:
        return None if repeats[i] else _loaded(f"read(x{i}, x{i}_at + i, right - i)", dtypes[i])

    terms = {n: found.totals[i].operands[0] for n, i in enumerate(outputs) if i in found.totals}
    of_rows = [n for n in terms if repeats[count + n]]

    def stores(is_whole: bool, place: str) -> list[str]:
        targets, own_terms = found.outputs(is_whole), terms if is_whole else {}
        lines = found.statements([*targets.values(), *own_terms.values()], load)
        for n, i in own_terms.items():
            term, at = found.name(i), f"out{n}, out{n}_at{place}"
            lines.append(
                f"sum{n} += widen(where(first_lanes(right - i), {term}, real(0)))"
                if n in of_rows
                else f"store({at}, load({at}) + widen({term}))"
            )
        for n, i in targets.items():
            value = _stored(found.name(i), f"out{n}", found.dtypes[i])
            lines.append(f"write(out{n}, out{n}_at{place}, {value})")
        return lines

    row = [f"{name}_at = start_of(walk, {n}, place)" for n, name in enumerate(names)]
    row += [f"out{n}_at += len(out{n}) // parts * part" for n in terms]
    row += [f"sum{n} = widen(real(0))" for n in of_rows]
    row += [
        f"v{i} = " + _loaded(f"splat(x{i}, peek(x{i}, x{i}_at))", dtypes[i])
        for i in range(count)
        if repeats[i]
    ]
    for steps in found.rounds():
        row += _reducing(found, steps, load)
    if lines := stores(True, " + i, right - i"):
        row += ["for i in range(left, right, LANES):", *indented(lines)]
    row += [f"out{n}[out{n}_at] += lane_sum(sum{n})" for n in of_rows]
    if lines := stores(False, ", 1"):
        row += ["i = 0", *lines]
    arrays = [
        f"{name}: {'Doubles' if n - count in terms else _ANNOTATIONS.get(dtypes[n].char, 'Floats')}"
        for n, name in enumerate(names)
    ]
    parameters = ["part: int", "parts: int", "numbers: Floats", "walk: Offsets", *arrays]
    body = ["keep_loops_rolled()"]
    body += [f"k{n} = real(numbers[{n}])" for n in range(len(found.numbers))]
    body += [f"rows, place, left, right = tile(walk, part, parts, {not found.row_axes})"]
    body += ["for _ in range(rows):", *indented([*row, "place = next_row(walk, place)"])]
    return "\n".join([f"def {found.title()}({', '.join(parameters)}):", *indented(body), ""])


def _defined(source: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    names = vars(simd) | vars(streaming) | vars(elementary) | vars(halves) | _NAMES
    return defined(source, names | {"real": simd.number_of(dtype)})


@functools.cache
def kernel_for(source: str, dtype: np.dtype[Any]) -> Kernel:
    return Kernel(_defined(source, dtype))


@functools.cache
def _replacing(kernel: Kernel, name: str, source: str, dtype: np.dtype[Any]) -> Kernel:
    return Kernel(formulas.calling(kernel.function, name, helper(_defined(source, dtype))))


@functools.lru_cache(maxsize=4096)
def with_formula(
    kernel: Kernel, name: str, formula: Formula | None, dtype: np.dtype[Any]
) -> tuple[Kernel, Array]:
    """A kernel in which an elementwise formula is the helper `name`, and the formula's numbers.

    The helper takes a vector for each input, and then those numbers.
    """
    if formula is None:
        return kernel, np.empty(0, dtype)
    found = analysed(formula, *[((), dtype)] * formula.inputs)
    source = found.helper_source("real(peek(numbers, {}))")
    return _replacing(kernel, name, source, dtype), found.rounded_numbers()


class _Launch(NamedTuple):
    source: str
    numbers: Array
    walk: Array
    order: Order
    outputs: list[tuple[Shape, np.dtype[Any]]]
    work: int
    most_parts: int  # with more, their totals would be as large as the terms


class _Copy(NamedTuple):
    """An input that must first be given this shape, and be made dense in this order."""

    position: int
    shape: Shape
    order: Order


def _strides(shape: Shape, strides: Shape, itemsize: int, order: Order) -> Shape:
    """In elements, in this order of the domain's axes, and 0 where it broadcasts."""
    own = [step // itemsize if size > 1 else 0 for size, step in zip(shape, strides, strict=True)]
    padded = [0] * (len(order) - len(own)) + own
    return tuple(padded[axis] for axis in order)


def _order_for(found: Analysis, operands: Sequence[Operand]) -> Order:
    """A layout other than C's wins, so images stay channels-last."""
    axes = tuple(range(len(found.domain)))
    for shape, strides, *_ in () if found.row_axes else operands:
        steps = [abs(step) for size, step in zip(shape, strides, strict=True) if size > 1]
        if shape == found.domain and 0 not in strides and steps != sorted(steps, reverse=True):
            return tuple(sorted(axes, key=lambda axis: -abs(strides[axis])))
    return axes


def _longer_rows(found: Analysis, order: Order, steps: list[Shape], inputs: int) -> _Copy | None:
    """Spread out the input that keeps the innermost axes from making one row."""
    sizes = [found.domain[axis] for axis in order]
    first = next((n for n in reversed(range(len(sizes))) if math.prod(sizes[n:]) >= 64), 0)
    for i, own in enumerate(steps[:inputs]):
        if len(coalesced(tuple(sizes[first:]), [own[first:]])) > 1:
            kept = {axis for n, axis in enumerate(order) if n >= first or own[n]}
            shape = [size if axis in kept else 1 for axis, size in enumerate(found.domain)]
            return _Copy(i, tuple(shape), order)
    return None


@functools.lru_cache(maxsize=4096)
def _planned(found: Analysis, order: Order | None, *operands: Operand) -> _Launch | _Copy | None:
    """None if the totals need kernels of their own."""
    totals = max((math.prod(found.shapes[i]) for i in found.totals), default=0)
    if totals * _FEWEST_TERMS > found.size:
        return None
    order = _order_for(found, operands) if order is None else order
    sizes = tuple(found.domain[axis] for axis in order)
    steps = [_strides(shape, strides, dtype.itemsize, order) for shape, strides, dtype in operands]
    innermost = max((n for n, size in enumerate(sizes) if size > 1), default=None)
    for i, own in enumerate(steps):
        is_strided = innermost is not None and own[innermost] > 1
        if is_strided or min(own, default=0) < 0:
            shape = [size if own[order.index(n)] else 1 for n, size in enumerate(found.domain)]
            return _Copy(i, tuple(shape), order)
    outputs = [(found.shapes[i], found.dtypes[i]) for i in found.formula.outputs]
    steps += [
        _strides(shape, layout.dense_strides(shape, 1, order), 1, order) for shape, _ in outputs
    ]
    split = len(found.leading) if found.row_axes else 0
    inner = coalesced(sizes[split:], [each[split:] for each in steps])
    outer = coalesced(sizes[:split], [each[:split] for each in steps]) if split else inner[1:]
    if len(outer) > _OUTER or (split and len(inner) > 1):
        dense = _strides(found.domain, layout.dense_strides(found.domain, 1, order), 1, order)
        position = next(i for i, own in enumerate(steps) if own != dense and any(own))
        return _Copy(position, found.domain, order) if position < len(operands) else None
    if outer and not split and inner[0][0] < _SHORTEST_ROW and found.size:
        copy = _longer_rows(found, order, steps, len(operands))
        if copy or totals:
            return copy
    nowhere = 1, (0,) * len(steps)
    (length, along), outer = (inner or [nowhere])[0], outer + [nowhere] * (_OUTER - len(outer))
    walk = [length, *(size for size, _ in outer)]
    walk += [strides[n] for n in range(len(steps)) for _, strides in outer]
    return _Launch(
        source_of(found, [step == 0 for step in along]),
        found.rounded_numbers(),
        np.array(walk, np.int64),
        order,
        outputs,
        found.size * (len(steps) + len(found.formula.steps) // 4),
        found.size // (2 * totals) if totals else sys.maxsize,
    )


def _copied(x: Array, shape: Shape, order: Order) -> Array:
    whole = np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))
    index: Any = *map(slice, shape), ...
    return layout.copy(whole[index], order=order)


def _flat(x: Array, order: Order) -> Array:
    """All the memory from the first element to the last, with bytes for booleans."""
    arranged = x.transpose(order) if x.ndim == len(order) else x
    return memory_of(arranged, _BYTE if x.dtype.kind == "b" else halves.bits_dtype(x.dtype))


def _prepared(found: Analysis, given: Sequence[Array]) -> tuple[_Launch | None, list[Array]]:
    """With copies of the arrays that a kernel cannot walk over, which may have larger shapes."""
    order, arrays = None, list(given)
    while True:
        operands = [(x.shape, x.strides, x.dtype) for x in arrays]
        if not isinstance(plan := _planned(found, order, *operands), _Copy):
            return plan, arrays
        position, shape, order = plan
        arrays[position] = _copied(arrays[position], shape, order)


def _launched(found: Analysis, given: Sequence[Array]) -> tuple[Array, ...]:
    plan, arrays = _prepared(found, given)
    if plan is None:
        return found.summed_apart(kernels, given)
    outs = tuple(layout.empty(shape, dtype, plan.order) for shape, dtype in plan.outputs)
    if not found.size:
        return outs
    parts = min(threads.parts_for(plan.work), plan.most_parts)
    flats, totals = [_flat(x, plan.order) for x in (*arrays, *outs)], []
    for n, i in enumerate(found.formula.outputs if found.totals else (), len(arrays)):
        if i in found.totals:
            size = (parts * flats[n].size,)
            totals.append((flats[n], shares := layout.full(shape=size, value=0, dtype=_DOUBLE)))
            flats[n] = shares
    kernel_for(plan.source, found.dtype)(parts, plan.numbers, plan.walk, *flats)
    for out, shares in totals:
        _add_shares(1, out, shares)
    return outs


def evaluate(kernel: str, *arrays: Array, **attributes: Any) -> Array:
    """A kernel that is made from its own entry in the table of expressions."""
    formula = formulas.single(kernel, len(arrays), **attributes)
    return _launched(analysed(formula, *[(x.shape, x.dtype) for x in arrays]), arrays)[0]


@implements("fused")
def fused(*arrays: Array, formula: Formula) -> tuple[Array, ...]:
    found = analysed(formula, *[(x.shape, x.dtype) for x in arrays])
    if formulas.is_interpreted(formula, found.size) or not found.is_regular:
        return formulas.interpret(formula, kernels, arrays)
    return _launched(found, arrays)


@implements("fused_source")
def fused_source(*arrays: Array, formula: Formula) -> str:
    found = analysed(formula, *[(x.shape, x.dtype) for x in arrays])
    if not found.is_regular:
        return ""
    plan, _ = _prepared(found, arrays)
    return plan.source if plan else fused_source(*arrays, formula=found.without_totals())
