"""Optimizers, which update parameters from their gradients.

A training step is `loss.backward()`, `optimizer.step()` and `optimizer.clear_grad()`. `Optimizer`
describes the arguments and methods that all share, and `lr` has the learning-rate schedules. In the
update rules, `lr` is the current rate and `t` counts the steps from 1.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.optimizer import lr
from imperative.optimizer.adam_variants import Adamax, Lamb, NAdam, RAdam
from imperative.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from imperative.optimizer.algorithms import SGD, Adam, AdamW, Momentum
from imperative.optimizer.full_batch import ASGD, Rprop
from imperative.optimizer.lbfgs import LBFGS
from imperative.optimizer.optimizer import Optimizer

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "Rprop",
    "lr",
]
__getattr__ = _not_offered(__name__)
