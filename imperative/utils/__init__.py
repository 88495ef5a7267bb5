"""Odds and ends."""

from imperative.core.errors import not_offered as _not_offered
from imperative.utils import download

__all__ = ["download"]
__getattr__ = _not_offered(__name__)
