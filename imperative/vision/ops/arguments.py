"""Checking what the detection functions are given."""

from imperative.core.dispatch import builder_for
from imperative.core.errors import op_error
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import zeros_like
from imperative.ops.gathering import coordinates, within_range


def sizes_of(x: Tensor, name: str, *axes: int | str) -> tuple[int, ...]:
    """The shape of x. Of `axes`, a number is a size that it must have, and a word is any."""
    shape = shape_of(x)
    if len(shape) != len(axes) or any(
        not isinstance(axis, str) and axis != size for axis, size in zip(axes, shape, strict=True)
    ):
        expected = ", ".join(map(str, axes))
        raise op_error(ValueError, f"{name} must have shape [{expected}], got {list(shape)}")
    return shape


def image_of_each(boxes: Tensor, counts: Tensor, name: str, batch: int | str = "N") -> Tensor:
    """For boxes that are listed image by image, `counts` to each: their images, as int32."""
    (images,), total = sizes_of(counts, name, batch), shape_of(boxes)[0]
    if dtype_of(counts).kind != "i":
        raise op_error(TypeError, f"{name} must hold integers, got {dtype_of(counts)}; use astype")
    is_eager = builder_for(boxes, counts) is None
    if is_eager and (sum(listed := counts.tolist()) != total or min(listed, default=0) < 0):
        raise op_error(ValueError, f"{name} {listed} must be counts that add up to {total} boxes")
    if is_same(images, 1):  # whatever the count is, as when `jit.save` makes up its inputs
        return zeros_like(boxes[:, 0], "int32")
    ends = within_range(counts, total + 1, "count of boxes").astype("int64").cumsum(0)
    passed = coordinates(boxes, total, 0, 2) >= ends
    return within_range(passed.sum(1).astype("int32"), images, "box's image")
