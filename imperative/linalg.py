"""Linear algebra."""

from imperative.core.errors import not_offered as _not_offered
from imperative.ops.linalg import inverse as inv
from imperative.ops.linalg import matmul, norm

__all__ = ["inv", "matmul", "norm"]
__getattr__ = _not_offered(__name__)
