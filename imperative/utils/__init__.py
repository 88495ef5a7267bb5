"""Utilities: DLPack, downloads, names and optional imports."""

from imperative.core.errors import not_offered as _not_offered
from imperative.utils import dlpack, download, plot, unique_name
from imperative.utils.environment import deprecated, require_version, run_check, try_import

__all__ = [
    "deprecated",
    "dlpack",
    "download",
    "plot",
    "require_version",
    "run_check",
    "try_import",
    "unique_name",
]
__getattr__ = _not_offered(__name__)
