"""Turning the functions that `cond` and `while_loop` get into one op of a program or trace."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.control_ops import Cond, ControlOp, While, expect_one_element
from imperative.core import names
from imperative.core.dispatch import apply_all
from imperative.core.dtypes import BOOL, NumpyDType, is_inexact
from imperative.core.modes import GradMode, building, modes
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import Dim, Unknown, is_same, is_unknown
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.core.views import write
from imperative.ir.block_builder import BlockBuilder, Resizable, expect_apart, size_carriers
from imperative.ir.builder import ProgramBuilder
from imperative.ir.program import Block, Value
from imperative.ir.static_builder import Variable
from imperative.ops.creation import full, to_tensor
from imperative.ops.indexing import Assign


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _spec(x: Tensor) -> Spec:
    return Spec(shape_of(x), dtype_of(x))


def _as_tensor(leaf: Any, like: Any = None) -> Any:
    """A number becomes one, and takes the dtype of `like` if that can hold its kind."""
    if isinstance(leaf, np.ndarray | np.generic):
        return to_tensor(np.asarray(leaf))
    if not isinstance(leaf, int | float):
        return leaf
    if isinstance(like, float) and type(leaf) is int:
        leaf = float(leaf)
    dtype = dtype_of(like) if isinstance(like, Tensor) and _holds(dtype_of(like), leaf) else None
    return (
        full([], leaf, dtype or "int64") if type(leaf) in (Dim, Unknown) else to_tensor(leaf, dtype)
    )


def _holds(dtype: NumpyDType, number: float) -> bool:
    if dtype == BOOL:
        return isinstance(number, bool)
    return is_inexact(dtype) or isinstance(number, int)


def _paired(first: Any, second: Any, rule: str) -> Iterator[tuple[Any, Any]]:
    """The leaves of two trees of one form, in the order of the first. A list may meet a tuple."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        for key in first:
            yield from _paired(first[key], second[key], rule)
    elif all(isinstance(x, list | tuple) for x in (first, second)) and len(first) == len(second):
        for pair in zip(first, second, strict=True):
            yield from _paired(*pair, rule)
    elif any(isinstance(x, list | tuple | dict) for x in (first, second)):
        raise _unlike(first, second, rule)
    else:
        yield first, second


def _unlike(first: Any, second: Any, rule: str) -> ValueError:
    shown = map_leaves(lambda x: repr(_spec(x)) if isinstance(x, Tensor) else x, [first, second])
    are_lists = isinstance(first, list) and isinstance(second, list)
    return ValueError(
        f"{rule} in nesting, dtype and rank, got {shown[0]!s:.80} and {shown[1]!s:.80}"
        + "; a list cannot grow, but a tensor can, with concat" * are_lists
    )


def _is_constant(first: Any, second: Any) -> bool:
    """Whether two leaves are one plain value, which then needs no place in the op."""
    if isinstance(first, Tensor) or type(first) is not type(second):
        return False
    return first is second or (type(first) in (int, float, str) and first == second)


def expect_alike(first: Any, second: Any, rule: str) -> None:
    kinds = [(x.ndim, x.dtype) for x in (first, second) if isinstance(x, Tensor)]
    if len(kinds) < 2 or kinds[0] != kinds[1]:
        raise _unlike(first, second, rule)


def as_flag(pred: Tensor) -> Tensor:
    expect_one_element(_spec(pred))
    return pred.astype("bool")


@contextlib.contextmanager
def keeping_name(x: Tensor) -> Iterator[None]:
    """A write makes a new value. If `x` is a fluid variable, that takes over its name, by which a
    script may fetch it."""
    old = x._binding.value if isinstance(x, Variable) else None
    yield
    if isinstance(x, Variable) and old and old.dialect and (new := x._binding.value) is not old:
        values = x._builder.program.values
        old.name, new.name = new.name, old.name
        values[old.name], values[new.name] = old, new


def _store(builder: Any, target: Tensor, value: Tensor, needs_grad: bool) -> None:
    """The op gives all its float outputs a gradient, which running statistics must not keep."""
    if isinstance(target, Resizable):
        target.replace(value)
        return
    if not builder.is_static:
        value = value if needs_grad or builder.is_traced(target) else value.detach()
    elif not isinstance(target, Variable):  # which a later iteration may give a gradient
        builder.value_of(value).needs_grad = needs_grad
    is_trained_leaf = target.is_leaf and not target._stop_gradient  # noqa: SLF001
    with GradMode(modes.grad and not is_trained_leaf), keeping_name(target):
        write(Assign, target, value)


class Staged(NamedTuple):
    """An op that is ready to append. Until then, no tensor has changed."""

    op: type[ControlOp]
    inputs: tuple[Tensor, ...]
    blocks: dict[str, Block]
    result: Any  # with a tensor in the place of each of the op's first outputs
    written: dict[int, Tensor]  # by the output that holds its new value

    def appended(self, builder: ProgramBuilder, in_python: Callable[[], Any] | None = None) -> Any:
        """Gives the result. For a trace, `in_python` does the same with `if` or `while`."""
        if not any(block.outputs for name, block in self.blocks.items() if name != "test"):
            return self.result
        run: Any = functools.partial(apply_all, self.op, self.inputs)
        if builder.is_eager and in_python:  # `check_trace` compares the op with the code itself
            run = functools.partial(self._outputs_of, builder, in_python)
        outputs = list(builder.call(self.op, self.inputs, self.blocks, run))
        for i, target in self.written.items():
            ends = [block.outputs[i - len(outputs)] for block in self.blocks.values()]
            _store(builder, target, outputs[i], any(end.needs_grad for end in ends))
            outputs[i] = target
        return replace_leaves(self.result, Tensor, outputs)

    def _outputs_of(self, builder: Any, in_python: Callable[[], Any], _: Any) -> tuple[Tensor, ...]:
        with building(builder.unrecorded()):
            pairs = _paired(self.result, in_python(), "the results of eager and traced code differ")
            results = [_as_tensor(x, like) for like, x in pairs if isinstance(like, Tensor)]
            results += [x for i, x in self.written.items() if i >= len(results)]
            return tuple(x.clone() for x in results)


def _captured(builders: Sequence[BlockBuilder]) -> tuple[list[Tensor], list[Tensor]]:
    """The outer tensors that any of the blocks writes, and those that they only read."""
    used = {x: None for builder in builders for x in builder.captures}
    written = {x: None for b in builders for x, v in b.captures.items() if v in b.program.updates}
    return list(written), [x for x in used if x not in written]


def _inputs(builder: BlockBuilder, tensors: Sequence[Tensor]) -> list[Value]:
    return [builder.binding_of(x).value for x in tensors]


def branch_builders(outer: ProgramBuilder) -> list[BlockBuilder]:
    return [BlockBuilder(outer, name) for name in ("true", "false")]


def staged_cond(outer: ProgramBuilder, pred: Tensor, *functions: Callable[[], Any]) -> Staged:
    flag, builders, trees = as_flag(pred), branch_builders(outer), []
    for builder, function in zip(builders, functions, strict=True):
        with builder.recording():
            trees.append(function())
    return staged_branches(flag, builders, trees)


def staged_branches(flag: Tensor, builders: Sequence[BlockBuilder], trees: Sequence[Any]) -> Staged:
    """From the two branches, once they are recorded, and what each gives."""
    outer, rule = builders[0].outer, "cond: the results of the two branches must agree"
    merged, results = [], []
    for first, second in _paired(trees[0], trees[1], rule):
        if not _is_constant(first, second):
            with builders[0].recording():
                first = _as_tensor(first, second)
            with builders[1].recording():
                second = _as_tensor(second, first)
            expect_alike(first, second, rule)
            results.append((builders[0].value_of(first), builders[1].value_of(second)))
        merged.append(first)
    if outer.is_static and any(step.has_effects() for b in builders for step in b.program.ops):
        results.append((builders[0].value_of(flag), builders[1].value_of(flag)))  # an op needs one
    written, read = _captured(builders)
    expect_apart(outer, written, used := written + read)
    used += size_carriers(builders, _inputs(builders[0], used))
    if_true, if_false = (
        each.finished(_inputs(each, used), [pair[i] for pair in results], _inputs(each, written))
        for i, each in enumerate(builders)
    )
    result, stores = (
        replace_leaves(trees[0], object, merged),
        dict(enumerate(written, len(results))),
    )
    return Staged(Cond, (flag, *used), {"if_true": if_true, "if_false": if_false}, result, stores)


class LoopPart:
    """A loop's test or body, called on variables of these Specs."""

    def __init__(self, outer: ProgramBuilder, name: str, tree: Any, specs: Sequence[Spec]) -> None:
        self.builder = BlockBuilder(outer, name)
        self.specs: list[Spec] = []
        self.inputs: list[Value] = []
        self.variables: list[Tensor] = []
        self.arguments = replace_leaves(tree, Tensor, map(self.new_variable, specs))

    def new_variable(self, spec: Spec) -> Tensor:
        self.specs.append(spec)
        self.inputs.append(self.builder.new_input(spec, modes.grad and is_inexact(spec.dtype)))
        self.variables.append(self.builder.variable(self.inputs[-1]))
        return self.variables[-1]

    def written(self) -> set[int]:
        return {i for i, value in enumerate(self.inputs) if value in self.builder.program.updates}


def _name_rewinder() -> Callable[[], None]:
    """A function that makes the numbers in names go on from where they are now."""
    counters = names.current().counters
    numbers = {stem: next(counter) for stem, counter in list(counters.items())}

    def rewind() -> None:
        counters.clear()
        counters.update({stem: itertools.count(number) for stem, number in numbers.items()})

    rewind()
    return rewind


def _body(
    outer: ProgramBuilder, step: Callable[..., Any], loop_vars: list[Any]
) -> tuple[list[Any], LoopPart, list[Tensor]]:
    """The loop variables as tensors, the body, and its results.

    It is built again for as long as it changes a size that was taken to be fixed, or gives another
    dtype to a variable that starts as a Python number, as `total = 0` does. In a program, the
    parameters that it makes get the same names each time, and so are the same.
    """
    rule = "while_loop: the loop variables and what the body returns must agree"
    tree = map_leaves(_as_tensor, loop_vars)
    specs = tuple(map(_spec, _tensors_in(tree)))
    retypings = len(specs) - len(_tensors_in(loop_vars))  # each number may wait for another
    rewind_names = None if outer.is_in_trace else _name_rewinder()
    while True:
        if rewind_names:
            rewind_names()
        body = LoopPart(outer, "body", tree, specs)
        with body.builder.recording():
            pairs = list(_paired(tree, step(*body.arguments), rule))
            news = [new if _is_constant(old, new) else _as_tensor(new, old) for old, new in pairs]
        retyped = replace_leaves(tree, object, map(_as_tensor, leaves(loop_vars), news))
        starts = tuple(map(_spec, _tensors_in(retyped)))
        if retypings and [x.dtype for x in starts] != [x.dtype for x in specs]:
            tree, specs, retypings = retyped, starts, retypings - 1
            continue
        for old, new in zip(leaves(tree), news, strict=True):
            if not _is_constant(old, new):
                expect_alike(old, new, rule)
        results, opened = _tensors_in(news), []
        for spec, old, new in zip(specs, body.inputs, results, strict=True):
            sizes = zip(spec.shape, old.spec.shape, shape_of(new), strict=True)
            opened.append(Spec(tuple(n if is_same(a, b) else -1 for n, a, b in sizes), spec.dtype))
        if is_same(specs, tuple(opened)):
            return tree, body, results
        specs = tuple(opened)


def _loop_flag(pred: Any, test: LoopPart) -> Tensor:
    """Python's True would never end, and in a program it may have compared a size of -1."""
    if isinstance(pred, Tensor):
        return as_flag(pred)
    is_open = any(is_unknown(size) for x in test.inputs for size in x.spec.shape)
    if pred or (is_open and not test.builder.is_in_trace):
        raise TypeError(
            f"while_loop: cond must give a tensor, got {pred!r}; for a size, use paddle.shape(x)[i]"
        )
    return to_tensor(False)


def staged_while(
    outer: ProgramBuilder, loop_vars: Any, cond: Callable[..., Any], step: Callable[..., Any]
) -> Staged:
    return staged_loop(*_body(outer, step, list(loop_vars)), cond)


def staged_loop(
    tree: Any, body: LoopPart, results: Sequence[Tensor], cond: Callable[..., Any]
) -> Staged:
    """From the loop variables' first values, and the body once it is recorded."""
    outer = body.builder.outer
    starts, test = _tensors_in(tree), LoopPart(outer, "test", tree, body.specs)
    with test.builder.recording():
        flag = test.builder.value_of(_loop_flag(cond(*test.arguments), test))
    ends = list(map(body.builder.value_of, results))
    changed = {i: starts[i] for i in sorted(body.written() | test.written())}
    for i in changed:  # eagerly, that reaches the caller's tensor for as long as it is passed on
        if results[i] is not body.variables[i]:
            raise ValueError(
                f"while_loop: loop variable {i} is changed in place, and then replaced by another "
                "tensor; return the same one, or change a clone()"
            )
    builders = test.builder, body.builder
    written, read = _captured(builders)
    expect_apart(outer, [*changed.values(), *written], starts + (used := written + read))
    used += size_carriers(builders, test.inputs + _inputs(test.builder, used))
    kept = test.inputs + _inputs(test.builder, written)
    blocks = {
        "test": test.builder.finished(test.inputs + _inputs(test.builder, used), [flag], kept),
        "body": body.builder.finished(
            body.inputs + _inputs(body.builder, used), ends, _inputs(body.builder, written)
        ),
    }
    stores = changed | dict(enumerate(written, len(starts)))
    return Staged(While, (*starts, *used), blocks, tree, stores)
