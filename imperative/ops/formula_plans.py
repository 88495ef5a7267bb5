"""Cutting recorded ops into formulas, each of which runs as one kernel.

Ops that no formula can hold, such as a view, run as they are, between the formulas.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from imperative.core import dtypes
from imperative.core.autocast import without_autocast
from imperative.core.dispatch import apply_all
from imperative.core.errors import Location
from imperative.core.modes import eagerly, modes
from imperative.core.op import OPS, Op, Spec
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor
from imperative.core.views import ViewOp
from kernels_cpu.formula import EXPRESSIONS, ON_BOOLEANS, REDUCTIONS, Formula, Step, are_last

_ON_FLOATS_OR_BOOLEANS = {*ON_BOOLEANS, "cast", "equal", "less_than", "less_equal", "full"}
_COPIES = "cast", "copy", "transfer"


class Entry(NamedTuple):
    """A recorded op, or with none an input. Its operands are the positions of earlier entries."""

    spec: Spec
    op: type[Op] | None = None
    operands: tuple[int, ...] = ()
    attributes: tuple[tuple[str, Any], ...] = ()
    location: Location | None = None


class _Task(NamedTuple):
    op: type[Op]
    inputs: tuple[int, ...]
    attributes: dict[str, Any]
    outputs: tuple[int, ...]
    # For each output that has no gradient for some input of a formula: the inputs that it has.
    sources: tuple[tuple[int, frozenset[int]], ...] = ()


class Plan(NamedTuple):
    """Ops that read and fill numbered slots."""

    inputs: list[int]
    tasks: list[_Task]
    results: list[int]

    @without_autocast
    def run(
        self, inputs: Sequence[Tensor], before: Callable[..., None] | None = None
    ) -> list[Tensor]:
        slots = dict(zip(self.inputs, inputs, strict=True))
        for op, operands, attributes, outputs, sources in self.tasks:
            tensors = tuple([slots[n] for n in operands])
            if before is not None:
                before(op, tensors, attributes)
            slots.update(zip(outputs, apply_all(op, tensors, attributes), strict=True))
            for output, own in sources if modes.grad else ():
                if not slots[output].stop_gradient and all(slots[n].stop_gradient for n in own):
                    slots[output] = slots[output].detach()
        return [slots[n] for n in self.results]


@dataclasses.dataclass(eq=False)
class _Node:
    number: int
    spec: Spec
    op: Any = None
    operands: Sequence["_Node"] = ()
    attributes: Any = None
    location: Location | None = None
    is_step: bool = False  # of a formula
    wave: int = 0  # how many other ops it must wait for, one after another
    rows: Shape | None = None  # the shape that its formula reduces
    is_reduced: bool = False  # it comes from a reduction

    def domain(self) -> Shape:
        return self.rows or self.spec.shape

    def differentiable(self) -> list["_Node"]:
        """The operands that its gradient goes to."""
        names = self.op.inputs if dtypes.is_floating(self.spec.dtype) else ()
        pairs = zip(names, self.operands, strict=False)
        return [x for name, x in pairs if f"grad_{name}" in self.op.rules]


def refusal(name: str, location: Location | None, what: str) -> TypeError:
    quoted = f"\n  from    {location.quoted()}" if location else ""
    return TypeError(f"cannot fuse {name}: {location} {what}{quoted}")


def unfusable(name: str, location: Location | None, op: type[Op], detail: str = "") -> TypeError:
    rule = "a formula has only elementwise ops, and sums, means and extremes over the last axes"
    remedy = "Call it outside, and pass in its result."
    return refusal(name, location, f"calls {op.name}{detail}, but {rule}. {remedy}")


def fits_formula(op: type[Op], specs: Sequence[Any], out: Spec, attributes: dict[str, Any]) -> bool:
    kinds = {dtypes.computed_in(spec.dtype) for spec in (*specs, out)}
    if kinds - {dtypes.BOOL} not in (set(), {dtypes.FLOAT32}, {dtypes.FLOAT64}):
        return False
    if op.kernel in REDUCTIONS:
        return are_last(attributes["axes"], specs[0].ndim) and out.dtype != dtypes.BOOL
    if op.kernel == "full":
        value = attributes["value"]
        return type(value) not in (int, float) or value != 0 or math.copysign(1, value) > 0
    if kinds == {dtypes.BOOL}:
        return op.kernel in _ON_FLOATS_OR_BOOLEANS
    return op.kernel in EXPRESSIONS and attributes.get("order") is None


def _broadcast_axes(shape: Shape, whole: Shape) -> Shape | None:
    """Those along which `shape` grows to `whole`, unless only a run can tell."""
    padded = (1,) * (len(whole) - len(shape)) + shape
    axes = tuple(i for i, size in enumerate(padded) if is_same(size, 1))
    is_known = all(i in axes or is_same(size, whole[i]) for i, size in enumerate(padded))
    return axes if is_known else None


def _has_terms(x: _Node) -> bool:
    """Whether a formula would write it only for a sum to read it."""
    is_whole = x.is_step and bool(x.operands) and is_same(x.domain(), x.spec.shape)
    return is_whole and dtypes.is_floating(x.spec.dtype)


def _is_cheap(op: type[Op], operands: Sequence[_Node], attributes: dict[str, Any]) -> bool:
    """Whether an op is a view, or only prepares an input or finishes a result."""
    if op.kernel in REDUCTIONS:
        return len(attributes["axes"]) in (0, operands[0].spec.ndim) or not operands[0].is_step
    if not operands or op.writes or issubclass(op, ViewOp) or op.name in _COPIES:
        return True
    return op.is_elementwise and all(
        not x.is_step or not x.operands or x.is_reduced for x in operands
    )


def _sources(nodes: list[_Node], roots: list[_Node]) -> tuple[tuple[int, frozenset[int]], ...]:
    floats = frozenset(x.number for x in nodes if not x.is_step and x.spec.dtype != dtypes.BOOL)
    found: dict[_Node, frozenset[int]] = {}
    for node in nodes:
        own = [found[x] for x in node.differentiable()] if node.is_step else [{node.number}]
        found[node] = floats & frozenset().union(*own)
    return tuple((x.number, found[x]) for x in roots if found[x] != floats)


class _Planner:
    def __init__(self, name: str, is_strict: bool) -> None:
        self._name, self._is_strict, self.nodes = name, is_strict, list[_Node]()

    def node_for(self, entry: Entry, operands: list[_Node]) -> _Node:
        out, op, _, pairs, location = entry
        if op is None:
            self.nodes.append(_Node(len(self.nodes), out))
            return self.nodes[-1]
        attributes, specs = dict(pairs), [x.spec for x in operands]
        if op.name == "full_like":
            op, operands, specs, attributes = OPS["full"], [], [], out._asdict() | attributes
        elif op.name == "sum_to" and (axes := _broadcast_axes(out.shape, specs[0].shape)):
            op, attributes = OPS["reduce_sum"], {"axes": axes, "keepdim": True}
        is_step, reduces = fits_formula(op, specs, out, attributes), op.kernel in REDUCTIONS
        if self._is_strict and not is_step and not _is_cheap(op, operands, attributes):
            detail = f" over axes {list(attributes['axes'])} of {specs[0]}" if reduces else ""
            raise unfusable(self._name, location, op, detail)
        is_total = op.name == "reduce_sum" and bool(attributes["axes"]) and _has_terms(operands[0])
        if reduces and (is_step or is_total):
            attributes["keepdim"] = True
        node = self._added(op, operands, attributes, location, is_step or is_total)
        if node.spec.ndim == out.ndim and is_step == node.is_step:
            return node
        # A total's readers must wait for the next kernel, as they do for any view.
        return self._added(OPS["reshape"], [node], {"shape": out.shape}, location, is_step=False)

    def _added(
        self, op: type[Op], operands: list[_Node], attributes: Any, location: Any, is_step: bool
    ) -> _Node:
        out = eagerly(op.infer, *[x.spec for x in operands], **attributes)
        node = _Node(len(self.nodes), out, op, operands, attributes, location, is_step)
        node.wave = max((x.wave for x in operands), default=0) + (not is_step)
        node.rows = next((x.rows for x in operands if x.is_step and x.rows), None)
        node.is_reduced = any(x.is_reduced for x in operands)
        if op.kernel in REDUCTIONS:
            node.rows, node.is_reduced = operands[0].spec.shape, True
        self.nodes.append(node)
        return node

    def _fused(self, roots: list[_Node]) -> _Task:
        found, stack = set(), list(roots)
        while stack:
            if (node := stack.pop()) not in found:
                found.add(node)
                stack += node.operands if node.is_step else ()
        nodes = sorted(found, key=lambda x: (x.is_step, x.number))
        places = {node: i for i, node in enumerate(nodes)}

        def step(x: _Node) -> Step:
            operands = tuple(places[y] for y in x.operands)
            return Step(x.op.name, x.op.kernel, operands, tuple(x.attributes.items()), x.location)

        steps = tuple(step(x) for x in nodes if x.is_step)
        inputs = tuple(x.number for x in nodes if not x.is_step)
        formula = Formula(self._name, len(inputs), steps, tuple(places[x] for x in roots))
        outputs = tuple(x.number for x in roots)
        return _Task(OPS["fused"], inputs, {"formula": formula}, outputs, _sources(nodes, roots))

    def tasks_for(self, results: list[_Node]) -> list[_Task]:
        """Each wave is the ops that are ready, then a formula for each shape of what is wanted."""
        wanted = {*results, *(x for x in self.nodes if x.op and x.op.writes)}  # even unused draws
        needed = set(wanted)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.operands)
                wanted.update(() if node.is_step else [node, *node.operands])
        tasks, nodes = [], [x for x in self.nodes if x in wanted and x.op]
        for wave in sorted({node.wave for node in nodes}):
            groups: list[list[_Node]] = []
            for node in (node for node in nodes if node.wave == wave):
                if not node.is_step or not node.operands:
                    operands = tuple(x.number for x in node.operands)
                    tasks.append(_Task(node.op, operands, node.attributes, (node.number,)))
                    continue
                alike = (each for each in groups if is_same(each[0].domain(), node.domain()))
                if (group := next(alike, None)) is None:
                    groups.append(group := [])
                group.append(node)
            tasks += map(self._fused, groups)
        return tasks


def plan_for(name: str, is_strict: bool, entries: Sequence[Entry], results: Sequence[int]) -> Plan:
    """If it `is_strict`, an op that would need a pass over memory of its own is an error."""
    planner, nodes = _Planner(name, is_strict), list[_Node]()
    for entry in entries:
        nodes.append(planner.node_for(entry, [nodes[i] for i in entry.operands]))
    inputs, wanted = [x.number for x in nodes if x.op is None], [nodes[i] for i in results]
    return Plan(inputs, planner.tasks_for(wanted), [x.number for x in wanted])
