"""PyLayer: a function whose forward and backward passes are both the user's Python.

In a program each pass is one opaque op. The first hands its context to the second in a *token*,
an array that holds one Python object.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.engine import conforming
from imperative.autograd.packing import Packed
from imperative.core.autocast import Policy, call_under
from imperative.core.dispatch import apply_all, attach, builder_for, describe
from imperative.core.dtypes import is_inexact
from imperative.core.grad_node import link
from imperative.core.modes import call_opaque, call_with_grad, eagerly, modes
from imperative.core.op import TOKEN, Op, Spec, Wanted, are_as_promised
from imperative.core.symbolic_sizes import Unknown, hints, is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of, wrap
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.static_builder import Variable
from imperative.ops.creation import ones, zeros


class PyLayerContext:
    """The `ctx` in which a `PyLayer`'s `forward` leaves values for its `backward`.

    Keep tensors with `save_for_backward`, and anything else as an attribute.
    """

    def __init__(self) -> None:
        self._saved: list[tuple[Any, int]] = []
        self._constant: list[Tensor] = []
        self._materializes = True
        self._in_graph: dict[int, Tensor] = {}
        self._gave_none: list[bool] = []  # for each input, in the last `backward`

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`. A second call replaces those of the first."""
        kept = [
            Packed(x, modes.packing) if modes.packing and isinstance(x, Tensor) else x
            for x in tensors
        ]
        self._saved = [(x, x._storage.version if isinstance(x, Tensor) else 0) for x in kept]

    def saved_tensor(self) -> tuple[Any, ...]:
        """The tuple of tensors that `save_for_backward` was given.

        It raises `RuntimeError` if one of them has since been changed in place.
        """
        for x, version in self._saved:
            if isinstance(x, Tensor) and x._storage.version != version:
                raise RuntimeError(
                    f"a PyLayer saved a tensor of shape {x.shape} that has since been changed in "
                    "place; change a clone() instead"
                )
        return tuple(self._recalled(x) for x, _ in self._saved)

    def _recalled(self, saved: Any) -> Any:
        original, x = (
            (saved.original(), saved.unpacked()) if isinstance(saved, Packed) else (saved, saved)
        )
        return self._in_graph.get(id(original), x)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Declare that no gradient flows through these results of `forward`."""
        self._constant = list(outputs)

    def set_materialize_grads(self, value: bool) -> None:
        """If False, `backward` gets None in place of zeros for an output that was not used."""
        self._materializes = value


class _Slot:
    """Where a tensor goes among the arguments or results."""


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def _blanked(tree: Any) -> Any:
    return map_leaves(lambda leaf: _Slot() if isinstance(leaf, Tensor) else leaf, tree)


class _Arguments:
    """The arguments that are not tensors, and the call's `auto_cast`. They are not compared or
    printed."""

    autocast: Policy | None = None

    def __init__(self, tree: Any) -> None:
        self.tree, self.autocast = tree, modes.autocast

    def __repr__(self) -> str:
        return "..."


class _Forward(NamedTuple):
    """One call of a user's `forward`."""

    layer: type[PyLayer]
    context: PyLayerContext
    inputs: list[Spec]
    results: list[Tensor]
    tree: Any
    autocast: Policy | None  # which `backward` runs under too
    copies: Sequence[Tensor] = ()  # what it got in place of the inputs, if a program ran it

    @classmethod
    def run(cls, layer: type[PyLayer], tree: Any, inputs: Sequence[Tensor]) -> _Forward:
        context, (args, kwargs) = PyLayerContext(), replace_leaves(tree, _Slot, inputs)
        returned = call_opaque(layer.forward, context, *args, **kwargs)
        if not (results := _tensors_in(returned)):
            raise TypeError(f"{layer.__name__}.forward must return tensors, got {returned!r:.80}")
        if any(isinstance(out, Variable) for out in results):
            raise ValueError(f"{layer.__name__}.forward uses a variable that is not its argument")
        specs = list(map(spec_of, inputs))
        return cls(layer, context, specs, results, _blanked(returned), modes.autocast)

    def token(self) -> Any:
        token = np.empty((), object)
        token[()] = self
        return token

    def backward(self, douts: Sequence[Tensor | None]) -> list[Tensor | None]:
        name = self.layer.__name__
        if self.context._materializes:
            douts = [
                zeros(*spec_of(out)) if d is None else d
                for d, out in zip(douts, self.results, strict=True)
            ]
        # Gradients are shared between nodes, and `backward` may write to its own.
        own = [d if d is None else d.clone() for d in douts]
        returned = call_under(self.autocast, self.layer.backward, self.context, *own)
        grads = list(leaves(returned))
        if len(grads) != len(self.inputs):
            raise ValueError(
                f"{name}.backward must return a gradient or None for each of the "
                f"{len(self.inputs)} tensors that forward was given, got {len(grads)}"
            )
        self.context._gave_none = [grad is None for grad in grads]
        return [
            None if grad is None else conforming(grad, spec, f"gradient {i} of {name}").clone()
            for i, (grad, spec) in enumerate(zip(grads, self.inputs, strict=True))
        ]


class PyForward(Op):
    """`results` are the Specs that `forward` gave when the op was made; -1 may be any size."""

    is_opaque = True
    outputs = ("token",)  # then one for each result

    def infer(*inputs: Spec, results: tuple[Spec, ...], **_: Any) -> tuple[Spec, ...]:
        return TOKEN, *results

    def compute(
        *arrays: Any, layer: type[PyLayer], arguments: _Arguments, results: tuple[Spec, ...]
    ) -> Any:
        inputs = [eagerly(Tensor.clone, wrap(array)) for array in arrays]
        for x in inputs:
            x.stop_gradient = not is_inexact(dtype_of(x))
        forward = call_under(arguments.autocast, _Forward.run, layer, arguments.tree, inputs)
        forward = forward._replace(copies=inputs)
        if not are_as_promised(real := list(map(spec_of, forward.results)), results):
            raise BrokenAssumptionError(
                f"{layer.__name__} returned {real}, and the program expects {list(results)}"
            )
        return forward.token(), *[eagerly(Tensor.clone, out)._data for out in forward.results]

    def grad(
        douts: list[Tensor | None],
        token: Tensor,
        inputs_spec: tuple[Spec, ...],
        wanted: Wanted,
        layer: type[PyLayer],
    ) -> Sequence[Tensor | None]:
        if (builder := modes.builder) is not None and not (modes.grad and builder.is_eager):
            attributes = {"layer": layer, "specs": inputs_spec}
            grads = call_with_grad(False, apply_all, PyBackward, (token, *douts[1:]), attributes)
            absent = [] if builder.is_static else token._data.item().context._gave_none
            if modes.grad or any(map(operator.and_, absent, wanted)):  # where the op gives zeros
                builder.graph_break(f"needs None, or a graph, from {layer.__name__}.backward")
            return grads  # type: ignore[no-any-return]
        forward: _Forward = token._data.item()
        if token._node is not None:  # for higher derivatives, what was saved is in the graph
            node: Any = token._node.parents[0]
            for x, parent in zip(forward.copies, node.parents, strict=False):
                x._node, x._stop_gradient = parent, parent is None
            for i in node.call.carriers:
                result = forward.results[i - 1]
                out = forward.context._in_graph[id(result)] = result.detach()
                out._node, out._stop_gradient = node.output(i), False
        try:
            return forward.backward(douts[1:])
        finally:
            forward.context._in_graph = {}


class PyBackward(Op):
    is_opaque = True

    def infer(
        token: Spec, *douts: Spec | None, specs: tuple[Spec, ...], **_: Any
    ) -> tuple[Spec, ...]:
        return specs

    def compute(token: Any, *douts: Any, layer: type[PyLayer], specs: tuple[Spec, ...]) -> Any:
        def run() -> tuple[Any, ...]:
            grads = token[()].backward([None if dout is None else wrap(dout) for dout in douts])
            return tuple(
                (zeros(*spec) if g is None else g)._data
                for g, spec in zip(grads, specs, strict=True)
            )

        return call_opaque(run)


def _attached(
    forward: _Forward, inputs: Sequence[Tensor], attributes: dict[str, Any]
) -> tuple[Tensor, ...]:
    """The token and the results, in the gradient graph."""
    given, sources = {x._storage for x in inputs}, [x._source() for x in inputs]
    own = [x.detach().clone() if x._storage in given else x.detach() for x in forward.results]
    outputs, call = (wrap(forward.token()), *own), describe(PyForward, inputs, attributes)
    if modes.grad and (node := link(call, sources, [*inputs, *outputs])):
        attach(node, tuple(inputs), outputs)
    return outputs


def _symbolic_results(
    forward: _Forward, inputs: Sequence[Tensor], other: _Forward | None
) -> tuple[Spec, ...]:
    """A size that equals an input's symbolic one is taken to be that one. Each run checks this.

    `other` is a second call with other sizes, which shows what else varies.
    """

    def size_at(result: int, axis: int) -> Any:
        size = forward.results[result]._data.shape[axis]
        if other is not None and other.results[result]._data.shape[axis] == size:
            return size
        for x, spec in zip(inputs, forward.inputs, strict=True):
            for i in sorted(range(x.ndim), key=lambda i: i != axis):
                if spec.shape[i] == size and (i == axis or is_symbolic(shape_of(x)[i])):
                    return shape_of(x)[i]
        return size if other is None else -1

    return tuple(
        Spec(tuple(size_at(i, axis) for axis in range(out.ndim)), dtype_of(out))
        for i, out in enumerate(forward.results)
    )


def _fixed(argument: Any) -> Any:
    """A size among the arguments must keep the value that it has now."""
    size = argument.dim if type(argument) is Unknown else argument
    return int(size) if is_symbolic(size) else argument


def _trial(layer: type[PyLayer], tree: Any, inputs: Sequence[Tensor], size: int) -> _Forward:
    """A static program has no values, so `forward` is tried on ones to see what it returns."""
    shapes = [[size if is_symbolic(n) else n for n in shape_of(x)] for x in inputs]
    samples = [eagerly(ones, shape, dtype_of(x)) for shape, x in zip(shapes, inputs, strict=True)]
    return _Forward.run(layer, tree, samples)


class PyLayer:
    """A function with a gradient rule of your own, both written in Python on tensors.

    Subclass it with the static methods `forward` and `backward`, and call `apply`. A trace can run
    it, but a program that holds one cannot be saved. `CustomOp` makes an op with kernels of its
    own.

    >>> class StraightThrough(paddle.autograd.PyLayer):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x.round()
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return grad
    >>> x = to_tensor([0.2, 1.7], stop_gradient=False)
    >>> y = StraightThrough.apply(x)
    >>> y.tolist(), paddle.grad(y.sum(), x)[0].tolist()
    ([0.0, 2.0], [1.0, 1.0])
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        """Compute one or more tensors. No gradient graph is recorded here."""
        raise NotImplementedError("a PyLayer must define forward(ctx, ...)")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        """Given a gradient for each result of `forward`, return one for each tensor argument.

        A gradient has the shape of its argument, or is None.
        """
        raise NotImplementedError("a PyLayer must define backward(ctx, ...) to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`, with `backward` as its gradient rule."""
        inputs, tree = _tensors_in((args, kwargs)), _blanked((args, kwargs))
        builder, other = builder_for(*inputs), None
        if builder is not None:
            tree = map_leaves(_fixed, tree)
            if builder.closes_over_trace(cls.forward) or builder.closes_over_trace(cls.backward):
                builder.graph_break(
                    f"calls {cls.__name__}, which uses a tensor that is not an argument"
                )
        if builder is not None and builder.is_static:
            forward, other = _trial(cls, tree, inputs, 11), _trial(cls, tree, inputs, 13)
        else:
            versions = [x._storage.version for x in inputs]
            forward = _Forward.run(cls, tree, inputs)
            if builder is not None and versions != [x._storage.version for x in inputs]:
                builder.graph_break(f"calls {cls.__name__}, which changes an argument in place")
        results = _symbolic_results(forward, inputs, other)
        attributes = {"layer": cls, "arguments": _Arguments(tree), "results": results}
        if builder is None:
            _, *outputs = _attached(forward, inputs, hints(attributes))
        else:
            _, *outputs = builder.call(
                PyForward, inputs, attributes, lambda plain: _attached(forward, inputs, plain)
            )
        for i, result in enumerate(forward.results):
            if any(result is constant for constant in forward.context._constant):
                outputs[i] = outputs[i].detach()
        return replace_leaves(forward.tree, _Slot, outputs)
