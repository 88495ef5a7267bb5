"""Weight decay: a term that an optimizer adds to the gradient, after clipping."""

from imperative.core.arguments import number
from imperative.core.errors import not_offered

__all__ = ["L1Decay", "L2Decay"]
__getattr__ = not_offered(__name__)


class _Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self.coeff = number(coeff, "coeff")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.coeff})"


class L1Decay(_Decay):
    """Adds `coeff * sign(weight)` to the gradient."""


class L2Decay(_Decay):
    """Adds `coeff * weight` to the gradient."""
