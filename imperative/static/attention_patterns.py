"""Finding attention that a program spells out, and the ops that give its gradients."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from imperative.core.dtypes import is_floating
from imperative.core.symbolic_sizes import hints, is_same
from imperative.ir.program import BACKWARD, FORWARD, Operation, Program, Value
from imperative.ops.arithmetic import Add, Divide, Multiply, StrongMultiply, Subtract
from imperative.ops.classification import Softmax
from imperative.ops.creation import Constant, Full, FullLike
from imperative.ops.indexing import Assign, Select
from imperative.ops.linalg import Matmul
from imperative.ops.manipulation import Copy, Reshape, Transpose
from imperative.ops.random import DropoutMask

_WIDEST = 256  # features, beyond which whole products are faster than tiles
_MOST_STEPS = 8
_HIDING = -1e4  # a score as low as this gets no weight beside an ordinary one


class Step(NamedTuple):
    """Something that is done to the scores between the product and the softmax."""

    kind: Literal["multiply", "divide", "add", "subtract", "fill", "fill_unless"]
    operand: Value | float  # of a fill, its condition
    fill: float = 0


class Match(NamedTuple):
    """softmax(steps(query @ transposed key)) @ value, perhaps with dropout after the softmax."""

    scores: Operation
    steps: list[Step]
    draw: Operation | None
    result: Operation

    def sources(self) -> list[Value]:
        operands = [step.operand for step in self.steps if isinstance(step.operand, Value)]
        return [*self.scores.reads(), self.result.reads()[1], *operands]


class Gradients(NamedTuple):
    """The products that end a match's backward pass, as far as it has them."""

    dout: Value
    query: Operation | None
    key: Operation | None
    value: Operation


class Graph:
    def __init__(self, program: Program) -> None:
        self.makers = {value: each for each in program.ops for value in each.outputs}
        self.readers: dict[Value, list[Operation]] = defaultdict(list)
        for each in program.ops:
            for value in dict.fromkeys(each.reads()):
                self.readers[value].append(each)

    def number(self, value: Value) -> float | None:
        """What all its elements are, if the program says."""
        maker = self.makers.get(value)
        if maker is None or maker.op not in (Full, FullLike, Constant):
            return None
        number = maker.attributes["value"]
        if maker.op is Constant and number.array.size == 1:
            number = number.array.item()
        return float(number) if type(number) in (int, float) else None

    def maker(self, value: Value) -> Operation | None:
        """Behind any ops that only pass their last input on, as a write in place does."""
        while (maker := self.makers.get(value)) and _passes_on(maker):
            value = maker.reads()[-1]
        return maker

    def is_flipped(self, value: Value, of: Value) -> bool:
        maker, rank = self.makers.get(value), of.spec.ndim
        order = *range(rank - 2), rank - 1, rank - 2
        return bool(maker and maker.inputs == (of,) and maker.attributes.get("order") == order)


def _passes_on(operation: Operation) -> bool:
    if operation.op is Transpose:
        return bool(operation.attributes["order"] == tuple(range(operation.outputs[0].spec.ndim)))
    is_same_shape = operation.op in (Reshape, Assign) and is_same(
        operation.reads()[-1].spec.shape, operation.outputs[0].spec.shape
    )
    return is_same_shape or operation.op is Copy


def _is_product(operation: Operation) -> bool:
    return operation.op is Matmul and len(operation.reads()) == 2


def _steps_to(graph: Graph, operation: Operation) -> Iterator[tuple[Value, Step]]:
    """Each way to read an op as a step, with the scores before it."""
    if operation.op is Select:
        condition, chosen, other = operation.reads()
        if (fill := graph.number(chosen)) is not None:
            yield other, Step("fill", condition, fill)
        if (fill := graph.number(other)) is not None:
            yield chosen, Step("fill_unless", condition, fill)
    elif operation.op in (Add, Multiply, Subtract, Divide):
        pair = operation.reads()
        for scores, operand in (pair, pair[::-1]) if operation.op in (Add, Multiply) else (pair,):
            number = graph.number(operand)
            yield scores, Step(operation.op.name, operand if number is None else number)  # type: ignore[arg-type]


def _chains(graph: Graph, value: Value, most: int) -> Iterator[tuple[Operation, list[Step]]]:
    """The products from which steps lead to these scores."""
    maker = graph.maker(value)
    if maker and _is_product(maker):
        yield maker, []
    for scores, step in _steps_to(graph, maker) if maker and most else ():
        for product, earlier in _chains(graph, scores, most - 1):
            is_idle = step.kind in ("add", "subtract") and step.operand == 0
            yield product, earlier if is_idle else [*earlier, step]


def _can_fold(steps: list[Step]) -> bool:
    """Whether they come to a factor for each query, and then a bias."""
    masks = [step for step in steps if step.kind not in ("multiply", "divide")]
    for i, (kind, operand, fill) in enumerate(steps):
        is_before_masks = not masks or i < steps.index(masks[0])
        if kind.startswith("fill"):
            # A row that is all filled with a finite number has equal weights, not those of a bias.
            fits = fill == -math.inf or (fill <= _HIDING and masks == steps[i:] == [steps[i]])
        elif kind in ("add", "subtract"):
            fits = isinstance(operand, Value)
        elif isinstance(operand, Value):
            fits = is_before_masks and is_same(operand.spec.shape[-1:] or (1,), (1,))
        else:
            fits = 0 < operand < math.inf
        if not fits:
            return False
    return True


def _is_plain_dropout(draw: Operation, result: Value) -> bool:
    shape, p, kept = (draw.attributes[name] for name in ("shape", "p", "kept"))
    has_own_draws = is_same(shape[:-1], result.spec.shape[:-1]) and not is_same(shape[-1], 1)
    return bool(has_own_draws and p < 1 and kept == 1 / (1 - p))


def match_at(graph: Graph, result: Operation) -> Match | None:
    """The attention whose last product this op is."""
    if not (_is_product(result) and result.role == FORWARD):
        return None
    (weights, value), (out,), draw = result.reads(), result.outputs, None
    softmax = graph.maker(weights)
    if softmax and softmax.op is StrongMultiply:
        softmax, draw = map(graph.maker, softmax.reads())
        if not (draw and draw.op is DropoutMask and _is_plain_dropout(draw, out)):
            return None
    last_axis = weights.spec.ndim - 1
    if not (softmax and softmax.op is Softmax and softmax.attributes["axis"] == last_axis):
        return None
    for scores, steps in _chains(graph, softmax.reads()[0], _MOST_STEPS):
        widths = hints((scores.reads()[0].spec.shape[-1], value.spec.shape[-1]))
        has_size = hints(scores.outputs[0].spec.shape[-2:]) == hints(weights.spec.shape[-2:])
        is_offered = out.spec.ndim <= 4 and is_floating(out.spec.dtype) and max(widths) <= _WIDEST
        is_offered &= scores.attributes == result.attributes  # one precision serves both
        if has_size and is_offered and _can_fold(steps):
            return Match(scores, steps, draw, result)
    return None


def gradients_of(graph: Graph, match: Match) -> Gradients | None:
    """The first products that the weights reach in a backward pass, if they are the usual ones."""
    (query, key), (weights, _) = match.scores.reads(), match.result.reads()
    todo, seen = [*match.scores.outputs], set[Operation]()
    found: dict[str, Operation] = {}
    while todo:
        for reader in set(graph.readers[todo.pop()]) - seen - {match.result}:
            seen.add(reader)
            if reader.op is not Matmul:
                todo += reader.outputs
                continue
            x, y, *_ = reader.reads()
            roles = {
                "value": graph.is_flipped(x, weights),
                "query": graph.is_flipped(y, key),
                "key": graph.is_flipped(x, query),
            }
            name = next((name for name, holds in roles.items() if holds), None)
            if name is None or name in found or reader.role != BACKWARD:
                return None
            found[name] = reader
    if (last := found.get("value")) is None:
        return None
    return Gradients(last.reads()[1], found.get("query"), found.get("key"), last)
