"""Checking what the detection functions are given."""

from imperative.core.dispatch import builder_for
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import arange, on_device_of
from imperative.ops.gathering import within_range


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
    with on_device_of(boxes):
        passed = arange(total).unsqueeze(1) >= counts.astype("int64").cumsum(0)
    return within_range(passed.sum(1).astype("int32"), images, "box's image")
