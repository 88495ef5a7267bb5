"""The op that runs a formula, its gradient, and `formula`, which fuses a built-in function."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from imperative.core import dtypes
from imperative.core.autocast import call_as_op, policies
from imperative.core.dispatch import apply, builder_for
from imperative.core.modes import Context, call_with_grad, changed, eagerly, modes
from imperative.core.op import OPS, Call, Op, Spec, Wanted, parameters_of
from imperative.core.symbolic_sizes import Dim, dims_in, hints, is_same
from imperative.core.tensor import Placeholder, Tensor, dtype_of, shape_of
from imperative.ops.promotion import in_float32
from imperative.ops.recording import Recorder, Recording
from kernels_cpu.formula import REDUCTIONS, SMALL, Activation, Formula

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_PLANS = 4096
_PLAIN = Tensor, int, Dim, float, str, type(None)


def _spec(x: Tensor) -> Spec:
    return Spec(shape_of(x), dtype_of(x))


def _replayed(formula: Formula, inputs: Sequence[Tensor]) -> list[Tensor]:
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
        values = _replayed(formula, inputs)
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
        tensors = [recorder.stand_in(x) for _ in ("x", "dout")]
        recording = call_with_grad(False, recorder.record, _gradients, formula, (True,), *tensors)
        tasks = recording.plan.tasks
        if [(task.op, task.inputs) for task in tasks] != [(Fused, (0, 1))]:
            return None
        return {"activation": Activation(formula, tasks[0].attributes["formula"])}


def _gradients(formula: Formula, wanted: Wanted, *tensors: Any) -> list[Tensor | None]:
    """By the rules of the formula's ops. `tensors` are its inputs, then its outputs' gradients."""
    values, douts = _replayed(formula, tensors[: formula.inputs]), tensors[formula.inputs :]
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


_plans: dict[Any, Recording] = {}


def _run_pure(function: Callable[..., Any], name: str, args: Sequence[Any]) -> Any:
    """For a function that depends only on its arguments, so that its plan can be remembered."""
    tensors = [x for x in args if isinstance(x, Tensor)]
    key = None
    if builder_for(*tensors) is None or not [*dims_in((*args, *map(shape_of, tensors)))]:
        described = [
            (x._data.shape, x._data.dtype) if isinstance(x, Tensor) else (type(x), x or repr(x))
            for x in args
        ]
        key = function, modes.grad, dtypes.get_default_dtype(), modes.widened, *described
    if (plan := _plans.get(key)) is None:
        recorder = Recorder(name)
        stand_ins = [recorder.stand_in(_spec(x)) if isinstance(x, Tensor) else x for x in args]
        plan = recorder.record(function, *stand_ins)
        if key is not None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            _plans[key] = plan
    return plan.run(tensors)


class _Fusing(threading.local):
    in_programs = False


_fusing = _Fusing()


def fusing_as_in_a_trace() -> Context:
    """For adding to a trace with a static builder. Its open sizes count as those that it saw."""
    return changed(_fusing, "in_programs", True)


def _has_large(args: Sequence[Any]) -> bool:
    """In a static program it is not known, and the pass decides."""
    for x in args:
        if not isinstance(x, Tensor):
            continue
        if not isinstance(data := x._data, Placeholder):
            if math.prod(data.shape) >= SMALL:
                return True
        elif _fusing.in_programs and math.prod(hints(data.shape)) >= SMALL:
            return True
    return False


def formula(function: Function) -> Function:
    """Fuse a built-in function or gradient rule of tensors and plain values, if they are large.

    At any size, it counts as one op to `auto_cast`, and rounds half precision once.
    """
    owner, _, own_name = function.__qualname__.rpartition(".")
    name, parameters = f"{owner.lower()}_{own_name}".lstrip("_"), parameters_of(function)
    unfused = in_float32(function)

    @functools.wraps(function)
    def _call(*args: Any, **named: Any) -> Any:
        if named:
            args += tuple([named[each] for each in parameters[len(args) :]])
        if policies and modes.autocast:
            return call_as_op(own_name.lstrip("_"), _call, args)
        if not (_has_large(args) and modes.fuses and all(isinstance(x, _PLAIN) for x in args)):
            return unfused(*args)
        builder = builder_for(*[x for x in args if isinstance(x, Tensor)])
        is_left_to_pass = builder and builder.is_static and not _fusing.in_programs
        return unfused(*args) if is_left_to_pass else _run_pure(unfused, name, args)

    return cast(Function, _call)
