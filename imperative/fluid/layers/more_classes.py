"""Fluid's less common layers."""

import math
from collections.abc import Sequence

import numpy as np

from imperative.core.arguments import Ints, axis_of, integer, integers, number, one_of
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.base import Layer, scoped
from imperative.fluid.layers.elementwise import activated
from imperative.nn import functional as F
from imperative.nn.functional.norm import paddle_spectral_norm
from imperative.nn.initializer import Normal
from imperative.nn.parameter import AttrLike, ParamAttr, as_attr
from imperative.ops.creation import to_tensor
from imperative.ops.joining import concat
from imperative.ops.random import uniform
from imperative.ops.searching import searchsorted


class SpectralNorm(Layer):
    """As `nn.SpectralNorm`, but with the gradient that Paddle's op has."""

    @scoped("spectral_norm")
    def __init__(
        self,
        weight_shape: Ints,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = integers(weight_shape, "weight_shape", minimum=1)
        dim = axis_of(dim, len(shape), "dim")
        self._how = dim, integer(power_iters, "power_iters", minimum=0), number(eps, "eps", low=0)
        self.weight_u, self.weight_v = (
            self.create_parameter([size], ParamAttr(initializer=Normal(), trainable=False))
            for size in (shape[dim], math.prod(shape) // shape[dim])
        )

    def forward(self, weight: Tensor) -> Tensor:
        return paddle_spectral_norm(weight, self.weight_u, self.weight_v, *self._how)


class BilinearTensorProduct(Layer):
    """out[n, k] = x[n] @ weight[k] @ y[n] + bias[0, k]."""

    @scoped("bilinear_tensor_product")
    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._act = act
        shape = output_dim, input1_dim, input2_dim
        self.weight = self.create_parameter(shape, as_attr(param_attr))
        self.bias = self.create_parameter([1, output_dim], bias_attr, is_bias=True)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return activated(F.bilinear(x, y, self.weight, self.bias), self._act)


def _noise(sampler: str, classes: int, custom_dist: Sequence[float] | None) -> np.ndarray:
    """Each class's probability."""
    if one_of(sampler, "sampler", ("uniform", "log_uniform", "custom_dist")) == "uniform":
        return np.full(classes, 1 / classes)
    if sampler == "log_uniform":
        return np.diff(np.log(np.arange(1, classes + 2))) / math.log(classes)
    if custom_dist is None or len(custom_dist) != classes:
        raise ValueError(f"custom_dist must list {classes} probabilities, got {custom_dist!r:.80}")
    return np.array(custom_dist, float)


class NCE(Layer):
    """Noise-contrastive estimation: the loss of telling a row's labels from sampled classes.

    As in Paddle 1.8, it has a bias only if that has an attr. A `seed` fixes the samples.
    """

    @scoped("nce")
    def __init__(
        self,
        num_total_classes: int,
        dim: int,
        sample_weight: Tensor | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        num_neg_samples: int | None = None,
        sampler: str = "uniform",
        custom_dist: Sequence[float] | None = None,
        seed: int = 0,
        is_sparse: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        classes = integer(num_total_classes, "num_total_classes", minimum=2)
        self._noise, self._seed = _noise(sampler, classes, custom_dist), seed
        self._count = integer(num_neg_samples or 10, "num_neg_samples", minimum=1)
        self._sample_weight = sample_weight
        self.weight = self.create_parameter([classes, dim], as_attr(param_attr))
        self.bias = self.create_parameter([classes, 1], bias_attr or False, is_bias=True)

    def forward(self, input: Tensor, label: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """[rows, 1], for an input of [rows, dim] and labels of [rows] or [rows, any]."""
        label = label if label.ndim > 1 else label.unsqueeze(1)
        draws = uniform([shape_of(input)[0], self._count], "float64", 0, 1, self._seed)
        bounds = np.cumsum(self._noise[:-1]) / self._noise.sum()
        ids = concat([label.astype("int64"), searchsorted(to_tensor(bounds), draws)], 1)
        logits = F.embedding(ids, self.weight) @ input.unsqueeze(2)
        model = F.sigmoid(logits if self.bias is None else logits + F.embedding(ids, self.bias))
        noise = F.embedding(ids, to_tensor(self._count * self._noise[:, None], dtype_of(input)))
        right = concat([model[:, : -self._count], noise[:, -self._count :]], 1)
        loss = ((model + noise) / right).log().sum(1) / (self._count + 1)
        weights = self._sample_weight if sample_weight is None else sample_weight
        return loss if weights is None else loss * weights.reshape([-1, 1])
