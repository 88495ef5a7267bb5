"""Resizing, warping and regrouping the pixels of images."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from imperative.core.arguments import Ints, integer, integers, number, one_of, pair
from imperative.core.dispatch import apply
from imperative.core.dtypes import INT64, NumpyDType, is_floating
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import common_float
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same, maximum
from imperative.core.tensor import Tensor, dtype_of, shape_of, spec_of
from imperative.core.views import as_root
from imperative.nn.functional.padding import copied_along, pad
from imperative.ops.batch_norm import channels_first, in_own_format
from imperative.ops.convolution import as_images, in_format
from imperative.ops.creation import arange, full, on_device_of
from imperative.ops.formulas import formula
from imperative.ops.gathering import coordinates
from imperative.ops.interpolate import GridSample, resample
from imperative.ops.joining import stack
from imperative.ops.manipulation import Copy, broadcast, permute, with_shape
from imperative.ops.promotion import at_least_float32, in_float32
from imperative.ops.unfold import Fold, Unfold

__all__ = [
    "affine_grid", "fold", "grid_sample", "interpolate", "pixel_shuffle", "unfold", "upsample",
]  # fmt: skip

Factors = float | Sequence[float] | Tensor | None

# The kind of each mode's rule, and how many axes it resizes, if that is fixed.
_MODES = {"nearest": ("nearest", None), "area": ("area", None), "linear": ("linear", 1)}
_MODES |= {"bilinear": ("linear", 2), "trilinear": ("linear", 3), "bicubic": ("cubic", 2)}


def _each_axis(values: Sequence[Any], count: int, name: str) -> list[Any]:
    if len(values) not in (1, count):
        raise op_error(ValueError, f"{name} must have {count} numbers, or one, got {list(values)}")
    return list(values) * (count // len(values))


def new_sizes(old: Shape, size: Ints | None, factors: Any) -> tuple[list[int], list[Any]]:
    """And the scale of each axis, or None where it follows from the sizes."""
    if (size is None) == (factors is None):
        raise op_error(ValueError, f"give either size or scale_factor, got {size} and {factors}")
    if size is not None:
        return _each_axis(integers(size, "size", minimum=1), len(old), "size"), [None] * len(old)
    factors = factors.tolist() if hasattr(factors, "tolist") else factors
    listed = factors if isinstance(factors, list | tuple) else [factors]
    scales = [
        number(f, "scale_factor", 1e-6, 1e6) for f in _each_axis(listed, len(old), "scale_factor")
    ]
    ratios = [Fraction(scale).limit_denominator(10_000) for scale in scales]  # 0.7 * 10 is 7
    return [n * r.numerator // r.denominator for n, r in zip(old, ratios, strict=True)], scales


def resampled(images: Tensor, sizes: Sequence[int], rules: Sequence[Any]) -> Tensor:
    if is_floating(dtype_of(images)) or rules[0][0] != "nearest":
        return resample(images, sizes, rules)
    for axis, (size, rule) in enumerate(zip(sizes, rules, strict=True), 2):
        images = copied_along(images, axis, functools.partial(resample, sizes=[size], rules=[rule]))
    return images


def interpolate(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize sequences, images or volumes `[N, C, ...]`, to `size` or by `scale_factor`.

    Args:
        size: The output's spatial sizes, such as `(height, width)`.
        scale_factor: In place of `size`, one factor or one for each spatial axis. The sizes are
            rounded down.
        mode: `"nearest"` or `"area"` for any input, `"linear"` for sequences, `"bilinear"` or
            `"bicubic"` for images, and `"trilinear"` for volumes.
        align_corners: Line up the centres of the corner pixels of input and output, instead of
            their outer edges. It is for the linear and cubic modes.
        align_mode: In the linear modes, 0 reads output `j` at input `(j + 0.5) / scale - 0.5`, and
            1 at `j / scale`.
        data_format: By default the channels are on axis 1. `"NHWC"` and its like put them last.
        recompute_scale_factor: Interpolate by the ratio of the rounded sizes, instead of by
            `scale_factor` itself.
        antialias: Smooth the input when shrinking it, in the linear and cubic modes.

    >>> image = to_tensor([[[[0.0, 4.0]]]])
    >>> F.interpolate(image, size=[1, 4]).tolist()
    [[[[0.0, 0.0, 4.0, 4.0]]]]
    >>> F.interpolate(image, size=[1, 4], mode="bilinear").tolist()
    [[[[0.0, 1.0, 3.0, 4.0]]]]
    """
    kind, count = _MODES[one_of(str(mode).lower(), "mode", _MODES)]
    data_format = (data_format or "NCHW").upper().replace("NCW", "NCL").replace("NWC", "NLC")
    images, rank = channels_first(x, data_format), len(shape_of(x))
    if rank - 2 not in ((count,) if count else (1, 2, 3)):
        raise op_error(
            ValueError,
            f"mode {mode!r} needs {count + 2 if count else '3 to 5'} axes, got {x.shape}",
        )
    placing = (
        "origins" if one_of(align_mode, "align_mode", (0, 1)) and kind == "linear" else "centres"
    )
    placing = "corners" if align_corners else placing
    if (align_corners or antialias) and kind in ("nearest", "area"):
        raise op_error(ValueError, f"mode {mode!r} takes neither align_corners nor antialias")
    if antialias and placing != "centres":
        raise op_error(ValueError, "antialias takes neither align_corners nor align_mode=1")
    old = shape_of(images)[2:]
    sizes, scales = new_sizes(old, size, scale_factor)
    if is_same(tuple(sizes), old):
        return x.clone()
    rules = [
        (f"smooth {kind}", scale) if antialias else (kind, scale, placing)
        for scale in ([None] * len(old) if recompute_scale_factor else scales)
    ]
    if modes.follows_paddle and kind in ("linear", "cubic") and not antialias:
        first = kind, None, "corners"  # Paddle takes the first pixel for a lone output
        rules = [first if is_same(n, 1) else rule for n, rule in zip(sizes, rules, strict=True)]
    return in_own_format(resampled(images, sizes, rules), data_format)


def upsample(
    x: Tensor,
    size: Ints | None = None,
    scale_factor: Factors = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Resize `[N, C, ...]` to `size` or by `scale_factor`. It is `interpolate` by an older name.

    >>> F.upsample(paddle.ones([1, 3, 4, 5]), scale_factor=2).shape
    [1, 3, 8, 10]
    """
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def _coordinates(count: int, dtype: NumpyDType, align_corners: bool) -> Tensor:
    """Of a line of pixels, with Paddle's rounding. A lone aligned pixel is at -1."""
    gaps = full([], maximum(count - 1, 1) if align_corners else count, dtype)
    return arange(count, dtype=dtype) * (2 / gaps) + (-1 if align_corners else (1 - gaps) / gaps)


@in_float32
def affine_grid(
    theta: Tensor, out_shape: Ints, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """The grid with which `grid_sample` applies an affine transform to each image.

    `theta` is `[N, 2, 3]` and `out_shape` is `[N, C, H, W]`. The result `[N, H, W, 2]` holds
    `theta @ (x, y, 1)` for each output pixel, with `x` and `y` from -1 to 1. For volumes, `theta`
    is `[N, 3, 4]` and `out_shape` is `[N, C, D, H, W]`. Give both functions the same
    `align_corners`.
    """
    shape = integers(out_shape, "out_shape", minimum=0)
    if len(shape) not in (4, 5) or shape_of(theta) != (shape[0], len(shape) - 2, len(shape) - 1):
        raise op_error(
            ValueError,
            f"needs theta [N, 2, 3] and out_shape [N, C, H, W], got {theta.shape} and "
            f"{list(shape)}; for volumes, they are [N, 3, 4] and [N, C, D, H, W]",
        )
    count, sizes, rank = shape[0], shape[2:], len(shape) - 2
    moved, points = theta[:, None, :, rank], 1
    for i, size in enumerate(reversed(sizes)):  # x first, so that the later rows are long
        with on_device_of(theta):
            line = _coordinates(size, dtype_of(theta), align_corners).unsqueeze(1)
        step = broadcast(theta[:, None, :, i], (count, points, rank))
        moved = line * with_shape(step, (count, 1, points * rank)) + moved
        points *= size
        moved = with_shape(moved, (count, 1, points * rank))
    return with_shape(moved, (count, *sizes, rank))


def _as_pixels(grid: Tensor, size: Tensor, align_corners: bool) -> Tensor:
    return (grid + 1) * (size - 1) / 2 if align_corners else ((grid + 1) * size - 1) / 2


@formula
def _folded(grid: Tensor, size: Tensor, reflects: bool, align_corners: bool) -> Tensor:
    """Coordinates as pixels within the image."""
    if reflects:  # about -1 and 1
        phase = grid + 1 - 4 * ((grid + 1) / 4).floor()
        grid = (grid.abs() <= 1).where(grid, 1 - (phase - 2).abs())
    pixel = _as_pixels(grid, size, align_corners)
    return (pixel <= 0).where(0, (pixel >= size - 1).where(size - 1, pixel))


@formula
def _blended(low: Tensor, high: Tensor, fraction: Tensor) -> Tensor:
    return low * (1 - fraction) + high * fraction


def _sample_volumes(
    x: Tensor, grid: Tensor, nearest: bool, padding_mode: str, align_corners: bool
) -> Tensor:
    """The volumes get a frame of zeros, into which points outside them are moved."""
    (count, channels, *size), shape = shape_of(x), shape_of(grid)
    if len(shape) != 5 or (shape[0], shape[4]) != (count, 3) or 0 in size:
        raise op_error(
            ValueError,
            "needs volumes [N, C, D, H, W] with at least one voxel and a grid [N, d, h, w, 3], "
            f"got {x.shape} and {grid.shape}",
        )
    dtype = common_float(spec_of(x), spec_of(grid))
    framed = pad(permute(x, (0, 2, 3, 4, 1)), [0, 0, *[1, 2] * 3, 0, 0])
    voxels = with_shape(framed, (math.prod(shape_of(framed)[:4]), channels))
    first, fractions = coordinates(grid, count, 0, 4), []
    for axis, length in enumerate(size):
        with on_device_of(grid):
            line, edge = grid[..., 2 - axis], full([], length, dtype)
        if padding_mode == "zeros":
            pixel = _as_pixels(line, edge, align_corners)
        else:
            pixel = _folded(line, edge, padding_mode == "reflection", align_corners)
        pixel = ((pixel >= -1) & (pixel < edge)).where(pixel, edge)
        low = (pixel.round() if nearest else pixel.floor()).detach()
        first = first * (length + 3) + low.astype(INT64) + 1
        fractions.append((pixel - low).unsqueeze(-1))
    steps = (size[1] + 3) * (size[2] + 3), size[2] + 3, 1

    def read(corner: Tensor, axis: int) -> Tensor:
        if axis == 3:
            return voxels[corner]
        sides = read(corner, axis + 1), read(corner + steps[axis], axis + 1)
        return _blended(*sides, fractions[axis])

    # As for images, the nearest voxel gives the grid a gradient of zero.
    samples = voxels[first] + 0 * sum(fractions) if nearest else read(first, 0)
    return as_root(permute(samples, (0, 4, 1, 2, 3)))


def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Read images `[N, C, H, W]` at the points of a grid `[N, h, w, 2]`, giving `[N, C, h, w]`.

    Each point is `(x, y)`, from `(-1, -1)` at the top left to `(1, 1)` at the bottom right. A point
    that is NaN reads 0. Volumes `[N, C, D, H, W]` take a grid `[N, d, h, w, 3]` of `(x, y, z)`.
    Both the images and the grid get gradients.

    Args:
        mode: `"bilinear"` or `"nearest"`.
        padding_mode: What lies outside the image: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: Whether -1 and 1 are the centres of the corner pixels, or their outer edges.

    >>> image = to_tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> points = to_tensor([[[[1.0, -1.0], [0.0, 0.0]]]])  # the top right, and the centre
    >>> F.grid_sample(image, points).tolist()
    [[[[2.0, 2.5]]]]
    """
    nearest = one_of(mode, "mode", ("bilinear", "nearest")) == "nearest"
    placing = "corners" if align_corners else "edges"
    one_of(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    grid = at_least_float32(grid)  # half precision cannot hold a position in pixels
    if len(shape_of(x)) == 5:
        how = nearest, padding_mode, bool(align_corners)
        return _sample_volumes(at_least_float32(x), grid, *how).astype(dtype_of(x))
    if padding_mode != "zeros" and len(shape_of(x)) == 4 and shape_of(grid)[3:] == (2,):
        with on_device_of(grid):  # a whole row of them, so that the kernel's rows are long
            sizes = [full(shape_of(grid)[2:3], shape_of(x)[i], dtype_of(grid)) for i in (3, 2)]
        grid = _folded(grid, stack(sizes, -1), padding_mode == "reflection", bool(align_corners))
        placing = "pixels"
    return apply(GridSample, x, grid, placing=placing, nearest=nearest, slopes=(False, False))


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Trade channels for resolution: from `[N, C * r * r, H, W]` to `[N, C, H * r, W * r]`.

    `r` is the `upscale_factor`. Each run of `r * r` channels fills a block of pixels, row by row.
    """
    images, r = as_images(x, data_format), integer(upscale_factor, "upscale_factor", minimum=1)
    count, channels, height, width = shape_of(images)
    if channels % (r * r):
        raise op_error(ValueError, f"{r} squared must divide the {channels} channels of {x.shape}")
    # Channels-last throughout, so that the gradient is too.
    pixels = permute(images, (0, 2, 3, 1))
    cells = with_shape(pixels, (count, height, width, channels // r**2, r, r))
    cells = apply(Copy, permute(cells, (0, 1, 4, 2, 5, 3)), order=tuple(range(6)))
    pixels = with_shape(cells, (count, height * r, width * r, channels // r**2))
    return in_format(as_root(permute(pixels, (0, 3, 1, 2))), data_format)


def _window(kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Any:
    taps, steps = pair(kernel_sizes, "kernel_sizes"), pair(strides, "strides")
    sides = integers(paddings, "paddings", minimum=0)
    if len(sides) not in (1, 2, 4):
        raise op_error(ValueError, f"paddings must have 1, 2 or 4 integers, got {paddings}")
    top, left, bottom, right = sides * (4 // len(sides))
    return taps, steps, (top, bottom, left, right), pair(dilations, "dilations")


def unfold(
    x: Tensor,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Tensor:
    """Lay out the windows of a convolution as columns (im2col).

    Images `[N, C, H, W]` give `[N, C * kernel_h * kernel_w, windows]`. Four `paddings` are top,
    left, bottom and right.
    """
    images, window = as_images(x, "NCHW"), _window(kernel_sizes, strides, paddings, dilations)
    if not is_floating(dtype_of(x)):
        return Unfold.decompose(images, window=window)
    return apply(Unfold, images, window=window)


def fold(
    x: Tensor,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = 1,
    paddings: Ints = 0,
    dilations: Ints = 1,
    name: str | None = None,
) -> Tensor:
    """Put columns back where `unfold` takes them from (col2im), adding where windows overlap.

    `[N, C * kernel_h * kernel_w, windows]` gives images `[N, C, *output_sizes]`.
    """
    window = _window(kernel_sizes, strides, paddings, dilations)
    return apply(Fold, x, size=pair(output_sizes, "output_sizes"), window=window)
