"""Pictures of graphs: Graphviz DOT, and SVG for notebooks."""

import html
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

_ROW, _BOX, _CHARACTER = 44, 34, 7.3  # pixels
COLOURS = {"source": "#ffffff", "forward": "#dbeafe", "backward": "#fde8d0", "optimize": "#dcfce7"}


class Box(NamedTuple):
    title: str
    detail: str
    kind: str  # a key of COLOURS
    inputs: Sequence[int]  # the earlier boxes that point at this one


class Drawable:
    """Something that can list its boxes can be drawn."""

    def _boxes(self) -> list[Box]:
        raise NotImplementedError

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        lines = ['node [shape=box, style="rounded,filled", fontname=monospace, fontsize=10]']
        for i, box in enumerate(self._boxes()):
            label = f"{box.title}\n{box.detail}".replace("\\", r"\\").replace('"', r"\"")
            label = label.replace("\n", r"\n")
            lines.append(f'n{i} [label="{label}", fillcolor="{COLOURS[box.kind]}"]')
            lines += [f"n{source} -> n{i}" for source in box.inputs]
        return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"

    def _repr_svg_(self) -> str:
        if (dot := shutil.which("dot")) is None:
            return _column(self._boxes())
        source = self.to_dot().encode()
        return subprocess.run(
            [dot, "-Tsvg"], input=source, capture_output=True, check=True
        ).stdout.decode()


def _column(boxes: list[Box]) -> str:
    """Without Graphviz: the boxes in order, with an arc on the left for each edge."""
    margin, shapes = 130, []
    width = 16 + _CHARACTER * max(
        (len(text) for box in boxes for text in (box.title, box.detail)), default=0
    )
    for i, box in enumerate(boxes):
        top, middle = i * _ROW + 1, i * _ROW + _BOX // 2
        for source in box.inputs:
            bend = margin - min(12 + 10 * (i - source), 160)
            start = source * _ROW + _BOX // 2 + 6
            path = f"M{margin} {start} C{bend} {start} {bend} {middle - 6} {margin} {middle - 6}"
            shapes.append(f'<path d="{path} m-6 -3 l6 3 l-6 3" fill="none" stroke="#777"/>')
        shapes.append(
            f'<rect x="{margin}" y="{top}" width="{width:.0f}" height="{_BOX}" rx="6" '
            f'fill="{COLOURS[box.kind]}" stroke="#555"/>'
        )
        for text, drop in (box.title, 14), (box.detail, 28):
            shapes.append(f'<text x="{margin + 8}" y="{top + drop}">{html.escape(text)}</text>')
    size = f'width="{margin + width + 2:.0f}" height="{len(boxes) * _ROW}"'
    font = 'font-family="monospace" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>{"".join(shapes)}</svg>'
