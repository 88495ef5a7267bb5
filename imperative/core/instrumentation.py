"""Hooks around every kernel call, in any thread, for the profiler and the anomaly mode."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from imperative.core.callers import function_of, note_call
from imperative.core.errors import Location, user_location
from imperative.core.modes import Context, changed
from imperative.core.op import Op


class Origin(NamedTuple):
    """Where an op comes from. For one in a backward pass, that is the forward op's origin."""

    location: Location | None
    layer: str  # such as "Net.features.0 (Conv2D)", or ""
    gradient_of: str | None = None  # the forward function
    formula: Any = None  # what a fused op consists of
    precision: str | None = None  # what a product may round its operands to
    function: str = ""  # the public function that was called, unless the op was applied directly


class Site(Protocol):
    """A program's op, for `run_kernel` to report."""

    def origin(self) -> Origin: ...
    def culprit(self) -> str: ...


# Gets an op, its arrays, its origin and a function that runs it, whose result it must return.
OpHook = Callable[[type[Op], Sequence[Any], Origin, Callable[[], Any]], Any]

op_hooks: list[OpHook] = []


class LayerCall(tuple[Any, str]):
    """A layer that is being called, and its path, such as Net.features.0."""

    @functools.cached_property
    def names(self) -> dict[int, str]:
        """Of the layers in it, by id. A search for each of them would take quadratic time."""
        return {id(member): name for name, member in self[0].named_sublayers()}


class _Running(threading.local):
    layers: tuple[LayerCall, ...] = ()
    origin: Origin | None = None  # while a gradient rule runs


_now = _Running()


def with_call(layer: Any, callers: tuple[LayerCall, ...]) -> tuple[LayerCall, ...]:
    """`callers`, the last of which calls this layer, and then that call."""
    path = kind = type(layer).__name__
    if callers:
        caller, above = callers[-1]
        path = above if caller is layer else f"{above}.{callers[-1].names.get(id(layer), kind)}"
    return *callers, LayerCall((layer, path))


def inside(layer: Any) -> Context:
    return changed(_now, "layers", with_call(layer, _now.layers))


def differentiating(op: type[Op], forward: Origin) -> Context:
    return coming_from(forward._replace(gradient_of=forward.function or op.kernel))


def coming_from(origin: Origin) -> Context:
    return changed(_now, "origin", origin)


def origin() -> Origin:
    if _now.origin is not None:
        return _now.origin
    path = ""
    if _now.layers:
        layer, path = _now.layers[-1]
        path += "" if path.endswith(kind := type(layer).__name__) else f" ({kind})"
    return Origin(user_location(), path, function=function_of(note_call()))
