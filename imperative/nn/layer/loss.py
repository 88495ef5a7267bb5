"""Losses as layers. Call one with the model's output and the labels.

`reduction` is `"mean"` or `"sum"` for a 0-D result, or `"none"` to keep each term.
"""

from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.nn.functional import alignment, elementwise_loss, margin_loss
from imperative.nn.layer.function import FunctionLayer
from imperative.nn.layer.layers import Layer

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss",
    "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss",
    "PoissonNLLLoss", "RNNTLoss", "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]  # fmt: skip


class CrossEntropyLoss(Layer):
    """The loss for classification: `-log(softmax(input)[label])` for each sample.

    Call it with raw scores `[N, ..., classes]` and integer labels `[N, ...]` or `[N, ..., 1]`. The
    classes are on the last axis by default, so pass `axis=1` for scores `[N, classes, H, W]`.

    Args:
        weight: A factor for each class, `[classes]`. The mean then divides by the sum of the
            samples' factors.
        ignore_index: A label whose samples add nothing, and do not count in the mean.
        reduction: `"mean"`, `"sum"`, or `"none"` for each sample's loss.
        soft_label: The labels are probabilities in the shape of the input, and the loss is
            `-sum(label * log(softmax(input)))`.
        use_softmax: False if the input holds probabilities already.
        label_smoothing: The share of each label that is spread evenly over all classes.

    >>> loss = nn.CrossEntropyLoss()(paddle.zeros([2, 4]), to_tensor([0, 3]))
    >>> round(loss.item(), 4)  # log(4), since the four classes are equally likely
    1.3863
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.soft_label = soft_label
        self.axis = axis
        self.use_softmax = use_softmax
        self.label_smoothing = label_smoothing

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            label,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.soft_label,
            self.axis,
            self.use_softmax,
            self.label_smoothing,
        )


class NLLLoss(Layer):
    """Negative log-likelihood: `-input[label]`, for log-probabilities `[N, classes, ...]`.

    The labels are integers `[N, ...]`. `weight` and `ignore_index` are as in `CrossEntropyLoss`,
    which is this loss after a `LogSoftmax`.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.ignore_index = ignore_index
        self.reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.nll_loss(input, label, self.weight, self.ignore_index, self.reduction)


class MSELoss(Layer):
    """Mean squared error: the mean of `(input - label) ** 2`.

    The two shapes broadcast, so take care not to compare `[N, 1]` with `[N]`. `reduction` may also
    be `"sum"`, or `"none"` for each element's loss.

    >>> nn.MSELoss()(to_tensor([1.0, 2.0]), to_tensor([1.0, 5.0])).item()
    4.5
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.mse_loss(input, label, self.reduction)


class L1Loss(Layer):
    """Mean absolute error: the mean of `abs(input - label)`.

    The two shapes broadcast. `reduction` may also be `"sum"`, or `"none"` for each element's loss.

    >>> nn.L1Loss()(to_tensor([1.0, 2.0]), to_tensor([1.0, 5.0])).item()
    1.5
    """

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__()
        self.reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.l1_loss(input, label, self.reduction)


class BCELoss(FunctionLayer, function=F.binary_cross_entropy):
    """Binary cross entropy: `-label * log(input) - (1 - label) * log(1 - input)`.

    The input holds probabilities, and the labels have its shape. Each term is at most 100, and is
    multiplied by `weight`, which broadcasts. `reduction` is `"mean"`, `"sum"` or `"none"`. For raw
    scores, `BCEWithLogitsLoss` is more accurate than a `Sigmoid` followed by this loss.

    >>> round(nn.BCELoss()(to_tensor([0.5, 0.5]), to_tensor([1.0, 0.0])).item(), 4)  # log(2)
    0.6931
    """

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(FunctionLayer, function=F.binary_cross_entropy_with_logits):
    """Binary cross entropy of raw scores, with the sigmoid built in for accuracy.

    For `p = sigmoid(logit)`, each term is
    `-weight * (pos_weight * label * log(p) + (1 - label) * log(1 - p))`. The labels have the shape
    of the logits, and both weights broadcast.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)


class SmoothL1Loss(FunctionLayer, function=F.smooth_l1_loss):
    """Huber loss of `d = abs(input - label)`: quadratic up to `delta`, and linear from there.

    Each term is `d ** 2 / 2` or `delta * (d - delta / 2)`. With `is_huber=False`, it is divided by
    `delta`, as in PyTorch's loss of this name.
    """

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)


class KLDivLoss(FunctionLayer, function=F.kl_div):
    """Kullback-Leibler divergence: `label * (log(label) - input)`, for log-probabilities `input`.

    With `log_target`, the labels are log-probabilities too. `reduction="batchmean"` divides the sum
    by the batch size, which gives the true divergence, whereas `"mean"` divides by the number of
    elements.
    """

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class MarginRankingLoss(FunctionLayer, function=F.margin_ranking_loss):
    """Ranking loss: `max(0, margin - label * (input - other))`.

    Call it with `(input, other, label)`. A label is 1 where `input` should be the greater, and -1
    where `other` should.
    """

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)


class SoftMarginLoss(FunctionLayer, function=elementwise_loss.soft_margin_loss):
    """Logistic loss: `log(1 + exp(-label * input))`, for labels of 1 and -1."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class MultiLabelSoftMarginLoss(
    FunctionLayer, function=elementwise_loss.multi_label_soft_margin_loss
):
    """Each sample's mean `BCEWithLogitsLoss`, for scores and 0 or 1 labels `[N, classes]`."""

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction)


class HingeEmbeddingLoss(FunctionLayer, function=elementwise_loss.hinge_embedding_loss):
    """For distances: `input` where the label is 1, and `max(0, margin - input)` where it is -1."""

    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)


class PoissonNLLLoss(FunctionLayer, function=elementwise_loss.poisson_nll_loss):
    """Negative log-likelihood of counts under Poisson distributions: `rate - label * log(rate)`.

    The input is `log(rate)`. With `log_input=False` it is the rate, and `epsilon` is added under
    the logarithm. `full` adds Stirling's approximation of `log(label!)`.
    """

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-8,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(log_input=log_input, full=full, epsilon=epsilon, reduction=reduction)


class GaussianNLLLoss(FunctionLayer, function=elementwise_loss.gaussian_nll_loss):
    """Gaussian negative log-likelihood: `(log(variance) + (input - label) ** 2 / variance) / 2`.

    Call it with `(input, label, variance)`. A variance under `epsilon` counts as `epsilon`, and
    `full` adds the constant `log(2 * pi) / 2`.
    """

    def __init__(
        self,
        full: bool = False,
        epsilon: float = 1e-6,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(full=full, epsilon=epsilon, reduction=reduction)


class MultiMarginLoss(FunctionLayer, function=margin_loss.multi_margin_loss):
    """Multi-class hinge loss, for scores `x` of `[N, C]` and integer labels `y` of `[N]`.

    A sample's loss is `weight[y] / C` times the sum of `max(0, margin - x[y] + x[i]) ** p` over the
    other classes `i`.
    """

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(p=p, margin=margin, weight=weight, reduction=reduction)


class MultiLabelMarginLoss(FunctionLayer, function=margin_loss.multi_label_margin_loss):
    """Hinge loss of scores `x` of `[N, C]`, for samples that have several labels.

    Each row of the labels `[N, C]` lists classes, up to its first negative number. A sample's loss
    is the sum of `max(0, 1 - x[j] + x[i]) / C` over each listed class `j` and each other class `i`.
    """

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class CosineEmbeddingLoss(FunctionLayer, function=margin_loss.cosine_embedding_loss):
    """For the cosine `c` of each pair: `1 - c` if its label is 1, and `max(0, c - margin)` if -1.

    Call it with two batches of vectors `[N, D]` and labels `[N]`.
    """

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(margin=margin, reduction=reduction)


class TripletMarginLoss(FunctionLayer, function=margin_loss.triplet_margin_loss):
    """Triplet loss: `max(0, d(input, positive) - d(input, negative) + margin)`.

    Call it with three batches of vectors `[N, D]`. `d(a, b)` is the `p`-norm of `a - b + epsilon`.
    With `swap`, `d(positive, negative)` replaces the second distance where it is less.
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(margin=margin, p=p, epsilon=epsilon, swap=swap, reduction=reduction)


class TripletMarginWithDistanceLoss(
    FunctionLayer, function=margin_loss.triplet_margin_with_distance_loss
):
    """`TripletMarginLoss` with your own `distance_function(a, b)`, by default the Euclidean one."""

    def __init__(
        self,
        distance_function: margin_loss.Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            distance_function=distance_function, margin=margin, swap=swap, reduction=reduction
        )


class CTCLoss(Layer):
    """Connectionist temporal classification, for labels that are not aligned with the frames.

    Call it with logits `[frames, N, classes]`, labels `[N, longest]`, and each sample's number of
    frames and of labels, both `[N]`. It gives minus the log-probability of the labels, summed over
    all alignments. `functional.ctc_loss` describes the arguments and the edge cases.
    """

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__()
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        options = self.blank, self.reduction, norm_by_times, self.zero_infinity
        return alignment.ctc_loss(log_probs, labels, input_lengths, label_lengths, *options)


class RNNTLoss(FunctionLayer, function=alignment.rnnt_loss):
    """The loss of an RNN transducer: minus the log-probability of the labels over all alignments.

    Call it with log-probabilities `[N, frames, longest + 1, classes]`, labels `[N, longest]`, and
    each sample's number of frames and of labels. `functional.rnnt_loss` has the details.
    """

    def __init__(
        self,
        blank: int = 0,
        fastemit_lambda: float = 0.001,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(blank=blank, fastemit_lambda=fastemit_lambda, reduction=reduction)
