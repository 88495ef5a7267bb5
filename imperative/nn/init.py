"""The initializers as functions that refill a tensor, under PyTorch's names.

Matrices are still `[in, out]`, so a `Linear`'s fan-in is its first size.

>>> layer = nn.Linear(2, 1)
>>> constant_(layer.weight, 0.5)
>>> layer.weight.tolist()
[[0.5], [0.5]]
"""

import numpy as np

from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.nn import initializer
from imperative.nn.initializer import calculate_gain

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]
__getattr__ = not_offered(__name__)


def constant_(tensor: Tensor, val: float) -> None:
    """Fill a tensor with `val`, in place."""
    initializer.Constant(val)(tensor)


def zeros_(tensor: Tensor) -> None:
    """Fill a tensor with 0, in place."""
    constant_(tensor, 0)


def ones_(tensor: Tensor) -> None:
    """Fill a tensor with 1, in place."""
    constant_(tensor, 1)


def eye_(tensor: Tensor) -> None:
    """Make a matrix the identity, as far as its shape allows."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a matrix, got shape {tensor.shape}")
    initializer.Assign(np.eye(*tensor.shape))(tensor)


def dirac_(tensor: Tensor, groups: int = 1) -> None:
    """Make a convolution's filters pass their input on. See `initializer.Dirac`."""
    initializer.Dirac(groups)(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Refill a tensor with values drawn uniformly from `a` to `b`."""
    initializer.Uniform(a, b)(tensor)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Refill a tensor with values drawn from a normal distribution."""
    initializer.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> None:
    """Draw normal values that lie between `a` and `b`, which are not scaled by `std`."""
    initializer.TruncatedNormal(mean, std, a, b)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1) -> None:
    """Draw orthonormal rows, or columns if those are fewer, times `gain`."""
    initializer.Orthogonal(gain)(tensor)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Draw normal values with variance `gain ** 2 * 2 / (fan_in + fan_out)`."""
    initializer.XavierNormal(fan_in, fan_out, gain)(tensor)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Draw uniform values with variance `gain ** 2 * 2 / (fan_in + fan_out)`."""
    initializer.XavierUniform(fan_in, fan_out, gain)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draw normal values with variance `calculate_gain(nonlinearity, a) ** 2 / fan`."""
    initializer.KaimingNormal(None, a, nonlinearity, mode)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Draw uniform values with variance `calculate_gain(nonlinearity, a) ** 2 / fan`."""
    initializer.KaimingUniform(None, a, nonlinearity, mode)(tensor)
