"""Batches of sequences with different lengths, and the paths of a beam search."""

from typing import Any

from imperative.core.arguments import integer
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.padding import pad
from imperative.ops.gathering import coordinates, take_along_axis, within_range
from imperative.ops.joining import stack
from imperative.ops.manipulation import broadcast

__all__ = ["gather_tree", "sequence_mask"]


@broadcasts_plainly
def sequence_mask(
    x: Tensor, maxlen: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """For each length in `x`, a new last axis that is 1 below that length and 0 from it on.

    Without `maxlen`, that axis has the greatest length.

    >>> F.sequence_mask(paddle.to_tensor([1, 3])).tolist()
    [[1, 0, 0], [1, 1, 1]]
    """
    count: Any = maxlen
    if maxlen is None or integer(maxlen, "maxlen", minimum=-1) == -1:
        count = pad(x.flatten(), [0, 1]).max().ceil().astype("int64")
    positions = coordinates(x, integer(count, "maxlen"), 0, 1)
    return (positions < x.unsqueeze(-1)).astype(dtype)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Trace a beam search back, to give each final beam's whole sequence.

    `ids`, `parents` and the result are `[time, batch, beam]`.

    At each step a beam added the token in `ids` to the beam that `parents` names.

    >>> ids, parents = paddle.to_tensor([[[[1, 2]], [[3, 4]]], [[[0, 0]], [[1, 0]]]])
    >>> F.gather_tree(ids, parents).tolist()
    [[[2, 1]], [[3, 4]]]
    """
    shape = shape_of(ids)
    if len(shape) != 3 or shape_of(parents) != shape:
        raise op_error(
            ValueError, f"both must be [time, batch, beam], got {ids.shape} and {parents.shape}"
        )
    parents = within_range(parents, shape[2], "parent").astype("int64")
    beams = [broadcast(coordinates(ids, shape[2], 1, 2), shape[1:])]
    for step in range(int(shape[0]) - 1, 0, -1):
        beams.append(take_along_axis(parents[step], beams[-1], 1))
    return take_along_axis(ids, stack(beams[::-1]), 2) if shape[0] else ids.clone()
