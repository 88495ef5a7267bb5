"""Short scripts with what they print, warn and raise, in the style of a doctest."""

import contextlib
import io
import linecache
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import imperative as paddle
from imperative import fluid, jit, nn, static
from released import SAVED, user

_FILE = "script.py"


def _namespace():
    return {
        "__name__": "script",
        "SAVED": SAVED,
        "np": np,
        "paddle": paddle,
        "fluid": fluid,
        "layers": fluid.layers,
        "jit": jit,
        "nn": nn,
        "F": nn.functional,
        "static": static,
        "user": user,
        "ones": paddle.ones,
        "x": paddle.ones([2, 3]),
        "w": paddle.ones([2, 3], requires_grad=True),
        "ids": paddle.to_tensor([0, 5]),
        "image": paddle.ones([1, 2, 4, 4]),
    }


def _show(message, category, filename, line, *_):
    print(f"{Path(filename).name}:{line}: {category.__name__}: {message}")


def outcome(source):
    lines = {_FILE: (len(source), None, source.splitlines(keepends=True), _FILE)}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        mock.patch.dict(linecache.cache, lines),
        warnings.catch_warnings(action="always"),
        user.fresh_state(),
    ):
        warnings.showwarning = _show
        try:
            exec(compile(source, _FILE, "exec"), _namespace())
        except Exception as error:
            # The class's name and its built-in base, which a handler catches, but not its module.
            kind = type(error)
            base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            name = kind.__name__ if kind is base else f"{kind.__name__}({base.__name__})"
            print(f"{name}: {error}", *getattr(error, "__notes__", ()), sep="\n")
    return printed.getvalue().strip()


def parse(text):
    """Pairs of a script and what follows it."""
    found = re.findall(r"^>>> (.*\n(?:\.\.\. .*\n)*)((?:(?!>>> ).*\n)*)", text, re.MULTILINE)
    return [(source.replace("\n... ", "\n"), output.strip()) for source, output in found]


def transcript(name):
    """Run the scripts of a file that lies beside this one."""
    parts = []
    for source, _ in parse(Path(__file__).with_name(name).read_text()):
        if not (output := outcome(source)):
            raise ValueError(f"this shows nothing:\n{source}")
        parts.append(">>> " + source.rstrip().replace("\n", "\n... ") + f"\n{output}\n")
    return "\n".join(parts)
