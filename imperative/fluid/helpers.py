"""Small things that scripts import, each from a module of its own in Paddle."""

from contextlib import contextmanager as signature_safe_contextmanager

from imperative.fluid.metrics import Accuracy
from imperative.fluid.namespaces import missing
from imperative.nn.parameter import ParamAttr

__all__ = ["ParamAttr", "WeightedAverage", "signature_safe_contextmanager"]
__getattr__ = missing(__name__)


class WeightedAverage(Accuracy):
    add = Accuracy.update
