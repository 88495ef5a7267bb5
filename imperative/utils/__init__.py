"""Utilities: DLPack and downloads."""

from imperative.core.errors import not_offered as _not_offered
from imperative.utils import dlpack, download

__all__ = ["dlpack", "download"]
__getattr__ = _not_offered(__name__)
