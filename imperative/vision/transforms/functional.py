"""Transforms as functions of one image.

An image is a Pillow image, an array `[H, W]` or `[H, W, C]`, or a tensor `[..., H, W]`. The result
is of the same kind, unless a function says otherwise.
"""

import functools
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.arguments import Ints, integers, one_of, pair
from imperative.core.dtypes import is_floating
from imperative.core.errors import not_offered
from imperative.core.modes import building
from imperative.core.tensor import Tensor
from imperative.nn import functional as F
from imperative.ops import creation
from imperative.ops.joining import concat
from imperative.vision.pillow import is_deep, is_pillow_image, pillow, resampled
from imperative.vision.transforms.colours import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
)
from imperative.vision.transforms.pixels import (
    LUMA,
    Floats,
    colour_of,
    float_for,
    rounded_like,
    size_of,
    through_array,
)
from imperative.vision.transforms.warping import affine, perspective, rotate

__all__ = [
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "center_crop",
    "crop",
    "erase",
    "hflip",
    "normalize",
    "pad",
    "perspective",
    "resize",
    "rotate",
    "to_grayscale",
    "to_tensor",
    "vflip",
]
__getattr__ = not_offered(__name__)

_PILLOW_FILTERS = "nearest", "bilinear", "bicubic", "box", "lanczos", "hamming"
_WIDER = {"uint16": "int32", "uint32": "int64", "float16": "float32"}  # which no tensor can have
_TENSOR_PADDING = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}


def _part(img: Any, rows: slice, columns: slice) -> Any:
    size_of(img)
    if isinstance(img, Tensor):
        return img[..., rows, columns].clone()
    return through_array(img, lambda array: array[rows, columns])


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """A tensor of `[C, H, W]`, or with `"HWC"` of `[H, W, C]`.

    Bytes become float32 from 0 to 1. Other pixels keep their values, and 16 bits become int32.
    """
    size_of(pic)
    is_last = one_of(data_format, "data_format", ("CHW", "HWC")) == "HWC"
    if isinstance(pic, Tensor):
        return pic.transpose([1, 2, 0]) if is_last else pic
    array = np.asarray(pic.convert("L") if getattr(pic, "mode", "") == "1" else pic)
    array = array.reshape(*array.shape[:2], -1)
    if array.dtype == np.uint8:
        array = array / np.float32(255)
    elif array.dtype.name in _WIDER:
        array = array.astype(_WIDER[array.dtype.name])
    with building(None):
        return creation.to_tensor(array if is_last else array.transpose(2, 0, 1))


def normalize(
    img: Any, mean: Floats, std: Floats, data_format: str = "CHW", to_rgb: bool = False
) -> Any:
    """`(img - mean) / std` for each channel. An array or a Pillow image gives a float32 array.

    `to_rgb` first reverses the order of the channels.
    """
    shape = (-1, 1, 1) if one_of(data_format, "data_format", ("CHW", "HWC")) == "CHW" else (-1,)
    values: Any = img if isinstance(img, Tensor) else np.asarray(img)
    exact = float_for(values)
    centre, spread = (np.array(each, exact).reshape(shape) for each in (mean, std))
    channels = values.shape[-len(shape)] if values.ndim > 2 else 1
    if not {len(centre), len(spread)} <= {1, channels} or not spread.all():
        raise ValueError(
            f"an image of {list(values.shape)} in {data_format} has {channels} channels, and "
            f"needs a mean and a std other than 0 for each or for all; got {mean} and {std}"
        )
    if to_rgb and channels > 1:
        values = (Tensor.flip if isinstance(img, Tensor) else np.flip)(values, -len(shape))
    out = (values.astype(exact) - centre) / spread
    keeps_dtype = isinstance(img, Tensor) and img.is_floating_point()
    return out if keeps_dtype or exact == np.float32 else out.astype("float32")


@functools.lru_cache(256)
def _nearest(old: int, new: int) -> Any:
    """The positions that `interpolate` reads along an axis."""
    with building(None), devices.on(devices.CPU):
        ramp = creation.to_tensor(np.arange(old, dtype=np.float64).reshape(1, 1, 1, old))
        return F.interpolate(ramp, (1, new)).numpy().ravel().astype(np.intp)


def resize(img: Any, size: Ints, interpolation: str = "bilinear") -> Any:
    """Resize an image to `size = (height, width)`, or so that its shorter side is `size`.

    `interpolation` is `"nearest"`, `"bilinear"` or `"bicubic"`. Pillow resizes its own images, and
    also offers `"box"`, `"lanczos"` and `"hamming"`. Arrays and tensors are resized as OpenCV would
    do it, and also take `"area"`.
    """
    old, new = size_of(img), pair(size, "size")
    if isinstance(size, int | np.integer):
        new = old[0] * new[0] // min(old), old[1] * new[0] // min(old)
    if is_pillow_image(img):
        how = pillow().Resampling[one_of(interpolation, "interpolation", _PILLOW_FILTERS).upper()]
        return resampled(img, lambda image: image.resize(new[::-1], how))
    mode = one_of(interpolation, "interpolation", ("nearest", "bilinear", "bicubic", "area"))
    if mode == "nearest":  # by position, since labels and ids may not fit a float
        rows, columns = map(_nearest, old, new)
        if isinstance(img, Tensor):
            return img[..., rows, :][..., columns]
        return img.take(rows, 0).take(columns, 1)
    if isinstance(img, Tensor):
        planes = img.astype(float_for(img)).reshape([1, -1, *old])
        out = F.interpolate(planes, new, mode=mode).reshape([*img.shape[:-2], *new])
        return rounded_like(img, out)
    with building(None), devices.on(devices.CPU):
        exact = float_for(img) if is_floating(img.dtype) else np.float64
        planes = creation.to_tensor(img.astype(exact)).reshape([1, *old, -1])
        array = F.interpolate(planes, new, mode=mode, data_format="NHWC").numpy()
    return rounded_like(img, array).reshape(new + img.shape[2:])


def pad(img: Any, padding: Ints, fill: Floats = 0, padding_mode: str = "constant") -> Any:
    """Pad an image by one number, by `(across, down)`, or by `(left, top, right, bottom)`.

    `padding_mode` is `"constant"`, which uses `fill`, `"edge"`, `"reflect"` or, except for a
    tensor, `"symmetric"`.
    """
    sides, _ = integers(padding, "padding", minimum=0), size_of(img)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must have 1, 2 or 4 integers, got {padding}")
    left, top, right, bottom = sides * (4 // len(sides))
    if isinstance(img, Tensor):
        mode = _TENSOR_PADDING[one_of(padding_mode, "a tensor's padding_mode", _TENSOR_PADDING)]
        values = [0]
        if mode == "constant":
            values = colour_of(fill, img.dtype.dtype, [1, *img.shape][-3]).tolist()
        groups = img.reshape([-1, len(values), *size_of(img)]).split(len(values), 1)
        sides = left, right, top, bottom
        parts = [F.pad(x, sides, mode, value) for x, value in zip(groups, values, strict=True)]
        out = concat(parts, 1)
        return out.reshape(img.shape[:-2] + out.shape[2:])

    def framed(array: Any) -> Any:
        widths = [(top, bottom), (left, right), (0, 0)][: array.ndim]
        if one_of(padding_mode, "padding_mode", [*_TENSOR_PADDING, "symmetric"]) != "constant":
            return np.pad(array, widths, padding_mode)  # type: ignore[call-overload]
        out = np.full_like(
            np.pad(array, widths), colour_of(fill, array.dtype, [*array.shape, 1][2])
        )
        out[top : top + array.shape[0], left : left + array.shape[1]] = array
        return out

    return through_array(img, framed)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Cut out `height` by `width` pixels from row `top` and column `left`, within the image."""
    rows, columns = size_of(img)
    if not (0 <= top <= rows - height and 0 <= left <= columns - width and height > 0 < width):
        raise ValueError(
            f"a crop of {height}x{width} at ({top}, {left}) does not fit an image of "
            f"{rows}x{columns}; resize or pad it first"
        )
    return _part(img, slice(top, top + height), slice(left, left + width))


def center_crop(img: Any, output_size: Ints) -> Any:
    """The middle of an image. `output_size` is `(height, width)`, or one number for both."""
    (rows, columns), (height, width) = size_of(img), pair(output_size, "size")
    return crop(img, round((rows - height) / 2), round((columns - width) / 2), height, width)


def hflip(img: Any) -> Any:
    """The image mirrored from left to right."""
    return _part(img, slice(None), slice(None, None, -1))


def vflip(img: Any) -> Any:
    """The image mirrored from top to bottom."""
    return _part(img, slice(None, None, -1), slice(None))


def to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The luma of an RGB image, in one channel or in three. A grey image keeps its values."""
    count, _ = one_of(num_output_channels, "num_output_channels", (1, 3)), size_of(img)
    if is_pillow_image(img) and not is_deep(img):
        return img.convert("L").convert("L" if count == 1 else "RGB")
    if is_pillow_image(img):
        if count == 3:
            raise ValueError(
                f"Pillow has no colour images as deep as mode {img.mode}; put this after ToTensor"
            )
        return img.copy()
    is_tensor = isinstance(img, Tensor)
    pixels = img if img.ndim > 2 else img[None] if is_tensor else img[..., None]
    pixels = pixels.transpose(-3, -1) if is_tensor else pixels
    if (channels := pixels.shape[-1]) not in (1, 3, 4):
        raise ValueError(
            f"expected a grey, RGB or RGBA image, got {list(img.shape)}, with {channels} channels"
        )
    if channels == 1:
        out = pixels[..., [0] * count]
    else:
        luma = np.array([LUMA] * count, float_for(img)).T
        out = rounded_like(img, pixels[..., :3].astype(luma.dtype) @ luma)
    return out.transpose(-3, -1) if is_tensor else out


def erase(img: Any, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Any:
    """Set h rows from row i, and w columns from column j, to `v`, which broadcasts as pixels do.

    With `inplace`, the image itself is changed and returned.
    """
    size_of(img)
    i, j, h, w = integers([i, j, h, w], "the erased region", minimum=0)
    if isinstance(img, Tensor):
        out = img if inplace else img.clone()
        out[..., i : i + h, j : j + w] = v
        return out

    def erased(array: Any) -> Any:
        array[i : i + h, j : j + w] = v
        return array

    if isinstance(img, np.ndarray):
        return erased(img if inplace else img.copy())
    changed = through_array(img, lambda array: erased(array.copy()))
    if inplace:
        img.paste(changed)
    return img if inplace else changed
