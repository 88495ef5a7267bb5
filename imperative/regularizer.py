"""Weight decay: a term that an optimizer adds to each gradient, after clipping.

Pass a regularizer as an optimizer's `weight_decay`, or for one parameter in its `ParamAttr`.
"""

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
    """Adds `coeff * sign(weight)` to the gradient: that of a loss `coeff * sum(abs(weight))`."""


class L2Decay(_Decay):
    """Adds `coeff * weight` to the gradient, as a loss of `coeff * sum(weight ** 2) / 2` would.

    In a `ParamAttr` it replaces the optimizer's `weight_decay`, so `L2Decay(0.0)` exempts that
    parameter. The decoupled decay of `AdamW` is separate, and still applies.

    >>> w = to_tensor([2.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.SGD(1.0, [w], weight_decay=paddle.regularizer.L2Decay(0.25))
    >>> (0 * w).backward()
    >>> optimizer.step()
    >>> w.tolist()
    [1.5]
    """
