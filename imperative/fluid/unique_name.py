"""The numbers in names such as `fc_0.w_0`."""

from imperative.fluid.namespaces import missing
from imperative.utils.unique_name import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
__getattr__ = missing(__name__)
