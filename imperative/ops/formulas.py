"""Recording tensor code as formulas, each of which runs as one kernel.

While a function is recorded, its ops only make nodes. Those that a formula can hold become `Fused`
ops. The others, such as a view, run as they are, between the formulas.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from imperative.core import dtypes, instrumentation
from imperative.core.dispatch import Inputs, RunOp, apply, apply_all, builder_for
from imperative.core.errors import user_location
from imperative.core.modes import building, call_with_grad, changed, eagerly, modes
from imperative.core.op import OPS, Call, Op, Spec, Wanted
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import Dim, is_same
from imperative.core.tensor import Placeholder, Tensor, dtype_of, shape_of, wrap
from imperative.core.trees import leaves, map_leaves
from imperative.core.views import Detach, ViewOp
from kernels_cpu.formula import (
    EXPRESSIONS,
    ON_BOOLEANS,
    REDUCTIONS,
    Activation,
    Formula,
    Step,
    are_last,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_PLANS = 4096
_PLAIN = Tensor, int, Dim, float, str, type(None)
_ON_FLOATS_OR_BOOLEANS = {*ON_BOOLEANS, "cast", "equal", "less_than", "less_equal", "full"}


def _spec(x: Tensor) -> Spec:
    return Spec(shape_of(x), dtype_of(x))


def replayed(formula: Formula, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Every value of a formula, by ordinary ops."""
    values = list(inputs)
    for name, _, operands, attributes, _ in formula.steps:
        values.append(apply(OPS[name], *[values[i] for i in operands], **dict(attributes)))
    return values


class Fused(Op):
    """The outputs of a formula. Its gradients are another formula, which starts from the inputs."""

    keeps_inputs = True

    def infer(*inputs: Spec, formula: Formula) -> tuple[Spec, ...]:
        specs = list(inputs)
        for name, _, operands, attributes, _ in formula.steps:
            specs.append(OPS[name].infer(*[specs[i] for i in operands], **dict(attributes)))
        return tuple(specs[i] for i in formula.outputs)

    def decompose(*inputs: Tensor, formula: Formula) -> list[Tensor]:
        values = replayed(formula, inputs)
        return [values[i] for i in formula.outputs]

    def grad(
        douts: Any, inputs: tuple[Tensor, ...], wanted: Wanted, formula: Formula
    ) -> Sequence[Tensor | None]:
        # Without ports, only the first output has a gradient, and it comes by itself.
        given = douts if type(douts) is list else [douts, *[None] * (len(formula.outputs) - 1)]
        name = f"{formula.name}_grad"
        return _run_pure(_gradients, name, (formula, wanted, *inputs, *given))  # type: ignore[no-any-return]

    @staticmethod
    @functools.lru_cache(maxsize=_MOST_PLANS)
    def absorbed_as(x: Spec, *, formula: Formula) -> dict[str, Any] | None:
        reduces = any(step.kernel in REDUCTIONS for step in formula.steps)
        if reduces or Fused.infer(x, formula=formula) != (x,):
            return None
        recorder = eagerly(Recorder, f"{formula.name}_grad")
        tensors = [wrap(recorder.node(x)) for _ in ("x", "dout")]  # type: ignore[arg-type]
        tasks = call_with_grad(False, recorder.record, _gradients, formula, (True,), *tensors).tasks
        if [(task.op, task.inputs) for task in tasks] != [(Fused, (0, 1))]:
            return None
        return {"activation": Activation(formula, tasks[0].attributes["formula"])}


def _gradients(formula: Formula, wanted: Wanted, *tensors: Any) -> list[Tensor | None]:
    """By the rules of the formula's ops. `tensors` are its inputs, then its outputs' gradients."""
    values, douts = replayed(formula, tensors[: formula.inputs]), tensors[formula.inputs :]
    needs, calls = list(wanted), []
    for i, (name, _, operands, attributes, _) in formula.numbered():
        call = eagerly(Call, OPS[name], [_spec(values[n]) for n in operands], dict(attributes))
        flows = tuple(
            needs[n] and has for n, has in zip(operands, call.differentiable, strict=True)
        )
        needs.append(any(flows))
        calls.append((i, call, operands, flows))
    grads = {i: dout for i, dout in zip(formula.outputs, douts, strict=True) if dout is not None}
    for i, call, operands, flows in reversed(calls):
        slots = [values[n] for n in (*operands, i)]
        rules: Any = call.recipe(flows).rules if i in grads and needs[i] else ()
        for rule in rules:
            read = {name: slots[slot] for name, slot in rule.values}
            grad, n = rule.function(grads[i], **rule.constants, **read), operands[rule.position]
            if not is_same(shape_of(grad), shape := shape_of(values[n])):
                grad = apply(OPS["sum_to"], grad, shape=shape)
            grads[n] = grads[n] + grad if n in grads else grad
    return [grads.get(i) if is_wanted else None for i, is_wanted in enumerate(wanted)]


class _Node(Placeholder):
    """What a tensor holds while it is recorded. With no `op`, it is an input."""

    op: type[Op] | None = None
    operands: tuple["_Node", ...] = ()
    attributes: Any = None
    location: Any = None
    number = 0
    is_step = False  # of a formula
    wave = 0  # how many other ops it must wait for, one after another
    rows: tuple[int, ...] | None = None  # the shape that its formula reduces
    is_reduced = False  # it comes from a reduction

    def resolve(self, tensor: Tensor) -> Tensor:
        raise _refusal(self.builder.name, "reads a tensor's value; use `where` in place of `if`")


def _refusal(name: str, what: str) -> TypeError:
    return TypeError(f"cannot fuse {name}: {user_location()} {what}")


class _Task(NamedTuple):
    op: type[Op]
    inputs: tuple[int, ...]
    attributes: dict[str, Any]
    outputs: tuple[int, ...]


class Plan(NamedTuple):
    """Ops that read and fill slots, each of which has a node's number."""

    inputs: list[int]
    tasks: list[_Task]
    result: Any

    def run(self, inputs: Sequence[Tensor], before: Callable[..., None] | None = None) -> Any:
        slots = dict(zip(self.inputs, inputs, strict=True))
        for op, operands, attributes, outputs in self.tasks:
            tensors = tuple([slots[n] for n in operands])
            if before is not None:
                before(op, tensors, attributes)
            slots.update(zip(outputs, apply_all(op, tensors, attributes), strict=True))
        if type(self.result) is _Node:
            return slots[self.result.number]
        return map_leaves(lambda x: slots[x.number] if type(x) is _Node else x, self.result)


def fits_formula(op: type[Op], specs: Sequence[Any], out: Spec, attributes: dict[str, Any]) -> bool:
    kinds = {spec.dtype for spec in (*specs, out)}
    if any(dtype.kind not in "fb" for dtype in kinds) or len(kinds - {dtypes.BOOL}) > 1:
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
    is_whole = x.is_step and bool(x.operands) and is_same(x.rows or x.shape, x.shape)
    return is_whole and dtypes.is_floating(x.dtype)


class Recorder:
    """A builder. If it `is_strict`, an op that would need a kernel of its own is an error."""

    is_static = is_eager = True  # there are no values, but the code need not know

    def __init__(self, name: str, is_strict: bool = False) -> None:
        self.name, self._is_strict = name, is_strict
        self._outer, self._has_grad, self._is_open = modes.builder, modes.grad, True
        self._nodes: list[_Node] = []
        self._known: dict[Any, _Node] = {}
        self.inputs: list[Tensor] = []
        self.layers = ()

    def node(self, spec: Spec, **fields: Any) -> _Node:
        self._nodes.append(node := _Node(spec, self))
        vars(node).update(fields, number=len(self._nodes) - 1)
        return node

    def input(self, x: Tensor) -> _Node:
        self.inputs.append(x)
        return self.node(_spec(x))

    def _node_of(self, x: Tensor) -> _Node:
        if isinstance(node := x._data, _Node):
            if node.builder is not self or not self._is_open:
                raise _refusal(self.name, "uses a tensor that a fused function kept; return it")
            return node
        if id(x) not in self._known:
            self._known[id(x)] = self.input(x)
        return self._known[id(x)]

    def call(
        self, op: type[Op], inputs: Inputs, attributes: dict[str, Any], run: RunOp
    ) -> tuple[Tensor, ...]:
        if op is Fused:
            return tuple(Fused.decompose(*inputs, **attributes))  # type: ignore[arg-type]
        if op.writes or any(x is None for x in inputs):
            raise self._unfusable(op)
        node = self._recorded(op, [self._node_of(x) for x in inputs], attributes)  # type: ignore[arg-type]
        if self._has_grad and not modes.grad:
            node = self._recorded(Detach, [node], {})
        return (wrap(node),)  # type: ignore[arg-type]

    def _unfusable(self, op: type[Op]) -> TypeError:
        return _refusal(
            self.name,
            f"calls {op.name}, but a formula has only elementwise ops, and sums, means, maxima and "
            "minima over the last axes. Call it outside, and pass in its result.",
        )

    def _recorded(self, op: type[Op], operands: list[_Node], attributes: dict[str, Any]) -> _Node:
        out = eagerly(op.infer, *[Spec(x.shape, x.dtype) for x in operands], **attributes)
        if type(out) is not Spec:
            raise self._unfusable(op)
        if op.name == "full_like":
            return self._recorded(OPS["full"], [], {**out._asdict(), **attributes})
        if op.name == "sum_to" and (axes := _broadcast_axes(out.shape, operands[0].shape)):
            op, attributes = OPS["reduce_sum"], {"axes": axes, "keepdim": True}
        is_step = fits_formula(op, operands, out, attributes)
        if self._is_strict and not is_step and not self._is_cheap(op, operands, attributes):
            raise self._unfusable(op)
        if op.kernel not in REDUCTIONS:
            return self._added(op, operands, attributes, is_step)
        is_total = op.name == "reduce_sum" and attributes["axes"] and _has_terms(operands[0])
        if is_step or is_total:
            attributes = attributes | {"keepdim": True}
        node = self._added(op, operands, attributes, bool(is_step or is_total))
        if node.ndim == out.ndim and is_step == node.is_step:
            return node
        # A total's readers must wait for the next kernel, as they do for any view.
        return self._added(OPS["reshape"], [node], {"shape": out.shape}, is_step=False)

    def _added(
        self, op: type[Op], operands: list[_Node], attributes: dict[str, Any], is_step: bool
    ) -> _Node:
        out = eagerly(op.infer, *[Spec(x.shape, x.dtype) for x in operands], **attributes)
        steps, is_reduction = [x for x in operands if x.is_step], op.kernel in REDUCTIONS
        rows = operands[0].shape if is_reduction else next((x.rows for x in steps if x.rows), None)
        return self.node(
            out,
            op=op,
            operands=tuple(operands),
            attributes=attributes,
            location=user_location() if self._is_strict else None,
            is_step=is_step,
            wave=max((x.wave for x in operands), default=0) + (not is_step),
            rows=rows,
            is_reduced=is_reduction or any(x.is_reduced for x in operands),
        )

    @staticmethod
    def _is_cheap(op: type[Op], operands: list[_Node], attributes: dict[str, Any]) -> bool:
        """Whether an op only prepares an input, or finishes a result."""
        if op.kernel in REDUCTIONS:
            return len(attributes["axes"]) in (0, operands[0].ndim) or not operands[0].is_step
        is_early = all(not x.is_step or not x.operands or x.is_reduced for x in operands)
        is_plain = op.is_elementwise or issubclass(op, ViewOp) or op.name == "copy"
        return not operands or op.name == "cast" or (is_early and is_plain)

    def _fused(self, roots: list[_Node]) -> _Task:
        found, stack = set(), list(roots)
        while stack:
            if (node := stack.pop()).number not in found:
                found.add(node.number)
                stack += node.operands if node.is_step else ()
        nodes = sorted((self._nodes[n] for n in found), key=lambda x: (x.is_step, x.number))
        places = {node.number: i for i, node in enumerate(nodes)}
        steps = tuple(
            Step(
                x.op.name,
                x.op.kernel,
                tuple(places[y.number] for y in x.operands),
                tuple(x.attributes.items()),
                x.location,
            )
            for x in nodes
            if x.is_step and x.op
        )
        inputs, outputs = nodes[: len(nodes) - len(steps)], tuple(x.number for x in roots)
        formula = Formula(self.name, len(inputs), steps, tuple(places[n] for n in outputs))
        return _Task(Fused, tuple(x.number for x in inputs), {"formula": formula}, outputs)

    def plan(self, result: Any) -> Plan:
        """Each wave is the ops that are ready, then a formula for each shape of what is wanted."""
        self._is_open = False
        result = map_leaves(lambda x: x._data if _is_recorded(x) else x, result)
        wanted = {x.number for x in leaves(result) if type(x) is _Node}
        needed = set(wanted)
        for node in reversed(self._nodes):
            if node.number in needed:
                needed.update(x.number for x in node.operands)
                wanted.update(
                    () if node.is_step else [node.number, *(x.number for x in node.operands)]
                )
        tasks, nodes = [], [x for x in self._nodes if x.number in wanted and x.op]
        for wave in sorted({node.wave for node in nodes}):
            groups: list[list[_Node]] = []
            for node in (node for node in nodes if node.wave == wave):
                if not node.is_step or not node.operands:
                    operands = tuple(x.number for x in node.operands)
                    tasks.append(_Task(node.op, operands, node.attributes, (node.number,)))  # type: ignore[arg-type]
                    continue
                domain = node.rows or node.shape
                alike = (each for each in groups if is_same(each[0].rows or each[0].shape, domain))
                if (group := next(alike, None)) is None:
                    groups.append(group := [])
                group.append(node)
            tasks += map(self._fused, groups)
        return Plan([x.number for x in self._nodes if x.op is None], tasks, result)

    def record(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Plan:
        with building(self), changed(modes, "dialect", None):
            return self.plan(function(*args, **kwargs))

    # The rest of what code may ask of a builder

    def assume(self, *comparison: Any) -> None:
        if self._outer is not None:
            self._outer.assume(*comparison)

    def graph_break(self, what: str, seen: Any = None) -> None:
        if self._outer is not None:
            self._outer.graph_break(what, seen)

    def inside(self, layer: Any) -> Any:
        return (self._outer or instrumentation).inside(layer)

    def train_or_test(self, training: Callable[[], Tensor], testing: Any) -> Tensor:
        return training()

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("on_", "follows_", "closes_")):
            raise AttributeError(name)
        raise _refusal(self.name, "changes a tensor's gradient, hooks or owner; do that outside")


def _is_recorded(x: Any) -> bool:
    return isinstance(x, Tensor) and isinstance(x._data, _Node)


_plans: dict[Any, Plan] = {}


def _run_pure(function: Callable[..., Any], name: str, args: Sequence[Any]) -> Any:
    """For a function that depends only on its arguments, so that its plan can be remembered."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    key = None
    if builder_for(*tensors) is None:
        described = [
            (x._data.shape, x._data.dtype) if isinstance(x, Tensor) else (type(x), x or repr(x))
            for x in args
        ]
        key = function, modes.grad, dtypes.get_default_dtype(), modes.widened, *described
    if (plan := _plans.get(key)) is None:
        recorder = Recorder(name)
        stand_ins = [wrap(recorder.input(x)) if isinstance(x, Tensor) else x for x in args]  # type: ignore[arg-type]
        plan = recorder.record(function, *stand_ins)
        recorder.inputs.clear()  # which the plan's nodes would keep alive
        if key is not None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            _plans[key] = plan
    return plan.run(tensors)


def formula(function: Function) -> Function:
    """Fuse a built-in function, whose arguments are positional: tensors and plain values."""
    name = function.__name__.lstrip("_")

    @functools.wraps(function)
    def _call(*args: Any) -> Any:
        if not all(isinstance(x, _PLAIN) for x in args):
            return function(*args)
        builder = builder_for(*[x for x in args if isinstance(x, Tensor)])
        # A static program shows its ops, and a pass fuses them.
        return function(*args) if builder and builder.is_static else _run_pure(function, name, args)

    return cast(Function, _call)
