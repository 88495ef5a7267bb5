"""Appending gradients to a program."""

from imperative.autograd.api import append_backward, gradients
from imperative.autograd.api import gradients as calc_gradient
from imperative.fluid.namespaces import missing

__all__ = ["append_backward", "calc_gradient", "gradients"]
__getattr__ = missing(__name__)
