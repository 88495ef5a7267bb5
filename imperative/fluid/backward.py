"""Adding the ops that compute gradients to a program. An optimizer's `minimize` does it for you."""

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
    """Add the backward pass of `loss` to its program, and return `(parameter, gradient)` pairs.

    Args:
        parameter_list: The parameters or their names, by default all that are trainable.
        no_grad_set: Variables or names through which no gradient passes.
        callbacks: Not offered. Use a variable's `register_hook`.
        checkpoints: Has no effect. In Paddle it saved memory by recomputing.
    """
    if callbacks:
        raise ValueError("callbacks are not offered; use a variable's register_hook")
    return api.append_backward(loss, parameter_list, no_grad_set)
