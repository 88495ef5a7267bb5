"""Optimizers."""

from imperative.core.errors import not_offered as _not_offered
from imperative.optimizer import lr
from imperative.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from imperative.optimizer.algorithms import SGD, Adam, AdamW, Momentum
from imperative.optimizer.optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
__getattr__ = _not_offered(__name__)
