"""What the check finds."""

from pathlib import Path
from typing import NamedTuple


class Finding(NamedTuple):
    file: Path
    line: int
    text: str
    error: type[Exception]  # what Python would raise, which a `try` may catch


class ProblemError(Exception):
    """A finding that has no place in a file yet."""

    def __init__(self, text: str, error: type[Exception] = AttributeError) -> None:
        self.text, self.error = text, error
