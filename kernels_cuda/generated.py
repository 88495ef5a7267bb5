"""A formula as one CUDA kernel: a thread for each element, or a group of threads for each row."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernels_cpu import formula as formulas
from kernels_cpu.formula import Analysis, Formula, analysed, coalesced, defined, indented
from kernels_cuda import block_reduce, layout, strided
from kernels_cuda import formulas as functions
from kernels_cuda.device_errors import has_error
from kernels_cuda.registry import implements, kernels
from kernels_cuda.runtime import language
from kernels_cuda.runtime.device import Array
from kernels_cuda.runtime.halves import round_bfloat16, round_float16
from kernels_cuda.runtime.kernel import Kernel, kernel
from kernels_cuda.runtime.language import blocks_for

_PER_INDEXER = 4  # arrays
_NAMES = {"__name__": __name__, "where": functions.select, "power": functions.float_power}
_NAMES |= {"rint": functions.round_half_even, "has_error": has_error}
_NAMES |= {"reduce_sum": block_reduce.block_reduce(functions.add)}
_NAMES |= {"reduce_max": block_reduce.block_reduce(functions.maximum)}
_NAMES |= {"reduce_min": block_reduce.block_reduce(functions.minimum)}
_NAMES |= {"remainder": functions.float_remainder, "floor_divide": functions.float_floor_divide}
_NAMES |= {"round_float16": round_float16, "round_bfloat16": round_bfloat16}
_FOR_FLOAT32 = {"sin": functions.single_sin, "cos": functions.single_cos}


@functools.lru_cache(maxsize=4096)
def source_of(found: Analysis) -> str:
    """The first array only gives the kernel its dtype. Results are dense."""
    count, outputs = found.formula.inputs, found.formula.outputs
    groups = range(blocks_for(count, _PER_INDEXER))

    def load(i: int) -> str:
        group, place = divmod(i, _PER_INDEXER)
        return f"x{i}[at{group}[{place}]]"

    def at(element: str, targets: Sequence[int]) -> list[str]:
        lines = [f"at{n} = offsets_of(indexer{n}, {element})" for n in groups]
        return lines + found.statements(targets, load)

    def stores(is_whole: bool, element: str, place: str) -> list[str]:
        targets = found.outputs(is_whole)
        lines = [f"out{n}[{place}] = {found.name(i)}" for n, i in targets.items()]
        return indented(at(element, list(targets.values())) + lines) if lines else []

    parameters = ["_: In", *(f"x{i}: In" for i in range(count))]
    parameters += [f"out{n}: Out" for n in range(len(outputs))]
    parameters += [f"k{n}: Real" for n in range(len(found.numbers))]
    parameters += [f"indexer{n}: Indexer" for n in groups]
    if not found.row_axes:
        parameters.append("count: int")
        body = ["i = thread_number()", "if i < count:", *stores(True, "i", "i")]
    else:
        parameters.append("plan: ReducePlan")
        body = ["work, shared = thread_work(plan), cuda.shared.array(BLOCK, real)"]
        element = "work.start + i"
        for steps in found.rounds():
            inside = at(element, [step.operands[0] for _, step in steps])
            for i, step in steps:
                combine, start = formulas.REDUCTIONS[step.kernel]
                body.append(f"v{i} = {start}")
                inside.append(f"v{i} = " + combine.format(f"v{i}", found.name(step.operands[0])))
            body += ["for i in rows_of(work):", *indented(inside)]
            body += [f"v{i} = {step.kernel}(v{i}, plan, shared)" for i, step in steps]
        if lines := stores(True, element, element):
            body += ["for i in rows_of(work):", *lines]
        if lines := stores(False, "work.start", "work.result"):
            body += ["if work.result >= 0:", *lines]
    return "\n".join([f"def {found.title()}({', '.join(parameters)}):", *indented(body), ""])


def _defined(source: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    names = vars(language) | vars(block_reduce) | vars(strided) | vars(functions) | _NAMES
    names |= _FOR_FLOAT32 if dtype == np.float32 else {}
    return defined(source, names | {"real": getattr(language, dtype.name)})


@functools.cache
def kernel_for(source: str, dtype: np.dtype[Any]) -> Kernel:
    return kernel(_defined(source, dtype))


@functools.cache
def _replacing(plain: Kernel, name: str, source: str, dtype: np.dtype[Any]) -> Kernel:
    return kernel(formulas.calling(plain.function, name, language.helper(_defined(source, dtype))))


@functools.lru_cache(maxsize=4096)
def with_formula(
    plain: Kernel, name: str, formula: Formula | None, dtype: np.dtype[Any], device: Any
) -> tuple[Kernel, Array | None]:
    """A kernel in which an elementwise formula is the helper `name`, and the formula's numbers."""
    if formula is None:
        return plain, None
    found = analysed(formula, *[((), dtype)] * formula.inputs)
    numbers = device.write(found.rounded_numbers()) if found.numbers else None
    return _replacing(plain, name, found.helper_source("numbers[{}]"), dtype), numbers


def _analysed(formula: Formula, arrays: Sequence[Array]) -> Analysis:
    """A group of threads reads a row well only if that lies side by side in memory."""
    is_row_major = all(x.order == tuple(range(x.ndim)) for x in arrays)
    return analysed(formula, *[(x.shape, x.dtype) for x in arrays], prefers_rows=is_row_major)


@implements("fused")
def fused(*arrays: Array, formula: Formula) -> tuple[Array, ...]:
    found = _analysed(formula, arrays)
    if (found.size < formulas.SMALL and not formula.compiles_small) or not found.is_regular:
        return formulas.interpret(formula, kernels, arrays)
    if found.totals:  # adding them on the way would take atomics, whose order varies
        return found.summed_apart(kernels, arrays)
    device, axes = arrays[0].device, tuple(range(len(found.domain)))
    # A layout other than C's wins, so images stay channels-last.
    orders = (x.order for x in arrays if x.shape == found.domain and not found.row_axes)
    order = next((order for order in orders if order != axes), axes)
    outs = tuple(device.empty(found.shapes[i], found.dtypes[i], order) for i in formula.outputs)
    inputs, indexers = [x.broadcast(found.domain) for x in arrays], []
    for first in range(0, len(inputs), _PER_INDEXER):
        group = slice(first, first + _PER_INDEXER)
        if len(_dims(inputs[group], order)) > strided.RANK:
            inputs[group] = [layout.dense(x, order) for x in inputs[group]]
        indexers.append(strided.indexer_of(_dims(inputs[group], order)))
    blocks, extent = blocks_for(found.size), found.size
    if found.row_axes:
        rows = int(np.prod(found.leading))
        extent = block_reduce.plan_reduction(rows, found.size // rows, 1, None)  # type: ignore[assignment]
        blocks = extent.blocks  # type: ignore[attr-defined]
    example = device.empty((0,), found.dtype)
    launch = kernel_for(source_of(found), found.dtype)
    launch(blocks, example, *inputs, *outs, *found.numbers.values(), *indexers, extent)
    return outs


def _dims(arrays: Sequence[Array], order: tuple[int, ...]) -> tuple[strided.Dim, ...]:
    sizes = tuple(arrays[0].shape[axis] for axis in order)
    return tuple(coalesced(sizes, [tuple(x.strides[axis] for axis in order) for x in arrays]))


@implements("fused_source")
def fused_source(*arrays: Array, formula: Formula) -> str:
    found = _analysed(formula, arrays)
    if found.totals:
        return fused_source(*arrays, formula=found.without_totals())
    return source_of(found) if found.is_regular else ""
