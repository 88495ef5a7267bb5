"""Fluid's choice of mode: outside `dygraph.guard`, its functions build the default program."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from imperative.core import devices, names
from imperative.core import place as places
from imperative.core.modes import broadcasts_plainly, building, changed, modes
from imperative.core.tensor import Tensor, has_no_values
from imperative.core.trees import leaves
from imperative.fluid.dialect import FluidDialect, in_dialect
from imperative.fluid.result_names import names_its_result
from imperative.ir.builder import Binding
from imperative.ir.program import Program
from imperative.ir.static_builder import Variable, default_builder, in_static_mode, program_guard

Function = TypeVar("Function", bound=Callable[..., Any])


def in_dygraph_mode() -> bool:
    """Whether fluid's functions run at once, as under `dygraph.guard`, and build no program."""
    if modes.builder is not None:
        return not in_static_mode()
    return modes.dialect is not None or modes.chose_eager


def _builder_for(arguments: Any) -> Any:
    if modes.builder is not None or in_dygraph_mode():
        return modes.builder
    tensors = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    if tensors and not any(map(has_no_values, tensors)):  # a later script, eager by default
        return None
    default = default_builder()
    variables = [x for x in tensors if isinstance(x, Variable)]
    foreign = [x for x in variables if not default.program.owns(x._binding.value)]
    return foreign[0]._builder if foreign else default


def in_fluid_mode(function: Function) -> Function:
    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        builder = _builder_for((args, kwargs))
        if builder is None or not builder.is_static or builder.is_in_trace:
            return function(*args, **kwargs)
        with building(builder), in_dialect():
            return function(*args, **kwargs)

    return cast(Function, _call)


def declaration(function: Function) -> Function:
    """For those that make inputs. Eager scripts use these to describe a loader's batches."""
    declare = in_fluid_mode(function)

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if not in_dygraph_mode():
            return declare(*args, **kwargs)
        with program_guard(Program(), Program()):
            return declare(*args, **kwargs)

    return cast(Function, _call)


def own_copy(x: Any) -> Any:
    """A variable stops being a view, since fluid's ops copy. That shows when either is written."""
    if isinstance(x, Variable) and x._binding.parent is not None:
        x._binding = Binding(x._builder.value_of(x))
    return x


def _never_its_input(function: Function) -> Function:
    """A layer with nothing to do gives a copy, since scripts set its result's `stop_gradient`."""
    first_name = next(iter(inspect.signature(function).parameters), "")

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        out = function(*args, **kwargs)
        first = args[0] if args else kwargs.get(first_name)
        first = first[0] if isinstance(first, list | tuple) and first else first
        if out is not first or modes.is_plain or not isinstance(out, Tensor):
            return out
        is_also_output = sum(out is x for x in leaves((args, kwargs))) > 1
        return out if is_also_output else out.clone()

    return function if function.__name__ == "increment" else cast(Function, _call)


def operator(function: Function) -> Function:
    """For the functions in `layers`. They take a `name`, and give [1] in place of a 0-D tensor."""
    takes_name = "name" in inspect.signature(function).parameters

    @in_fluid_mode
    @names_its_result
    @_never_its_input
    @broadcasts_plainly
    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if not takes_name:
            kwargs.pop("name", None)
        out = function(*args, **kwargs)
        out = out.reshape([1]) if isinstance(out, Tensor) and not out.ndim else out
        for each in leaves(out) if modes.builder is not None else ():
            own_copy(each)
        return out

    return cast(Function, _call)


@contextlib.contextmanager
def guard(place: places.PlaceLike = None) -> Iterator[None]:
    """A `with` block in which fluid's functions run eagerly, on the device `place`.

    Tensors behave there as in Paddle 1.8. `backward` overwrites gradients instead of adding to
    them, a result that is still in use keeps its gradient, and one indexed element has shape `[1]`.
    Names such as `linear_0` count from 0 again. Today's API is eager without it.

    >>> from imperative import fluid
    >>> with fluid.dygraph.guard():
    ...     x = fluid.dygraph.to_variable(np.array([1, 2, 3], "float32"))
    ...     fluid.layers.reduce_sum(x).tolist()
    [6.0]
    """
    with (
        in_dialect(),
        building(None),
        devices.on(places.resolve(place)),
        changed(modes, "namer", names.Namer()),
    ):
        yield


class _Tracer:
    """Paddle's `_dygraph_tracer()`. Its mode is the one that a layer's `eval` switches."""

    training = True

    @property
    def _train_mode(self) -> bool:
        return not (isinstance(modes.dialect, FluidDialect) and modes.dialect.is_evaluating())

    def _switch(self, training: bool) -> None:
        self.training = training
        if modes.dialect is not None:
            modes.dialect.on_mode_switch(self)

    train_mode = functools.partialmethod(_switch, True)
    eval_mode = functools.partialmethod(_switch, False)


_tracer = _Tracer()


def dygraph_tracer() -> _Tracer | None:
    return _tracer if in_dygraph_mode() else None


def dygraph_only(function: Function) -> Function:
    """A decorator that makes a function raise `RuntimeError` unless fluid is in eager mode."""

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if not in_dygraph_mode():
            raise RuntimeError(f"call {function.__name__} under fluid.dygraph.guard()")
        return function(*args, **kwargs)

    return cast(Function, _call)


def enable_dygraph(place: places.PlaceLike = None) -> None:
    """Run fluid's functions eagerly in this thread, as `guard` does, until `disable_dygraph`.

    `place`, if given, becomes the current device.
    """
    if place is not None:
        places.set_device(place)
    modes.builder, modes.dialect = None, modes.dialect or FluidDialect()


def disable_dygraph() -> None:
    """Undo `enable_dygraph`, so that fluid's functions build the default program again."""
    modes.dialect, modes.chose_eager = None, False
