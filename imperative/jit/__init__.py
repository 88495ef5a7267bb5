"""Tracing eager code into static programs.

`to_static` traces a function, a layer or a whole training step, and replays the trace at later
calls. `save` writes a traced model to files, which `load` runs without the model's source.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.jit.saving import TranslatedLayer, load, save
from imperative.jit.settings import (
    enable_to_static,
    ignore_module,
    not_to_static,
    set_code_level,
    set_verbosity,
)
from imperative.jit.static_function import StaticFunction, to_static

__all__ = [
    "StaticFunction",
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_code_level",
    "set_verbosity",
    "to_static",
]
__getattr__ = _not_offered(__name__)
