"""Measures of predictions, which have no gradient."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from imperative import metric
from imperative.core.arguments import integer, one_of
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of
from imperative.fluid.layers.host import on_host
from imperative.fluid.layers.sequences import required
from imperative.fluid.layers.shaping import as_ids
from imperative.fluid.layers.variables import create_global_var, stored_in
from imperative.fluid.mode import operator
from imperative.ops.creation import full
from imperative.ops.gathering import within_range
from imperative.ops.joining import concat
from imperative.ops.scattering import scatter_nd

__all__ = ["accuracy", "auc", "chunk_eval", "edit_distance", "mean_iou"]


@operator
def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
) -> Tensor:
    """The share of the rows of scores `[N, classes]` whose `label` `[N, 1]` is among the top `k`.

    The result has shape `[1]`. The numbers of right rows and of all rows are stored in `correct`
    and `total`, if given, which come from `create_tensor`.
    """
    share = metric.accuracy(input, as_ids(label), k)
    if correct is not None:
        stored_in(correct, (share * full([], size_of(label), "float32")).round())
    if total is not None:
        stored_in(total, full([1], size_of(label), dtype_of(total)))
    return share


def _counts(ids: Tensor, is_counted: Tensor, size: int) -> Tensor:
    """How often each id below `size` is counted."""
    column = within_range(ids, size, "class").reshape([-1, 1])
    return scatter_nd(column, is_counted.flatten().astype("int64"), [size])


@operator
def mean_iou(input: Tensor, label: Tensor, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean intersection over union, for predicted and true class ids of one shape.

    It returns `(mean, wrong, correct)`. The last two are int32 `[num_classes]`: for each class, the
    elements that have it in only one of the tensors, and in both. The mean is that of
    `correct / (correct + wrong)` over the classes that occur.
    """
    input, label = input.flatten(), label.flatten()
    correct = _counts(input, input == label, num_classes)
    wrong = _counts(input, input != label, num_classes) + _counts(
        label, input != label, num_classes
    )
    union = correct + wrong
    mean = (correct / union.clip(1)).sum(keepdim=True) / (union > 0).sum()
    return mean, wrong.astype("int32"), correct.astype("int32")


def _area(positive: Tensor, negative: Tensor) -> Tensor:
    """Under the ROC curve, from rows of histograms of the two classes' scores."""
    positive, negative = positive.sum(0).astype("float64"), negative.sum(0).astype("float64")
    ordered_pairs = (positive * (negative.cumsum() - negative / 2)).sum(keepdim=True)
    return ordered_pairs / (positive.sum() * negative.sum()).clip(1)


@operator
def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The area under the ROC curve, accumulated over a program's runs.

    The last column of `input` `[N, 2]` is the probability of a 1, and `label` `[N, 1]` holds 0 or
    1. The probabilities are counted in `num_thresholds + 1` bins. `curve` must be `"ROC"`, and
    `topk` 1.

    It returns the area over all runs so far, the area over the last `slide_steps` runs, and a list
    of the four histograms behind them, which a script may zero to start again.
    """
    one_of(curve, "curve", ("ROC",))
    one_of(topk, "topk", (1,))
    size = integer(num_thresholds, "num_thresholds", minimum=1) + 1
    steps = integer(slide_steps, "slide_steps", minimum=0)
    bins, label = (input[:, -1] * num_thresholds).astype("int64"), label.flatten()
    recent, totals = [], []
    for is_member in label != 0, label == 0:
        new = _counts(bins, is_member, size).unsqueeze(0)
        window = create_global_var([steps or 1, size], 0, "int64")
        total = create_global_var([1, size], 0, "int64")
        recent.append(stored_in(window, concat([window[1:], new]) if steps else window + new))
        totals.append(stored_in(total, total + new))
    return _area(*totals), _area(*recent), recent + totals


def _rows(ids: Any, lengths: Any) -> list[Any]:
    """Padded sequences, each cut to its length."""
    return [row.ravel()[:length] for row, length in zip(ids, lengths.ravel(), strict=True)]


def _levenshtein(guess: Any, truth: Any) -> int:
    row = steps = np.arange(len(truth) + 1)
    for token in guess:
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (truth != token)))
        row = np.minimum.accumulate(row - steps) + steps  # insertions
    return int(row[-1])


@operator
def edit_distance(
    input: Tensor,
    label: Tensor,
    normalized: bool = True,
    ignored_tokens: Sequence[int] | None = None,
    input_length: Tensor | None = None,
    label_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The Levenshtein distance `[N, 1]` between padded rows of token ids, and `N` as a tensor.

    `input` and `label` are `[N, longest]`, and their lengths `input_length` and `label_length` are
    required. `ignored_tokens` are removed first. A `normalized` distance is divided by the label's
    length.
    """

    def distance(*pair: Any) -> float:
        guess, truth = (row[~np.isin(row, ignored_tokens or [])] for row in pair)
        if normalized and not len(truth):
            raise ValueError("edit_distance: a label is empty; use normalized=False")
        return _levenshtein(guess, truth) / (len(truth) if normalized else 1)

    def distances(*arrays: Any) -> list[Any]:
        return [np.reshape(list(map(distance, _rows(*arrays[:2]), _rows(*arrays[2:]))), (-1, 1))]

    count = shape_of(input)[0]
    inputs = (
        input,
        required(input_length, "input_length"),
        label,
        required(label_length, "label_length"),
    )
    return on_host(distances, inputs, [((count, 1), "float32")])[0], full([1], count, "int64")


# A label is `type * len(tags) + tag`, where a tag marks the Beginning, Inside, End or a Single.
_TAGS = {"IOB": "BI", "IOE": "IE", "IOBES": "BIES", "plain": "I"}


def _chunks(labels: Any, tags: str, outside: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and type of each."""
    start, last_type, last_tag = 0, outside, "S"
    for i, label in enumerate([*labels.tolist(), outside * len(tags)]):
        type, tag = label // len(tags), tags[label % len(tags)]
        if type != last_type or tag in "BS" or last_tag in "ES":
            if last_type != outside:
                yield start, i, last_type
            start = i
        last_type, last_tag = type, tag


@operator
def chunk_eval(
    input: Tensor,
    label: Tensor,
    chunk_scheme: str,
    num_chunk_types: int,
    excluded_chunk_types: Sequence[int] | None = None,
    seq_length: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Precision, recall and F1 of the chunks, such as named entities, in rows of tags `[N, steps]`.

    It returns six tensors of shape `[1]`: those three, and then the numbers of chunks in `input`,
    in `label` and in both.

    Args:
        chunk_scheme: `"IOB"`, `"IOE"`, `"IOBES"` or `"plain"`, whose `n` tags are B and I; I and E;
            B, I, E and S; or just one. An id is `chunk_type * n + tag`.
        num_chunk_types: The id `num_chunk_types * n` marks what is outside any chunk.
        excluded_chunk_types: The types that are not counted.
        seq_length: The rows' lengths `[N]`, which are required.
    """
    tags = _TAGS[one_of(chunk_scheme, "chunk_scheme", _TAGS)]

    def chunks(ids: Any, lengths: Any) -> set[tuple[int, ...]]:
        return {
            (i, *chunk)
            for i, row in enumerate(_rows(ids, lengths))
            for chunk in _chunks(row, tags, num_chunk_types)
            if chunk[2] not in (excluded_chunk_types or ())
        }

    def scores(guesses: Any, truths: Any, lengths: Any) -> list[Any]:
        inferred, labelled = chunks(guesses, lengths), chunks(truths, lengths)
        found, wanted, right = len(inferred), len(labelled), len(inferred & labelled)
        shares = [right / (count or 1) for count in (found, wanted, (found + wanted) / 2)]
        return [[each] for each in (*shares, found, wanted, right)]

    specs = [((1,), dtype) for dtype in ["float32"] * 3 + ["int64"] * 3]
    return on_host(scores, (input, label, required(seq_length, "seq_length")), specs)
