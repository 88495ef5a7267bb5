"""Classifiers over very many classes, which hold their weights and compute their own loss."""

import itertools
from collections.abc import Sequence

from imperative.core.arguments import integer, integers, number
from imperative.core.tensor import Tensor
from imperative.nn.functional.class_tree import (
    adaptive_log_softmax_with_loss,
    cluster_log_probs,
    hsigmoid_loss,
)
from imperative.nn.layer.container import LayerList, ParameterList
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.classification import log_softmax
from imperative.ops.joining import concat
from imperative.ops.linalg import linear

__all__ = ["AdaptiveLogSoftmaxWithLoss", "HSigmoidLoss"]


class HSigmoidLoss(Layer):
    """Hierarchical sigmoid: a classifier and its loss in one, for very many classes.

    Features `[N, feature_size]` and labels `[N]` give losses `[N, 1]`. `weight` has a row for each
    inner node of a binary tree of the classes. With `is_custom`, `num_classes` is the number of
    those nodes, and each call describes the tree, as in `functional.hsigmoid_loss`.
    """

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_classes = integer(num_classes, "num_classes", minimum=1 if is_custom else 2)
        self._is_sparse = is_sparse
        nodes = num_classes if is_custom else num_classes - 1
        width = integer(feature_size, "feature_size", minimum=1)
        self.weight = self.create_parameter([nodes, width], as_attr(weight_attr))
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(
        self,
        input: Tensor,
        label: Tensor,
        path_table: Tensor | None = None,
        path_code: Tensor | None = None,
    ) -> Tensor:
        tree = self._num_classes, self.weight, self.bias, path_table, path_code
        return hsigmoid_loss(input, label, *tree, self._is_sparse)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """`functional.adaptive_log_softmax_with_loss`, for classes numbered from the most frequent.

    `cutoffs` are where the clusters start. Each cluster is scored from `div_value` times fewer
    features than the one before.

    >>> layer = nn.AdaptiveLogSoftmaxWithLoss(16, 100, [10, 30])
    >>> layer.log_prob(paddle.ones([2, 16])).shape
    [2, 100]
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        ends = [*integers(cutoffs, "cutoffs", minimum=1), integer(n_classes, "n_classes")]
        if len(ends) < 2 or sorted(set(ends)) != ends:
            raise ValueError(f"cutoffs must rise, and stay below {n_classes}; got {cutoffs}")
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, ends
        self.div_value = number(div_value, "div_value", low=1e-6)
        self.shortlist_size, self.n_clusters = ends[0], len(ends) - 1
        self.head_size, attr = self.shortlist_size + self.n_clusters, as_attr(weight_attr)
        self.head_weight = self.create_parameter([in_features, self.head_size], attr)
        self.head_bias = self.create_parameter(
            [self.head_size], bias_attr if head_bias else False, is_bias=True
        )
        self.tail_weights = LayerList()
        for i, (start, stop) in enumerate(itertools.pairwise(ends), 1):
            width = int(in_features // div_value**i)
            shapes = [in_features, width], [width, stop - start]
            self.tail_weights.append(ParameterList(self.create_parameter(s, attr) for s in shapes))

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.head_weight, list(self.tail_weights)
        return adaptive_log_softmax_with_loss(input, label, *weights, self.cutoffs, self.head_bias)

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities `[N, n_classes]` of all classes."""
        head = log_softmax(linear(input, self.head_weight, self.head_bias))
        clusters = [
            head[..., i : i + 1] + cluster_log_probs(input, weights)
            for i, weights in enumerate(self.tail_weights, self.shortlist_size)
        ]
        return concat([head[..., : self.shortlist_size], *clusters], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The most probable class of each sample."""
        return self.log_prob(input).argmax(-1)
