"""Images."""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision import datasets

__all__ = ["datasets"]
__getattr__ = _not_offered(__name__)
