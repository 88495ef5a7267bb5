"""Metrics that add up over batches.

Give them to `Model.prepare`, or call `update` for each batch and `accumulate` at the end.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import integer, integers, one_of
from imperative.core.errors import not_offered
from imperative.core.modes import broadcasts_plainly, modes
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.gathering import coordinates

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]
__getattr__ = not_offered(__name__)


@broadcasts_plainly
def _places(scores: Tensor, label: Tensor) -> Tensor:
    """How many classes come before each sample's own, as [..., 1]. Ties go to the lower class."""
    shape = shape_of(scores)
    if label.ndim == len(shape) and shape_of(label)[-1:] == shape[-1:] != (1,):
        label = label.argmax(-1)  # one-hot
    label = label.unsqueeze(-1) if label.ndim < len(shape) else label
    if not shape or shape_of(label) != (*shape[:-1], 1):
        raise ValueError(f"scores {scores.shape} need a label for each row, got {label.shape}")
    label = label.astype("int64")  # a narrower type may not hold the number of classes
    is_class = (label >= 0) & (label < shape[-1])
    own = scores.take_along_axis(is_class.where(label, 0), -1)
    is_earlier = coordinates(scores, shape[-1], 0, 1) < label
    ahead = (~(scores <= own) | ((scores == own) & is_earlier)).sum(-1, keepdim=True)
    return (is_class & ~own.isnan()).where(ahead, 2**62)


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Top-k accuracy of one batch: the share of rows whose label is among their `k` best scores.

    `input` is `[N, classes]`, and `label` is `[N]` or `[N, 1]`. The result is a 0-D float32 tensor.
    If they are given, the number of those rows is written to `correct`, and that of all rows to
    `total`.

    >>> scores = to_tensor([[0.1, 0.9], [0.8, 0.2]])
    >>> paddle.metric.accuracy(scores, to_tensor([1, 1])).item()
    0.5
    """
    hits = _places(input.detach(), label) < integer(k, "k", minimum=1)
    if correct is not None:
        correct.copy_(hits.sum())
    if total is not None:
        total.copy_(hits.numel())
    share = hits.astype("float32").mean()
    return share.isnan().where(0, share)  # of no rows


class Metric:
    """The base of the metrics. A subclass defines `name`, `reset`, `update` and `accumulate`.

    For each batch, `Model` calls `update(*compute(*outputs, *labels))`, with NumPy arrays in place
    of the tensors that `compute` returns.
    """

    def name(self) -> str | list[str]:
        """What the metric is called in logs, or a list of names if it has several figures."""
        raise NotImplementedError(f"{type(self).__name__} must define name")

    def reset(self) -> None:
        """Forget all batches so far."""
        raise NotImplementedError(f"{type(self).__name__} must define reset")

    def compute(self, *args: Any) -> Any:
        """Turn a batch's outputs and labels into the arguments of `update`, by default as is."""
        return args

    def update(self, *args: Any) -> Any:
        """Add one batch to the totals."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def accumulate(self) -> Any:
        """The metric over all batches since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define accumulate")


def _one_or_all(values: Any) -> Any:
    """Paddle gives NumPy's floats, whose methods its scripts may call."""
    figures = list(values) if modes.follows_paddle else values.tolist()
    return figures if len(figures) > 1 else figures[0]


class Accuracy(Metric):
    """Top-k accuracy over many batches, for each `k` in `topk`.

    >>> metric = paddle.metric.Accuracy(topk=(1, 2))
    >>> scores = to_tensor([[0.7, 0.2, 0.1], [0.5, 0.4, 0.1]])
    >>> _ = metric.update(metric.compute(scores, to_tensor([0, 1])))
    >>> metric.accumulate()
    [0.5, 1.0]
    """

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self._name = integers(topk, "topk", minimum=1), name or "acc"
        self.reset()

    def name(self) -> list[str]:
        return [self._name] if self.topk == (1,) else [f"{self._name}_top{k}" for k in self.topk]

    def reset(self) -> None:
        self._hits, self._count = np.zeros(len(self.topk)), 0

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """Mark where each label ranks among its scores, for `update`.

        Scores `[..., classes]` and labels give `[..., max(topk)]`, with a 1 at the label's rank.
        """
        ranks = coordinates(pred, max(self.topk), 0, 1)
        return _places(pred.detach(), label).equal(ranks).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Add what `compute` gave for a batch, and return that batch's accuracy."""
        rows = np.asarray(correct).reshape(-1, np.shape(correct)[-1])
        hits = np.array([rows[:, :k].sum(dtype=float) for k in self.topk])
        self._hits, self._count = self._hits + hits, self._count + len(rows)
        return _one_or_all(hits / max(len(rows), 1))

    def accumulate(self) -> Any:
        return _one_or_all(self._hits / max(self._count, 1))


class _Binary(Metric):
    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__.lower()
        self.reset()

    def name(self) -> str:
        return self._name

    def reset(self) -> None:
        self.tp = self.fp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Add a batch of probabilities, in which 0.5 and more predict 1, and labels of 0 or 1."""
        said, truth = np.asarray(preds).ravel() >= 0.5, np.asarray(labels).ravel() == 1
        if said.shape != truth.shape:
            raise ValueError(f"{said.size} predictions need as many labels, got {truth.size}")
        self.tp += int((said & truth).sum())
        self.fp += int((said & ~truth).sum())
        self.fn += int((~said & truth).sum())


class Precision(_Binary):
    """A binary classifier's precision: the share of predicted positives that are right."""

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_Binary):
    """A binary classifier's recall: the share of the positive samples that it finds."""

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Auc(Metric):
    """The area under the ROC curve of a binary classifier, from a histogram of its probabilities.

    That has `num_thresholds` steps. The area is 0 until both classes have been seen.

    >>> auc = Auc()
    >>> auc.update([[0.9, 0.1], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8]], [0, 0, 1, 1])
    >>> auc.accumulate()
    0.75
    """

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        one_of(curve, "curve", ["ROC"])
        self._num_thresholds, self._name = integer(num_thresholds, "num_thresholds", 1), name
        self.reset()

    def name(self) -> str:
        return self._name

    def reset(self) -> None:
        self._stat_neg, self._stat_pos = np.zeros((2, self._num_thresholds + 1))

    def update(self, preds: Any, labels: Any) -> None:
        """Add a batch. `preds` is `[N, 2]`, with the probability of label 1 second."""
        scores, truth = np.asarray(preds), np.asarray(labels).ravel() != 0
        if scores.shape != (len(truth), 2):
            raise ValueError(f"preds must be [{len(truth)}, 2], got {list(scores.shape)}")
        if not ((scores[:, 1] >= 0) & (scores[:, 1] <= 1)).all():
            raise ValueError("preds must be probabilities, from 0 to 1; apply softmax first")
        bins = (scores[:, 1] * self._num_thresholds).astype(int)
        np.add.at(self._stat_pos, bins[truth], 1)
        np.add.at(self._stat_neg, bins[~truth], 1)

    def accumulate(self) -> float:
        """The chance that a positive sample scores above a negative one. A tie counts as half."""
        beaten = self._stat_neg.cumsum() - self._stat_neg / 2
        pairs = max(self._stat_pos.sum() * self._stat_neg.sum(), 1)
        return _one_or_all(np.array([self._stat_pos @ beaten / pairs]))  # type: ignore[no-any-return]
