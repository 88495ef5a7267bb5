"""Finding the line of the user's code that is running."""

import inspect
import linecache
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

_NOT_THE_USERS = {"imperative", "kernels_cpu", "numba", "numpy", "tqdm", *sys.stdlib_module_names}


class Location(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    def quoted(self) -> str:
        """Such as `model.py:31 in Net.forward: h = self.fc(x)`."""
        code = linecache.getline(self.file, self.line).strip()
        return f"{self} in {self.function.rpartition('<locals>.')[2]}" + (code and f": {code}")


def is_users(module: str) -> bool:
    return module.partition(".")[0] not in _NOT_THE_USERS or module == "imperative.cli.demo"


def user_location() -> Location | None:
    frame = inspect.currentframe()
    while frame is not None and not is_users(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    if frame is None:
        return None
    return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)


def raising_location(error: BaseException) -> Location | None:
    """The last line of the user's code that an error passed through."""
    own = [
        Location(frame.f_code.co_filename, line, frame.f_code.co_qualname)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame.f_globals.get("__name__", ""))
    ]
    return own[-1] if own else None
