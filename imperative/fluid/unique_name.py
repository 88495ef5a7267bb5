"""The counters that number names such as `fc_0.w_0`.

Build a training and a testing program each under its own `guard()`, and their parameters get the
same names.
"""

from imperative.fluid.namespaces import missing
from imperative.utils.unique_name import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
__getattr__ = missing(__name__)
