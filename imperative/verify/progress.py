"""A progress bar for a check that turns out to be long."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm

DELAY_SECONDS = 2.0
_FORMAT = "checking {percentage:3.0f}%|{bar:20}| {elapsed}, {desc}"

Advance = Callable[[str], None]


@contextlib.contextmanager
def progress(stages: int) -> Iterator[Advance]:
    """Gives a function to call with the name of each stage as that starts.

    The bar is on stderr, and is erased at the end. A short check shows nothing.
    """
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
