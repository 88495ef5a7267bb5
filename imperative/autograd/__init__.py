"""Asking for gradients, and defining them."""

from imperative.autograd.anomaly import detect_anomaly, set_detect_anomaly
from imperative.autograd.api import backward, grad
from imperative.autograd.custom_op import CustomOp
from imperative.autograd.grad_graph import GradGraph, grad_graph
from imperative.autograd.jacobians import hessian, jacobian
from imperative.autograd.packing import saved_tensors_hooks
from imperative.autograd.py_layer import PyLayer, PyLayerContext
from imperative.core.errors import not_offered as _not_offered
from imperative.core.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from imperative.core.op import Spec

Function = PyLayer

__all__ = [
    "CustomOp",
    "Function",
    "GradGraph",
    "PyLayer",
    "PyLayerContext",
    "Spec",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "grad_graph",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "saved_tensors_hooks",
    "set_detect_anomaly",
    "set_grad_enabled",
]
__getattr__ = _not_offered(__name__)
