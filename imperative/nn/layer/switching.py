"""Switching between training and evaluation, through the layers' own `train` and `eval`.

Paddle never calls a sublayer's, so scripts also use those names for whole loops. A method counts as
a switch only if it needs no argument but a `mode`, and its other options are flags.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from imperative.core.arguments import Function
from imperative.core.modes import modes

# The ids of the layers that are being switched: an override may call the other one, or its owner's.
_under_way: ContextVar[frozenset[int]] = ContextVar("under_way", default=frozenset())
_built_in: set[object] = set()


def built_in(method: Function) -> Function:
    """Marks `Layer`'s own `train` and `eval`."""
    _built_in.add(method)
    return method


def _override(layer: Any, name: str) -> Any:
    """An attribute of that name may also be a flag, or a sublayer."""
    if getattr(type(layer), name) in _built_in and name not in vars(layer):
        return None
    method = getattr(layer, name)
    return method if inspect.isroutine(method) or isinstance(method, functools.partial) else None


def _accepts(method: Callable[..., Any], *arguments: bool) -> bool:
    signature = inspect.signature(method)
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return all(
        p.default is p.empty or type(p.default) is bool for p in signature.parameters.values()
    )


def _takes_mode(method: Any) -> bool:
    return (
        bool(method) and "mode" in inspect.signature(method).parameters and _accepts(method, True)
    )


def _evaluate_through_train(layer: Any) -> None:
    layer.train(False)
    if layer.training:  # it was written for Paddle, and does not pass its mode on
        _descend(layer, False)


def _own_switch(layer: Any, training: bool) -> Callable[[], object] | None:
    train = _override(layer, "train")
    if training and _takes_mode(train):
        return functools.partial(train, True)
    own: Callable[[], object] | None = train if training else _override(layer, "eval")
    if own is not None and _accepts(own):
        return own
    return functools.partial(_evaluate_through_train, layer) if _takes_mode(train) else None


def _call_marked(layer: Any, call: Callable[[], object]) -> None:
    token = _under_way.set(_under_way.get() | {id(layer)})
    try:
        call()
    finally:
        _under_way.reset(token)


def _is_heeded(sublayer: Any) -> bool:
    """In Paddle's suites, an `eval` with no `train` to undo it rebuilds a layer for export."""
    return not modes.follows_paddle or _override(sublayer, "train") is not None


def _descend(root: Any, training: bool) -> None:
    seen, waiting, switches = {id(root), *_under_way.get()}, [root], []
    for layer in waiting:
        layer.training = training
        for child in layer._sub_layers.values():  # noqa: SLF001
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                if _is_heeded(child) and (switch := _own_switch(child, training)):
                    switches.append((child, switch))
                else:
                    waiting.append(child)
    # Overrides come last, the outer after the inner, to have the last word on a shared layer.
    for layer, switch in sorted(switches, key=lambda item: len(item[0].sublayers())):
        _call_marked(layer, switch)


def set_mode(layer: Any, training: bool) -> None:
    """Set a layer's own flag, and switch the layers in it."""
    _call_marked(layer, lambda: _descend(layer, training))


def switch(layer: Any, training: bool) -> None:
    """What a layer's owner does to it."""
    _call_marked(layer, _own_switch(layer, training) or (lambda: _descend(layer, training)))


def evaluate(layer: Any) -> None:
    """`Layer`'s own `eval`. As in PyTorch, it goes through an override of `train(mode)`."""
    is_called_by_override = id(layer) in _under_way.get() or _override(layer, "eval")
    (set_mode if is_called_by_override else switch)(layer, False)


@contextlib.contextmanager
def switched(root: Any, training: bool) -> Iterator[None]:
    """Afterwards each layer has its old mode, and overrides have undone what else they did."""
    before = [(layer, layer.training) for layer in root.sublayers(include_self=True)]
    try:
        switch(root, training)
        yield
    finally:
        for layer, was_training in before:
            if layer.training != was_training:
                switch(layer, was_training)
        for layer, was_training in before:
            layer.training = was_training
