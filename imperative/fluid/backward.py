"""Appending gradients to a program."""

from collections.abc import Iterable, Sequence

from imperative.autograd import api
from imperative.autograd.api import gradients
from imperative.autograd.api import gradients as calc_gradient
from imperative.core.tensor import Tensor
from imperative.fluid.namespaces import missing
from imperative.ir.lookup import Named

__all__ = ["append_backward", "calc_gradient", "gradients"]
__getattr__ = missing(__name__)


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Named] | None = None,
    no_grad_set: Iterable[Named] | None = None,
    callbacks: None = None,
    checkpoints: Sequence[Named] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """As `static.append_backward`. `checkpoints` saved memory in Paddle, and are only hints."""
    if callbacks:
        raise ValueError("callbacks are not offered; use a variable's register_hook")
    return api.append_backward(loss, parameter_list, no_grad_set)
