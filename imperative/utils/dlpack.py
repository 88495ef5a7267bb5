"""Sharing a tensor's memory with other libraries, such as NumPy and PyTorch, through DLPack."""

from imperative.core.errors import not_offered as _not_offered
from imperative.ops.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
__getattr__ = _not_offered(__name__)
