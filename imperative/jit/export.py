"""Tracing a model once for export, where no guard can fall back to eager code."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imperative.comm.world import alone
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building, call_with_grad
from imperative.core.symbolic_sizes import Guard, Sizes, hints
from imperative.core.tensor import Tensor
from imperative.core.trees import leaves, map_leaves, replace_leaves
from imperative.ir.program import Program, Value
from imperative.ir.tracer import ASSIGNS
from imperative.jit.guards import PLAIN
from imperative.jit.observer import Observer
from imperative.jit.static_function import StaticFunction
from imperative.nn import Layer
from imperative.ops.creation import ones, to_tensor
from imperative.serialization.programs import Graph
from imperative.static.inputs import InputSpec
from imperative.static.passes import pruned

# What to trace with where a spec is open: a batch, and one of these on other axes, tried in turn.
_BATCH, _LENGTHS = 2, (32, 64, 224, 256, 16, 8, 3)

Model = Layer | Callable[..., Any]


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


def _check_is_whole(observer: Observer, result: Any) -> None:
    """A layer may keep a tensor, for a plot say, unless its next call would read that."""
    problems = [
        str(graph_break) for graph_break in observer.graph_breaks if graph_break.what != ASSIGNS
    ]
    state = {id(x) for x in observer.program.state.values()}
    problems += [
        f"{location} replaces {name}, which the next call reads; change it with set_value"
        for _, name, old, location in observer.replaced
        if id(old) in state
    ]
    strange = [leaf for leaf in leaves(result) if not isinstance(leaf, (Tensor, *PLAIN))]
    problems += [f"it returns a {type(leaf).__name__}" for leaf in strange]
    if problems:
        raise RuntimeError(
            f"the model cannot run without its source, because {problems[0]}. Keep values in "
            "tensors, and use `where` in place of `if`."
        )


def _plain(leaf: Any) -> Any:
    return leaf if isinstance(leaf, (Value, *PLAIN)) else repr(leaf)


def _trace(model: Model, arguments: Any, length: int) -> Graph:
    observer, names = Observer(is_eager=False, keeps_values=False), _names(model, arguments)
    try:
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
            result = model(*args, **kwargs)
            values = [observer.value_of(x) for x in leaves(result) if isinstance(x, Tensor)]
    finally:
        observer.undo()
    _check_is_whole(observer, result)
    outputs = replace_leaves(result, Tensor, values)
    sizers = observer.program.sizers(tuple(leaves(outputs)))
    return Graph(pruned(observer.program, [*values, *sizers]), outputs, map_leaves(_plain, inputs))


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
    layers = owner.sublayers(include_self=True) if isinstance(owner, Layer) else []
    was_training = [layer.training for layer in layers]
    try:
        if isinstance(owner, Layer):
            owner.train() if is_training else owner.eval()
        with building(None), alone():
            arguments = _arguments(model, input_spec)
            graph: Graph = call_with_grad(with_grad, _at_some_length, model, arguments)
    finally:
        for layer, mode in zip(layers, was_training, strict=True):
            layer.training = mode
    _check_sizes_are_open(graph.program)
    return graph
