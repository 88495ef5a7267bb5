"""Errors that name the function which the user called, and the user's line of code.

Only this module and `callers.py` read the call stack, and only to word messages: no result depends
on it.
"""

import difflib
import dis
import inspect
import linecache
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from imperative.core.reference import reference_page

Error = TypeVar("Error", bound=Exception)

WRITE_AS_OPS = (
    "write `if` as static.nn.cond(x > 0, lambda: a, lambda: b), and `while` as "
    "static.nn.while_loop(lambda x: x > 0, lambda x: [x - 1], [x])"
)

_OP_MODULES = (
    *(f"imperative.{name}" for name in ("core", "comm", "ops", "ir", "autograd.engine", "methods")),
    *(f"imperative.{name}" for name in ("nn.functional", "fluid.layers", "fluid.mode")),
    *(f"imperative.{name}" for name in ("autograd.custom_op", "vision.ops", "fft", "signal")),
    "imperative.nn.layer.fused_cells",
)
_RUNNERS = tuple(
    f"imperative.{name}" for name in ("static.executor", "jit", "verify", "autograd.control_ops")
)
_NOT_THE_USERS = {"imperative", "kernels_cpu", "kernels_cuda", "numba", "numpy", "tqdm"}
_NOT_THE_USERS |= sys.stdlib_module_names


def _entry_point() -> str | None:
    """The layer or outermost op function on the stack: `linear`, not the `matmul` inside it."""
    frame, name = inspect.currentframe(), None
    while frame is not None and (module := frame.f_globals.get("__name__", "")):
        if not module.startswith(_OP_MODULES):
            is_own_method = module.startswith("imperative.") and "self" in frame.f_locals
            if module.startswith(_RUNNERS):
                return None  # they name the op themselves
            return type(frame.f_locals["self"]).__name__ if is_own_method else name
        is_plumbing = module.endswith((".errors", ".aliases", ".arguments", ".dtypes", ".autocast"))
        if not is_plumbing and not frame.f_code.co_name.startswith(("_", "<")):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name


def op_error(kind: type[Error], message: str) -> Error:
    name = _entry_point()
    return kind(f"{name}: {message}" if name else message)


def warn_at_caller(message: str) -> None:
    """Warn, naming the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("imperative."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def _is_importing(frame: FrameType) -> bool:
    while frame.f_code.co_name == "__getattr__" and frame.f_back is not None:
        frame = frame.f_back
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


def did_you_mean(name: str, names: Iterable[str]) -> str:
    """A sentence to append, if one of the public `names` is close to this one."""
    lowered = {each.lower(): each for each in names if each[0] != "_" and each != name}
    near = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.7)
    return f". Did you mean {lowered[near[0]]!r}?" if near else ""


def not_offered(
    module: str,
    why: Callable[[str], str | None] | None = None,
    stand_in: Callable[[str], Any] | None = None,
) -> Callable[[str], Any]:
    """A module's `__getattr__`, which tells a missing feature from a broken installation.

    It gives what `stand_in` has for a name, unless that is None.
    """

    def report(name: str) -> Any:
        if stand_in and (found := stand_in(name)) is not None:
            return found
        reason = (why and why(name)) or (
            "If Paddle has it, imperative does not offer it yet; "
            f"{reference_page(module)} lists what there is"
        )
        # `from ... import` would replace an AttributeError, and its message.
        is_import = _is_importing(sys._getframe(1)) and f"{module}.{name}" not in sys.modules
        hint = name[0] != "_" and did_you_mean(name, dir(sys.modules.get(module)))
        raise (ImportError if is_import else AttributeError)(
            f"{module} has no attribute {name!r}. {reason}{hint or '.'}"
        )

    return report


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


def _is_in_users_code(frame: FrameType) -> bool:
    return is_users(frame.f_globals.get("__name__", ""))


def _location(frame: FrameType, line: int) -> Location:
    return Location(frame.f_code.co_filename, line, frame.f_code.co_qualname)


def user_location() -> Location | None:
    """A trace asks for each op, and `traceback.walk_stack` would work out every frame's line."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_in_users_code(frame):
        frame = frame.f_back
    return frame and _location(frame, frame.f_lineno)


def is_called_by_user(*helpers: str) -> bool:
    """Whether the caller was called by the user's own code, perhaps through these modules."""
    frames = traceback.walk_stack(sys._getframe(2))
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return is_users(next((name for name in modules if name not in helpers), ""))


def raising_location(error: BaseException) -> Location | None:
    """The last line of the user's code that an error passed through."""
    lines = [each for each in traceback.walk_tb(error.__traceback__) if _is_in_users_code(each[0])]
    return _location(*lines[-1]) if lines else None
