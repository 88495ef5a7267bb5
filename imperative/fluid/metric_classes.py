"""`fluid.metrics` and `fluid.average`: metrics that add up the arrays which runs fetch."""

import copy
from typing import Any

import numpy as np

from imperative import metric


def _ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0


class MetricBase:
    """The base class of fluid's metrics. A subclass defines `update` and `eval`.

    Its public attributes are its running totals, which `reset` clears.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name or type(self).__name__

    def __str__(self) -> str:
        return self._name

    def _totals(self) -> dict[str, Any]:
        return {name: total for name, total in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Set each total to zero, or to None if it is not made of numbers."""
        for name, total in self._totals().items():
            if isinstance(total, np.ndarray):
                setattr(self, name, np.zeros_like(total))
            else:
                setattr(
                    self,
                    name,
                    type(total)(0) if isinstance(total, int | float | np.number) else None,
                )

    def get_config(self) -> dict[str, Any]:
        """A dict with the metric's `"name"`, and a copy of its totals as `"states"`."""
        return {"name": self._name, "states": copy.deepcopy(self._totals())}

    def eval(self) -> Any:
        """The metric's value over all the updates since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions and labels."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[Any] = []

    def add_metric(self, metric: MetricBase) -> None:
        """Add a metric whose `update` takes predictions and labels."""
        self._metrics.append(metric)

    def reset(self) -> None:
        """Reset each of the metrics."""
        for each in self._metrics:
            each.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Pass a batch on to each of the metrics."""
        for each in self._metrics:
            each.update(preds, labels)

    def eval(self) -> list[Any]:
        """A list of the metrics' values, in the order in which they were added."""
        return [each.eval() for each in self._metrics]


class Precision(metric.Precision, MetricBase):
    """The share of the positive predictions that are right."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or "Precision")

    eval = metric.Precision.accumulate


class Recall(metric.Recall, MetricBase):
    """The share of the positive labels that are predicted."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or "Recall")

    eval = metric.Recall.accumulate


class Auc(metric.Auc, MetricBase):
    """The area under the ROC curve."""

    def __init__(self, name: str, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(curve, num_thresholds, name)

    eval = metric.Auc.accumulate


class WeightedAverage(MetricBase):
    """The mean of the values that are added, each with a weight."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value: Any = 0.0
        self.weight = 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases kept the totals under other names."""
        names = {"_total": "value", "_weight": "weight"}
        MetricBase.__init__(self)
        vars(self).update({names.get(name, name): x for name, x in state.items()})

    def add(self, value: Any, weight: Any) -> None:
        """Count `value`, a number or an array, with the number `weight`."""
        self.value = self.value + value * np.asarray(weight).item()
        self.weight += np.asarray(weight).item()

    def eval(self) -> Any:
        """`sum(value * weight) / sum(weight)`. It is an error if the weights add up to 0."""
        if not self.weight:
            raise ValueError("there is nothing to average yet")
        return self.value / self.weight


class Accuracy(WeightedAverage):
    """The mean of batches' accuracies, which `update(value, weight)` takes with their sizes."""

    update = WeightedAverage.add


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1, from counts of chunks."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks = self.num_label_chunks = self.num_correct_chunks = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:
        """Add a batch's counts, which are the last three results of `layers.chunk_eval`."""
        self.num_infer_chunks += np.asarray(num_infer_chunks).item()
        self.num_label_chunks += np.asarray(num_label_chunks).item()
        self.num_correct_chunks += np.asarray(num_correct_chunks).item()

    def eval(self) -> tuple[float, float, float]:
        """Return `(precision, recall, f1)`. Each is 0 if its denominator is."""
        found, labelled = self.num_infer_chunks, self.num_label_chunks
        right = self.num_correct_chunks
        return _ratio(right, found), _ratio(right, labelled), _ratio(2 * right, found + labelled)


class EditDistance(MetricBase):
    """The mean edit distance, and the share of the sequences that have any error."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.total_distance, self.seq_num, self.instance_error = 0.0, 0, 0

    def update(self, distances: Any, seq_num: Any) -> None:
        """Add a batch's distances and their number, as `layers.edit_distance` gives them."""
        self.total_distance += float(np.sum(distances))
        self.seq_num += np.asarray(seq_num).item()
        self.instance_error += int(np.count_nonzero(distances))

    def eval(self) -> tuple[float, float]:
        """Return the mean distance, and the share of the distances that are not 0."""
        if not self.seq_num:
            raise ValueError("there is nothing to average yet")
        return self.total_distance / self.seq_num, self.instance_error / self.seq_num
