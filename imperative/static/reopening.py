"""Running an imported program on feeds of other sizes than it declares, as Paddle does."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.trees import leaves
from imperative.ir.program import Program, Value
from imperative.serialization.programs import Graph
from imperative.static.inputs import fits

Opener = Callable[[list[Shape]], dict[str, Graph]]


def _takes(program: Program, shapes: list[Shape]) -> bool:
    return all(map(fits, (declared_shape(x.spec.shape) for x in program.inputs), shapes))


class _Source:
    """What imports a program again. A reference to that program would keep it alive."""

    def __init__(self, graph: Graph, opened_for: Opener) -> None:
        self.version, self.outputs = graph.program.version, list(leaves(graph.outputs))
        self._opened_for = opened_for
        self._latest: Graph | None = None

    def graph_for(self, shapes: list[Shape]) -> Graph:
        if self._latest is None or not _takes(self._latest.program, shapes):
            self._latest = self._opened_for(shapes)["eval"]
        return self._latest


_sources: weakref.WeakKeyDictionary[Program, _Source] = weakref.WeakKeyDictionary()


def allow(graph: Graph, opened_for: Opener) -> None:
    """Let `reopened` replace this graph's program, until that is edited."""
    _sources[graph.program] = _Source(graph, opened_for)


def reopened(
    program: Program, feed: Mapping[Any, Any], fetches: list[Value]
) -> tuple[Program, list[Value]] | None:
    """A twin on the same state that takes `feed`, and its fetches, if it needs and has one."""
    source = _sources.get(program)
    if source is None or not all(x.name in feed for x in program.inputs):
        return None
    shapes = [tuple(np.shape(feed[x.name])) for x in program.inputs]
    if _takes(program, shapes) or list(map(len, shapes)) != [x.spec.ndim for x in program.inputs]:
        return None
    if program.version != source.version or not set(fetches) <= set(source.outputs):
        return None
    twin, outputs, _ = source.graph_for(shapes)
    counterparts = dict(zip(source.outputs, leaves(outputs), strict=True))
    return twin, [counterparts[x] for x in fetches]
