"""Turning, shearing and projecting images. Pillow warps bytes, and `grid_sample` the rest.

Points are (x, y), and pixel i spans i to i + 1. A matrix takes the result's points to the image's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.arguments import number, one_of
from imperative.core.modes import building
from imperative.nn import functional as F
from imperative.ops.creation import ones_like, tensor_on_device_of, to_tensor
from imperative.vision.pillow import is_pillow_image, pillow, resampled
from imperative.vision.transforms.pixels import (
    Floats,
    colour_of,
    float_for,
    in_pillow,
    rounded_like,
    size_of,
)

Points = Sequence[Sequence[float]]


def _is_for_pillow(img: Any) -> bool:
    if isinstance(img, np.ndarray):
        return img.dtype == np.uint8 and img.shape[2:] in [(), (1,), (3,), (4,)]
    return is_pillow_image(img)


def _by_pillow(img: Any, interpolation: str, fill: Any, warp: Callable[..., Any]) -> Any:
    name = one_of(interpolation, "interpolation", ("nearest", "bilinear", "bicubic"))

    def warped(image: Any) -> Any:
        colour = tuple(np.broadcast_to(fill, len(image.getbands())).tolist())
        how = pillow().Resampling[name.upper()]
        return warp(image, resample=how, fillcolor=colour if len(colour) > 1 else colour[0])

    return in_pillow(img, lambda image: resampled(image, warped))


def _sampled(img: Any, matrix: Any, size: tuple[int, int], interpolation: str, fill: Any) -> Any:
    mode = one_of(interpolation, "interpolation", ("nearest", "bilinear"))
    if isinstance(img, np.ndarray):
        with building(None), devices.on(devices.CPU):
            planes = to_tensor(np.atleast_3d(img).transpose(2, 0, 1).astype(float_for(img)))
            array = _sampled(planes, matrix, size, mode, fill).numpy().transpose(1, 2, 0)
        return rounded_like(img, array).reshape(size + img.shape[2:])
    rows, columns = np.indices(size) + 0.5
    points = np.stack([columns, rows, np.ones(size)], -1) @ matrix.T
    with np.errstate(all="ignore"):  # the horizon of a perspective, which reads as outside
        points = points[..., :2] / points[..., 2:] / size_of(img)[::-1] * 2 - 1
    exact = float_for(img)
    grid = tensor_on_device_of(img, points[None], exact)
    planes = img.astype(exact).reshape([1, -1, *size_of(img)])
    out, cover = (
        F.grid_sample(each, grid, mode, align_corners=False)
        for each in (planes, ones_like(planes[:, :1]))
    )
    out = out.reshape([-1, channels := [1, *img.shape][-3], *size])
    if fill is not None:
        colour = tensor_on_device_of(img, colour_of(fill, exact, channels)[:, None, None])
        out = out + (1 - cover) * colour
    return rounded_like(img, out.reshape([*img.shape[:-2], *size]))


def _warped(img: Any, matrix: Any, interpolation: str, fill: Any) -> Any:
    if not _is_for_pillow(img):
        return _sampled(img, matrix, size_of(img), interpolation, fill)
    methods, numbers = pillow().Transform, matrix.ravel()[:8].tolist()
    how = (methods.PERSPECTIVE, numbers) if any(numbers[6:]) else (methods.AFFINE, numbers[:6])
    return _by_pillow(
        img, interpolation, fill, lambda image, **rest: image.transform(image.size, *how, **rest)
    )


def _turn(degrees: float) -> Any:
    """Clockwise."""
    angle = math.radians(number(degrees, "angle"))
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _point(value: Any, name: str) -> Any:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be two numbers, across and down, got {value}")
    return np.array(value, float)


def _centre(img: Any, center: Sequence[float] | None) -> Any:
    return np.array(size_of(img)[::-1]) / 2 if center is None else _point(center, "center")


def _undoing(linear: Any, centre: Any, shift: Any) -> Any:
    """The inverse of a linear map about a centre, followed by a shift."""
    inverse = np.linalg.inv(linear)
    return np.vstack([np.column_stack([inverse, centre - inverse @ (centre + shift)]), [0, 0, 1]])


def rotate(
    img: Any,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = 0,
) -> Any:
    """Rotate an image anticlockwise by `angle` degrees.

    Args:
        interpolation: `"nearest"`, `"bilinear"` or, for Pillow images and arrays of bytes,
            `"bicubic"`.
        expand: Enlarge the result so that nothing is cut off.
        center: The pivot, as `(x, y)` from the top left corner. By default it is the middle.
        fill: What goes where there is no image: one value, or one for each channel.
    """
    if _is_for_pillow(img):
        how = {"angle": angle, "expand": expand, "center": center}
        return _by_pillow(
            img, interpolation, fill, lambda image, **rest: image.rotate(**how, **rest)
        )
    turn, old = _turn(-angle), np.array(size_of(img)[::-1])
    new = old
    if expand:
        extent = abs(turn) @ old
        new = (2 * np.ceil(extent / 2) if angle % 90 else extent.round()).astype(int)
    matrix = _undoing(turn, _centre(img, center), (new - old) / 2)
    return _sampled(img, matrix, (int(new[1]), int(new[0])), interpolation, fill)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: Floats,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, turn clockwise and scale about `center`, then move by `translate = (x, y)` pixels.

    Angles are in degrees. `shear` is one angle, along x, or one for x and one for y. The rest is as
    for `rotate`.

    >>> affine(np.uint8([[1, 2, 3]]), 0, (1, 0), 1, 0, fill=9).tolist()
    [[9, 1, 2]]
    """
    if number(scale, "scale") <= 0:
        raise ValueError(f"scale must be above 0, got {scale}")
    angles = (shear, 0) if np.ndim(shear) == 0 else np.tile(shear, 2 if np.size(shear) == 1 else 1)
    along_x, along_y = -np.tan(np.radians(_point(angles, "shear")))
    linear = scale * _turn(angle) @ [[1, 0], [along_y, 1]] @ [[1, along_x], [0, 1]]
    matrix = _undoing(linear, _centre(img, center), _point(translate, "translate"))
    return _warped(img, matrix, interpolation, fill)


def perspective(
    img: Any, startpoints: Points, endpoints: Points, interpolation: str = "nearest", fill: Any = 0
) -> Any:
    """Warp an image by the projection that takes four `startpoints` to four `endpoints`.

    Each point is `(x, y)`. `interpolation` and `fill` are as for `rotate`.
    """
    if not np.shape(startpoints) == np.shape(endpoints) == (4, 2):
        raise ValueError(f"needs four points (x, y) twice, got {startpoints} and {endpoints}")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    # Least squares, since random corners of a small image may coincide.
    numbers = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0]
    return _warped(img, np.append(numbers, 1).reshape(3, 3), interpolation, fill)
