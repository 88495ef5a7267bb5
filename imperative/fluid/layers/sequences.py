"""Ops on padded sequences. Where Paddle also took LoD tensors, they need the lengths."""

from collections.abc import Callable, Sequence

import numpy as np

from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.shaping import as_ids
from imperative.fluid.mode import in_dygraph_mode, operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.creation import full, to_tensor, zeros
from imperative.ops.gathering import coordinates, within_range
from imperative.ops.joining import concat
from imperative.static.control_flow import while_loop

__all__ = [
    "add_position_encoding",
    "crf_decoding",
    "ctc_greedy_decoder",
    "linear_chain_crf",
    "sequence_unpad",
    "warpctc",
]


def required(lengths: Tensor | None, name: str) -> Tensor:
    """As a vector."""
    if lengths is None:
        message = f"LoD tensors are out of scope. Pad the sequences, and give `{name}`."
        raise op_error(NotImplementedError, message)
    return lengths.flatten()


def _is_inside(x: Tensor, lengths: Tensor) -> Tensor:
    """[batch, steps], for sequences that start with those axes."""
    steps = shape_of(x)[1]
    return F.sequence_mask(within_range(lengths, steps + 1, "length"), steps, "bool")


@operator
def add_position_encoding(input: Tensor, alpha: float, beta: float) -> Tensor:
    """`alpha * input + beta * encoding`, for `input` `[batch, steps, width]` of an even width.

    The encoding is the Transformer's: the sines of `position * rate`, followed by the cosines. The
    `width / 2` rates fall geometrically from 1 to 1e-4.
    """
    if input.ndim != 3 or shape_of(input)[2] % 2:
        raise op_error(ValueError, f"needs [batch, steps, an even width], got {input.shape}")
    half = int(shape_of(input)[2]) // 2
    rates = to_tensor(1e-4 ** (np.linspace(0, 1, half) if half > 1 else np.ones(1)))
    angles = coordinates(input, shape_of(input)[1], 0, 2).astype("float64") * rates
    encoding = concat([angles.sin(), angles.cos()], 1).astype(dtype_of(input))
    return alpha * input + beta * encoding


@operator
def sequence_unpad(x: Tensor, length: Tensor) -> Tensor:
    """Join the steps of `x` `[batch, steps, ...]` that lie within `length` `[batch]`.

    The result is a plain tensor `[sum(length), ...]`, which does not record where sequences end.
    An `x` with only two axes gives a column.
    """
    return (x if x.ndim > 2 else x.unsqueeze(2))[_is_inside(x, length.flatten())]


@operator
def warpctc(
    input: Tensor,
    label: Tensor,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> Tensor:
    """CTC losses `[batch, 1]`, for logits `[frames, batch, classes]` and ids `[batch, longest]`.

    `input_length` and `label_length` `[batch]` are required. `blank` is the blank's class, and
    `norm_by_times` divides each gradient by its number of frames. A sample with too few frames has
    a loss of 0. Today's form is `nn.functional.ctc_loss`.
    """
    lengths = required(input_length, "input_length"), required(label_length, "label_length")
    return F.ctc_loss(input, label, *lengths, blank, "none", norm_by_times, True).unsqueeze(1)


@operator
def ctc_greedy_decoder(
    input: Tensor, blank: int, input_length: Tensor | None = None, padding_value: int = 0
) -> tuple[Tensor, Tensor]:
    """Decode scores `[batch, frames, classes]` by each frame's best class, as CTC defines it.

    Runs of one class are merged, and then `blank` is dropped. It returns the ids `[batch, frames]`,
    padded with `padding_value`, and their numbers `[batch, 1]`. `input_length` is required.
    """
    ids, frames = input.argmax(2), coordinates(input, shape_of(input)[1], 1, 2)
    is_new = (frames == 0) | (ids != ids.roll(1, 1))
    is_kept = is_new & (ids != blank) & _is_inside(ids, required(input_length, "input_length"))
    kept_first = ids.take_along_axis((~is_kept).astype("int32").argsort(1), 1)
    counts = is_kept.sum(1, keepdim=True)
    return (frames < counts).where(kept_first, padding_value), counts


def _transitions(scores: Tensor, attr: AttrLike | Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The scores of each first tag, of each last one, and of each [previous, next] pair.

    `attr` may be the parameter itself.
    """
    if scores.ndim != 3:
        raise op_error(ValueError, f"the input must be [batch, steps, tags], got {scores.shape}")
    tags = int(shape_of(scores)[2])
    if not isinstance(attr, Tensor):
        layer = Layer("linear_chain_crf", dtype_of(scores))
        return _transitions(scores, layer.create_parameter([tags + 2, tags], as_attr(attr)))
    return attr[0], attr[1], attr[2:]


def _along_chain(
    scores: Tensor, is_inside: Tensor, advance: Callable[..., Sequence[Tensor]], *state: Tensor
) -> list[Tensor]:
    """`state = advance(step, its scores, *state)` from step 1 on, up to each sequence's length."""

    def body(step: Tensor, *old: Tensor) -> list[Tensor]:
        new = advance(step, scores.index_select(step, 1).squeeze(1), *old)
        goes_on = is_inside.index_select(step, 1)
        masks = [goes_on.reshape([-1] + [1] * (x.ndim - 1)) for x in old]
        return [step + 1, *map(Tensor.where, masks, new, old)]

    steps = full([1], shape_of(scores)[1], "int64")
    return while_loop(lambda step, *_: step < steps, body, [full([1], 1, "int64"), *state])[1:]


@operator
def linear_chain_crf(
    input: Tensor, label: Tensor, param_attr: AttrLike | Tensor = None, length: Tensor | None = None
) -> Tensor:
    """Minus the log-likelihood `[batch, 1]` of the tags `label` under a linear-chain CRF.

    `input` holds emission scores `[batch, steps, tags]`, `label` is `[batch, steps]`, and `length`
    `[batch]` is required. It makes a parameter `[tags + 2, tags]`, unless `param_attr` is that
    tensor. Row 0 scores the first tag, row 1 the last, and the rest each pair of a tag and the
    next.
    """
    lengths = required(length, "length")
    first, last, pairs = _transitions(input, param_attr)
    is_inside = _is_inside(input, lengths)

    def advance(_: Tensor, scores: Tensor, totals: Tensor) -> list[Tensor]:
        return [(totals.unsqueeze(2) + pairs).logsumexp(1) + scores]

    (totals,) = _along_chain(input, is_inside, advance, first + input[:, 0])
    tags = F.one_hot(is_inside.where(as_ids(label).flatten(1), 0), shape_of(input)[2])
    tags = tags.astype(dtype_of(input)) * is_inside.unsqueeze(2)
    final = tags.take_along_axis((lengths - 1).clip(0).reshape([-1, 1, 1]), 1).squeeze(1)
    labelled = (
        (tags * input).sum([1, 2])
        + (tags[:, :-1] @ pairs * tags[:, 1:]).sum([1, 2])
        + (tags[:, 0] * first + final * last).sum(1)
    )
    return (lengths > 0).where((totals + last).logsumexp(1) - labelled, 0).unsqueeze(1)


@operator
def crf_decoding(
    input: Tensor,
    param_attr: AttrLike | Tensor,
    label: Tensor | None = None,
    length: Tensor | None = None,
) -> Tensor:
    """Viterbi decoding: the likeliest tags `[batch, steps]` for scores `[batch, steps, tags]`.

    `param_attr` names the parameter of a `linear_chain_crf` in the program, or is that tensor. With
    `label`, the result is 1 where the tags match it, and otherwise 0. `length` is required, and
    beyond it the result is 0.
    """
    if not isinstance(param_attr, Tensor) and (in_dygraph_mode() or not as_attr(param_attr).name):
        raise op_error(ValueError, "param_attr must name a program's parameter, or be the tensor")
    is_inside = _is_inside(input, required(length, "length"))
    first, last, pairs = _transitions(input, param_attr)
    batch, steps, tags = shape_of(input)
    own_tag, positions = coordinates(input, tags, 1, 3), coordinates(input, steps, 2, 3)

    def advance(step: Tensor, scores: Tensor, best: Tensor, paths: Tensor) -> list[Tensor]:
        """`paths` has the best way to end in each tag."""
        options = best.unsqueeze(2) + pairs
        before = paths.take_along_axis(options.argmax(1).unsqueeze(2), 1)
        return [options.max(1) + scores, (positions == step).where(own_tag, before)]

    start = first + input[:, 0], zeros([batch, tags, steps], "int64") + own_tag
    best, paths = _along_chain(input, is_inside, advance, *start)
    path = paths.take_along_axis((best + last).argmax(1).reshape([-1, 1, 1]), 1).squeeze(1)
    return is_inside.where(path if label is None else (path == label.flatten(1)).astype("int64"), 0)
