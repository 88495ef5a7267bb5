"""Rules for branches and loops, and for sizes that are computed from values."""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.dtypes import BOOL, INT64
from imperative.core.op import Spec
from imperative.ir.program import Block
from imperative.onnx.graph import GraphBuilder, Wire


def _named_like(wires: Sequence[Wire], names: Sequence[str]) -> list[str]:
    remaining = iter(names)
    return [x and next(remaining) for x in wires]


def _cond(g: GraphBuilder, pred: Wire, *inputs: Wire, if_true: Block, if_false: Block) -> Any:
    results: list[Wire] = []

    def graph_of(block: Block) -> Any:
        def build() -> list[Wire]:
            results[:] = g.inlined(block, inputs)
            return results

        return g.subgraph([], build)

    branches = {"then_branch": graph_of(if_true), "else_branch": graph_of(if_false)}
    count = sum(map(bool, results))
    return _named_like(results, g.several("If", count, pred, **branches) if count else [])


def _while(g: GraphBuilder, *inputs: Wire, test: Block, body: Block) -> Any:
    constant = inputs[len(body.outputs) :]

    def tested(carried: Sequence[Wire]) -> list[Wire]:
        flag, *rest = g.inlined(test, [*carried, *constant])
        return [Wire(g.reshape(flag, ()), Spec((), BOOL)), *rest]

    starts = tested(inputs[: len(body.outputs)])
    own = [Wire(x and g.fresh("carried"), x.spec) for x in starts]
    counter = Wire(g.fresh("iteration"), Spec((), INT64))
    graph = g.subgraph([counter, *own], lambda: tested(g.inlined(body, [*own[1:], *constant])))
    named = list(filter(None, starts))
    return _named_like(starts[1:], g.several("Loop", len(named) - 1, None, *named, body=graph))


def _read_size(g: GraphBuilder, x: Wire, *, position: int) -> str:
    number = g("Gather", g.reshape(g.cast(x, INT64), (-1,)), g.size(position))
    _, *parts = g.results[0].shape
    for part, signed in zip(parts, (number, g("Neg", number)), strict=True):
        g.define(part, g("Where", g("Less", signed, g.size(0)), g.size(0), signed))
    return number


RULES: dict[str, Callable[..., Any]] = {"cond": _cond, "while": _while, "read_size": _read_size}
