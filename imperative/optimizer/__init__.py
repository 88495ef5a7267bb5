"""Optimizers."""

from imperative.core.errors import not_offered as _not_offered
from imperative.optimizer import lr
from imperative.optimizer.algorithms import SGD, Adam, AdamW, Momentum
from imperative.optimizer.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
__getattr__ = _not_offered(__name__)
