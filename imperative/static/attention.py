"""The pass that puts the tiled `Attention` in the place of attention that is spelt out."""

import dataclasses
import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from imperative.core.dispatch import apply_all
from imperative.core.modes import GradMode, broadcasts_plainly, building
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, shape_of
from imperative.ir.program import BACKWARD, Operation, Program, Value
from imperative.ir.static_builder import StaticBuilder
from imperative.ops.attention import Attention, AttentionGrad
from imperative.ops.creation import scalar_like
from imperative.ops.indexing import Assign
from imperative.ops.manipulation import broadcast, permute, with_shape
from imperative.ops.random import ReserveDraw
from imperative.static.attention_patterns import Gradients, Graph, Match, gradients_of, match_at

# From [batch, heads, length, width] to the op's order and back, and likewise for transposed keys.
_SWAPPED, _KEYS_IN, _KEYS_OUT = (0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1)


@dataclasses.dataclass
class _Folded:
    """A match's steps, as the op takes them. What is done to the query is linear, so it is done to
    the query's gradient too."""

    scale: float = 1.0
    bias: Tensor | None = None
    on_query: list[Callable[[Tensor], Tensor]] = dataclasses.field(default_factory=list)

    def applied_to(self, query: Tensor) -> Tensor:
        for change in self.on_query:
            query = change(query)
        return query


def _scaled(kind: str, by: Any, x: Any) -> Any:
    return x * by if kind == "multiply" else x / by


def _folded(match: Match, variable: Callable[[Value], Tensor]) -> _Folded:
    folded = _Folded()
    for kind, operand, fill in match.steps:
        x: Any = variable(operand) if isinstance(operand, Value) else operand
        bias = folded.bias
        if kind in ("multiply", "divide"):
            if isinstance(x, Tensor):
                folded.on_query.append(partial(_scaled, kind, x))
            else:
                folded.scale = _scaled(kind, x, folded.scale)
                folded.bias = None if bias is None else _scaled(kind, x, bias)
        elif kind in ("add", "subtract"):
            term = x if kind == "add" else -x
            folded.bias = term if bias is None else bias + term
        else:
            is_hidden = x if kind == "fill" else ~x
            zero = scalar_like(variable(match.sources()[0]), 0)
            if fill > -math.inf:  # a row that is all filled gets equal weights, from a query of 0
                is_level = is_hidden.all(-1, keepdim=True) if is_hidden.ndim else is_hidden
                folded.on_query.append(partial(is_level.where, zero))
                is_hidden = is_hidden & ~is_level
            folded.bias = is_hidden.where(-math.inf, zero if bias is None else bias)
    return folded


def _with_four_axes(x: Tensor) -> Tensor:
    return x if x.ndim == 4 else with_shape(x, (1,) * (4 - x.ndim) + shape_of(x))


@broadcasts_plainly
def _build(
    builder: StaticBuilder, match: Match, seed: Value | None, grads: Gradients | None
) -> dict[Operation, Tensor]:
    """What replaces the output of the match's last product, and those of its gradients'."""
    batch, folded = match.result.outputs[0].spec.shape[:-2], _folded(match, builder.variable)

    def arranged(x: Tensor, order: tuple[int, ...] = _SWAPPED) -> Tensor:
        return permute(_with_four_axes(broadcast(x, (*batch, *shape_of(x)[-2:]))), order)

    def restored(x: Tensor, order: tuple[int, ...] = _SWAPPED) -> Tensor:
        x = permute(x, order)
        return x if len(batch) == 2 else with_shape(x, (*batch, *shape_of(x)[2:]))

    query, key, value = map(builder.variable, match.sources()[:3])
    inputs = (
        *(arranged(folded.applied_to(query)), arranged(key, _KEYS_IN), arranged(value)),
        None if folded.bias is None else _with_four_axes(folded.bias),
        None if seed is None else builder.variable(seed),
    )
    rate = match.draw.attributes["p"] if match.draw else 0.0
    settings = {
        "scale": folded.scale,
        "is_causal": False,
        "dropout": rate,
    } | match.result.attributes
    outputs = apply_all(Attention, inputs, settings)
    made = {match.result: restored(outputs[0])}
    if grads is not None:
        with builder.in_role(BACKWARD), GradMode(False):  # or the op would be put in parts
            saved = arranged(builder.variable(grads.dout)), *inputs, *outputs
            dq, dk, dv, _ = apply_all(AttentionGrad, saved, settings | {"for_bias": False})
            made |= {grads.query: folded.applied_to(restored(dq))} if grads.query else {}
            made |= {grads.key: restored(dk, _KEYS_OUT)} if grads.key else {}
            made[grads.value] = restored(dv)
    return made


def _serving_only(
    program: Program, graph: Graph, ends: list[Operation], needed: Collection[Value]
) -> set[Operation]:
    """Those ops, and all others whose results nothing else needs."""
    found = set(ends)
    for operation in reversed(program.ops):
        readers = [reader for value in operation.outputs for reader in graph.readers[value]]
        is_needed = any(value in needed or value.hooks for value in operation.outputs)
        if readers and found.issuperset(readers) and not is_needed:
            found.add(operation)
    return found


def _can_go(graph: Graph, match: Match, old: set[Operation], given: set[Value]) -> bool:
    """Whether the ops are all of the match and its gradients, and get nothing else from outside."""
    made = {value for operation in old for value in operation.outputs}
    read = {value for each in old if each is not match.draw for value in each.reads()}
    forward = [each for each in old if each.role != BACKWARD and each.reads()]
    return (
        old.issuperset(filter(None, [match.scores, match.draw]))
        and all(graph.number(value) is not None for value in read - made - given)
        and not any(each.buffer for each in old)
        and all(each.op is Assign or each is match.draw for each in old if each.updated)
        and all(each.is_differentiable >= match.result.is_differentiable for each in forward)
    )


def _is_handed_out(graph: Graph, value: Value, pinned: set[Value]) -> bool:
    views = [reader.outputs[0] for reader in graph.readers[value] if reader.op.shares is not None]
    return value in pinned or any(_is_handed_out(graph, view, pinned) for view in views)


def _replace(program: Program, graph: Graph, match: Match, pinned: set[Value]) -> bool:
    grads = gradients_of(graph, match)
    ends = [match.result, *filter(None, grads[1:] if grads else ())]
    given = {*match.sources(), *(grads[:1] if grads else ())}
    old = _serving_only(program, graph, ends, pinned | given)
    if not _can_go(graph, match, old, given):
        return False
    new: dict[Operation, list[Operation]] = {operation: [] for operation in old}
    seed = None
    if (draw := match.draw) is not None:
        seed = program.new_value("seed", Spec(*draw.reads()[0].spec))
        new[draw] = [dataclasses.replace(draw, op=ReserveDraw, attributes={}, outputs=(seed,))]
    builder, ops, updates = StaticBuilder(program), program.ops, program.updates
    builder.origin, program.ops, program.updates = match.result, [], {}  # state is read as it was
    with building(builder), GradMode(match.result.is_differentiable):
        made = _build(builder, match, seed, grads)
        if _is_handed_out(graph, match.result.outputs[0], pinned):
            made[match.result] = made[match.result].clone()  # a write must not reach what is saved
    names = {builder.value_of(x): end.outputs[0] for end, x in made.items()}
    first_gradient = min(ends[1:], key=ops.index, default=match.result)
    for part in program.ops:
        part.outputs = tuple(names.get(value, value) for value in part.outputs)
        place = first_gradient if part.role == BACKWARD else match.result
        part.is_differentiable = place.is_differentiable
        new[place].append(part)
    program.ops = [part for each in ops for part in new.get(each, [each])]
    program.updates = updates
    return True


def fuse_attention(program: Program, keep: Collection[Value]) -> None:
    if any(operation.frees for operation in program.ops):
        return  # its memory is planned already, for the ops that it has
    graph, pinned = Graph(program), {*keep, *program.definers.values(), *program.spared}
    for operation in list(program.ops):
        if (match := match_at(graph, operation)) and _replace(program, graph, match, pinned):
            graph = Graph(program)
