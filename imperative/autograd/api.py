"""Asking for gradients: eagerly, or of a program."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

from imperative.autograd.engine import BackwardPass, Seed, accumulate
from imperative.core.grad_node import Node, link
from imperative.core.op import Call, Op, Spec
from imperative.core.tensor import Tensor
from imperative.ir.lookup import Named, find, program_of
from imperative.ir.program import BACKWARD, Program, Value
from imperative.ir.static_builder import Variable, appending

Tensors = Tensor | Iterable[Tensor]
Weights = Tensor | Sequence[Tensor | None] | None


def listed(value: Any, name: str) -> list[Tensor]:
    is_many = isinstance(value, Iterable) and not hasattr(value, "shape")
    items = list(value) if is_many else [value]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"{name} must be a Tensor or a list of them, got {type(item).__name__}")
    return items


def seeds_of(outputs: Tensors, weights: Weights) -> list[Seed]:
    tensors = listed(outputs, "outputs")
    if weights is None:
        return [(output, None) for output in tensors]
    given: list[Any] = list(weights) if isinstance(weights, list | tuple) else [weights]
    if len(given) != len(tensors):
        raise ValueError(f"{len(tensors)} outputs need as many gradients, got {len(given)}")
    return list(zip(tensors, given, strict=True))


def backward(tensors: Tensors, grad_tensors: Weights = None, retain_graph: bool = False) -> None:
    """Add the gradient of the sum of several tensors to the `grad` of each leaf, in one pass.

    `grad_tensors` has a weight of the same shape for each tensor, or None for all ones. With
    `retain_graph`, the graph can be used for another backward pass.

    >>> x = to_tensor([1.0, 2.0], stop_gradient=False)
    >>> backward([x * x, 10 * x])
    >>> x.grad.tolist()
    [12.0, 14.0]
    """
    accumulate(seeds_of(tensors, grad_tensors), retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Weights = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
) -> list[Any]:
    """The gradient of the outputs' sum, weighted by `grad_outputs`, for each input.

    It returns a list, computes only the paths to `inputs`, and changes no tensor's `grad`.

    Args:
        grad_outputs: A weight of the same shape for each output, or None for all ones.
        retain_graph: Keep the graph for another backward pass. The default is `create_graph`.
        create_graph: Make the results differentiable, as for a second derivative or a loss that
            contains a gradient.
        only_inputs: Must be True.
        allow_unused: Give None for an input that the outputs do not depend on, in place of an
            error.
        no_grad_vars: Tensors that count as constants.

    >>> x = to_tensor([1.0, 2.0], stop_gradient=False)
    >>> (slope,) = grad(x**3, x, create_graph=True)
    >>> slope.tolist()
    [3.0, 12.0]
    >>> grad(slope, x)[0].tolist()
    [6.0, 12.0]
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported; call backward() instead")
    outputs, inputs = listed(outputs, "outputs"), listed(inputs, "inputs")
    constants = [] if no_grad_vars is None else listed(no_grad_vars, "no_grad_vars")
    if any(isinstance(out, Variable) for out in outputs):
        return gradients(outputs, inputs, grad_outputs, constants)
    nodes = [x._source() for x in inputs]
    backward_pass = BackwardPass(
        seeds_of(outputs, grad_outputs),
        targets={node for node in nodes if node is not None},
        blocked={node for x in constants if (node := x._source())},
    )
    for position, node in enumerate(nodes):
        if node not in backward_pass.reached and not allow_unused:
            why = "has stop_gradient=True" if node is None else "does not affect the outputs"
            raise ValueError(f"grad: input {position} {why}; allow_unused=True gives None for it")
    results = backward_pass.run(
        create_graph if retain_graph is None else retain_graph, create_graph
    )
    return [node and results.get(node) for node in nodes]


class _NoGradient(Op, abstract=True):
    """Stands for an op that was built with no gradient in view, as `append_backward` builds."""

    is_opaque = True

    def infer(*inputs: Spec, results: tuple[Value, ...]) -> tuple[Spec, ...]:
        return tuple(value.spec for value in results)

    def grad(douts: Any, results: tuple[Value, ...]) -> NoReturn:
        raise ValueError(
            f"{results[0].name} cannot be differentiated. It comes from the "
            "backward pass of a hook or PyLayer, or from append_backward: use gradients()"
        )


def _nodes(
    program: Program, targets: Sequence[Value], blocked: Collection[Value]
) -> dict[Any, Node]:
    """The graph that an eager run would have left, for the values that depend on `targets`."""
    nodes: dict[Any, Node] = {value: Node() for value in reversed(targets)}
    for operation in program.ops:
        sources = [nodes.get(value) for value in operation.inputs]
        if not any(sources) or not (operation.is_differentiable or operation.role == BACKWARD):
            continue
        call = operation.call()
        if not operation.is_differentiable or (operation.op.decompose and not operation.op.rules):
            call = Call(_NoGradient, call.inputs, {"results": operation.outputs})
        if node := link(call, sources):
            node.operation = operation
            for i in call.carriers:
                if not ((value := operation.outputs[i]).is_stopped or value in blocked):
                    nodes[value] = node.output(i)
    for value, node in nodes.items():
        own = program.state[value]._node if value in program.state else None
        node.hooks = value.hooks | ((own and own.hooks) or {})
    return nodes


def differentiate(
    program: Program,
    seeds: Iterable[tuple[Value, Tensor | None]],
    targets: Sequence[Value],
    blocked: Collection[Value] = (),
    create_graph: bool = False,
) -> dict[Value, Tensor]:
    """Append the ops on the paths to `targets`. Returns the gradient of each value on them."""
    grads: dict[Value, Tensor] = {}
    earlier = set(program.values.values())

    def name_gradient(node: Node, grad: Tensor) -> None:
        grads[values[node]], value, name = grad, builder.value_of(grad), f"{values[node].name}@GRAD"
        is_new = program.values.setdefault(name, value) is value
        if is_new and value not in earlier and not value.name.endswith("@GRAD"):
            value.name = name

    with appending(program, BACKWARD) as builder:
        nodes, roots = _nodes(program, targets, blocked), []
        values = {node: value for value, node in nodes.items()}
        for value, given in seeds:
            out = builder.variable(value)
            out._node, out._stop_gradient = nodes.get(value), False
            roots.append((out, given))
        BackwardPass(roots, values).stream(name_gradient, True, create_graph)
        trained = program.state.keys() & grads.keys()
        program.gradients.append({builder.value_of(grads[value]) for value in trained})
    return grads


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Named] | None = None,
    no_grad_set: Iterable[Named] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the gradient of `loss`, and return (variable, gradient) for each that has one.

    `parameter_list` may name any variables; by default it is the trainable parameters. Inputs with
    `stop_gradient=False` get gradients too. Each can be fetched as `NAME@GRAD`.
    """
    program = program_of(loss, "loss")
    if program.prefix:
        raise ValueError(
            "a branch or loop body cannot train; return the loss, and minimize it outside"
        )
    blocked = {find(program, item, "exclude") for item in no_grad_set or ()}
    if parameter_list is None:
        listed_values = [value for value, x in program.state.items() if not x.stop_gradient]
    else:
        listed_values = [find(program, item, "differentiate for") for item in parameter_list]
    inputs = [value for value in program.inputs if value.needs_grad]
    targets = [value for value in (*listed_values, *inputs) if value not in blocked]
    end = program.latest(find(program, loss, "differentiate"))
    grads = differentiate(program, [(end, None)], targets, blocked)
    found = [value for value in dict.fromkeys(listed_values) if value in grads]
    return [(program.var(value.name), grads[value]) for value in found]


def gradients(
    targets: Tensors,
    inputs: Tensors,
    target_gradients: Weights = None,
    no_grad_set: Iterable[Named] | None = None,
) -> list[Any]:
    """Append the gradient of the targets' sum for each input, or give None if there is none.

    The results can be differentiated again.
    """
    seeds = seeds_of(targets, target_gradients)
    program = program_of(seeds[0][0], "a target")
    wanted = [find(program, x, "differentiate for") for x in listed(inputs, "inputs")]
    ends = [(program.latest(find(program, out, "differentiate")), given) for out, given in seeds]
    blocked = {find(program, item, "exclude") for item in no_grad_set or ()}
    grads = differentiate(program, ends, wanted, blocked, create_graph=True)
    return [grads.get(value) for value in wanted]
