"""One `paddle.profiler.Profiler` for the process. It prints its tables, and writes no file."""

import contextlib
from collections.abc import Iterator
from typing import Any

from imperative.profiler import Profiler

_running: list[Profiler] = []


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Time the ops of every device, whatever `state` is."""
    if not _running:
        _running.append(Profiler())
        _running[0].start()


def reset_profiler() -> None:
    """Forget what has been timed so far."""
    if _running:
        _running.pop().stop()
        start_profiler("All")


def stop_profiler(sorted_key: str | None = None, profile_path: str | None = None) -> None:
    """Print the tables, with the greatest total first."""
    if _running:
        _running[0].stop()
        _running.pop().summary()


@contextlib.contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str | None = None,
    tracer_option: str = "Default",
) -> Iterator[None]:
    """Time the ops in a `with` block, and print the tables at its end. Arguments are ignored."""
    start_profiler(state)
    try:
        yield
    finally:
        stop_profiler()


def cuda_profiler(output_file: str, output_mode: str | None = None, config: Any = None) -> Any:
    """The same as `profiler`. It stands in for NVIDIA's profiler, and writes no file."""
    return profiler("GPU")
