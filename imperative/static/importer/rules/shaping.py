"""Rules for the ops that rearrange, join, split and pad tensors."""

import math

from imperative.core.arguments import axis_of, integer
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same, is_symbolic
from imperative.core.tensor import Tensor, shape_of
from imperative.nn import functional as F
from imperative.ops import joining, manipulation, rearranging
from imperative.ops.creation import ones_like, zeros
from imperative.ops.manipulation import with_shape
from imperative.ops.shapes import broadcast_tensors
from imperative.serialization.paddle_programs.description import Node
from imperative.static.importer.rules.registry import Frame, Scalar, few, namesakes, rule

namesakes(F, "pixel_shuffle pixel_unshuffle channel_shuffle temporal_shift unfold fold")
rule(pir="flatten", legacy="flatten_contiguous_range")(manipulation.flatten)
rule("transpose", legacy="transpose2", perm="axis")(manipulation.transpose)
rule(pir="tril")(rearranging.tril)
rule(pir="triu")(rearranging.triu)
rule(pir="diag", legacy="diag_v2")(rearranging.diag)
rule("diagonal", x="Input")(rearranging.diagonal)
rule("flip", legacy="reverse", axis="dims")(rearranging.flip)
rule(legacy="shuffle_channel", groups="group")(F.channel_shuffle)


@rule(pir="builtin.combine")
def _combine(node: Node, frame: Frame) -> list[Tensor]:
    return [frame[names[0]] for names in node.inputs.values()]


@rule(pir="builtin.split")
def _split_vector(vector: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(vector)


@rule(pir="builtin.slice")
def _vector_entry(vector: list[Tensor], *, index: int) -> Tensor:
    return vector[index]


@rule("reshape", legacy="reshape2", shape="ShapeTensor Shape")
def _reshape(x: Tensor, shape: Shape) -> Tensor:
    return x.reshape(shape)


@rule(legacy="flatten flatten2")
def _as_matrix(x: Tensor, *, axis: int) -> Tensor:
    return with_shape(x, (math.prod(shape_of(x)[:axis]), math.prod(shape_of(x)[axis:])))


@rule("squeeze", legacy="squeeze2")
def _squeeze(x: Tensor, axes: Shape = ()) -> Tensor:
    """An open size that is named must turn out to be 1."""
    named = {axis_of(axis, max(x.ndim, 1)) for axis in axes}
    kept = [
        n
        for axis, n in enumerate(shape_of(x))
        if (axis not in named if is_symbolic(n) else n != 1 or (named and axis not in named))
    ]
    return with_shape(x, tuple(kept))


@rule("unsqueeze", legacy="unsqueeze2", axes="AxesTensor AxesTensorList")
def _unsqueeze(x: Tensor, axes: Shape) -> Tensor:
    return x.unsqueeze(axes)


@rule(pir="expand", legacy="expand_v2", shape="Shape expand_shapes_tensor")
def _expand(x: Tensor, shape: Shape) -> Tensor:
    return x.expand(shape)


@rule(pir="expand_as", legacy="expand_as_v2", y="Y target_tensor")
def _expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: Shape = ()) -> Tensor:
    return x.expand(target_shape if y is None else shape_of(y))


@rule(
    "tile",
    legacy="expand",
    repeat_times="RepeatTimes repeat_times_tensor ExpandTimes expand_times_tensor expand_times",
)
def _tile(x: Tensor, repeat_times: Shape) -> Tensor:
    return x.tile(repeat_times)


@rule(legacy="expand_as")
def _tile_as(x: Tensor, target_tensor: Tensor) -> Tensor:
    return x.tile([n // m for n, m in zip(shape_of(target_tensor), shape_of(x), strict=True)])


@rule(
    "repeat_interleave",
    pir="repeat_interleave_with_tensor_index",
    counts="RepeatsTensor",
    axis="dim",
    ignores="output_size",
)
def _repeat_interleave(
    x: Tensor, counts: Tensor | None = None, *, repeats: int = 0, axis: int
) -> Tensor:
    if counts is None:
        return x.repeat_interleave(repeats, axis)
    counts = counts.astype("int64").expand([shape_of(x)[axis]])
    # Each position of the result takes the entry after all those whose repeats have ended.
    total = integer(counts.sum(), "the sum of the repeats")
    ended = zeros([total + 1], "int64").index_add(counts.cumsum(), 0, ones_like(counts))
    return x.index_select(ended.cumsum()[:-1], axis)


@rule("roll", shifts="ShiftsTensor", axis="dims")
def _roll(x: Tensor, shifts: Shape, *, axis: Shape) -> Tensor:
    return x.roll(shifts, axis or None)


@rule(legacy="tril_triu")
def _triangle(x: Tensor, *, diagonal: int, lower: bool) -> Tensor:
    return x.tril(diagonal) if lower else x.triu(diagonal)


@rule("concat", axis="AxisTensor")
def _concat(x: list[Tensor], axis: int) -> Tensor:
    return joining.concat(x, axis)


@rule("stack")
def _stack(x: list[Tensor], *, axis: int) -> Tensor:
    if axis == 0 and all(is_same(shape_of(part), (1,)) for part in x):
        return joining.concat(x).unsqueeze(1)  # in which sizes still fold
    return joining.stack(x, axis)


@rule("meshgrid")
def _meshgrid(x: list[Tensor]) -> list[Tensor]:
    return list(rearranging.meshgrid(*x))


@rule("broadcast_tensors")
def _broadcast_tensors(x: list[Tensor]) -> list[Tensor]:
    return list(broadcast_tensors(x))


@rule("split", sections="SectionsTensorList", axis="AxisTensor")
def _split(x: Tensor, sections: Shape = (), axis: int = 0, *, num: int = 0) -> list[Tensor]:
    return joining.split(x, sections or few(num, "parts"), axis)


@rule(pir="split_with_num")
def _split_evenly(x: Tensor, axis: int, *, num: int) -> list[Tensor]:
    return _split(x, axis=axis, num=num)


@rule("unbind unstack")
def _unstack(x: Tensor, *, axis: int, num: int = 0) -> list[Tensor]:
    parts = joining.split(x, few(num or shape_of(x)[axis], "parts"), axis)
    return [_squeeze(part, (axis,)) for part in parts]


@rule("pad")
def _pad(x: Tensor, pad_value: Scalar = 0, *, paddings: Shape) -> Tensor:
    return F.pad(x, paddings, value=pad_value)


@rule("pad3d", paddings="Paddings", value="pad_value")
def _pad3d(x: Tensor, paddings: Shape, *, mode: str, value: float, data_format: str) -> Tensor:
    """Paddle pads images as volumes with a depth of 1, which our kernels are spared."""
    depth = 2 if data_format == "NCDHW" else 1
    if is_same((shape_of(x)[depth], *paddings[4:]), (1, 0, 0)):
        images = F.pad(x.squeeze(depth), paddings[:4], mode, value, data_format.replace("D", ""))
        return images.unsqueeze(depth)
    return F.pad(x, paddings, mode, value, data_format)


@rule(legacy="pad2d", paddings="Paddings")
def _pad2d(x: Tensor, paddings: Shape, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    mode = "replicate" if mode == "edge" else mode
    return F.pad(x, (*paddings[2:], *paddings[:2]), mode, pad_value, data_format)
