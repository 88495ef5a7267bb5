"""The optimizers with their old arguments.

`learning_rate` is a number, a variable of the program, or eagerly a decay, which each `minimize`
advances. Eagerly with no `parameter_list`, they train every fluid parameter that has a gradient.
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
