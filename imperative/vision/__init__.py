"""Images."""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision import datasets, models, transforms

__all__ = ["datasets", "models", "transforms"]
__getattr__ = _not_offered(__name__)
