"""Measuring where the time goes, by op and by layer.

Run some steps within `with Profiler() as profiler`, and then call `profiler.summary()` for tables
or `profiler.export(path)` for a timeline.
"""

import enum
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from imperative.core import devices, instrumentation
from imperative.core.arguments import integers, one_of
from imperative.core.errors import not_offered
from imperative.core.op import Op
from imperative.utils.tables import table

__all__ = ["Profiler", "ProfilerTarget", "export_chrome_tracing"]
__getattr__ = not_offered(__name__)

_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ProfilerTarget(enum.Enum):
    """For Paddle's sake. Ops are timed on whichever device runs them."""

    CPU = 0
    GPU = 1


@dataclass
class _Times:
    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0

    @property
    def total(self) -> float:
        return self.forward + self.backward


class Profiler:
    """Times every op in a `with` block, or between `start` and `stop`.

    With `scheduler=(first, stop)`, it times only that range of the calls to `step`, which leaves
    out the first steps' compilation. `on_trace_ready(profiler)` is called by `stop`. On a GPU it
    waits for each op, so the run is slower than its ops. With `timer_only`, it times no op, and
    `summary` gives only the whole time.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Sequence[int] | None = None,
        on_trace_ready: Callable[["Profiler"], object] | None = None,
        timer_only: bool = False,
    ) -> None:
        self._steps = None if scheduler is None else integers(scheduler, "scheduler", minimum=0)
        if self._steps is not None and len(self._steps) != 2:
            raise ValueError(f"scheduler must be (first step, stop), got {scheduler}")
        self._on_trace_ready, self._step = on_trace_ready, 0
        self._by_op: defaultdict[str, _Times] = defaultdict(_Times)
        self._by_layer: defaultdict[str, _Times] = defaultdict(_Times)
        self._is_started, self._elapsed = False, 0.0
        self._since: float | None = None
        self._nesting, self._timer_only = threading.local(), timer_only
        self._events: list[tuple[str, instrumentation.Origin, float, float, int]] = []

    def _time(
        self,
        op: type[Op],
        arrays: Sequence[Any],
        origin: instrumentation.Origin,
        run: Callable[[], Any],
    ) -> Any:
        outer, self._nesting.inner = getattr(self._nesting, "inner", 0.0), 0.0
        start = time.perf_counter()
        result = run()
        devices.synchronize((result[-1] if isinstance(result, tuple) else result).device)
        whole = time.perf_counter() - start
        own, self._nesting.inner = whole - self._nesting.inner, outer + whole  # a PyLayer runs ops
        name = origin.function or op.kernel
        for times in self._by_op[name], self._by_layer[origin.layer or "(no layer)"]:
            times.calls += 1
            times.forward += own * (origin.gradient_of is None)
            times.backward += own * (origin.gradient_of is not None)
        self._events.append((name, origin, start, whole, threading.get_native_id()))
        return result

    def _follow_schedule(self) -> None:
        is_due = self._is_started and (self._steps is None or self._step in range(*self._steps))
        if self._time in instrumentation.op_hooks:
            instrumentation.op_hooks.remove(self._time)
        if self._since is not None:
            self._elapsed += time.perf_counter() - self._since
        if is_due and not self._timer_only:
            instrumentation.op_hooks.insert(0, self._time)  # innermost, to time no other hook
        self._since = time.perf_counter() if is_due else None

    def start(self) -> None:
        """Start timing, as entering a `with` block does."""
        self._is_started = True
        self._follow_schedule()

    def step(self, num_samples: int | None = None) -> None:
        """Mark the end of a training step."""
        self._step += 1
        self._follow_schedule()

    def stop(self) -> None:
        """Stop timing, and call `on_trace_ready` if there is one."""
        self._is_started = False
        self._follow_schedule()
        if self._on_trace_ready is not None:
            self._on_trace_ready(self)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def export(self, path: str | os.PathLike[str], format: str = "json") -> None:
        """Write each op as an event of a Chrome trace, which Perfetto and chrome://tracing show."""
        one_of(format, "format", ["json"])
        events = [
            {
                "name": name,
                "cat": "forward" if origin.gradient_of is None else "backward",
                "ph": "X",
                "ts": start * 1e6,
                "dur": duration * 1e6,
                "pid": os.getpid(),
                "tid": thread,
                "args": {"layer": origin.layer, "line": str(origin.location or "")},
            }
            for name, origin, start, duration, thread in self._events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}))

    def summary(
        self, *, time_unit: str = "ms", op_detail: bool = True, thread_sep: bool = False
    ) -> None:
        """Print the ops, unless `op_detail` is off, and then the layers, the slowest first.

        A layer's time is that of its own ops, without those of the layers that it calls.
        """
        one_of(thread_sep, "thread_sep", [False])
        scale = _UNITS[one_of(time_unit, "time_unit", _UNITS)]
        self._follow_schedule()
        whole = sum(times.total for times in self._by_op.values())
        for title, rows in [("Op", self._by_op)] * bool(op_detail) + [("Layer", self._by_layer)]:
            cells = [
                (
                    name,
                    str(t.calls),
                    *(f"{scale * n:.2f}" for n in (t.forward, t.backward, t.total)),
                    f"{t.total / (whole or 1):.1%}",
                )
                for name, t in sorted(rows.items(), key=lambda row: -row[1].total)
            ]
            print(
                table(
                    (title, "Calls", "Forward", "Backward", f"Total, {time_unit}", "Share"), cells
                ),
                end="\n\n",
            )
        print(
            f"{scale * whole:.2f} {time_unit} in ops, of {scale * self._elapsed:.2f} {time_unit} "
            "in all"
        )


def export_chrome_tracing(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes the trace into a folder, named by the worker and the time."""

    def export(profiler: Profiler) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        stem = f"{worker_name or f'pid_{os.getpid()}'}_time_{time.time_ns()}"
        profiler.export(Path(dir_name, f"{stem}.paddle_trace.json"))

    return export
