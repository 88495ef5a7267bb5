"""Tracing a model once for export, where no guard can fall back to eager code."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.control_ops import steering
from imperative.comm.world import alone
from imperative.core.errors import WRITE_AS_OPS, warn_at_caller
from imperative.core.modes import building, call_with_grad, changed
from imperative.core.symbolic_sizes import Sizes, dims_in, is_symbolic, substitute
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.ir.program import Program, Value
from imperative.ir.tracer import ASSIGNS
from imperative.jit.guards import PLAIN
from imperative.jit.observer import Observer
from imperative.jit.python_state import (
    COUNTS,
    SEEDS,
    SETS_FLAG,
    WRITES_ARGUMENT,
    Finding,
    PythonState,
)
from imperative.jit.reach import DRAWS, ITERATES, READS_CLOCK
from imperative.jit.static_function import StaticFunction
from imperative.nn import Layer
from imperative.nn.layer.switching import switched
from imperative.ops.creation import ones, to_tensor
from imperative.serialization.programs import Graph
from imperative.static.inputs import InputSpec
from imperative.static.passes import pruned

# What to trace with where a spec is open.
_BATCH, _LENGTHS, _SHORT = 2, (32, 64, 224, 256, 16, 8, 3), 8
_MOST_ITERATIONS = 10_000  # a loop may never end on such made-up inputs

_FROZEN = {COUNTS, SETS_FLAG, DRAWS, SEEDS, READS_CLOCK, ITERATES}

Model = Layer | Callable[..., Any]
Guess = tuple[int, ...]  # a size for each open axis of the inputs, in order


class _Following(Observer):
    """Also undoes what the code did to Python state."""

    follows_grad = False

    def __init__(self) -> None:
        super().__init__(is_eager=False, keeps_values=False)
        self.state = PythonState(self)

    def call(self, *call: Any) -> Any:
        return self.state.unfollowed(super().call, *call)

    def made(self) -> dict[Tensor, Value]:
        return {x: binding.value for x, binding in self.living() if self.is_traced(x)}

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


def _stand_in(observer: Observer, spec: Any, name: str, sizes: Iterator[int]) -> Tensor:
    if name in observer.program.values:
        raise ValueError(f"two inputs are called {name!r}; give each InputSpec its own name")
    shape = [size if size >= 0 else next(sizes) for size in spec.shape]
    with building(None):
        sample = ones(shape, spec.dtype) if isinstance(spec, InputSpec) else to_tensor(spec)
    return observer.input(sample, name, [i for i, size in enumerate(spec.shape) if size < 0])


class _Run(NamedTuple):
    graph: Graph
    findings: list[Finding]
    problems: list[str]
    program: Program  # with the ops that no output needs
    made: dict[Tensor, Value]


def _plain(leaf: Any) -> Any:
    return leaf if isinstance(leaf, (Value, *PLAIN)) else repr(leaf)


def _run(model: Model, arguments: Any, guess: Guess, undo: contextlib.ExitStack) -> _Run:
    observer, names, sizes = _Following(), _names(model, arguments), iter(guess)
    undo.callback(observer.undo)
    with observer.recording():
        args, kwargs = map_leaves(
            lambda leaf: (
                _stand_in(observer, leaf, next(names), sizes)
                if isinstance(leaf, InputSpec | Tensor)
                else leaf
            ),
            arguments,
        )
        inputs = replace_leaves((args, kwargs), Tensor, observer.program.inputs)
        observer.state.reach.add((model, *(x for x in leaves(inputs) if not isinstance(x, Value))))
        with observer.state.following(args, kwargs):
            result = model(*args, **kwargs)
        values = [observer.value_of(x) for x in leaves(result) if isinstance(x, Tensor)]
        findings = observer.state.findings()
        made = observer.made() if findings else {}
    observer.state.fix_sizes()
    for what, location, *_ in observer.state.argument_findings():
        if what == WRITES_ARGUMENT:
            warn_at_caller(
                f"{location} {what}, and the saved model will not. Return what the caller needs."
            )
    problems = [str(each) for each in observer.graph_breaks if each.what != ASSIGNS]
    strange = [leaf for leaf in leaves(result) if not isinstance(leaf, (Tensor, *PLAIN))]
    problems += [f"it returns a {type(leaf).__name__}" for leaf in strange]
    outputs = replace_leaves(result, Tensor, values)
    program = pruned(observer.program, [*values, *observer.program.sizers(tuple(leaves(outputs)))])
    graph = Graph(program, outputs, map_leaves(_plain, inputs))
    return _Run(graph, findings, problems, observer.program, made)


def _from_inputs(program: Program) -> set[Value]:
    reached = set(program.inputs)
    for operation in program.ops:
        if not reached.isdisjoint(operation.inputs):
            reached.update(operation.makes())
    return reached


def _fingerprints(program: Program, of_state: Callable[[Tensor], Any]) -> dict[Any, Any]:
    """Values that are computed in the same way, in this program or another, get equal ones."""
    found: dict[Any, Any] = {value: value.name for value in program.inputs}
    found |= {value: of_state(x) for value, x in program.state.items()}
    for step in program.ops:
        settings = substitute(step.attributes, lambda x: x.formula() if is_symbolic(x) else x)
        how = hash((step.op, repr(settings), *map(found.get, step.inputs)))
        found |= {value: (how, i) for i, value in enumerate(step.makes())}
    return found


def _compute_alike(first: _Run, second: _Run) -> bool:
    """A tensor that the first call made for the second counts as the ops that made it."""
    shared = set(first.program.state.values()) & set(second.program.state.values())

    def of_state(x: Tensor) -> Any:
        return id(x) if x in shared else hash(x.numpy().tobytes())

    old = _fingerprints(first.program, of_state)
    new = _fingerprints(
        second.program, lambda x: old[first.made[x]] if x in first.made else of_state(x)
    )
    outputs = zip((old, new), (first.graph.outputs, second.graph.outputs), strict=True)
    before, after = (
        [found.get(leaf) for leaf in leaves(tree) if isinstance(leaf, Value)]
        for found, tree in outputs
    )
    return before == after


def _carried(first: _Run, second: _Run | None) -> Iterator[str]:
    """What a second call, unless it failed, shows of the state that the first one left. A layer may
    keep a tensor, for a plot say, or build a table once, if later calls compute the same."""
    later = second.findings if second else []
    read = set(second.graph.program.state.values() if second else ())
    again = {(each.what, each.location) for each in later}
    replaced = {each.name for each in later if each.what == ASSIGNS}
    from_inputs, warnings = _from_inputs(first.program), []
    for what, location, kept, name in first.findings:
        is_carried = any(first.made.get(x) in from_inputs for x in read.intersection(kept))
        if (is_carried and replaced) or (name in replaced and not read.isdisjoint(kept)):
            yield f"{location} replaces {name}, which the next call reads; change it with set_value"
        elif is_carried:
            warnings += [f"{location} keeps a tensor from the first call; the saved model will not"]
        elif (what, location) in again and what in _FROZEN:
            warnings += [f"{location} {what}, and the saved model keeps what it saw first"]
    if not warnings and not (second and _compute_alike(first, second)):
        warnings += [
            f"{first.findings[0].location} changes Python state, so the next call differs, and the "
            "saved model keeps what it saw first"
        ]
    for warning in dict.fromkeys(warnings):
        warn_at_caller(warning)


def _trace(model: Model, arguments: Any, guess: Guess) -> Graph:
    with contextlib.ExitStack() as undo:
        first, second = _run(model, arguments, guess, undo), None
        problem = next(iter(first.problems), None)
        if first.findings and not problem:
            with contextlib.suppress(Exception):
                second = _run(model, arguments, guess, undo)
            problem = next(_carried(first, second), None)
    if problem:
        raise RuntimeError(
            f"the model cannot run without its source, because {problem}. Keep values in "
            f"tensors: {WRITE_AS_OPS}."
        )
    return first.graph


def _guesses(specs: Sequence[InputSpec]) -> Iterator[Guess]:
    """Specs do not say which open sizes must agree, so the usual layouts are tried in turn."""
    axes = [[i for i, size in enumerate(spec.shape) if size < 0] for spec in specs]
    count = sum(map(len, axes))
    for length in _LENGTHS:  # the batch comes first
        yield tuple(length if i else _BATCH for own in axes for i in own)
    for length in _LENGTHS:  # or after fixed axes, as in a recurrent layer's states
        yield tuple(length if i > own[0] else _BATCH for own in axes for i in own)
    for length in _SHORT, _LENGTHS[0]:  # or anywhere, or nowhere
        yield (length,) * count
    for longer in range(count):  # as a mask is, which spans a cache and the new positions
        yield tuple(_SHORT * (1 + (i == longer)) for i in range(count))


def _at_some_sizes(model: Model, arguments: Any) -> Graph:
    specs = [leaf for leaf in leaves(arguments) if isinstance(leaf, InputSpec)]
    first: Any = None
    for guess in dict.fromkeys(_guesses(specs)):
        try:
            return _trace(model, arguments, guess)
        except (ValueError, IndexError, AssertionError) as error:
            first = first or error
    first.add_note(f"The model was being traced for {specs}. Give every size that is fixed.")
    raise first


def _check_sizes_are_open(program: Program) -> None:
    given = dims_in(tuple(value.spec.shape for value in program.inputs))
    doubled = Sizes({dim.formula(): 2 * dim.hint for dim in given})
    for guard in (guard for each in program.with_nested() for guard in each.guards):
        pins_size = (guard.relation, guard.answer, type(guard.right)) == ("==", True, int)
        if pins_size and doubled.knows(guard.left) and not guard.holds(doubled):
            raise ValueError(
                f"{guard.location} needs {guard.left.formula()} as a plain number, as a loop, "
                "len() or a custom recurrent cell does, so a trace holds for only one size. Give "
                "that size in input_spec, or loop with static.nn.while_loop."
            )


def capture(
    model: Model, input_spec: Sequence[Any] | None, is_training: bool, with_grad: bool
) -> Graph:
    """The model, its modes and the random state are left as they were."""
    if not callable(model):
        raise TypeError(f"expected a layer or a function, got {type(model).__name__}")
    owner = getattr(getattr(model, "dygraph_function", model), "__self__", model)
    mode = switched(owner, is_training) if isinstance(owner, Layer) else contextlib.nullcontext()
    with mode, building(None), alone(), changed(steering, "most_iterations", _MOST_ITERATIONS):
        arguments = _arguments(model, input_spec)
        graph: Graph = call_with_grad(with_grad, _at_some_sizes, model, arguments)
    _check_sizes_are_open(graph.program)
    return graph
