"""Losses of sequences whose labels are not aligned with their frames, as in speech or OCR."""

import math

from imperative.core.arguments import integer, number, one_of
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn.functional.features import with_gradient_times
from imperative.nn.functional.loss import REDUCTIONS, reduced
from imperative.nn.functional.padding import pad
from imperative.ops.arithmetic import as_float
from imperative.ops.classification import log_softmax
from imperative.ops.creation import full_like
from imperative.ops.ctc import CtcLoss, check_targets
from imperative.ops.gathering import coordinates, within_range
from imperative.ops.indexing import Take
from imperative.ops.joining import stack
from imperative.ops.promotion import in_float32

__all__ = ["ctc_loss", "rnnt_loss"]


def _at_least_one(lengths: Tensor, loss: Tensor) -> Tensor:
    return lengths.astype(dtype_of(loss)).maximum(1)


@in_float32
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification: minus the log-probability of each sample's labels.

    That is summed over all ways to give each frame a class, which spell the labels once runs are
    merged and blanks dropped. `log_probs` `[frames, batch, classes]` may be logits, since a softmax
    is applied. `labels` are `[batch, longest]`, and the lengths `[batch]`. What lies beyond the
    lengths has no effect, and gets no gradient.

    - An empty target has the loss of all frames being blank.
    - Equal labels side by side need a blank between them, and so one more frame.
    - With too few frames the loss is inf, or 0 with `zero_infinity`. Its gradient is 0 either way.
    - A label that is the blank or no class, or a length out of range, is an `IndexError`.

    `"mean"` first divides each loss by its number of labels, or by 1 if it has none.
    `norm_by_times` divides each sample's gradient by its number of frames, and leaves its loss as
    it is.

    >>> logits = paddle.zeros([2, 1, 2])  # of the four paths, all but (blank, blank) spell [1]
    >>> target = [paddle.to_tensor(x) for x in ([[1]], [2], [1])]
    >>> round((-F.ctc_loss(logits, *target)).exp().item(), 4)
    0.75
    """
    one_of(reduction, "reduction", REDUCTIONS)
    scores, blank = log_softmax(as_float(log_probs)), integer(blank, "blank", minimum=0)
    loss = apply(CtcLoss, scores, labels, input_lengths, label_lengths, blank=blank)
    if zero_infinity:
        loss = (loss == math.inf).where(0, loss)
    if norm_by_times:
        loss = with_gradient_times(loss, 1 / _at_least_one(input_lengths, loss))
    if reduction == "mean":
        loss = loss / _at_least_one(label_lengths, loss)
    return reduced(loss, reduction)


def _diagonals(
    input: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, blank: int
) -> list[Tensor]:
    """The log-probabilities of a blank and of the next label, at [frame + labels so far, sample,
    labels so far]. They are -inf for a step that leaves the sample's lengths."""
    count, longest, width, classes = shape_of(input)
    diagonal, sample, done = (
        coordinates(input, size, i, 3) for i, size in enumerate((longest + width - 1, count, width))
    )
    frame, left = diagonal - done, lengths[None, :, None] - done
    ahead = (left[0] > 0).where(pad(label.astype("int64"), [0, 0, 0, 1]), blank)
    choices = stack([full_like(ahead, blank), within_range(ahead, classes, "label")])[:, None]
    steps = apply(Take, input, sample, frame.clip(0, longest - 1), done, choices)
    is_inside = (frame >= 0) & (frame < frames[None, :, None])
    return list((is_inside & stack([left >= 0, left > 0])).where(steps, -math.inf).unbind())


@broadcasts_plainly
@in_float32
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The loss of an RNN transducer: minus the log-probability of the labels, over all alignments.

    `input` `[batch, frames, longest + 1, classes]` holds log-probabilities for each frame and each
    number of labels so far. No softmax is applied. A blank moves on to the next frame, and a label
    stays in its frame. `label` is `[batch, longest]`, and the lengths are `[batch]`.

    FastEmit multiplies the gradient of the labels' steps by `1 + fastemit_lambda`. The loss takes a
    few ops for each of `frames + longest` steps.
    """
    shape, blank = shape_of(input), integer(blank, "blank", minimum=0)
    if (
        len(shape) != 4
        or not shape[1]
        or shape_of(label)[1:] != (shape[2] - 1,)
        or blank >= shape[3]
    ):
        raise op_error(
            ValueError,
            f"needs input [batch, frames, longest + 1, classes] in which blank={blank} is a class, "
            f"and label [batch, longest]; got {input.shape} and {label.shape}",
        )
    targets = label, input_lengths, label_lengths
    check_targets(shape[0], *(Spec(shape_of(x), dtype_of(x)) for x in targets))
    frames = within_range(input_lengths, shape[1] + 1, "input_length").astype("int64")
    lengths = within_range(label_lengths, shape[2], "label_length").astype("int64")
    waits, emits = _diagonals(as_float(input), label, frames, lengths, blank)
    if number(fastemit_lambda, "fastemit_lambda", low=0):
        emits = with_gradient_times(emits, 1 + fastemit_lambda)
    done = coordinates(input, shape[2], 1, 2)
    rows = [(done == 0).where(full_like(waits[0], 0), -math.inf)]
    for wait, emit in zip(waits.unbind(), emits.unbind(), strict=True):
        emitted = (rows[-1] + emit).roll(1, 1)  # what rolls round is -inf
        rows.append(stack([rows[-1] + wait, emitted]).logsumexp(0))
    ends = frames + lengths, coordinates(input, shape[0], 0, 1), lengths
    return reduced(-apply(Take, stack(rows), *ends), reduction)
