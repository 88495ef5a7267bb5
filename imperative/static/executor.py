"""Running programs."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from imperative.comm import world
from imperative.core import devices
from imperative.core import place as places
from imperative.core.autocast import without_autocast
from imperative.core.dtypes import is_floating
from imperative.core.errors import warn_at_caller
from imperative.core.flags import FLAGS
from imperative.core.modes import call_with_grad, eagerly
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, has_no_values, shape_of, spec_of
from imperative.ir.lookup import Named, find
from imperative.ir.plan import BrokenAssumptionError
from imperative.ir.program import Program, Value
from imperative.ir.runner import Runner
from imperative.ir.scope import Scope, global_scope
from imperative.ir.static_builder import default_main_program, is_state
from imperative.ops.creation import to_tensor
from imperative.ops.transfer import on_device
from imperative.static import parallel
from imperative.static.inputs import fits
from imperative.static.passes import BuildStrategy, Pass, optimized, pipeline_of
from imperative.static.reopening import reopened

_MOST_VARIANTS = 16  # of one program, by fetch list and strategy

Fetches = Sequence[Named] | Named | None


def _fetched(program: Program, fetch_list: Fetches) -> list[Value]:
    items = [fetch_list] if isinstance(fetch_list, Tensor | str) else fetch_list or []
    return [program.latest(find(program, item, "fetch")) for item in items]


class CompiledProgram:
    """A program for `Executor.run`, with a `BuildStrategy` that chooses how it is optimized."""

    _is_parallel = False

    def __init__(self, program: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program, Program):
            raise TypeError(f"expected a Program, got {type(program).__name__}")
        if not isinstance(build_strategy, BuildStrategy | None):
            raise TypeError(f"expected a BuildStrategy, got {type(build_strategy).__name__}")
        self._program, self._strategy = program, build_strategy or BuildStrategy()

    def with_data_parallel(
        self,
        loss_name: str | None = None,
        build_strategy: BuildStrategy | None = None,
        exec_strategy: Any = None,
        share_vars_from: Any = None,
        places: Any = None,
    ) -> Self:
        """Train one model on all ranks. Each feeds its own batch, and fetches its own results.

        The first run copies rank 0's state to the others, and each run averages the gradients.
        """
        CompiledProgram.__init__(self, self._program, build_strategy or self._strategy)
        self._is_parallel = True
        return self

    def _shares_gradients(self) -> bool:
        is_asked = self._is_parallel or self._program.is_parallel
        return is_asked and world.partners().size > 1 and parallel.has_gradients(self._program)

    def _pipeline(self) -> list[Pass]:
        own = pipeline_of(self._strategy)
        return parallel.passes_for(self._strategy) + own if self._shares_gradients() else own

    def optimized(self, fetch_list: Fetches = None) -> Program:
        """The program as it runs for these fetches, to print or draw."""
        keep = _fetched(self._program, fetch_list)
        return optimized(self._program, keep, self._pipeline())


class _Variant:
    """A program as it runs for one fetch list and strategy."""

    def __init__(self, original: Program, keep: list[Value], passes: list[Pass]) -> None:
        program = self.program = optimized(original, keep, passes)
        read = {*keep, *program.updates.values()}
        for operation in program.ops:
            read.update(operation.reads(), program.sizers(operation.attributes))
        # What it writes to a feed does not reach the caller.
        program.updates = {x: end for x, end in program.updates.items() if x in program.state}
        sources = [value for value in program.sources() if value in read]
        self.inputs = [value for value in program.inputs if value in read]
        self.state = [x for value, x in program.state.items() if value in read]
        self.unread = [value for value in program.state if value in program.updates.keys() - read]
        self.runner = Runner(program, sources, [*keep, *map(program.latest, self.unread)])

    def store_unread(self, ends: Sequence[Tensor], scope: Scope) -> None:
        """A startup program gives its state the first values, and their layout."""
        for source, end in zip(self.unread, ends, strict=True):
            if is_state(state := self.program.state[source]):
                scope._tensors[state.name] = end
            else:
                state.set_value(end)


def _fed(value: Value, given: Any) -> Tensor:
    is_typed = isinstance(given, Tensor) or hasattr(given, "dtype")
    try:
        tensor = given if isinstance(given, Tensor) else to_tensor(np.asarray(given))
    except (TypeError, ValueError) as error:
        raise type(error)(f"the feed for {value.name!r}: {error}") from None
    if not is_typed and (is_floating(value.spec.dtype) or not is_floating(dtype_of(tensor))):
        tensor = tensor.astype(value.spec.dtype)  # Python numbers have no dtype of their own
    declared = declared_shape(value.spec.shape)
    if dtype_of(tensor) != value.spec.dtype or not fits(declared, shape_of(tensor)):
        raise ValueError(f"the feed for {value.name!r} must be {value.spec}, got {spec_of(tensor)}")
    return on_device(tensor, devices.current())


class Executor:
    """Runs static programs on the device `place`, by default the current one.

    It runs only the recorded ops, and none of the Python that built them.

    >>> main, startup = paddle.static.Program(), paddle.static.Program()
    >>> with paddle.static.program_guard(main, startup):
    ...     x = paddle.static.data("x", [None, 2], "float32")
    ...     y = x + x
    >>> feed = {"x": np.float32([[1, 2]])}
    >>> paddle.static.Executor().run(main, feed, fetch_list=[y])[0].tolist()
    [[2.0, 4.0]]
    """

    def __init__(self, place: places.PlaceLike = None) -> None:
        self.place = places.place_of(places.resolve(place))
        self._variants: weakref.WeakKeyDictionary[Program, dict[Any, _Variant]]
        self._variants = weakref.WeakKeyDictionary()

    def close(self) -> None:
        """Drop the optimized programs that earlier runs have cached. It can still run others."""
        self._variants.clear()

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[Any, Any] | None = None,
        fetch_list: Fetches = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Run a program, by default the main one, and return what `fetch_list` names.

        `feed` maps the names of inputs to arrays or tensors. Updates always run, and a parameter
        is fetched as it is afterwards. If the run fails, no parameter has changed.
        """
        if use_prune:
            raise ValueError("use_prune is not offered; clone(for_test=True) has no updates")
        if not isinstance(program, CompiledProgram):
            program = CompiledProgram(default_main_program() if program is None else program)
        if not isinstance(feed, Mapping | None):
            raise TypeError(f"feed must be a dict of names and arrays, got {type(feed).__name__}")
        keep = _fetched(program._program, fetch_list)
        if twin := reopened(program._program, feed or {}, keep):
            program, keep = CompiledProgram(twin[0], program._strategy), twin[1]  # noqa: SLF001
        variant = self._variant(program, keep)
        if program._shares_gradients():  # noqa: SLF001
            parallel.start_step(program._program, scope or global_scope())
        with devices.on(places.resolve(self.place)):
            arguments = variant, feed or {}, scope or global_scope()
            results: list[Tensor] = eagerly(call_with_grad, False, self._run, *arguments)
        return [eagerly(x.numpy) for x in results] if return_numpy else results

    def _variant(self, compiled: CompiledProgram, keep: list[Value]) -> _Variant:
        program, passes = compiled._program, compiled._pipeline()  # noqa: SLF001
        version = program.version, len(program.values)
        key = version, tuple(keep), tuple(passes), FLAGS["FLAGS_max_inplace_grad_add"]
        variants = self._variants.setdefault(program, {})
        if (variant := variants.get(key)) is None:
            if len(variants) >= _MOST_VARIANTS:
                variants.clear()
            variant = variants[key] = _Variant(program, keep, passes)
        return variant

    def _inputs(self, variant: _Variant, feed: Mapping[Any, Any]) -> list[Tensor]:
        program, given = variant.program, {}
        for key, array in feed.items():
            if isinstance(key, Tensor) or key in program.values:
                value = find(program, key, "feed")
                if value not in program.inputs:
                    raise ValueError(f"cannot feed {value.name!r}: only inputs from data() are fed")
                given[value] = _fed(value, array)
        for value in variant.inputs:
            if value not in given:
                raise ValueError(
                    f"the feed lacks {value.name!r} ({value.spec}); it has {list(feed)}"
                )
        if unknown := [key for key in feed if isinstance(key, str) and key not in program.values]:
            names = [value.name for value in program.inputs]
            warn_at_caller(f"the program has no inputs {unknown}, only {names}")
        return [given[value] for value in variant.inputs]

    @without_autocast
    def _run(self, variant: _Variant, feed: Mapping[Any, Any], scope: Scope) -> list[Tensor]:
        def finish(outputs: list[Tensor], _: Any) -> list[Tensor]:
            count = len(outputs) - len(variant.unread)
            variant.store_unread(outputs[count:], scope)
            for state in variant.program.state.values():
                if not has_no_values(state):
                    scope._tensors.setdefault(state.name, state)
            return outputs[:count]

        inputs = self._inputs(variant, feed)
        try:
            return variant.runner(inputs, list(map(scope._resolve, variant.state)), finish)
        except BrokenAssumptionError as error:
            fed = [f"{v.name!r} {x.shape}" for v, x in zip(variant.inputs, inputs, strict=True)]
            raise ValueError(f"with the feeds {', '.join(fed)}: {error}") from None
