"""`paddle._C_ops`: ops that published code calls directly, with Paddle's order of arguments."""

from imperative.core.tensor import Tensor
from imperative.ops import gathering, ordering


def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    order = ordering.argsort(x, axis, descending)
    return gathering.take_along_axis(x, order, axis), order
