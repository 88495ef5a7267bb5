"""Those of Paddle's experimental names that published models use."""

from imperative.core.errors import not_offered as _not_offered
from imperative.incubate import nn, optimizer
from imperative.incubate.optimizer import ModelAverage

__all__ = ["ModelAverage", "nn", "optimizer"]
__getattr__ = _not_offered(__name__)
