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

    It spares a softmax over very many classes. The weight is `[num_total_classes, dim]`. As in
    Paddle 1.8, there is a bias only if `bias_attr` is given.

    Args:
        sample_weight: A factor on each row's loss, unless the call gives its own.
        num_neg_samples: How many classes are sampled for each row, by default 10.
        sampler: `"uniform"`, `"log_uniform"`, which prefers low ids, or `"custom_dist"`.
        custom_dist: Each class's probability, for the sampler `"custom_dist"`.
        seed: Unless it is 0, every call draws the same samples.
        is_sparse: Has no effect.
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
        """The losses `[N, 1]`, for an input `[N, dim]` and class ids `[N]` or `[N, labels]`."""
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
    """Noise-contrastive losses `[N, 1]`, for features `[N, D]` and class ids `[N, labels]`.

    It makes a `dygraph.NCE`, which describes the arguments, and calls it. Unlike that layer, it has
    a bias by default.
    """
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
    """Hierarchical sigmoid losses `[N, 1]`, for features `[N, D]` and class ids `[N, 1]`.

    It makes a weight and a bias for each inner node of a binary tree over the classes, and calls
    `nn.functional.hsigmoid_loss`. For a tree of your own, set `is_custom` and give `path_table` and
    `path_code`. `num_classes` then counts the inner nodes.
    """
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
    """Half the squared distance `[N, 1]` of each row of `input` `[N, D]` from its class's center.

    The centers are a new parameter `[num_classes, D]`, which gets no gradient. With
    `update_center`, each run moves a center by `alpha * sum(row - center) / (1 + n)`, over the `n`
    rows whose `label` is its class.
    """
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
