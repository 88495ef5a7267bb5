"""The gradient rules that a `CustomOp` gets from its gradient kernels and its decomposition."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from imperative.autograd.api import differentiate
from imperative.autograd.engine import no_higher_derivatives
from imperative.core import devices
from imperative.core.dispatch import apply_all, builder_for, decomposed
from imperative.core.dtypes import get_default_dtype
from imperative.core.kernel_checks import listener
from imperative.core.modes import building, enable_grad, modes
from imperative.core.op import CALL, Call, Op, Spec, parameters_of
from imperative.core.symbolic_sizes import dims_in
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.program import Program
from imperative.ir.run import Replay
from imperative.ir.static_builder import StaticBuilder
from imperative.ops.creation import zeros

Named = dict[str, Any]
Pairs = tuple[tuple[str, Any], ...]  # a dict that can be an attribute


def filled_by(
    op: Any,
    run: Callable[..., None],
    arrays: Sequence[Any],
    results: Sequence[Spec],
    has_cuda: bool,
) -> tuple[Any, ...]:
    """The arrays that `run(inputs, outs, launch)` fills. On the CPU, `launch` is None."""
    home = devices.current()
    device = home if has_cuda else devices.CPU
    tools = devices.for_users_kernels(device)
    placed = [None if x is None else devices.moved(x, device) for x in arrays]
    inputs, outs = tools.arrays_for(placed, results)
    outer = listener.running_op
    try:
        listener.running_op = op
        run(inputs, outs, None if device == devices.CPU else tools.launch)
    finally:
        listener.running_op = outer
    return tuple(devices.moved(out, home) for out in outs)


def complete_rules(op: Any) -> None:
    """Give a subclass of `CustomOp` its rules, from what was written for it or for its bases."""
    found = {name: getattr(op, name) for name in op.rules}
    rules = {name: own for name, rule in found.items() if (own := getattr(rule, "written", rule))}
    if not rules.keys().isdisjoint(vars(op)):
        if vars(op).get("cpu_grad_kernel"):
            raise TypeError(f"{op.__name__} has both a gradient kernel and {min(rules)}; keep one")
        op.cpu_grad_kernel = None
    if vars(op).get("cuda_grad_kernel") and not op.cpu_grad_kernel:
        raise TypeError(f"{op.__name__} has a cuda_grad_kernel, so it needs a cpu_grad_kernel")
    for name, rule in rules.items():
        if op.decompose and op.intermediates and {*op.intermediates} & {*parameters_of(rule)}:
            rules[name] = _recomputing(op, rule)
    if op.cpu_grad_kernel:
        rules = {"grad": _kernel_rule(op)}
    elif "grad" not in rules and (rules or not op.decompose):
        for name in filter(None, (*op.inputs, op.starred)):
            rules.setdefault(f"grad_{name}", _missing_rule(op, name))
    op.rules = list(rules)
    for name, rule in rules.items():
        setattr(op, name, staticmethod(rule))


def _rule(function: Callable[[Call, Named], Any], names: Sequence[str], written: Any = None) -> Any:
    """A rule that asks for these names. It may stand for one that the user has `written`."""

    def rule(*first: Any, **named: Any) -> Any:
        return function(named[CALL], named | dict(zip(names, first, strict=False)))

    vars(rule).update(parameters=(*dict.fromkeys(names), CALL), written=written)
    rule.__qualname__ = (written or function).__qualname__
    return rule


def _missing_rule(op: type[Op], name: str) -> Any:
    def rule(*_: Any) -> NoReturn:
        raise NotImplementedError(
            f"{op.__name__} has no grad_{name}; define it, or detach() that input"
        )

    return _rule(rule, ["douts"])


def _decomposed(op: type[Op], named: Named, attributes: Named) -> Named:
    starred = named[op.starred] if op.starred else ()
    inputs = *(named.get(name) for name in op.inputs), *starred
    return dict(zip(op.outputs, decomposed(op, inputs, attributes), strict=True))


def _recomputing(op: type[Op], written: Callable[..., Any]) -> Any:
    """Where a graph is wanted, a rule's intermediates come from the decomposition."""
    names, takes_rest = parameters_of(written), inspect.getfullargspec(written).varkw

    def rule(call: Call, named: Named) -> Any:
        if modes.grad:
            results = _decomposed(op, named, call.attributes)
            named |= {name: results[name] for name in op.intermediates}
        return written(**(call.attributes if takes_rest else {}) | {n: named[n] for n in names})

    return _rule(rule, [*names, *op.inputs, *filter(None, [op.starred])], written)


def _vjp(op: type[Op], specs: Pairs, attributes: Pairs, wanted: tuple[str, ...], *_: Any) -> Replay:
    """The decomposition's gradients for some inputs, as a function of all, and of each `dOUTPUT`.

    They are derived in a program of their own, which can be replayed eagerly or into another.
    """
    builder, own = StaticBuilder(program := Program()), {}
    for name, spec in specs:
        value = builder.declare(name, spec, None, is_input=True)
        own[name], value.needs_grad = builder.variable(value), name in wanted
        for size in dims_in((spec.shape, attributes)):  # those of the program around it
            program.definers |= dict.fromkeys(size.symbols, value)
    with building(builder), enable_grad():
        results = _decomposed(op, own, dict(attributes))
        seeds = [(builder.value_of(x), own[f"d{n}"]) for n, x in results.items() if f"d{n}" in own]
        targets = [builder.value_of(own[name]) for name in wanted]
        found = differentiate(program, seeds, targets, create_graph=True)
        grads = [builder.value_of(found[x] if x in found else zeros(*x.spec)) for x in targets]
    program.ops = program.slice_for(grads)[0]
    return Replay(program, grads)


_remembered_vjp = functools.lru_cache(maxsize=256)(_vjp)


def _gradient_op(op: Any, asked: dict[str, list[str]]) -> type[Op]:
    """It runs the gradient kernels. `reads` names its inputs, and `fills` describes its outputs."""
    absent = dict.fromkeys(prefix + name for name in op.inputs for prefix in ("", "d"))

    def infer(*values: Spec, reads: tuple[str, ...], fills: Pairs, attributes: Pairs) -> Any:
        return tuple(spec for _, spec in fills)

    def compute(*arrays: Any, reads: tuple[str, ...], fills: Pairs, attributes: Pairs) -> Any:
        def arguments(member: str, values: Sequence[Any]) -> Named:
            given = zip([*reads, *(f"d{name}" for name, _ in fills)], values, strict=True)
            known = absent | dict(attributes) | dict(given)
            return {name: known[name] for name in asked[member] if name in known}

        def run(inputs: list[Any], outs: list[Any], launch: Any) -> None:
            if launch is None:
                op.cpu_grad_kernel(**arguments("cpu_grad_kernel", inputs + outs))
                return
            specs = arguments("cuda_grad_launch", [Spec(x.shape, x.dtype) for x in inputs + outs])
            sizes = op.cuda_grad_launch and op.cuda_grad_launch(**specs)
            launch(op.cuda_grad_kernel, sizes, outs, **arguments("cuda_grad_kernel", inputs + outs))

        return filled_by(
            op, run, arrays, [spec for _, spec in fills], op.cuda_grad_kernel is not None
        )

    def decompose(*values: Tensor, reads: tuple[str, ...], fills: Pairs, attributes: Pairs) -> Any:
        specs = tuple(zip(reads, [Spec(shape_of(x), dtype_of(x)) for x in values], strict=True))
        derive = _vjp if builder_for(*values) else _remembered_vjp
        settings = get_default_dtype(), modes.widened  # which the decomposition may depend on
        return derive(op, specs, attributes, tuple(dict(fills)), *settings)(values)

    def grad(douts: Any) -> NoReturn:
        raise no_higher_derivatives(op, "comes from a kernel")

    members = infer, compute, decompose if op.decompose else grad
    return type(f"{op.__name__}Grad", (Op,), {x.__name__: x for x in members}, abstract=True)


def _asked_by(op: Any, member: str) -> list[str]:
    """The parameters of a gradient kernel or its launch, checked."""
    function, values = getattr(op, member), (*op.inputs, *op.outputs)
    attributes = inspect.getfullargspec(inspect.unwrap(op.infer)).kwonlyargs
    offered = [*values, *(f"d{name}" for name in values), *attributes]
    names = list(inspect.signature(function).parameters) if function else []
    for name in names:
        if name not in offered:
            raise TypeError(
                f"{op.__name__}.{member} asks for {name}; it may ask for {', '.join(offered)}"
            )
        if offered.count(name) > 1:
            raise TypeError(f"{name} could mean two things to {op.__name__}.{member}; rename one")
    return names


def _kernel_rule(op: Any) -> Any:
    members = "cpu_grad_kernel", "cuda_grad_kernel", "cuda_grad_launch"
    asked = {member: _asked_by(op, member) for member in members}
    filled, on_gpu = ([n for n in op.inputs if f"d{n}" in asked[each]] for each in members[:2])
    douts = [f"d{name}" for name in op.outputs if f"d{name}" in asked["cpu_grad_kernel"]]
    if op.starred or not (filled and douts):
        raise TypeError(
            f"{op.__name__}.cpu_grad_kernel must take d{op.outputs[0]}, and dNAME for an input NAME"
            + f"; it cannot name *{op.starred}" * bool(op.starred)
        )
    if op.cuda_grad_kernel and on_gpu != filled:
        raise TypeError(
            f"{op.__name__} fills the gradients of {filled} on the CPU, and of {on_gpu} on a GPU"
        )
    names = {name for each in asked.values() for name in each}
    names.update(op.inputs if op.decompose else ())
    candidates = *(f"d{name}" for name in op.outputs), *op.inputs, *op.outputs
    reads, gradient_op = [name for name in candidates if name in names], _gradient_op(op, asked)

    def rule(call: Call, named: Named) -> list[Tensor | None]:
        specs = dict(zip(op.inputs, call.inputs, strict=False))
        for name, is_wanted in zip(specs, named["wanted"], strict=True):
            if is_wanted and name not in filled:
                raise NotImplementedError(
                    f"{op.__name__}.cpu_grad_kernel takes no d{name}; add it, or detach() {name}"
                )
        tensors = {name: named[name] for name in reads if named[name] is not None}
        fills = {name: spec for name in filled if (spec := specs[name])}
        settings = {"reads": tuple(tensors), "fills": tuple(fills.items())}
        settings["attributes"] = tuple(call.attributes.items())
        results = apply_all(gradient_op, tuple(tensors.values()), settings)
        return list(map(dict(zip(fills, results, strict=True)).get, specs))

    return _rule(rule, [*reads, "wanted"])
