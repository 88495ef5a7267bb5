"""`Search`: probes the code in each mode, and looks for each kind of mistake."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.core.modes import modes
from imperative.core.tensor import Tensor
from imperative.ir.program import Program
from imperative.jit.observer import Observer
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import Parameter
from imperative.ops.batch_norm import BatchNorm
from imperative.ops.optimizers import Update
from imperative.verify.eager import SnapshotObserver
from imperative.verify.findings.evaluation import in_evaluation
from imperative.verify.findings.finding import Finding, merged
from imperative.verify.findings.gradient_flow import expected_to_learn, lost_gradients
from imperative.verify.findings.gradient_scale import badly_scaled, not_finite
from imperative.verify.findings.layer_tree import LayerTree, variables_of
from imperative.verify.findings.probe import Probe, is_trainable
from imperative.verify.findings.registration import not_optimized, unregistered
from imperative.verify.snapshots import Snapshotter


def _refill(container: Any, items: Any) -> None:
    container.clear()
    container.extend(items) if isinstance(container, list) else container.update(items)


@contextlib.contextmanager
def _in_mode(roots: Sequence[Layer], training: bool) -> Iterator[None]:
    """It sets the flags alone, since a user's own `eval` may rebuild a layer for good.

    Afterwards all attributes are put back, as the other mode may have cached something in them.
    """
    with contextlib.ExitStack() as stack:
        for layer in [each for root in roots for each in root.sublayers(include_self=True)]:
            for container in vars(layer), *vars(layer).values():
                if type(container) in (dict, list, set):
                    stack.callback(_refill, container, container.copy())
            layer.training = training
        yield


def _is_constant(x: Tensor) -> bool:
    values = x.numpy().ravel()
    return bool((values == values[:1]).all())


def _is_typical(probe: Probe, inputs: Sequence[Tensor]) -> bool:
    """Whether the gradients have the sizes that training would see.

    They do not on a placeholder such as `ones`, nor where a batch norm uses running statistics that
    it has yet to gather, and so normalizes nothing.
    """
    state, ops = probe.program.state, probe.program.ops
    variances: list[Any] = [each.inputs[2] for each in ops if each.op is BatchNorm]
    running = [state[x] for x in probe.program.slice_for(variances)[1] if x in state]
    return not (
        probe.is_higher_order
        or all(x.size != 1 and _is_constant(x) for x in inputs)
        or any(map(_is_constant, running))
    )


def _draws_or_writes(probe: Probe) -> bool:
    """Code that does neither in training is most unlikely to start in evaluation."""
    writers = (each.op for each in probe.program.ops if each.updated)
    return bool(probe.replaced) or not all(issubclass(op, Update) for op in writers)


def _is_like_own_run(probe: Probe) -> bool:
    """Whether a check's run, which follows calls of `grad` and skips what Python does inside an op,
    has shown all that `Probe.run` would."""
    runs_python = any(each.op.is_opaque and each.inputs for each in probe.program.ops)
    return not (runs_python or probe.grad_call or probe.new_leaves or probe.has_earlier_graph())


def _call_inside(layer: Layer, function: Callable[..., Any], *inputs: Tensor) -> Any:
    """A direct call of `forward` bypasses `Layer.__call__`, which tells a trace where it is."""
    with modes.builder.inside(layer):
        return function(*inputs)


class Search:
    """`function` takes `inputs` and calls `code`, which is the layer or function as the user gave
    it. To save itself a run, it offers observers for those that the check makes on `inputs`."""

    def __init__(self, function: Callable[..., Any], inputs: Sequence[Tensor], code: Any) -> None:
        self._function, self._inputs, self._code = function, inputs, code
        self._can_share = True
        self._shared: Probe | None = None
        self.notes: list[str] = []
        method = getattr(code, "dygraph_function", code)
        if (
            inspect.ismethod(method)
            and method.__name__ == "forward"
            and isinstance(method.__self__, Layer)
        ):
            self._function = functools.partial(_call_inside, method.__self__, function)
            self._can_share = False

    def _layers(self) -> list[Layer]:
        return [x for _, x in variables_of(self._code) if isinstance(x, Layer)]

    def _has_layers(self, program: Program | None) -> bool:
        """Without a program, there is no telling."""
        return (
            program is None
            or isinstance(self._code, Layer)
            or any(isinstance(x, Parameter) for x in program.state.values())
            or any(each.layer for each in program.ops)
        )

    def tracer(self) -> Observer:
        """For a trace, which has gradients if the code turns out to be a training step."""
        if self._can_share and not isinstance(self._code, Layer) and (layers := self._layers()):
            return Probe(layers, is_eager=False)
        return Observer(is_eager=False, keeps_values=False)

    def take_trace(self, tracer: Observer) -> None:
        """That of a step will do, unless it made weights, has open sizes or asked for the mode."""
        if isinstance(tracer, Probe) and not (tracer.program.definers or tracer.mode_query):
            is_first = any(map(tracer.is_new, filter(is_trainable, tracer.program.state.values())))
            self._shared = None if is_first else tracer

    def observer(self, program: Program, snapshot: Snapshotter) -> SnapshotObserver:
        """For a `SnapshotRun` with gradients."""
        if not (self._can_share and self._has_layers(program)):
            return SnapshotObserver(snapshot)
        self._shared = Probe(self._layers(), snapshot)
        return self._shared

    def findings(self, program: Program | None, quick: bool) -> list[Finding]:
        """Code whose `program` shows no layer or parameter is not searched."""
        return merged(self._findings(quick)) if self._has_layers(program) else []

    def _probe(self) -> Probe:
        return Probe(self._layers()).run(self._function, self._inputs)

    def _findings(self, quick: bool) -> Iterator[Finding]:
        shared, variables = self._shared, list(variables_of(self._code))
        probe = shared if shared and _is_like_own_run(shared) else self._probe()
        if probe.error is not None:
            self.notes.append(f"no search for mistakes, as its call raised {probe.error!r}")
            return
        tree, is_typical = LayerTree(probe, variables), _is_typical(probe, self._inputs)
        yield from unregistered(probe, tree)
        yield from not_optimized(probe, tree)

        is_training = any(root.training for root in tree.roots)
        tensors = [x for x in expected_to_learn(probe) if is_typical or x not in probe.norms]
        starved = [x for x in tensors if not probe.norms.get(x)]
        if starved and tree.roots and not (is_training or probe.calls_backward):
            # An auxiliary head runs only in training, and code that predicts needs no gradients.
            with _in_mode(tree.roots, True):
                trained = self._probe()
            can_tell = trained.error is None and any(x in trained.norms for x in tree.parameters)
            starved = [x for x in starved if can_tell and not trained.norms.get(x)]
        yield from lost_gradients(probe, tree, starved)

        spoiled = list(not_finite(probe, tree))
        yield from spoiled or (badly_scaled(probe, tree) if is_typical else ())

        if not is_training:
            yield from in_evaluation(probe, tree, is_simulated=False)
        # In fluid, the mode is more than the layers' flags.
        elif modes.dialect is None and (not quick or _draws_or_writes(probe)):
            with _in_mode(tree.roots, False):
                probe = Probe((), with_gradients=False).run(self._function, self._inputs)
            yield from in_evaluation(probe, LayerTree(probe, variables), is_simulated=True)
