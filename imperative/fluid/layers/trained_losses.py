"""Losses that have parameters of their own, with a row for each class or node."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from imperative.core.arguments import integer, one_of
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.base import Layer, scoped
from imperative.fluid.layers.parameters import layer_for, owner
from imperative.fluid.layers.shaping import as_ids
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.creation import to_tensor
from imperative.ops.joining import concat
from imperative.ops.random import uniform
from imperative.ops.searching import searchsorted
from imperative.static.nn import channels_of

__all__ = ["center_loss", "hsigmoid", "nce"]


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


@operator
def nce(
    input: Tensor,
    label: Tensor,
    num_total_classes: int,
    sample_weight: Tensor | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Any:
    """See `dygraph.NCE`."""
    bias = bias_attr is not False and as_attr(bias_attr)
    settings = num_total_classes, channels_of(input), sample_weight, param_attr, bias
    sampling = num_neg_samples, sampler, custom_dist, seed
    return layer_for(NCE, name, "nce", input, *settings, *sampling)(input, label)


@operator
def hsigmoid(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """See `F.hsigmoid_loss`. If the tree `is_custom`, `num_classes` counts its inner nodes."""
    if is_custom != (path_table is not None):
        raise op_error(ValueError, "give path_table and path_code if and only if is_custom=True")
    layer = Layer(owner(name, "hierarchical_sigmoid"), dtype_of(input))
    nodes = integer(num_classes, "num_classes", minimum=2 - is_custom) - (not is_custom)
    weight = layer.create_parameter([nodes, channels_of(input)], as_attr(param_attr))
    bias = layer.create_parameter([nodes, 1], bias_attr, is_bias=True)
    return F.hsigmoid_loss(input, as_ids(label), num_classes, weight, bias, path_table, path_code)


@operator
def center_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    alpha: float | Tensor,
    param_attr: AttrLike,
    update_center: bool = True,
) -> Tensor:
    """Half the squared distance of each row from its class's center. The centers get no gradient,
    and move towards their rows at the rate `alpha`."""
    layer, attr = (
        Layer("center_loss", dtype_of(input)),
        replace(as_attr(param_attr), trainable=False),
    )
    centers = layer.create_parameter([num_classes, channels_of(input)], attr)
    members = F.one_hot(as_ids(label).flatten(), num_classes).astype(dtype_of(input))
    offsets: Tensor = input - members @ centers
    if update_center:
        pull = members.T @ offsets.detach() / (1 + members.sum(0).unsqueeze(1))
        stored_in(centers, centers + alpha * pull)
    return offsets.square().sum(1, keepdim=True) / 2
