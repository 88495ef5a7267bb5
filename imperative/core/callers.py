"""Who asked for an op: through which public function, from which line, and inside which layers.

Every gradient node notes this, so the notes are plain tuples that are cheap to make, and are only
interpreted for a message. They keep no frame, tensor or layer alive. No result depends on them.
"""

import functools
import os
import re
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeAlias

from imperative.core.errors import Location
from imperative.core.modes import modes

# The code and instruction offset of a layer's call, the layer call around it, the layer, its
# class, and the name of an activation that runs as part of it.
LayerNote: TypeAlias = tuple[CodeType, int, "LayerNote | None", weakref.ref[Any], type, str]
# The same first three for a call of a function, and then the function's name.
CallNote: TypeAlias = tuple[CodeType, int, LayerNote | None, str]

public_functions: set[str] = set()  # the names that `_exports.py` publishes, and others once met
# The innermost one. This is quicker to read than a thread's `modes`.
running_layer: ContextVar[LayerNote | None] = ContextVar("running_layer", default=None)

# A call enters these modules at a function such as `layer_norm`. All below that is its own work.
_FUNCTIONS = tuple(
    f"imperative.{name}"
    for name in (
        *("core.aliases", "ops.", "methods", "nn.functional.", "autograd.api", "fft", "linalg"),
        *("signal", "distribution.", "vision.ops.", "fluid.layers.", "nn.layer.fused_cells"),
    )
)
# These pass calls on, and give them no name.
_PLUMBING = tuple(
    f"imperative.{name}"
    for name in ("core.", "autograd.", "comm.", "ir.", "jit.", "static.", "verify.", "fluid.mode")
)
_REPLAY = "imperative.ir.run"  # its ops know their callers already
_RECORDING = "imperative.ops.recording"  # it runs fused functions, whose formulas have names
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_MODEL_CODE = str(Path(_PACKAGE, "vision", "models")), str(Path(_PACKAGE, "cli", "demo"))
_MOST_CODES = 8192

# By the id of a code object, which is slow to hash: see `_classify`.
_names: dict[int, str | None] = {}
_classified: list[CodeType] = []  # so that no id is reused
_latest_caller: CodeType | None = None  # which most often makes the next call too
_getframe = sys._getframe  # noqa: TID251 - this module's job


def _classify(frame: FrameType) -> str | None:
    """The name of one of our functions, "" for a helper of one, or None for code that calls one."""
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    name = None
    if module.startswith(_FUNCTIONS) and module != _RECORDING:
        is_helper = "<" in code.co_qualname or code.co_name[0] == "_"
        name = "" if is_helper or code.co_name == "forward" else code.co_name
        if name in frame.f_globals.get("__all__", ()):
            public_functions.add(name)
    elif module.startswith((*_PLUMBING, _RECORDING)) and module != _REPLAY:
        name = ""
    if len(_classified) >= _MOST_CODES:
        _names.clear()
        _classified.clear()
    _classified.append(code)
    _names[id(code)] = name
    return name


def note_call(depth: int = 1) -> CallNote:
    """Walk up the stack to the caller of our outermost function, starting `depth` frames up."""
    global _latest_caller
    frame, function = _getframe(depth), ""
    while (code := frame.f_code) is not _latest_caller:
        try:
            name = _names[id(code)]
        except KeyError:
            name = _classify(frame)
        if name is None:
            _latest_caller = code
        elif above := frame.f_back:
            frame, function = above, name or function
            continue
        break
    return code, frame.f_lasti, running_layer.get(), function


def note_layer(layer: Any, activation: str = "") -> LayerNote:
    """For `running_layer`, while the function that calls this one runs the layer."""
    frame = _getframe(1)
    frame = frame.f_back or frame
    outer = running_layer.get()
    return frame.f_code, frame.f_lasti, outer, weakref.ref(layer), type(layer), activation


def call_joined(layer: Any, activation: str, run: Callable[[Any], Any], x: Any) -> Any:
    """`run(x)`, which takes the place of a call of the layer and then of an activation."""
    if not modes.grad:
        return run(x)
    outer = running_layer.get()
    try:
        running_layer.set(note_layer(layer, activation))
        return run(x)
    finally:
        running_layer.set(outer)


def is_model_code(code: CodeType) -> bool:
    """Whether it is the user's, or a ready-made network's, and so has lines worth showing."""
    return not code.co_filename.startswith(_PACKAGE) or code.co_filename.startswith(_MODEL_CODE)


def location_of(note: CallNote | LayerNote | None) -> Location | None:
    """The line of the call. For one that a built-in layer made, the line that called the layer."""
    while note is not None and not is_model_code(note[0]):
        note = note[2]
    if note is None:
        return None
    code, offset = note[:2]
    line = next((n for start, end, n in code.co_lines() if start <= offset < end), None)
    return Location(code.co_filename, line or code.co_firstlineno, code.co_qualname)


def function_of(note: CallNote) -> str:
    """The public function that was called, or "" if the op was applied directly.

    A built-in layer may bypass its public function. The layer's class then gives the name.
    """
    code, _, layer, function = note
    if is_model_code(code) or function in public_functions or function in ("getitem", "setitem"):
        return function
    if layer is None:
        return ""
    *_, kind, activation = layer
    if not (function or activation):
        return ""
    name = _function_for(next(x for x in kind.__mro__ if x.__module__.startswith("imperative.")))
    return f"{name or kind.__name__} + {activation}" if activation else name


@functools.cache
def _function_for(layer: type) -> str:
    """`conv1d_transpose` for Conv1DTranspose, and `batch_norm` for BatchNorm2D."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", layer.__name__).lower()
    known = public_functions | {"lstm", "gru", "simple_rnn"}
    return next((x for x in (name, re.sub(r"\dd$", "", name)) if x in known), "")
