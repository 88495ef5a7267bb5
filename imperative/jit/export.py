"""Tracing a model once for export, where no guard can fall back to eager code."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.comm.world import alone
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building, call_with_grad
from imperative.core.symbolic_sizes import Guard, Sizes, hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.ir.program import Program, Value
from imperative.ir.tracer import ASSIGNS
from imperative.jit.arguments import containers
from imperative.jit.guards import PLAIN, Items
from imperative.jit.observer import Observer
from imperative.jit.python_state import COUNTS, SETS_FLAG, Finding, PythonState
from imperative.jit.reach import DRAWS, ITERATES, READS_CLOCK
from imperative.jit.static_function import StaticFunction
from imperative.jit.trace import WRITES_ARGUMENT
from imperative.nn import Layer
from imperative.nn.layer.switching import switched
from imperative.ops.creation import ones, to_tensor
from imperative.serialization.programs import Graph
from imperative.static.inputs import InputSpec
from imperative.static.passes import pruned

# What to trace with where a spec is open: a batch, and one of these on other axes, tried in turn.
_BATCH, _LENGTHS = 2, (32, 64, 224, 256, 16, 8, 3)

_FROZEN = {COUNTS, SETS_FLAG, DRAWS, READS_CLOCK, ITERATES}

Model = Layer | Callable[..., Any]


class _Following(Observer):
    """Also undoes what the code did to Python state."""

    def __init__(self) -> None:
        super().__init__(is_eager=False, keeps_values=False)
        self.state = PythonState(self)

    def call(self, *call: Any) -> Any:
        return self.state.unfollowed(super().call, *call)

    def made_from_inputs(self, tensors: Iterable[Tensor]) -> set[int]:
        reached = set(self.program.inputs)
        for operation in self.program.ops:
            if not reached.isdisjoint(operation.inputs):
                reached.update(operation.outputs, operation.updated.values())
        return {id(x) for x in tensors if self.is_traced(x) and self.value_of(x) in reached}

    def undo(self) -> None:
        self.state.restore()
        self.replaced = [each for each in self.replaced if each[1] in each[0]._buffers]
        super().undo()


def _arguments(model: Model, input_spec: Sequence[Any] | None) -> tuple[Any, Any]:
    """Positional and keyword arguments, with a spec or a tensor for each input."""
    function = model.forward if isinstance(model, Layer) else model
    if input_spec is None and isinstance(function, StaticFunction):
        if (latest := function._latest_arguments) is not None:  # noqa: SLF001
            return latest
        input_spec = function._options.input_spec  # noqa: SLF001
    input_spec = getattr(model, "_input_spec", None) if input_spec is None else input_spec
    if not isinstance(input_spec, list | tuple):
        raise TypeError(
            "input_spec must be a list with an InputSpec or a tensor for each argument, such as "
            f"[InputSpec([None, 3, 32, 32])]; got {input_spec!r}"
        )
    return map_leaves(lambda x: to_tensor(x) if isinstance(x, np.ndarray) else x, input_spec), {}


def _names(model: Model, arguments: tuple[Any, Any]) -> Iterator[str]:
    """Each input's name: its spec's, or else that of the parameter that takes it."""
    function = model.forward if isinstance(model, Layer) else model
    signature = inspect.signature(getattr(function, "dygraph_function", function))
    for parameter, given in signature.bind(*arguments[0], **arguments[1]).arguments.items():
        inputs = [leaf for leaf in leaves(given) if isinstance(leaf, InputSpec | Tensor)]
        for i, spec in enumerate(inputs):
            own = spec.name if isinstance(spec, InputSpec) else None
            yield own or (parameter if len(inputs) == 1 else f"{parameter}_{i}")


def _stand_in(observer: Observer, spec: Any, name: str, length: int) -> Tensor:
    if name in observer.program.values:
        raise ValueError(f"two inputs are called {name!r}; give each InputSpec its own name")
    shape = [size if size >= 0 else length if i else _BATCH for i, size in enumerate(spec.shape)]
    with building(None):
        sample = ones(shape, spec.dtype) if isinstance(spec, InputSpec) else to_tensor(spec)
    return observer.input(sample, name, [i for i, size in enumerate(spec.shape) if size < 0])


class _Run(NamedTuple):
    graph: Graph
    findings: list[Finding]
    problems: list[str]
    from_inputs: set[int]  # the ids of the tensors that it kept, and made from its inputs


def _plain(leaf: Any) -> Any:
    return leaf if isinstance(leaf, (Value, *PLAIN)) else repr(leaf)


def _run(model: Model, arguments: Any, length: int, undo: contextlib.ExitStack) -> _Run:
    observer, names = _Following(), _names(model, arguments)
    undo.callback(observer.undo)
    with observer.recording():
        args, kwargs = map_leaves(
            lambda leaf: (
                _stand_in(observer, leaf, next(names), length)
                if isinstance(leaf, InputSpec | Tensor)
                else leaf
            ),
            arguments,
        )
        inputs = replace_leaves((args, kwargs), Tensor, observer.program.inputs)
        given = [Items(each) for each in containers((args, tuple(kwargs.values())))]
        observer.state.reach.add((model, *(x for x in leaves(inputs) if not isinstance(x, Value))))
        with observer.state.following():
            result = model(*args, **kwargs)
        values = [observer.value_of(x) for x in leaves(result) if isinstance(x, Tensor)]
        findings = observer.state.findings()
        from_inputs = observer.made_from_inputs(x for each in findings for x in each.kept)
    for guard in given:
        if not guard.holds():
            warn_at_caller(
                f"{observer.state.blame(guard.holder, set())} {WRITES_ARGUMENT}, and the saved "
                "model will not. Return what the caller needs."
            )
    problems = [str(each) for each in observer.graph_breaks if each.what != ASSIGNS]
    strange = [leaf for leaf in leaves(result) if not isinstance(leaf, (Tensor, *PLAIN))]
    problems += [f"it returns a {type(leaf).__name__}" for leaf in strange]
    outputs = replace_leaves(result, Tensor, values)
    program = pruned(observer.program, [*values, *observer.program.sizers(tuple(leaves(outputs)))])
    graph = Graph(program, outputs, map_leaves(_plain, inputs))
    return _Run(graph, findings, problems, from_inputs)


def _carried(first: _Run, second: _Run) -> Iterator[str]:
    """What a second call shows of the state that the first one left. A layer may keep a tensor,
    for a plot say, or build a table once, unless later calls would compute something else."""
    read = {id(x) for x in second.graph.program.state.values()}
    again = {(each.what, each.location) for each in second.findings}
    for what, location, kept, name in first.findings:
        is_read = any(id(x) in read for x in kept)
        if is_read and any(each.what == ASSIGNS for each in second.findings):
            yield f"{location} replaces {name}, which the next call reads; change it with set_value"
        elif any(id(x) in read and id(x) in first.from_inputs for x in kept):
            warn_at_caller(
                f"{location} keeps a tensor from the first call; the saved model will not"
            )
        elif (what, location) in again and what in _FROZEN:
            warn_at_caller(f"{location} {what}, and the saved model keeps what it saw first")


def _trace(model: Model, arguments: Any, length: int) -> Graph:
    with contextlib.ExitStack() as undo:
        first = second = _run(model, arguments, length, undo)
        if first.findings and not first.problems:
            try:
                second = _run(model, arguments, length, undo)
            except Exception:  # it may have kept a size, which belongs to the first trace
                second = first._replace(findings=[])
    if problems := first.problems or list(_carried(first, second)):
        raise RuntimeError(
            f"the model cannot run without its source, because {problems[0]}. Keep values in "
            "tensors, and use `where` in place of `if`."
        )
    return first.graph


def _at_some_length(model: Model, arguments: Any) -> Graph:
    specs = [leaf for leaf in leaves(arguments) if isinstance(leaf, InputSpec)]
    errors: list[Exception] = []
    for length in _LENGTHS if any(-1 in spec.shape[1:] for spec in specs) else _LENGTHS[:1]:
        try:
            return _trace(model, arguments, length)
        except (ValueError, IndexError, AssertionError) as error:
            errors.append(error)
    errors[0].add_note(f"The model was being traced for {specs}. Give every size that is fixed.")
    raise errors[0]


def _broken_guards(program: Program, batch: int, stretch: Callable[[int], int]) -> list[Guard]:
    """The guards that fail for another batch, with the other open sizes changed too."""
    sizes = Sizes()
    for value in program.inputs:
        for axis, size in enumerate(value.spec.shape):
            for name in getattr(size, "symbols", ()):
                sizes[name] = stretch(hints(size)) if axis else batch
    decided = [g for g in program.guards if sizes.knows(g.left) and sizes.knows(g.right)]
    return [guard for guard in decided if not guard.holds(sizes)]


def warn_of_branches(program: Program, consequence: str) -> None:
    probes = (1, lambda n: n), (1000, lambda n: n), (2, lambda n: 8 * n), (2, lambda n: n + 1)
    if guards := [guard for probe in probes for guard in _broken_guards(program, *probe)]:
        warn_at_caller(f"{consequence} only while {guards[0]}, as {guards[0].location} assumes")


def _check_sizes_are_open(program: Program) -> None:
    larger_batch = _broken_guards(program, 2 * _BATCH, lambda size: size)
    for guard in larger_batch + _broken_guards(program, _BATCH, lambda size: 2 * size):
        if (guard.relation, guard.answer, type(guard.right)) == ("==", True, int):
            raise ValueError(
                f"{guard.location} needs {guard.left.formula()} as a plain number, as a loop, "
                "len() or a recurrent layer does, so a trace holds for only one size. Give that "
                "size in input_spec."
            )


def capture(
    model: Model, input_spec: Sequence[Any] | None, is_training: bool, with_grad: bool
) -> Graph:
    """The model, its modes and the random state are left as they were."""
    if not callable(model):
        raise TypeError(f"expected a layer or a function, got {type(model).__name__}")
    owner = getattr(getattr(model, "dygraph_function", model), "__self__", model)
    mode = switched(owner, is_training) if isinstance(owner, Layer) else contextlib.nullcontext()
    with mode, building(None), alone():
        arguments = _arguments(model, input_spec)
        graph: Graph = call_with_grad(with_grad, _at_some_length, model, arguments)
    _check_sizes_are_open(graph.program)
    return graph
