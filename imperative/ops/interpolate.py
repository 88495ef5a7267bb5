"""Resizing along some axes, and sampling images at a grid of points."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Axis, Count, Pair, Positive, Rank2Up, Rank4, Size
from imperative.core.tensor import Tensor
from imperative.ops.creation import zeros_like
from imperative.ops.joining import stack

Slopes: TypeAlias = tuple[bool, bool]
Placing: TypeAlias = Literal["corners", "edges", "pixels"]
Scale: TypeAlias = Positive | None
Taps: TypeAlias = (
    tuple[
        Literal["nearest", "area", "linear", "cubic"],
        Scale,
        Literal["centres", "corners", "origins"],
    ]
    | tuple[Literal["smooth linear", "smooth cubic"], Scale]
    | tuple[Literal["reflect", "replicate", "circular"], Size, Size]
    | tuple[Literal["area"]]
)
SpatialAxis: TypeAlias = Annotated[Axis, lambda x, _: x >= 2]
NoSlopes: TypeAlias = tuple[Literal[False], Literal[False]]  # only gradients have any


class Resample(Op):
    """A linear map along an axis after the channels, by a rule of `interpolate_taps.py`.

    With `transposed` it is the gradient of the map from `size`.
    """

    def infer(x: Rank2Up, *, axis: SpatialAxis, size: Count, rule: Taps, transposed: bool) -> Spec:
        if x.shape[axis] < 1 or size < 1:
            raise op_error(
                ValueError,
                f"cannot take axis {axis} of {x} to size {size}; both must be at least 1",
            )
        if rule[0] == "reflect" and not transposed and max(rule[1:]) >= x.shape[axis]:
            raise op_error(
                ValueError, f"reflected padding {rule[1:]} must be under the size {x.shape[axis]}"
            )
        return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), common_float(x))

    def grad_x(dout: Tensor, x_spec: Spec, axis: int, rule: Taps, transposed: bool) -> Tensor:
        size = x_spec.shape[axis]
        return apply(Resample, dout, axis=axis, size=size, rule=rule, transposed=not transposed)


class Resample2d(Op):
    """`Resample` along the last two axes, in one pass."""

    def infer(x: Rank2Up, *, size: Pair, rules: tuple[Taps, Taps], transposed: bool) -> Spec:
        if x.ndim < 4:
            raise op_error(ValueError, f"needs two axes after the channels, got {x}")
        for axis, new, rule in zip((x.ndim - 2, x.ndim - 1), size, rules, strict=True):
            x = Resample.infer(x, axis=axis, size=new, rule=rule, transposed=transposed)
        return x

    def grad_x(dout: Tensor, x_spec: Spec, rules: tuple[Taps, Taps], transposed: bool) -> Tensor:
        size = x_spec.shape[-2:]
        return apply(Resample2d, dout, size=size, rules=rules, transposed=not transposed)

    def decompose(x: Tensor, *, size: Pair, rules: tuple[Taps, Taps], transposed: bool) -> Tensor:
        for axis, new, rule in zip((x.ndim - 2, x.ndim - 1), size, rules, strict=True):
            x = apply(Resample, x, axis=axis, size=new, rule=rule, transposed=transposed)
        return x


def resample(x: Tensor, sizes: Sequence[int], rules: Sequence[Any]) -> Tensor:
    """With a size and a rule for each axis after the channels."""
    alone = len(sizes) if len(sizes) < 2 else len(sizes) - 2
    if alone < len(sizes):
        x = apply(Resample2d, x, size=tuple(sizes[-2:]), rules=tuple(rules[-2:]), transposed=False)
    for i in range(alone):
        x = apply(Resample, x, axis=2 + i, size=sizes[i], rule=rules[i], transposed=False)
    return x


def _sampled(image: Spec, grid: Spec) -> Spec:
    if image.ndim != 4 or grid.ndim != 4 or (grid.shape[0], grid.shape[3]) != (image.shape[0], 2):
        raise op_error(
            ValueError, f"needs images [N, C, H, W] and a grid [N, h, w, 2], got {image} and {grid}"
        )
    if 0 in image.shape[2:]:
        raise op_error(ValueError, f"images must have at least one pixel, got {image}")
    if type(count := math.prod(image.shape[1:])) is int and count >= 2**31 - 256:
        raise op_error(
            ValueError, f"the images of {image} are too large; sample some channels at a time"
        )
    return Spec(image.shape[:2] + grid.shape[1:3], common_float(image, grid))


def _grid_grad(
    weights: Tensor, x: Tensor, grid: Tensor, placing: str, nearest: bool, slopes: Slopes
) -> Tensor:
    """Of the sum of the samples of `x` times `weights`."""
    if nearest:
        return zeros_like(grid)
    if not (modes.grad or any(slopes)):
        return apply(GridSampleGridGrad, weights, x, grid, placing=placing)
    parts = [  # which can be differentiated again; a sample is linear in each coordinate
        zeros_like(grid[..., 0])
        if is_taken
        else (
            weights * apply(GridSample, x, grid, placing=placing, nearest=False, slopes=more)
        ).sum(1)
        for is_taken, more in zip(slopes, [(True, slopes[1]), (slopes[0], True)], strict=True)
    ]
    return stack(parts, axis=-1)


class GridSample(Op):
    """`kernels_cpu/grid_sample.py` explains the attributes."""

    def infer(x: Rank4, grid: Rank4, *, placing: Placing, nearest: bool, slopes: NoSlopes) -> Spec:
        return _sampled(x, grid)

    def grad_x(dout: Tensor, grid: Tensor, x_spec: Spec, **how: Any) -> Tensor:
        return apply(GridSampleImageGrad, dout, grid, size=x_spec.shape[2:], **how)

    def grad_grid(dout: Tensor, x: Tensor, grid: Tensor, **how: Any) -> Tensor:
        return _grid_grad(dout, x, grid, **how)


class GridSampleImageGrad(Op, savable=False):
    """y has the shape of the samples."""

    def infer(
        y: Spec, grid: Spec, *, size: Pair, placing: Placing, nearest: bool, slopes: Slopes
    ) -> Spec:
        image = Spec(y.shape[:2] + size, y.dtype)
        expect_shape(y, "the output's gradient", _sampled(image, grid).shape)
        return image

    def grad_y(dout: Tensor, grid: Tensor, size: Pair, **how: Any) -> Tensor:
        return apply(GridSample, dout, grid, **how)

    def grad_grid(dout: Tensor, y: Tensor, grid: Tensor, size: Pair, **how: Any) -> Tensor:
        return _grid_grad(y, dout, grid, **how)


class GridSampleGridGrad(Op, savable=False):
    def infer(y: Spec, x: Spec, grid: Spec, *, placing: Placing) -> Spec:
        expect_shape(y, "the output's gradient", _sampled(x, grid).shape)
        return Spec(grid.shape, common_float(y, x))
