"""Weight decay, for an optimizer's `regularization` or a `ParamAttr`."""

from imperative import regularizer as modern
from imperative.fluid.namespaces import missing

__all__ = ["L1Decay", "L1DecayRegularizer", "L2Decay", "L2DecayRegularizer"]
__getattr__ = missing(__name__)


class L1Decay(modern.L1Decay):
    """Adds `regularization_coeff * sign(weight)` to the gradient, as an L1 penalty would.

    In a `ParamAttr`, it replaces the optimizer's `regularization` for that parameter.
    """

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


class L2Decay(modern.L2Decay):
    """Adds `regularization_coeff * weight` to the gradient, which is ordinary weight decay.

    In a `ParamAttr`, it replaces the optimizer's `regularization` for that parameter.
    """

    def __init__(self, regularization_coeff: float = 0.0) -> None:
        super().__init__(regularization_coeff)


L1DecayRegularizer, L2DecayRegularizer = L1Decay, L2Decay
