"""Rules for the losses and metrics that a model fetches if it was saved for evaluation."""

from typing import Any

from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.ops.creation import numel
from imperative.static.importer.rules.registry import rule


@rule(
    pir="cross_entropy_with_softmax",
    legacy="softmax_with_cross_entropy",
    outputs="Softmax Loss",
    ignores="numeric_stable_mode",
)
def _cross_entropy(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    loss = F.cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis, use_softmax)
    loss = loss if loss.ndim == logits.ndim else loss.unsqueeze(axis)
    return F.softmax(logits, axis) if use_softmax else logits, loss


@rule(legacy="cross_entropy cross_entropy2", outputs="Y")
def _of_probabilities(
    x: Tensor, label: Tensor, *, soft_label: bool = False, ignore_index: int = -100
) -> Tensor:
    _, loss = _cross_entropy(
        x, label, soft_label=soft_label, use_softmax=False, ignore_index=ignore_index
    )
    return loss


@rule("sigmoid_cross_entropy_with_logits")
def _logistic_loss(
    x: Tensor, label: Tensor, *, normalize: bool = False, ignore_index: int = -100
) -> Tensor:
    counts = label != ignore_index
    loss = counts.where(F.binary_cross_entropy_with_logits(x, label, reduction="none"), 0)
    return loss / counts.sum().clip(1) if normalize else loss


@rule("accuracy", outputs="Accuracy Correct Total")
def _accuracy(out: Tensor, indices: Tensor, label: Tensor) -> tuple[Any, ...]:
    hits = (indices == label.reshape([-1, 1])).any(1)
    return hits.astype("float32").mean(), hits.sum().astype("int32"), numel(hits).astype("int32")
