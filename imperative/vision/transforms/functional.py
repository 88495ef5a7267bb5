"""Changing one image: a Pillow image, an array of [H, W] or [H, W, C], or a tensor of [..., H, W].

The result is of the same kind, unless a function says otherwise.
"""

import functools
from collections.abc import Callable, Sequence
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

__all__ = [
    "center_crop",
    "crop",
    "hflip",
    "normalize",
    "pad",
    "resize",
    "to_grayscale",
    "to_tensor",
    "vflip",
]
__getattr__ = not_offered(__name__)

Floats = float | Sequence[float]

_PILLOW_FILTERS = "nearest", "bilinear", "bicubic", "box", "lanczos", "hamming"
_WIDER = {"uint16": "int32", "uint32": "int64", "float16": "float32"}  # which no tensor can have
_LUMA = 0.299, 0.587, 0.114
_TENSOR_PADDING = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}


def size_of(img: Any) -> tuple[int, int]:
    """Its height and width."""
    if is_pillow_image(img):
        return img.height, img.width
    if isinstance(img, Tensor) and img.ndim >= 2:
        return img.shape[-2], img.shape[-1]
    if isinstance(img, np.ndarray) and img.ndim in (2, 3):
        return img.shape[0], img.shape[1]
    shown = (
        f"{type(img).__name__} of shape {list(img.shape)}"
        if hasattr(img, "shape")
        else type(img).__name__
    )
    raise TypeError(
        f"expected a Pillow image, an array of [H, W, C] or a tensor of [C, H, W], got {shown}"
    )


def _through_array(img: Any, change: Callable[[Any], Any]) -> Any:
    """For a change that only moves pixels."""
    if isinstance(img, np.ndarray):
        return np.array(change(img))
    out = pillow().fromarray(np.ascontiguousarray(change(np.asarray(img))))
    if out.mode != img.mode:
        out = pillow().frombytes(img.mode, out.size, out.tobytes())
    if img.mode in ("P", "PA") and img.palette is not None:
        out.putpalette(img.getpalette(None), img.palette.mode)
    out.info = img.info.copy()  # which says what colour is transparent
    return out


def _part(img: Any, rows: slice, columns: slice) -> Any:
    size_of(img)
    if isinstance(img, Tensor):
        return img[..., rows, columns].clone()
    return _through_array(img, lambda array: array[rows, columns])


def _float_for(pixels: Any) -> np.dtype[Any]:
    """The narrowest float type that holds the values of an array or a tensor."""
    return np.promote_types(np.dtype(pixels.dtype), np.float32)


def _rounded_like(model: Any, values: Any) -> Any:
    """Floats in the dtype of `model`. Both are arrays, or both are tensors."""
    dtype = np.dtype(model.dtype)
    if not is_floating(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        high = high if dtype.itemsize < 8 else np.nextafter(float(high), 0)
        whole = values.round() if isinstance(values, Tensor) else np.floor(values + 0.5)
        values = whole.clip(float(low), float(high))
    return values.astype(model.dtype)


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """A tensor of [C, H, W], or with "HWC" of [H, W, C].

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
    exact = _float_for(values)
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
    """To (height, width), or so that the shorter side is `size`.

    Pillow resizes its own images. Arrays and tensors go through `interpolate`, as OpenCV would do
    it.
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
        planes = img.astype(_float_for(img)).reshape([1, -1, *old])
        out = F.interpolate(planes, new, mode=mode).reshape([*img.shape[:-2], *new])
        return _rounded_like(img, out)
    with building(None), devices.on(devices.CPU):
        exact = _float_for(img) if is_floating(img.dtype) else np.float64
        planes = creation.to_tensor(img.astype(exact)).reshape([1, *old, -1])
        array = F.interpolate(planes, new, mode=mode, data_format="NHWC").numpy()
    return _rounded_like(img, array).reshape(new + img.shape[2:])


def _colour(fill: Floats, dtype: np.dtype[Any], channels: int) -> Any:
    """A value for each channel."""
    given = np.array(fill).reshape(-1)
    with np.errstate(invalid="ignore"):
        colour = given.astype(dtype)
    if len(given) not in (1, channels) or (dtype.kind in "iu" and (colour != given).any()):
        raise ValueError(
            f"fill must be one value that {dtype} holds, or one for each of the image's "
            f"{channels} channels; got {fill}"
        )
    return colour


def pad(img: Any, padding: Ints, fill: Floats = 0, padding_mode: str = "constant") -> Any:
    """By one number, by (across, down), or by (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or, except for a tensor, "symmetric".
    """
    sides, _ = integers(padding, "padding", minimum=0), size_of(img)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must have 1, 2 or 4 integers, got {padding}")
    left, top, right, bottom = sides * (4 // len(sides))
    if isinstance(img, Tensor):
        mode = _TENSOR_PADDING[one_of(padding_mode, "a tensor's padding_mode", _TENSOR_PADDING)]
        values = [0]
        if mode == "constant":
            values = _colour(fill, img.dtype.dtype, [1, *img.shape][-3]).tolist()
        groups = img.reshape([-1, len(values), *size_of(img)]).split(len(values), 1)
        sides = left, right, top, bottom
        parts = [F.pad(x, sides, mode, value) for x, value in zip(groups, values, strict=True)]
        out = concat(parts, 1)
        return out.reshape(img.shape[:-2] + out.shape[2:])

    def framed(array: Any) -> Any:
        widths = [(top, bottom), (left, right), (0, 0)][: array.ndim]
        if one_of(padding_mode, "padding_mode", [*_TENSOR_PADDING, "symmetric"]) != "constant":
            return np.pad(array, widths, padding_mode)  # type: ignore[call-overload]
        out = np.full_like(np.pad(array, widths), _colour(fill, array.dtype, [*array.shape, 1][2]))
        out[top : top + array.shape[0], left : left + array.shape[1]] = array
        return out

    return _through_array(img, framed)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A part that lies within the image."""
    rows, columns = size_of(img)
    if not (0 <= top <= rows - height and 0 <= left <= columns - width and height > 0 < width):
        raise ValueError(
            f"a crop of {height}x{width} at ({top}, {left}) does not fit an image of "
            f"{rows}x{columns}; resize or pad it first"
        )
    return _part(img, slice(top, top + height), slice(left, left + width))


def center_crop(img: Any, output_size: Ints) -> Any:
    (rows, columns), (height, width) = size_of(img), pair(output_size, "size")
    return crop(img, round((rows - height) / 2), round((columns - width) / 2), height, width)


def hflip(img: Any) -> Any:
    return _part(img, slice(None), slice(None, None, -1))


def vflip(img: Any) -> Any:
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
        luma = np.array([_LUMA] * count, _float_for(img)).T
        out = _rounded_like(img, pixels[..., :3].astype(luma.dtype) @ luma)
    return out.transpose(-3, -1) if is_tensor else out
