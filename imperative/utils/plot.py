"""Training curves, drawn with matplotlib."""

import os
from typing import Any

from imperative.core.arguments import one_of
from imperative.core.errors import not_offered
from imperative.utils.environment import try_import

__all__ = ["Ploter"]
__getattr__ = not_offered(__name__)


class Ploter:
    """Collects a curve for each title. With `DISABLE_PLOT=True` set, it draws nothing."""

    def __init__(self, *titles: str) -> None:
        self._points: dict[str, list[tuple[Any, Any]]] = {title: [] for title in titles}

    def append(self, title: str, step: Any, value: Any) -> None:
        """Add the point `(step, value)` to the curve of this title."""
        self._points[one_of(title, "title", self._points)].append((step, value))

    def reset(self) -> None:
        """Remove the points of all curves."""
        for points in self._points.values():
            points.clear()

    def plot(self, path: str | os.PathLike[str] | None = None) -> None:
        """Draw the curves into an image file, or without a path, as a notebook cell's output."""
        if os.environ.get("DISABLE_PLOT") == "True":
            return
        pyplot = try_import("matplotlib.pyplot")
        figure, axes = pyplot.subplots()
        for title, points in self._points.items():
            if points:
                axes.plot(*zip(*points, strict=True), label=title)
        axes.legend(loc="upper left")
        pyplot.close(figure)
        if path is not None:
            figure.savefig(path)
            return
        display = try_import("IPython.display")
        display.clear_output(wait=True)
        display.display(figure)
