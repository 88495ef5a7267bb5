"""Gathering the nodes of a gradient graph into the calls that made them, nested by layer."""

from __future__ import annotations

import gc
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imperative.core.callers import CallNote, LayerNote, is_model_code, location_of
from imperative.core.deferred import Deferred
from imperative.core.errors import Location
from imperative.core.grad_node import Node
from imperative.core.op import TOKEN
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor

_LONGEST_LOOP = 200  # rows in one pass


@dataclass(eq=False)
class Row:
    """A call of a layer, of a function of the user's, or of one of ours. The passes of a loop
    that make the same calls share their rows."""

    key: Hashable = None  # equal for calls of one thing from one place in the code
    path: str = ""  # of a layer
    name: str = ""  # of the layer's class, or of the function
    location: Location | None = None
    calls: int = 1
    saved: int = 0  # bytes, here and in the rows below
    nodes: list[Node] = field(default_factory=list)  # likewise, oldest first
    children: list[Row] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)  # those asked for that first appear here
    is_built_in: bool = False  # one of our layers made the call
    is_function: bool = False  # of the user's
    note: LayerNote | None = None

    def enter(self, row: Row) -> Row:
        """The last child if that call is still going on, or else `row` as a new one."""
        last = self.children[-1] if self.children else None
        if last is None or last.key != row.key or last.note is not row.note:
            self.children.append(row)
        return self.children[-1]

    def walk(self) -> Iterator[Row]:
        yield self
        for row in self.children:
            yield from row.walk()

    def absorb(self, twin: Row) -> None:
        self.calls, self.saved = self.calls + twin.calls, self.saved + twin.saved
        self.nodes += twin.nodes
        for row, other in zip(self.children, twin.children, strict=True):
            row.absorb(other)


def _signature(row: Row) -> Hashable:
    last: Any = row.nodes[-1]
    return row.key, last.call.outputs, *map(_signature, row.children)


def _rolled_up(rows: list[Row]) -> list[Row]:
    """Merge each run of rows into the run before it, if that makes the same calls."""
    numbers: dict[Hashable, int] = {}
    kept: list[Row] = []
    marks: list[int] = []  # for the signature of each row that is kept
    for row in rows:
        kept.append(row)
        marks.append(numbers.setdefault(_signature(row), len(numbers)))
        for n in range(1, min(len(kept) // 2, _LONGEST_LOOP) + 1):
            if marks[-1] == marks[-1 - n] and marks[-n:] == marks[-2 * n : -n]:
                for first, twin in zip(kept[-2 * n : -n], kept[-n:], strict=True):
                    first.absorb(twin)
                del kept[-n:], marks[-n:]
                break
    return kept


def _place(note: CallNote | LayerNote) -> Hashable:
    """The span of source of a call. Its offset will not do, since optimizing the code moves it."""
    code, offset = note[:2]
    return id(code), next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))


def _enter_function(rows: list[Row], location: Location | None) -> None:
    """Add a row for the user's function that a line is in, unless that is a layer's `forward`."""
    names = [x for x in location.function.split(".") if x[:1] != "<"] if location else []
    if location and names and names[-1] not in ("forward", "__call__"):
        row = Row((location.file, *names), "", f"{names[-1]}()", location, is_function=True)
        rows.append(rows[-1].enter(row))


def _op_name(node: Any) -> str:
    return str(node.call.op.name)


def _layer_notes(note: LayerNote | None) -> list[LayerNote]:
    """From the outermost in."""
    notes = []
    while note is not None:
        notes.append(note)
        note = note[2]
    return notes[::-1]


def _living(notes: Iterable[LayerNote]) -> list[Any]:
    """Their layers, once each."""
    return list({id(x): x for note in notes if (x := note[3]()) is not None}.values())


def _with_owners(layers: list[Any]) -> list[Any]:
    """A model that is entered by a method such as `encode` is never called itself, and a layer
    does not know its owner. Search for one that holds several of the layers."""
    if len(layers) < 2:
        return layers
    base = next(kind for kind in type(layers[0]).__mro__[::-1] if "sublayers" in vars(kind))
    wanted = set(map(id, layers))
    built = [x for x in gc.get_objects() if issubclass(type(x), base) and "training" in vars(x)]
    members = [(set(map(id, x.sublayers())), x) for x in built]
    members.sort(key=lambda item: -len(item[0]))
    return [x for inside, x in members if len(inside & wanted) > 1] + layers


def _saved_arrays(node: Node) -> Iterator[tuple[Any, Storage]]:
    for array, storage, _ in (node.saved or {}).values():
        if array.dtype == TOKEN.dtype:  # a PyLayer's
            kept = getattr(getattr(array.item(), "context", None), "_saved", ())
            yield from ((x._data, x._storage) for x, _ in kept if isinstance(x, Tensor))
        else:
            yield array, storage


def _bytes_held(array: Any) -> int:
    """A view keeps all of its base alive. A deferred value has no memory until it is computed."""
    if type(array) is Deferred:
        if array.run is not None:
            return 0 if array.view is None else _bytes_held(array.view)
        array = array.computed()
    while type(array) is np.ndarray and type(array.base) is np.ndarray:
        array = array.base
    return int(math.prod(array.shape) * array.dtype.itemsize)


class CallTree:
    """The rows for some nodes, which come oldest first, and the names of the `inputs`."""

    def __init__(self, nodes: Sequence[Node], inputs: dict[Tensor, Node | None]) -> None:
        self.root = Row()
        self._paths: dict[int, str] = {}  # of layers and parameters, by id
        self._counted = {x._storage for x in inputs if x.persistable}
        self._learn_paths([_layer_notes(node.caller[2]) for node in nodes if node.caller])
        for node in nodes:
            if node.call is not None:
                self._add(node)
        self._simplify(self.root)
        if len(self.root.children) == 1 and self.root.children[0].is_function:
            self.root.children = self.root.children[0].children  # it says nothing
        self.names = {
            x: self._paths.get(id(x)) or x._name or f"input {i}" for i, x in enumerate(inputs)
        }
        # An input goes with the call that made it, or else with the first that reads it.
        places: dict[Any, Row] = {node: row for row in self.root.walk() for node in row.nodes}
        for node in nodes:
            if node.port is not None:
                places[node] = places.get(node.parents[0], self.root)
            for parent in node.parents:
                places.setdefault(parent, places[node])
        for x, source in inputs.items():
            (places.get(source, self.root) if source else self.root).inputs.append(x)

    def _learn_paths(self, stacks: list[list[LayerNote]]) -> None:
        """Paths start at an outermost layer, or at one that its caller has not registered."""
        outermost = _living(stack[0] for stack in stacks if stack)
        for layer in _with_owners(outermost) + _living(itertools.chain(*stacks)):
            if id(layer) not in self._paths:
                for path, x in *layer.named_sublayers(include_self=True), *layer.named_parameters():
                    self._paths.setdefault(id(x), path)
                self._counted.update(x._storage for x in (*layer.parameters(), *layer.buffers()))

    def _add(self, node: Node) -> None:
        rows, name, location = self._rows_around(node), node.function, node.origin.location
        place = _place(node.caller) if node.caller and not node.replayed else location
        row = Row((name, place), "", name, location)
        row.is_built_in = not (node.caller and is_model_code(node.caller[0]))
        latest = rows[-1].enter(row)
        # A function with the name of an op runs that once, so a second one is a second call.
        if _op_name(node) == name and name in map(_op_name, reversed(latest.nodes)):
            rows[-1].children.append(latest := row)
        saved = self._newly_saved(node)
        for each in *rows, latest:
            each.nodes.append(node)
            each.saved += saved

    def _rows_around(self, node: Node) -> list[Row]:
        """The root, and the rows of the layers and of the user's functions that a call is in."""
        rows, layer = [self.root], None
        for note in _layer_notes(node.caller and node.caller[2]):
            code, _, _, reference, kind, _ = note
            layer, location = reference(), location_of(note)
            _enter_function(rows, location if is_model_code(code) else None)
            key, path = (id(reference), _place(note)), self._paths.get(id(layer), "")
            rows.append(rows[-1].enter(Row(key, path, kind.__name__, location, note=note)))
        if node.replayed is not None and node.replayed.layer:
            self._enter_traced_layers(rows, node.replayed.layer, layer)
        elif node.caller and is_model_code(node.caller[0]):
            _enter_function(rows, node.origin.location)
        return rows

    def _enter_traced_layers(self, rows: list[Row], path: str, layer: Any) -> None:
        """A replay of `layer` calls no others, but its ops have paths such as Net.blocks.0.fc."""
        parts = path.split(".")[layer is not None :]
        for i, part in enumerate(parts, 1):
            own, layer = ".".join(parts[:i]), getattr(layer, "_sub_layers", {}).get(part)
            if i == len(parts) or not parts[i].isdecimal():  # a list has no row
                name = "" if layer is None else type(layer).__name__
                rows.append(rows[-1].enter(Row(own, self._paths.get(id(layer), own), name)))

    def _newly_saved(self, node: Node) -> int:
        """Memory counts for the first node that holds it, and not at all if a layer owns it."""
        total = 0
        for array, storage in _saved_arrays(node):
            if storage not in self._counted:
                self._counted.add(storage)
                total += _bytes_held(array)
        return total

    def _simplify(self, row: Row) -> None:
        """Roll up loops, and make one row of a layer of ours that only calls one function."""
        for child in row.children:
            self._simplify(child)
        below = row.children = _rolled_up(row.children)
        if row.is_function:
            row.calls = min(x.calls for x in below)
        elif below and row is not self.root:
            first = below[0]
            if all(x.is_built_in and x.name == first.name for x in below):
                row.path, row.name, row.children = row.path or row.name, first.name, []
                row.location = row.location or first.location
