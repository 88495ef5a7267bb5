"""Tracing eager code into programs."""

from imperative.core.errors import not_offered as _not_offered
from imperative.jit.saving import TranslatedLayer, load, save
from imperative.jit.static_function import StaticFunction, to_static

__all__ = ["StaticFunction", "TranslatedLayer", "load", "save", "to_static"]
__getattr__ = _not_offered(__name__)
