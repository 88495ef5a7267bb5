"""Showing the progress of a check that turns out to be long."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator

from tqdm import tqdm

DELAY_SECONDS = 2.0
_FORMAT = "checking {percentage:3.0f}%|{bar:20}| {elapsed}, {desc}"

Advance = Callable[[str], None]


@contextlib.contextmanager
def _bar(stages: int) -> Iterator[Advance]:
    with tqdm(
        total=stages,
        initial=-1,
        delay=DELAY_SECONDS,
        miniters=0,
        mininterval=0,
        leave=False,
        bar_format=_FORMAT,
    ) as bar:

        def advance(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        yield advance


def _lines(stages: int) -> Advance:
    start, done, due = time.monotonic(), itertools.count(), DELAY_SECONDS

    def advance(stage: str) -> None:
        nonlocal due
        share, elapsed = next(done) / stages, time.monotonic() - start
        if elapsed >= due and sys.stderr is not None:
            due = 2 * elapsed
            print(f"checking: {share:.0%} after {elapsed:.0f} s, {stage}", file=sys.stderr)

    return advance


def progress(stages: int) -> contextlib.AbstractContextManager[Advance]:
    """Gives a function to call with the name of each stage as that starts.

    A short check shows nothing. A long one writes to stderr: on a terminal a bar, which is erased
    at the end, and to a log a plain line each time that the elapsed time has doubled.
    """
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    return _bar(stages) if is_terminal else contextlib.nullcontext(_lines(stages))
