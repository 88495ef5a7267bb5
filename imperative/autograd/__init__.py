"""Asking for gradients."""

from imperative.autograd.gradients import backward, grad
from imperative.core.errors import not_offered
from imperative.core.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
__getattr__ = not_offered(__name__)
