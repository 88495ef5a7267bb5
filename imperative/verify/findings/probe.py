"""A run of the user's code that notes which layers ran, and how large each gradient was."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from imperative.autograd.engine import CALLS_GRAD, TAKES_GRADIENT, BackwardPass, Onlooker
from imperative.core.dispatch import apply
from imperative.core.errors import Location
from imperative.core.grad_node import Node, RemovableHandle
from imperative.core.modes import Context, call_with_grad, eagerly, modes
from imperative.core.tensor import Tensor, is_statistic, resolved
from imperative.core.trees import leaves
from imperative.ir.program import Operation, Value
from imperative.nn.layer.layers import Layer
from imperative.ops.clipping import SumOfSquares
from imperative.ops.recurrent import Recurrent
from imperative.verify.eager import SnapshotObserver, as_leaves, is_image, same_draws, weights_for
from imperative.verify.snapshots import Snapshotter


class LayerRun(NamedTuple):
    """The first call of a layer."""

    layer: Layer
    caller: Layer | None
    location: Location | None
    was_training: bool


class Read(NamedTuple):
    """Python has read a tensor's values, after `position` ops."""

    position: int
    location: Location | None


def is_trainable(x: Tensor) -> bool:
    return not (x.stop_gradient or is_statistic(x) or 0 in x._data.shape)


def _norm(x: Tensor) -> float:
    """On the CPU NumPy finds it, so that no kernel has to be compiled."""
    data = resolved(x)._data
    if not isinstance(data, np.ndarray):
        return math.sqrt(apply(SumOfSquares, x.detach().abs()).item())
    flat = data.ravel(order="K")
    with np.errstate(all="ignore"):
        if flat.dtype == np.float32 and 1e-30 < (total := float(flat @ flat)) < math.inf:
            return math.sqrt(total)
        return float(np.linalg.norm(flat.astype(complex if flat.dtype.kind == "c" else float)))


class Probe(SnapshotObserver):
    """It observes one call: either its own `run`, or one that a check makes anyway.

    The parameters of `layers` are watched even if they take no part. Without `with_gradients`, its
    run is under `no_grad` and ends where a backward pass would begin.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        snapshot: Snapshotter | None = None,
        is_eager: bool = True,
        with_gradients: bool = True,
    ) -> None:
        super().__init__(snapshot, is_eager)
        self.runs: dict[int, LayerRun] = {}  # by the layer's id
        self.callers: dict[Operation, list[Layer]] = {}  # outermost first
        self.reads: dict[Value, Read] = {}
        self.stops: set[Operation] = set()  # that stand for `stop_gradient = True`
        self.optimizers: list[Any] = []
        self.norms: dict[Value | Tensor, float] = {}  # of each gradient that was computed
        self.norms_by_step: dict[Operation, Any] = {}  # of a recurrent op's input, along time
        self.grad_call: Location | None = None  # the last line that called `grad`
        self.is_higher_order = False  # a gradient was taken with `create_graph`
        self.error: Exception | None = None
        self._with_gradients, self._start = with_gradients, Node().time
        self._watched: set[Tensor] = set()
        self._cleanup = contextlib.ExitStack()
        for layer in layers:
            self._watch_leaves(layer.parameters())

    def run(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Self:
        """Call the function, take a backward pass unless that did, and undo it all.

        If the code raises, `error` has the exception, and the rest describes the run up to there.
        """
        self.follows_grad = False
        with same_draws():
            try:
                call_with_grad(self._with_gradients, self._run, function, inputs)
            except Exception as error:
                self.error = error.with_traceback(None)  # whose frames hold the activations
            finally:
                self.undo()
        return self

    def _run(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        copies = [x.clone() for x in as_leaves(inputs)]
        with self.recording():
            stand_ins = [self.input(x, f"input_{i}") for i, x in enumerate(copies)]
            outputs = [x for x in leaves(function(*stand_ins)) if isinstance(x, Tensor)]
            self.results = [self.value_of(x) for x in outputs]
        if self._with_gradients and not self.calls_backward:
            backward = BackwardPass(zip(outputs, weights_for(outputs), strict=True))
            backward.stream(lambda node, grad: None, retain_graph=self.has_earlier_graph())

    def undo(self) -> None:
        self._cleanup.close()
        super().undo()
        state = self.program.state.items()
        self.norms |= {value: self.norms[x] for value, x in state if x in self.norms}

    def has_earlier_graph(self) -> bool:
        return not all(x.is_leaf for x in self.program.state.values())

    def is_new(self, x: Tensor) -> bool:
        """Whether a trainable tensor was made during this run."""
        return x._node is not None and x._node.time > self._start

    # Gradients

    def _hook(self, node: Node | None, hook: Onlooker) -> None:
        if node is not None and self._with_gradients:
            node.hooks = node.hooks or {}
            self._cleanup.callback(RemovableHandle(node.hooks, hook).remove)

    def _watch(self, node: Node | None, key: Value | Tensor) -> None:
        self._hook(node, Onlooker(self._measure, key))

    def _watch_leaves(self, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            if x._node is not None and x not in self._watched:
                self._watched.add(x)
                self._note(x._node)
                self._watch(x._node, x)

    def _measure(self, key: Value | Tensor, grad: Tensor) -> None:
        self.is_higher_order |= modes.grad
        self.norms[key] = math.hypot(self.norms.get(key, 0), _norm(grad))

    def _measure_steps(self, operation: Operation, grad: Tensor) -> None:
        others = int(operation.attributes["time_major"]), 2
        with np.errstate(all="ignore"):
            squares = np.square(grad.numpy().astype(float))
        self.norms_by_step[operation] = np.sqrt(squares.sum(others))

    # What the tracer reports

    def input(self, tensor: Tensor, name: str, dynamic_axes: Sequence[int] = ()) -> Tensor:
        stand_in = super().input(tensor, name, dynamic_axes)
        self._watch(node := stand_in._source(), self.program.inputs[-1])
        if node is not None and not is_image(tensor):
            self.own_targets.append(node)
        return stand_in

    def inside(self, layer: Layer) -> Context:
        if id(layer) not in self.runs:
            caller = self.layers[-1][0] if self.layers else None
            self.runs[id(layer)] = LayerRun(layer, caller, self.location(), layer.training)
            self._watch_leaves(layer.parameters(include_sublayers=caller is None))
        return super().inside(layer)

    def capture(self, tensor: Tensor) -> Value:
        self._watch_leaves([tensor])
        return super().capture(tensor)

    def emit(self, *call: Any, **options: Any) -> Operation:
        operation = super().emit(*call, **options)
        self.callers[operation] = [layer for layer, _ in self.layers]
        return operation

    def after(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        super().after(operation, outputs)
        for value, out in zip(operation.outputs, outputs, strict=True):
            self._watch(out._source(), value)
        if operation.op is Recurrent and (port := outputs[0]._source()) and port.parents[0]:
            sequence = port.parents[0].parents[0]  # the node of the op's first input
            self._hook(sequence, Onlooker(self._measure_steps, operation))

    def on_stop_gradient(self, tensor: Tensor, stop: bool) -> None:
        count = len(self.program.ops)
        super().on_stop_gradient(tensor, stop)
        self.stops.update(self.program.ops[count:])

    def graph_break(self, what: str, seen: Any = None, where: Location | None = None) -> None:
        super().graph_break(what, seen, where)
        if isinstance(seen, np.ndarray) and self._with_gradients:
            read = Read(len(self.program.ops), self.graph_breaks[-1].location)
            own = self.layers[-1][0].parameters(include_sublayers=False) if self.layers else []
            # A graph break has only the values, so the tensor is found by those.
            for x in reversed([*own, *(x for x, _ in self.living())]):
                if x._data.shape == seen.shape and np.array_equal(eagerly(x.numpy), seen):
                    self.reads[self.binding_of(x).value] = read  # `value_of` could add ops
                    break

    def follows_gradients(self, what: str, node: Node | None = None) -> bool:
        if what in (TAKES_GRADIENT, CALLS_GRAD) and not self._with_gradients:
            raise RuntimeError("the forward pass is over")
        if what == CALLS_GRAD:
            self.grad_call = self.location()
        return super().follows_gradients(what, node)

    def learning_rate(self, optimizer: Any, rate: Callable[[], Tensor]) -> Tensor:
        self.optimizers.append(optimizer)
        return super().learning_rate(optimizer, rate)
