"""The layers that some code uses: their roots, their paths, and which are not registered."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Collection, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from imperative.core.errors import Location, is_users
from imperative.core.tensor import Tensor
from imperative.ir.program import Operation
from imperative.nn.layer.layers import Layer
from imperative.verify.findings.probe import Probe, is_trainable

_DEEPEST, _MOST_ITEMS = 3, 1000  # in a search of containers, which may also hold a data set
_REGISTRIES = "_parameters", "_sub_layers", "_buffers"

Held = Iterator[tuple[str, Layer | Tensor]]


class Stray(NamedTuple):
    """A layer or tensor that `owner` uses, and has not registered."""

    member: Layer | Tensor
    owner: Layer
    held_as: str | None  # such as "blocks[1]", if it is among the owner's attributes


def _held(name: str, holder: Any, depth: int = 0) -> Held:
    """The layers and tensors in plain containers, each with the expression that gives it."""
    items: Iterable[tuple[str, Any]] = ()
    if isinstance(holder, Layer | Tensor):
        yield name, holder
    elif isinstance(holder, dict):
        items = ((f"{name}[{key!r}]", item) for key, item in holder.items())
    elif isinstance(holder, list | tuple):
        items = ((f"{name}[{i}]", item) for i, item in enumerate(holder))
    elif isinstance(holder, SimpleNamespace) or is_users(type(holder).__module__):
        items = ((f"{name}.{key}", item) for key, item in getattr(holder, "__dict__", {}).items())
    for expression, item in itertools.islice(items, _MOST_ITEMS if depth < _DEEPEST else 0):
        yield from _held(expression, item, depth + 1)


def _attributes(layer: Layer) -> Held:
    for name, attribute in (vars(layer) | layer._buffers).items():
        if name not in _REGISTRIES:
            yield from _held(name, attribute)


def variables_of(code: Any) -> Held:
    """The layers and tensors that a callable refers to, under the names that it has for them."""
    code = code if isinstance(code, Layer) else getattr(code, "dygraph_function", code)
    owner = code.__self__ if inspect.ismethod(code) else code
    if isinstance(owner, Layer):
        yield type(owner).__name__, owner
    elif isinstance(code, functools.partial):
        for part in code.func, *code.args, *code.keywords.values():
            yield from variables_of(part)
    elif inspect.isfunction(code):
        with contextlib.suppress(ValueError):  # a variable that is not assigned yet
            found = inspect.getclosurevars(inspect.unwrap(code))
            for name, variable in {**found.globals, **found.nonlocals}.items():
                yield from _held(name, variable)
    else:
        yield from _held("self", owner)


class LayerTree:
    """`variables` name the roots. A layer that ran outside all of them is a root too."""

    def __init__(self, probe: Probe, variables: Iterable[tuple[str, Layer | Tensor]]) -> None:
        self.roots: list[Layer] = []
        self.strays: list[Stray] = []
        self.parameters: dict[Tensor, Layer] = {}  # those that the roots list, with their layers
        self._probe = probe
        self._paths: dict[int, str] = {}  # by id, as is the next
        self._parents: dict[int, Layer] = {}
        variables = list(variables)
        used = {*probe.runs, *map(id, probe.program.state.values())}
        named = [
            (name, x)
            for name, x in variables
            if isinstance(x, Layer)
            and any(id(member) in used for member in (x, *x.sublayers(), *x.parameters()))
        ]
        named += [(x.full_name(), x) for x, caller, *_ in probe.runs.values() if caller is None]
        for name, layer in sorted(named, key=lambda item: -len(item[1].sublayers())):
            if id(layer) not in self._paths:
                self.roots.append(layer)
                self._add(layer, name)
                for each in layer.sublayers(include_self=True):
                    self.parameters |= dict.fromkeys(each.parameters(False), each)
                self._add_attributes(layer)
        for layer, caller, *_ in probe.runs.values():
            if caller is not None and id(layer) not in self._paths:
                self._add_stray(Stray(layer, caller, None))
        for name, variable in variables:
            self._paths.setdefault(id(variable), name)

    def _add(self, member: Layer | Tensor, path: str, parent: Layer | None = None) -> None:
        if id(member) in self._paths:
            return
        self._paths[id(member)] = path
        if parent is not None:
            self._parents[id(member)] = parent
        if isinstance(member, Layer):
            for name, parameter in member.named_parameters(include_sublayers=False):
                self._add(parameter, f"{path}.{name}", member)
            for name, child in member.named_children():
                self._add(child, f"{path}.{name}", member)

    def _add_attributes(self, root: Layer) -> None:
        for layer in root.sublayers(include_self=True):
            for expression, member in _attributes(layer):
                if id(member) not in self._paths:
                    self._add_stray(Stray(member, layer, expression))

    def _add_stray(self, stray: Stray) -> None:
        member, owner, held_as = stray
        self.strays.append(stray)
        self._add(member, f"{self.path(owner)}.{held_as or type(member).__name__}", owner)
        if isinstance(member, Layer):
            self._add_attributes(member)

    def path(self, member: Layer | Tensor) -> str:
        """Such as `Net.blocks.2.fc`, or `Net.blocks[2].fc` if `blocks` is a plain list."""
        if id(member) in self._paths:
            return self._paths[id(member)]
        return member.name if isinstance(member, Tensor) else type(member).__name__

    def path_of_op(self, operation: Operation) -> str:
        callers = self._probe.callers[operation]
        return self.path(callers[-1]) if callers else "the function"

    def ancestors(self, member: Layer | Tensor) -> Iterator[Layer]:
        """The layers around it, innermost first."""
        while (parent := self._parents.get(id(member))) is not None:
            yield (member := parent)

    def covering(self, tensors: Collection[Tensor]) -> tuple[str, ...]:
        """The paths of these tensors, or of a layer if all that it trains is among them."""
        chosen = set(tensors)
        is_whole: dict[int, bool] = {}
        paths = []
        for x in tensors:
            cover: Layer | Tensor = x
            for layer in self.ancestors(x):
                if id(layer) not in is_whole:
                    own = set(filter(is_trainable, layer.parameters()))
                    is_whole[id(layer)] = bool(own) and own <= chosen
                if not is_whole[id(layer)]:
                    break
                cover = layer
            paths.append(self.path(cover))
        return tuple(dict.fromkeys(paths))

    def forward_around(self, member: Layer | Tensor) -> Location | None:
        """Where the user defined the innermost `forward` that ran and could have used it."""
        for layer in self.ancestors(member):
            forward = inspect.unwrap(type(layer).forward)
            is_own = inspect.isfunction(forward) and is_users(forward.__module__)
            if is_own and id(layer) in self._probe.runs:
                code = forward.__code__
                return Location(code.co_filename, code.co_firstlineno, code.co_qualname)
        return None
