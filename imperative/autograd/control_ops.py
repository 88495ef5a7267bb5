"""The ops that run blocks: `Cond`, `While`, and the gradient of either.

Each is a function of tensors, which replays its blocks and writes to no input. Its gradient runs
that function again and keeps the graph, so a backward pass goes over just the branch or the
iterations that ran. The generator's state is one of the inputs, so the same numbers are drawn.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from imperative.autograd.engine import BackwardPass, gradient_builder
from imperative.core import dtypes
from imperative.core.dispatch import apply_all
from imperative.core.errors import op_error
from imperative.core.modes import call_with_grad, changed, modes
from imperative.core.op import Op, Spec, Wanted, are_as_promised
from imperative.core.symbolic_sizes import SymbolicSizes, is_same, is_symbolic, is_unknown
from imperative.core.tensor import Tensor, spec_of, wrap
from imperative.ir.block_runner import runner_of
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.program import Block
from imperative.ops.creation import zeros_like


class _Steering(threading.local):
    """For tools that run a model on inputs of their own making."""

    branches: tuple[bool, ...] = ()  # to take whatever the predicate says, by depth of nesting
    most_iterations: int | None = None


steering = _Steering()


def branch(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if not (forced := steering.branches):
        return true_fn() if pred else false_fn()
    with changed(steering, "branches", forced[1:]):
        return true_fn() if forced[0] else false_fn()


def iterations() -> Iterable[int]:
    return itertools.islice(itertools.count(), steering.most_iterations)


def expect_one_element(pred: Spec) -> None:
    if not all(is_unknown(size) or size == 1 for size in pred.shape):
        raise op_error(
            ValueError, f"a condition must have one element, got {pred}; use any() or all()"
        )


def _results(block: Block, inputs: Sequence[Spec]) -> list[Spec]:
    """What a block gives for these inputs, with -1 where their sizes do not tell."""
    if len(inputs) != len(block.program.inputs):
        raise ValueError(f"a block takes {len(block.program.inputs)} inputs, got {len(inputs)}")
    sizes = SymbolicSizes()
    for value, given in zip(block.program.inputs, inputs, strict=True):
        for own, size in zip(value.spec.shape, given.shape, strict=True):
            if is_symbolic(own) and own.function is None:
                sizes.setdefault(own.operands[0], size)
    return [
        Spec(tuple(sizes.of(n) if sizes.knows(n) else -1 for n in shape), dtypes.resolve(dtype))
        for shape, dtype in (value.spec for value in block.outputs)
    ]


def _either(first: Spec, second: Spec) -> Spec:
    if (first.ndim, first.dtype) != (second.ndim, second.dtype):
        raise ValueError(f"a result cannot be both {first} and {second}")
    sizes = zip(first.shape, second.shape, strict=True)
    return Spec(tuple(a if is_same(a, b) else -1 for a, b in sizes), first.dtype)


class ControlOp(Op, abstract=True):
    is_opaque = keeps_inputs = True
    run: ClassVar[Callable[..., Sequence[Tensor]]]

    @classmethod
    def on_tensors(cls, inputs: Sequence[Tensor], attributes: dict[str, Any]) -> tuple[Tensor, ...]:
        """`run`, with results that are new and that later ops can trust to fit the shape rule."""
        results = cls.run(*inputs, **attributes)
        real, promised = list(map(spec_of, results)), cls.infer(*map(spec_of, inputs), **attributes)
        if not are_as_promised(real, promised):
            raise BrokenAssumptionError(f"{cls.name} gave {real}, and not {list(promised)}")
        return tuple(x.clone() for x in results)

    @classmethod
    def compute(cls, *arrays: Any, **attributes: Any) -> Any:
        results = call_with_grad(False, cls.on_tensors, list(map(wrap, arrays)), attributes)
        return tuple(x._data for x in results)


class Cond(ControlOp):
    """The first input chooses a block, which gets the others."""

    saved_as = "cond"

    def infer(*inputs: Spec, if_true: Block, if_false: Block) -> tuple[Spec, ...]:
        expect_one_element(inputs[0])
        pairs = zip(_results(if_true, inputs[1:]), _results(if_false, inputs[1:]), strict=True)
        return tuple(itertools.starmap(_either, pairs))

    def run(pred: Tensor, *inputs: Tensor, if_true: Block, if_false: Block) -> Any:
        return branch(pred, lambda: runner_of(if_true)(inputs), lambda: runner_of(if_false)(inputs))

    def grad(douts: Any, inputs: tuple[Tensor, ...], wanted: Wanted, **attributes: Any) -> Any:
        return _gradients(Cond, attributes, inputs, wanted, douts)


class While(ControlOp):
    """Both blocks get all the inputs, and give new values for the first few, which are the results.

    `test` gives whether to go on before those, since it too may write, as a random draw does.
    """

    saved_as = "while"

    def infer(*inputs: Spec, test: Block, body: Block) -> tuple[Spec, ...]:
        (flag, *tested), after = _results(test, inputs), _results(body, inputs)
        expect_one_element(flag)
        if not 0 < len(tested) == len(after) <= len(inputs):
            raise ValueError(f"a loop cannot carry {len(tested)} and {len(after)} of its inputs")
        results = []
        for spec, first, last in zip(inputs, body.program.inputs, body.outputs, strict=False):
            sizes = zip(spec.shape, _either(first.spec, last.spec).shape, strict=True)
            results.append(Spec(tuple(-1 if is_same(n, -1) else a for a, n in sizes), spec.dtype))
        return tuple(results)

    def run(*inputs: Tensor, test: Block, body: Block) -> Any:
        carried: Sequence[Tensor] = inputs[: len(body.outputs)]
        constant = inputs[len(body.outputs) :]
        check, step = runner_of(test), runner_of(body)
        for _ in iterations():
            goes_on, *carried = check([*carried, *constant])
            if not goes_on:
                break
            carried = step([*carried, *constant])
        return carried

    def grad(douts: Any, inputs: tuple[Tensor, ...], wanted: Wanted, **attributes: Any) -> Any:
        return _gradients(While, attributes, inputs, wanted, douts)


@dataclass(eq=False)
class _Derivative:
    op: type[ControlOp]
    attributes: dict[str, Any]
    wanted: Wanted
    seeded: list[int]  # the outputs that have gradients
    # For the inputs where zeros would not do for no gradient: whether the first run gave them one.
    is_reached: dict[int, bool | None] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.op.kernel

    def __call__(self, *operands: Tensor) -> list[Tensor | None]:
        """From the op's inputs and its outputs' gradients, those of the wanted inputs."""
        inputs, douts = list(operands[: len(self.wanted)]), operands[len(self.wanted) :]
        for i in itertools.compress(itertools.count(), self.wanted):
            is_tracked = modes.grad and not inputs[i].stop_gradient
            inputs[i] = inputs[i].clone() if is_tracked else inputs[i].detach()
            inputs[i].stop_gradient = False
        nodes: list[Any] = [x._source() for x in itertools.compress(inputs, self.wanted)]
        outputs = call_with_grad(True, self.op.on_tensors, inputs, self.attributes)
        seeds = [(outputs[i], dout) for i, dout in zip(self.seeded, douts, strict=True)]
        grads = BackwardPass(seeds, set(nodes)).run(modes.grad, create_graph=modes.grad)
        return [grads.get(node) for node in nodes]


class ControlGrad(ControlOp, savable=False):
    """An input that the branch or the iterations did not use gets zeros, as in Paddle's programs.

    Eager code gives it none. Where an optimizer could tell the two apart, a traced step does so
    too, and then holds only for runs that use the same such inputs.
    """

    def infer(*inputs: Spec, of: _Derivative) -> tuple[Spec, ...]:
        return tuple(itertools.compress(inputs, of.wanted))

    def run(*inputs: Tensor, of: _Derivative) -> Any:
        grads = of(*inputs)
        for i, was_reached in of.is_reached.items():
            if was_reached is None:
                of.is_reached[i] = grads[i] is not None
            elif was_reached != (grads[i] is not None):
                raise BrokenAssumptionError(
                    "a parameter with no gradient yet is used by one branch"
                )
        pairs = zip(grads, itertools.compress(inputs, of.wanted), strict=True)
        return [zeros_like(x) if grad is None else grad for grad, x in pairs]

    def grad(douts: Any, inputs: tuple[Tensor, ...], wanted: Wanted, **attributes: Any) -> Any:
        return _gradients(ControlGrad, attributes, inputs, wanted, douts)


def _has_leaf_without_gradient(builder: Any, x: Tensor) -> bool:
    """Whether `x` comes from a parameter that an optimizer would skip, unless it got zeros."""
    program = builder.program
    _, needed = program.slice_for([builder.value_of(x)])
    tensors = [program.state[value] for value in needed if value in program.state]
    nodes = [node for each in tensors if (node := each._source()) and node.keeps_grad]
    for node in nodes:
        gradient_builder("reads a gradient", node)  # which guards the answer
    return any(node.grad is None and not node.is_cleared for node in nodes)


def _gradients(
    op: type[ControlOp],
    attributes: dict[str, Any],
    inputs: Sequence[Tensor],
    wanted: Wanted,
    douts: Any,
) -> list[Tensor | None]:
    listed = [douts] if isinstance(douts, Tensor) else douts
    given = {i: dout for i, dout in enumerate(listed) if dout is not None}
    of, operands = _Derivative(op, attributes, wanted, list(given)), (*inputs, *given.values())
    if (builder := modes.builder) is None:
        grads = iter(of(*operands))
    else:
        for i, x in enumerate(() if builder.is_static else itertools.compress(inputs, wanted)):
            if _has_leaf_without_gradient(builder, x):
                of.is_reached[i] = None
        results = enumerate(apply_all(ControlGrad, operands, {"of": of}))
        grads = (None if of.is_reached.get(i) is False else grad for i, grad in results)
    return [next(grads) if is_wanted else None for is_wanted in wanted]
