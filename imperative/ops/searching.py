"""Binary search, in a round of gathers for each bit of the sequence's length."""

from imperative.core.arguments import one_of
from imperative.core.dtypes import INT32, INT64
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.creation import zeros_like

__all__ = ["bucketize", "isin", "searchsorted"]


def count_below(rows: Tensor, values: Tensor, or_equal: bool) -> Tensor:
    """How many in a sorted vector, or in its own sorted row, are below each value. NaN has none."""
    size = int(shape_of(rows)[-1])

    def is_below(positions: Tensor) -> Tensor:
        met = rows[positions] if rows.ndim == 1 else rows.take_along_axis(positions, -1)
        return met <= values if or_equal else met < values

    found = zeros_like(values, INT64)
    while size > 1:  # the count is from `found` to `found + size`
        probe = found + size // 2
        found, size = is_below(probe).where(probe, found), size - size // 2
    return found + is_below(found) if size else found


@broadcasts_plainly
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in a rising sequence: before its equals, or with `right` after.

    The sequence is a vector, or has a row for each row of `values`. NaN goes last.
    `side` is "left" or "right", and overrides `right`. `sorter` is the sequence's `argsort`,
    for one that is not in order.

    >>> searchsorted(to_tensor([1, 3, 5]), to_tensor([0, 3, 9])).tolist()
    [0, 1, 3]
    """
    rows, shape = sorted_sequence.detach(), shape_of(sorted_sequence)
    if not shape or (len(shape) > 1 and shape[:-1] != shape_of(values)[:-1]):
        raise op_error(
            ValueError,
            "the sequence must be a vector, or match the values in all axes but the last; "
            f"got {rows.shape} and {values.shape}",
        )
    if sorter is not None:
        if shape_of(sorter) != shape:
            raise op_error(ValueError, f"sorter must have shape {rows.shape}, got {sorter.shape}")
        rows = rows.take_along_axis(sorter, -1)
    if side is not None:
        right = one_of(side, "side", ("left", "right")) == "right"
    found = values.isnan().where(shape[-1], count_below(rows, values, bool(right)))
    return found.astype(INT32 if out_int32 else INT64)


def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor:
    """The number of each element's bucket, between the ascending edges in `sorted_sequence`.

    Bucket `i` is `edges[i - 1] < x <= edges[i]`, or with `right`, `edges[i - 1] <= x < edges[i]`.
    """
    if len(shape_of(sorted_sequence)) != 1:
        raise op_error(ValueError, f"the edges must be a vector, got {sorted_sequence.shape}")
    return searchsorted(sorted_sequence, x, out_int32, right)


def isin(
    x: Tensor,
    test_x: Tensor,
    assume_unique: bool = False,
    invert: bool = False,
    name: str | None = None,
) -> Tensor:
    """True where `x` equals some element of `test_x`, or with `invert` none. NaN equals nothing.

    >>> isin(to_tensor([1, 2, 3]), to_tensor([3, 1])).tolist()
    [True, False, True]
    """
    known = test_x.detach().flatten().sort()
    if not (count := shape_of(known)[0]):
        return zeros_like(x, bool) != bool(invert)
    nearest = known[count_below(known, x, or_equal=False).clip(max=count - 1)]
    return nearest != x if invert else nearest == x
