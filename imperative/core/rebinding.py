"""Giving a tensor object another shape or dtype, as `reshape_` and `cast_` do."""

from imperative.core.errors import op_error
from imperative.core.locks import locks
from imperative.core.modes import modes
from imperative.core.tensor import Tensor, has_no_values

_FIELDS = "_data", "_storage", "_stop_gradient", "_node", "_view", "_logical", "_shape", "_sizes"


def rebind(x: Tensor, new: Tensor) -> Tensor:
    """Let the object `x` stand for `new`. Its earlier views stay views of what it was."""
    if new is x:
        return x
    is_trained_leaf = x.is_leaf and not x._stop_gradient
    if (is_trained_leaf and modes.grad) or (has_no_values(x) and type(x) is not type(new)):
        raise op_error(
            ValueError,
            f"cannot change the shape or dtype of {x.name} in place, because it needs a gradient "
            "or is a program's state; use the form without an underscore",
        )
    if modes.builder is not None:
        modes.builder.on_rebind(x, new)
    with locks.write:
        former = object.__new__(type(x))
        vars(former).update(vars(x))
        link = new
        while (view := link._view) is not None and link is not former:
            link = view.parent = former if view.parent is x else view.parent
        for field in (*_FIELDS, "_binding") if has_no_values(x) else _FIELDS:
            setattr(x, field, getattr(new, field))
        x._former = former
    if is_trained_leaf:
        x.stop_gradient = False
    return x
