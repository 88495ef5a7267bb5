"""`imperative run`: running a Paddle script unchanged."""

import builtins
import contextlib
import importlib
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Sequence
from pathlib import Path

from imperative.cli import aliasing, old_python
from imperative.cli.import_hooks import after_import
from imperative.comm import launcher, world
from imperative.compat import release

_CANNOT_OPEN = 2  # as Python's own exit status


def _execute(path: str, source: bytes) -> None:
    """Unlike runpy, leave the script as `__main__` for the threads and exit handlers after it."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _without_runner(traceback: types.TracebackType | None) -> types.TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback


def _set_paddles_variables() -> None:
    """Scripts read their rank from what Paddle's own launcher set."""
    if (launched := launcher.launch()) is not None and launched.size is None:
        with contextlib.suppress(ImportError, RuntimeError):  # training will report that
            world.current()  # only MPI knows the size
        launched = launcher.launch()
    if launched is not None and launched.size is not None:
        os.environ.setdefault("PADDLE_TRAINER_ID", str(launched.rank))
        os.environ.setdefault("PADDLE_TRAINERS_NUM", str(launched.size))
        os.environ.setdefault("FLAGS_selected_gpus", str(launched.local_rank or 0))


def _choose_release(source: bytes) -> None:
    """A script that does not name fluid itself may still get it through what it imports."""
    release.follow(release.FLUID if old_python.is_for_paddle_1(source) else release.MODERN)
    ours = set(sys.modules) - {"__main__"}

    def reconsider(_: types.ModuleType) -> None:
        if not old_python.has_loaded_paddle_2_code(excepted=ours):
            release.follow(release.FLUID)
            if version := sys.modules.get("imperative.version"):
                importlib.reload(version)

    if not old_python.is_for_paddle_1(source):
        after_import("imperative.fluid", reconsider)


def run_script(script: str, args: Sequence[str]) -> int:
    """Returns the exit status, unless the script raises SystemExit or KeyboardInterrupt."""
    path = str(Path(script).absolute())
    is_package = pkgutil.get_importer(path) is not None  # a folder or zip with a __main__.py
    try:
        source = b"" if is_package else Path(path).read_bytes()
    except OSError as error:
        print(f"imperative run: cannot open {path}: {error.strerror}", file=sys.stderr)
        return _CANNOT_OPEN
    sys.argv = [script, *args]
    if not sys.flags.safe_path:  # the first entry is ours, and becomes the script's
        sys.path[0] = path if is_package else str(Path(os.path.realpath(path)).parent)
    _choose_release(source)
    aliasing.install()
    _set_paddles_variables()
    if old_python.leads_to_fluid(source, Path(path).parent):  # an earlier import may need it
        old_python.supply()
    aliasing.extend_to_child_processes()
    try:
        if is_package:
            runpy.run_path(script, run_name="__main__")
        else:
            _execute(path, source)
    except Exception as error:
        error.with_traceback(_without_runner(error.__traceback__))
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0
