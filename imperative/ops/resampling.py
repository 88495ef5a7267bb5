"""Resizing along an axis, and sampling images at a grid of points."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from imperative.core.arguments import Pair
from imperative.core.dispatch import apply
from imperative.core.errors import refusal
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.ops.creation import zeros_like
from imperative.ops.joining import stack

if TYPE_CHECKING:
    from imperative.core.tensor import Tensor

Slopes = tuple[bool, bool]


class Resample(Op):
    """A linear map along an axis after the channels, by a rule of `interpolate_taps.py`.

    With `transposed` it is the gradient of the map from `size`.
    """

    @staticmethod
    def infer(x: Spec, *, axis: int, size: int, rule: tuple[Any, ...], transposed: bool) -> Spec:
        if x.shape[axis] < 1 or size < 1:
            raise refusal(
                ValueError,
                f"cannot take axis {axis} of {x} to size {size}; both must be at least 1",
            )
        if rule[0] == "reflect" and not transposed and max(rule[1:]) >= x.shape[axis]:
            raise refusal(
                ValueError, f"reflected padding {rule[1:]} must be under the size {x.shape[axis]}"
            )
        return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), common_float(x))

    @staticmethod
    def grad_x(
        dout: Tensor, x_spec: Spec, axis: int, rule: tuple[Any, ...], transposed: bool
    ) -> Tensor:
        size = x_spec.shape[axis]
        return apply(Resample, dout, axis=axis, size=size, rule=rule, transposed=not transposed)


def _sampled(image: Spec, grid: Spec) -> Spec:
    if image.ndim != 4 or grid.ndim != 4 or (grid.shape[0], grid.shape[3]) != (image.shape[0], 2):
        raise refusal(
            ValueError, f"needs images [N, C, H, W] and a grid [N, h, w, 2], got {image} and {grid}"
        )
    if 0 in image.shape[2:]:
        raise refusal(ValueError, f"images must have at least one pixel, got {image}")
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
    """`kernels_cpu/interpolate.py` explains the attributes."""

    @staticmethod
    def infer(x: Spec, grid: Spec, **_: Any) -> Spec:
        return _sampled(x, grid)

    @staticmethod
    def grad_x(dout: Tensor, grid: Tensor, x_spec: Spec, **how: Any) -> Tensor:
        return apply(GridSampleImageGrad, dout, grid, size=x_spec.shape[2:], **how)

    @staticmethod
    def grad_grid(dout: Tensor, x: Tensor, grid: Tensor, **how: Any) -> Tensor:
        return _grid_grad(dout, x, grid, **how)


class GridSampleImageGrad(Op):
    """y has the shape of the samples."""

    @staticmethod
    def infer(y: Spec, grid: Spec, *, size: Pair, **_: Any) -> Spec:
        image = Spec(y.shape[:2] + size, y.dtype)
        expect_shape(y, "the output's gradient", _sampled(image, grid).shape)
        return image

    @staticmethod
    def grad_y(dout: Tensor, grid: Tensor, size: Pair, **how: Any) -> Tensor:
        return apply(GridSample, dout, grid, **how)

    @staticmethod
    def grad_grid(dout: Tensor, y: Tensor, grid: Tensor, size: Pair, **how: Any) -> Tensor:
        return _grid_grad(y, dout, grid, **how)


class GridSampleGridGrad(Op):
    @staticmethod
    def infer(y: Spec, x: Spec, grid: Spec, **_: Any) -> Spec:
        expect_shape(y, "the output's gradient", _sampled(x, grid).shape)
        return Spec(grid.shape, common_float(y, x))
