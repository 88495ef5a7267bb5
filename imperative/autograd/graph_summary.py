"""A gradient graph as a table, and as a picture."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.call_tree import CallTree, Row
from imperative.core import devices
from imperative.core.dtypes import FLOAT32, widest
from imperative.core.grad_node import Node
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, is_statistic, resolved, spec_of
from imperative.ir.drawing import Box, Cluster, Drawable

_MOST_LINES = 100  # beyond which layers that repeat an earlier one are folded
_HEADING = "call", "line", "shape", "saved", "grad norm"
_PENDING, _UNUSED = "pending", "unused"


class _Line(NamedTuple):
    label: str
    location: str
    shape: str
    saved: str
    norm: str


def _size(count: float) -> str:
    unit, *larger = "B", "KB", "MB", "GB"
    while larger and count >= 999.5:
        count, unit = count / 1000, larger.pop(0)
    return f"{count:.3g} {unit}" if count < 999.5 else f"{count:.0f} {unit}"


def _shape(spec: Spec) -> str:
    return str(list(spec.shape) if spec.dtype == FLOAT32 else spec)


def _norm(grad: Tensor) -> float:
    """In NumPy, so that no profiler, trace or anomaly check sees an op."""
    data = resolved(grad)._data
    values = devices.kernels_of(data).to_host(data)
    return float(np.linalg.norm(values.astype(widest(values.dtype)).ravel()))


class Norms(dict[Node, Any]):
    """Takes the place of a backward pass's `known`, and keeps only the norm of each gradient."""

    def __init__(self) -> None:
        self.found: dict[Node, float] = {}

    def __setitem__(self, node: Node, grad: Any) -> None:
        if isinstance(grad, Tensor):  # a call with several outputs has a dict of theirs
            self.found[node] = _norm(grad)


def _structure(row: Row) -> tuple[Any, ...]:
    return row.name, *map(_structure, row.children)


class GraphSummary(Drawable):
    """What `GradGraph.summary` returns. It prints as a table, and a notebook shows its picture."""

    _points_back = True

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: dict[Tensor, Node | None],
        known: dict[Node, Any],
        norms: Norms,
        depth: float | None,
    ) -> None:
        self._tree, self._inputs, self._known = CallTree(nodes, inputs), inputs, dict(known)
        self._nodes, self._folded = dict.fromkeys(nodes), set[Row]()
        self._norms, root = dict(norms.found), self._tree.root
        if depth is not None:
            self._fold_below(root, depth)
        elif sum(1 + len(row.inputs) for row in root.walk()) > _MOST_LINES:
            self._fold_repeats(root, set())

    def _fold_below(self, row: Row, depth: float) -> None:
        if depth == 0 and row.children:
            self._folded.add(row)
        for child in row.children if depth else ():
            self._fold_below(child, depth - 1)

    def _fold_repeats(self, row: Row, seen: set[tuple[Any, ...]]) -> None:
        if row.children and _structure(row) in seen:
            self._folded.add(row)
            return
        seen.add(_structure(row))
        for child in row.children:
            self._fold_repeats(child, seen)

    def _shown(self, above: Row, *outer: Row) -> Iterator[tuple[Row, tuple[Row, ...]]]:
        """Each row that is not folded away, with those around it."""
        for row in above.children:
            yield row, outer
            if row not in self._folded:
                yield from self._shown(row, *outer, row)

    # What there is to say of a row or an input

    def _norm_of(self, nodes: Sequence[Node]) -> str:
        """Of their gradients together."""
        known, norms = self._known, self._norms
        if not all(node in known or node in norms for node in nodes):
            return _PENDING
        return f"{math.hypot(*(_norm(known[x]) if x in known else norms[x] for x in nodes)):.3g}"

    def _line(self, row: Row) -> _Line:
        """A row's result is that of its last op, or the first of these that has a gradient."""
        last: Any = row.nodes[-1]
        ports = (reference() for _, reference in sorted((last.ports or {}).items()))
        result = next((node for node in ports if node in self._nodes), last)
        label = ": ".join(filter(None, [row.path, row.name]))
        return _Line(
            label + f" ({row.calls} calls)" * (row.calls > 1),
            str(row.location or ""),
            _shape(last.call.outputs[result.port or 0]),
            _size(row.saved) if row.saved else "",
            self._norm_of([result]),
        )

    def _input_line(self, x: Tensor) -> _Line:
        node = self._inputs[x]
        norm = self._norm_of([node]) if node is not None and node in self._nodes else _UNUSED
        return _Line(self._tree.names[x], "", _shape(spec_of(x)), "", norm)

    def _input_lines(self, row: Row) -> list[_Line]:
        """A folded row has one line for all."""
        inputs = [x for each in (row.walk() if row in self._folded else [row]) for x in each.inputs]
        if row not in self._folded or len(inputs) < 2:
            return list(map(self._input_line, inputs))
        noun = "parameters" if all(x.persistable for x in inputs) else "inputs"
        norm = self._norm_of([node for x in inputs if (node := self._inputs[x])])
        return [_Line(f"{len(inputs)} {noun}", "", "", "", norm)]

    def _unread_lines(self) -> list[_Line]:
        """For inputs that no call reads. A batch norm's statistics never have gradients."""
        inputs = [x for x in self._tree.root.inputs if not is_statistic(x)]
        lines = [self._input_line(x) for x in inputs if self._inputs[x] is not None]
        if frozen := [self._tree.names[x] for x in inputs if self._inputs[x] is None]:
            label = frozen[0] + f" and {len(frozen) - 1} more" * (len(frozen) > 1)
            lines.append(_Line(label, "", "", "", "frozen"))
        return lines

    def __repr__(self) -> str:
        root, lines = self._tree.root, [_Line(*_HEADING)]
        for row, outer in self._shown(root):
            own = [(len(outer), self._line(row))]
            own += [(len(outer) + 1, line) for line in self._input_lines(row)]
            lines += [line._replace(label="  " * depth + line.label) for depth, line in own]
        lines += self._unread_lines()
        lines.append(_Line("total", "", "", _size(root.saved), ""))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        formats = [f"{side}{width}" for side, width in zip("<<<>>", widths, strict=True)]
        text = ["  ".join(map(format, line, formats)).rstrip() for line in lines]
        if self._folded:
            text.append("Some layers are folded; summary(depth=math.inf) shows every call.")
        return "\n".join(text)

    def _boxes(self) -> list[Box]:
        """A box for each row with nothing shown below it. It lists the parameters that only it
        reads, and the other inputs have boxes of their own."""
        rows = {
            row: outer
            for row, outer in self._shown(self._tree.root)
            if row in self._folded or not row.children
        }
        place: dict[Node | None, Any] = {node: row for row in rows for node in row.nodes}
        place |= {x: place.get(x.parents[0]) for x in self._nodes if x.port is not None}
        readers: dict[Node | None, set[Row]] = {}
        for row in rows:
            for parent in (parent for node in row.nodes for parent in node.parents):
                readers.setdefault(parent, set()).add(row)
        apart = {
            node: x
            for x, node in self._inputs.items()
            if node in self._nodes and node not in place
            if not x.persistable or len(readers.get(node, ())) != 1
        }
        numbers = {each: i for i, each in enumerate([*apart, *rows])}
        numbers |= {node: numbers[row] for node, row in place.items() if row is not None}
        boxes, hidden = [], {self._tree.names[x] for x in apart.values()}
        for x in apart.values():
            line = self._input_line(x)
            boxes.append(Box(line.label, [f"{line.shape}, {_gradient(line)}"], "source", ()))
        frames = {row: self._line(row) for row in set(itertools.chain(*rows.values()))}
        captions = {row: Cluster(row, line.label, _source(line)) for row, line in frames.items()}
        for row, outer in rows.items():
            parents = (parent for node in row.nodes for parent in node.parents)
            sources = {numbers[parent] for parent in parents if parent in numbers} - {numbers[row]}
            clusters = [captions[each] for each in outer]
            boxes.append(self._box(row, hidden, sorted(sources), clusters))
        return boxes

    def _box(self, row: Row, hidden: set[str], sources: list[int], clusters: list[Cluster]) -> Box:
        line = self._line(row)
        details = [_source(line), f"{line.shape}, {_gradient(line)}"]
        for each in self._input_lines(row):
            if each.label not in hidden:
                name = each.label.removeprefix(f"{row.path}.")
                details.append(f"{name} {each.shape}".rstrip() + f", {_gradient(each)}")
        kind = "forward" if line.norm == _PENDING else "backward"
        return Box(line.label, details, kind, sources, clusters)


def _gradient(line: _Line) -> str:
    return "grad pending" if line.norm == _PENDING else f"grad norm {line.norm}"


def _source(line: _Line) -> str:
    return ", ".join(filter(None, [line.location, line.saved and f"saves {line.saved}"]))
