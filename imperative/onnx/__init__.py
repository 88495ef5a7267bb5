"""Exporting models in the ONNX format, for other runtimes. It needs the `onnx` extra."""

from imperative.core.errors import not_offered as _not_offered
from imperative.onnx.exporting import export

__all__ = ["export"]
__getattr__ = _not_offered(__name__)
