"""Pictures of graphs: Graphviz DOT, and SVG for notebooks."""

import html
import itertools
import shutil
import subprocess
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

COLOURS = {"source": "#ffffff", "forward": "#dbeafe", "backward": "#fde8d0", "optimize": "#dcfce7"}
_SHADES, _OUTLINE, _FAINT = ("#f6f7f9", "#eceef2"), "#9ca3af", "#4b5563"
_LINE, _GAP, _INDENT, _CHARACTER = 15, 14, 12, 7.3  # pixels


class Cluster(NamedTuple):
    """A frame around boxes, such as those of one layer."""

    key: Hashable
    title: str
    detail: str = ""


class Box(NamedTuple):
    title: str
    details: Sequence[str]  # lines of text
    kind: str  # a key of COLOURS
    inputs: Sequence[int]  # the boxes that an edge leads from
    clusters: Sequence[Cluster] = ()  # those around it, from the outermost in


class Drawable:
    """Something that can list its boxes can be drawn."""

    _points_back = False  # arrows run against the edges, as gradients do

    def _boxes(self) -> list[Box]:
        raise NotImplementedError

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language, with a frame around the ops of each layer.

        Write it to a file, and render that with `dot -Tpng graph.dot -o graph.png`. A notebook
        shows the picture by itself, in a simpler layout if Graphviz is not installed.
        """
        boxes, font = self._boxes(), 'fontname="Helvetica,Arial,sans-serif", fontsize=10'
        direction = "back" if self._points_back else "forward"
        lines = [
            f"graph [{font}, labeljust=l, ranksep=0.22, nodesep=0.3]",
            f'node [{font}, shape=box, style="rounded,filled", color="{_OUTLINE}", height=0]',
            f'edge [color="{_FAINT}", arrowsize=0.6, dir={direction}]',
            *_statements(list(enumerate(boxes)), 0),
        ]
        for i, box in enumerate(boxes):  # an edge that closes a loop must not change the order
            lines += [f"n{j} -> n{i}" + " [constraint=false]" * (j >= i) for j in box.inputs]
        return "digraph {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"

    def _repr_svg_(self) -> str:
        if (dot := shutil.which("dot")) is None:
            return _column(self._boxes(), self._points_back)
        source = self.to_dot().encode()
        return subprocess.run(
            [dot, "-Tsvg"], input=source, capture_output=True, check=True
        ).stdout.decode()


def _label(title: str, *details: str) -> str:
    """In Graphviz's dialect of HTML."""
    title, *lines = (html.escape(x).replace("\\", "\\\\") for x in (title, *details))
    cells = f"<b>{title}</b>", *filter(None, lines)
    rows = "".join(f'<tr><td align="left">{cell}</td></tr>' for cell in cells)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'


def _statements(boxes: list[tuple[int, Box]], depth: int) -> Iterator[str]:
    """DOT for numbered boxes that share their first `depth` clusters."""
    nested: dict[Cluster, list[tuple[int, Box]]] = {}
    for i, box in boxes:
        if len(box.clusters) > depth:
            nested.setdefault(box.clusters[depth], []).append((i, box))
            continue
        yield f'n{i} [label={_label(box.title, *box.details)}, fillcolor="{COLOURS[box.kind]}"]'
    for cluster, members in nested.items():
        yield f"subgraph cluster_{members[0][0]}_{depth} {{"
        style = f'style="rounded,filled", color="{_OUTLINE}", fillcolor="{_SHADES[depth % 2]}"'
        yield f"  graph [label={_label(cluster.title, cluster.detail)}, {style}]"
        yield from (f"  {line}" for line in _statements(members, depth + 1))
        yield "}"


def _column(boxes: list[Box], points_back: bool) -> str:
    """Without Graphviz: the boxes in order. Edges that skip boxes are arcs on the right."""
    texts = [(box.title, *filter(None, box.details)) for box in boxes]
    labels = {x: f"{x.title}  {x.detail}" for box in boxes for x in box.clusters}
    longest = max(map(len, [*labels.values(), *itertools.chain(*texts)]), default=0)
    left = 2 + _INDENT * max((len(box.clusters) for box in boxes), default=0)
    right = round(left + 16 + _CHARACTER * longest)
    frames: list[str] = []
    shapes: list[str] = []
    spans: list[tuple[int, int]] = []  # the top and bottom of each box
    opened: list[tuple[Cluster, int]] = []  # with their tops
    y = 2

    def rectangle(x: int, top: int, colour: str) -> str:
        size = f'x="{x}" y="{top}" width="{right + left - 2 * x}" height="{y - top}"'
        return f'<rect {size} rx="6" fill="{colour}" stroke="{_OUTLINE}"/>'

    def text(x: int, line: str, style: str) -> str:
        return f'<text x="{x + 8}" y="{y}" {style}>{html.escape(line)}</text>'

    for box, lines in zip([*boxes, None], [*texts, ()], strict=True):
        clusters = list(box.clusters) if box else []
        while [cluster for cluster, _ in opened] != clusters[: len(opened)]:
            top, y = opened.pop()[1], y + 6
            frames.insert(0, rectangle(2 + _INDENT * len(opened), top, _SHADES[len(opened) % 2]))
        y += _GAP if spans else 0
        for cluster in clusters[len(opened) :]:
            opened.append((cluster, y))
            y += _LINE
            shapes.append(text(_INDENT * len(opened) - 10, labels[cluster], f'fill="{_FAINT}"'))
            y += 6
        if box:
            top, first = y, len(shapes)
            for i, line in enumerate(lines):
                y += _LINE
                shapes.append(text(left, line, "" if i else 'font-weight="bold"'))
            y += 6
            shapes.insert(first, rectangle(left, top, COLOURS[box.kind]))
            spans.append((top, y))
    for i, box in enumerate(boxes):
        shapes += [_edge(spans, j, i, right, points_back) for j in box.inputs]
    size = f'width="{right + left + 130}" height="{y}" font-family="monospace" font-size="12"'
    content = "".join(['<rect width="100%" height="100%" fill="white"/>', *frames, *shapes])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{content}</svg>'


def _edge(spans: list[tuple[int, int]], source: int, target: int, x: int, back: bool) -> str:
    if target == source + 1:
        start, end = (spans[source][1], spans[target][0])[:: -1 if back else 1]
        barb = 5 if back else -5
        path = f"M{x - 8} {start} V{end} m-3 {barb} l3 {-barb} l3 {barb}"
    else:
        start, end = (spans[source][1] - 8, spans[target][0] + 8)[:: -1 if back else 1]
        bend = x + min(40 + 12 * abs(target - source), 170)
        path = f"M{x} {start} C{bend} {start} {bend} {end} {x} {end} m6 -3 l-6 3 l6 3"
    return f'<path d="{path}" fill="none" stroke="{_FAINT}"/>'
