"""Spectral normalization of a weight that is passed in."""

import math

from imperative.core.arguments import Ints, axis_of, integer, integers, number
from imperative.core.autocast import without_autocast
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.features import normalize
from imperative.nn.initializer import Normal
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import ParamAttr

__all__ = ["SpectralNorm"]


class SpectralNorm(Layer):
    """Divides a weight by an estimate of its largest singular value, with `dim` as the rows.

    As in Paddle, each call takes `power_iters` steps from the same random `weight_u` and
    `weight_v`. For an estimate that improves from call to call, use `nn.utils.spectral_norm`.
    """

    def __init__(
        self,
        weight_shape: Ints,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        shape = self._weight_shape = list(integers(weight_shape, "weight_shape", minimum=1))
        self._dim, self._eps = axis_of(dim, len(shape), "dim"), number(eps, "eps", low=0)
        self._power_iters = integer(power_iters, "power_iters", minimum=0)
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(initializer=Normal(), trainable=False))
            for size in (shape[self._dim], math.prod(shape) // shape[self._dim])
        )

    @without_autocast
    def forward(self, x: Tensor) -> Tensor:
        if list(shape_of(x)) != self._weight_shape:
            raise ValueError(f"SpectralNorm: expected shape {self._weight_shape}, got {x.shape}")
        u, v = self.weight_u, self.weight_v
        rows_first = [self._dim, *(axis for axis in range(x.ndim) if axis != self._dim)]
        matrix = x.transpose(rows_first).reshape([len(u), len(v)])
        for _ in range(self._power_iters):
            v = normalize(u @ matrix, axis=0, epsilon=self._eps)
            u = normalize(matrix @ v, axis=0, epsilon=self._eps)
        largest = u @ (matrix @ v)
        return x / (largest != 0).where(largest, 1)  # type: ignore[no-any-return]
