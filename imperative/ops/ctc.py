"""The loss of connectionist temporal classification. `kernels_cpu/ctc.py` has the method."""

from collections.abc import Callable

from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT64
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Size
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.classification import softmax
from imperative.ops.creation import full_like
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import ScatterAdd, Take
from imperative.ops.joining import concat, stack

_NEVER = -1e30  # a log-probability. Unlike -inf, it keeps derivatives of all orders finite


def check_targets(count: int, labels: Spec, input_lengths: Spec, label_lengths: Spec) -> None:
    """Those of a batch of `count` sequences."""
    if labels.ndim != 2 or labels.shape[0] != count:
        raise op_error(
            ValueError, f"the labels must be padded to [{count}, longest], got {list(labels.shape)}"
        )
    expect_shape(input_lengths, "input_lengths", (count,))
    expect_shape(label_lengths, "label_lengths", (count,))
    for each in labels, input_lengths, label_lengths:
        if each.dtype.kind not in "iu":
            raise op_error(
                TypeError, f"labels and lengths must be integers, got {each}; use astype"
            )


class CtcLoss(Op):
    """Minus the log-probability of each target, for log-probabilities [frames, batch, classes]."""

    def infer(
        x: Spec, labels: Spec, input_lengths: Spec, label_lengths: Spec, *, blank: Size
    ) -> Spec:
        if x.ndim != 3 or blank >= x.shape[2]:
            raise op_error(
                ValueError,
                f"needs scores [frames, batch, classes] in which blank={blank} is a class, got {x}",
            )
        check_targets(x.shape[1], labels, input_lengths, label_lengths)
        return Spec(x.shape[1:2], common_float(x))

    def grad_x(
        dout: Tensor,
        x: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        blank: int,
    ) -> Tensor:
        return apply(CtcLossGrad, dout, x, labels, input_lengths, label_lengths, blank=blank)


class CtcLossGrad(Op):
    """The gradient of x, where y is that of the losses. Its decomposition loops over the frames,
    and is for higher derivatives."""

    def infer(
        y: Spec, x: Spec, labels: Spec, input_lengths: Spec, label_lengths: Spec, *, blank: Size
    ) -> Spec:
        losses = CtcLoss.infer(x, labels, input_lengths, label_lengths, blank=blank)
        expect_shape(y, "the output's gradient", losses.shape)
        return Spec(x.shape, common_float(y, x))

    def decompose(
        y: Tensor,
        x: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        *,
        blank: int,
    ) -> Tensor:
        sizes = *shape_of(x)[:2], 2 * shape_of(labels)[1] + 1
        frame, sample, state = (coordinates(x, size, i, 3) for i, size in enumerate(sizes))
        frames_left = input_lengths.astype("int64")[None, :, None] - 1 - frame
        states_left = 2 * label_lengths.astype("int64")[None, :, None] - state
        classes = state_classes(labels, label_lengths, blank)[None]
        is_inside = (frames_left >= 0) & (states_left >= 0)
        scores = apply(Take, x, frame, sample, classes).astype(FLOAT64).clip(_NEVER)
        scores = is_inside.where(scores, _NEVER)

        def mirrored(values: Tensor) -> Tensor:
            return apply(Take, values, frames_left.clip(0), sample, states_left.clip(0))

        backward = _arrivals(mirrored(scores), classes.take_along_axis(states_left.clip(0), 2)[0])
        through = _arrivals(scores, classes[0]) + scores + mirrored(backward)
        shares = (through < _NEVER / 2).where(0, softmax(through)).astype(dtype_of(x))
        values = -y[None, :, None] * shares
        return apply(ScatterAdd, values, frame, sample, classes, shape=shape_of(x))


def state_classes(labels: Tensor, label_lengths: Tensor, blank: int) -> Tensor:
    """[batch, states]: a blank, the first label, a blank and so on, and blanks for the padding."""
    count, longest = shape_of(labels)
    sample, state = coordinates(labels, count, 0, 2), coordinates(labels, 2 * longest + 1, 1, 2)
    is_label = (state % 2 == 1) & (state < 2 * label_lengths.astype("int64")[:, None])
    listed = concat([labels, full_like(label_lengths, 0, dtype_of(labels))[:, None]], 1)
    return is_label.where(apply(Take, listed, sample, state // 2).astype("int64"), blank)


def transition(classes: Tensor, never: float) -> Callable[[Tensor], Tensor]:
    """A function that takes the log-probabilities of the paths in each state on to the next frame.
    A path stays, moves on, or skips a blank between different labels."""
    state = coordinates(classes, shape_of(classes)[1], 1, 2)
    may_move, may_skip = state > 0, (state > 1) & (classes != classes.roll(2, 1))

    def advance(paths: Tensor) -> Tensor:
        moved = may_move.where(paths.roll(1, 1), never)
        return stack([paths, moved, may_skip.where(paths.roll(2, 1), never)]).logsumexp(0)

    return advance


def _arrivals(scores: Tensor, classes: Tensor) -> Tensor:
    """For each frame, sample and state, the log-probability of all paths up to that frame."""
    state, advance = coordinates(scores, shape_of(scores)[2], 1, 2), transition(classes, _NEVER)
    rows = [(state < 2).where(full_like(classes, 0, FLOAT64), _NEVER)]
    for frame in scores[:-1].unbind():
        rows.append(advance(rows[-1] + frame))
    return stack(rows)
