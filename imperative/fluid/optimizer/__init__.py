"""Fluid's optimizers, with the arguments and update rules of Paddle 1.8.

They are driven by `minimize`, and `Optimizer` describes the arguments that they share. In the
formulas, `lr` is the learning rate, and an optimizer's state starts at 0 unless it is said
otherwise.
"""

from imperative.fluid.namespaces import missing as _missing
from imperative.fluid.optimizer.averages import ExponentialMovingAverage, ModelAverage
from imperative.fluid.optimizer.base import Optimizer
from imperative.fluid.optimizer.composed import (
    Adadelta,
    DecayedAdagrad,
    Dpsgd,
    Ftrl,
    LambOptimizer,
    LarsMomentum,
)
from imperative.fluid.optimizer.standard import SGD, Adagrad, Adam, Adamax, Momentum, RMSProp
from imperative.fluid.optimizer.wrappers import LookaheadOptimizer, RecomputeOptimizer

__all__ = [
    "SGD",
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Adamax",
    "AdamaxOptimizer",
    "DecayedAdagrad",
    "DecayedAdagradOptimizer",
    "Dpsgd",
    "DpsgdOptimizer",
    "ExponentialMovingAverage",
    "Ftrl",
    "FtrlOptimizer",
    "LambOptimizer",
    "LarsMomentum",
    "LarsMomentumOptimizer",
    "LookaheadOptimizer",
    "ModelAverage",
    "Momentum",
    "MomentumOptimizer",
    "Optimizer",
    "RMSProp",
    "RMSPropOptimizer",
    "RecomputeOptimizer",
    "SGDOptimizer",
]
__getattr__ = _missing(__name__)

SGDOptimizer, MomentumOptimizer, LarsMomentumOptimizer = SGD, Momentum, LarsMomentum
AdamOptimizer, AdamaxOptimizer, AdadeltaOptimizer = Adam, Adamax, Adadelta
AdagradOptimizer, DecayedAdagradOptimizer, RMSPropOptimizer = Adagrad, DecayedAdagrad, RMSProp
FtrlOptimizer, DpsgdOptimizer = Ftrl, Dpsgd
