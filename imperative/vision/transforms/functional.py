"""Changing one image: a Pillow image, an array of [H, W] or [H, W, C], or a tensor of [..., H, W].

The result is of the same kind, unless a function says otherwise.
"""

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
from imperative.vision.pillow import is_pillow_image, pillow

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
    if img.mode == "P":
        out.putpalette(img.getpalette())
    return out if out.mode == img.mode else pillow().frombytes(img.mode, out.size, out.tobytes())


def _part(img: Any, rows: slice, columns: slice) -> Any:
    size_of(img)
    if isinstance(img, Tensor):
        return img[..., rows, columns].clone()
    return _through_array(img, lambda array: array[rows, columns])


def to_tensor(pic: Any, data_format: str = "CHW") -> Tensor:
    """A tensor of [C, H, W], or with "HWC" of [H, W, C]. Bytes become float32 from 0 to 1."""
    size_of(pic)
    is_last = one_of(data_format, "data_format", ("CHW", "HWC")) == "HWC"
    if isinstance(pic, Tensor):
        return pic.transpose([1, 2, 0]) if is_last else pic
    array = np.asarray(pic.convert("L") if getattr(pic, "mode", "") == "1" else pic)
    array = array.reshape(*array.shape[:2], -1)
    array = array / np.float32(255) if array.dtype == np.uint8 else array
    with building(None):
        return creation.to_tensor(array if is_last else array.transpose(2, 0, 1))


def normalize(
    img: Any, mean: Floats, std: Floats, data_format: str = "CHW", to_rgb: bool = False
) -> Any:
    """`(img - mean) / std` for each channel, in floats. A Pillow image becomes an array.

    `to_rgb` first reverses an array's last axis.
    """
    shape = (-1, 1, 1) if one_of(data_format, "data_format", ("CHW", "HWC")) == "CHW" else (-1,)
    values = img if isinstance(img, Tensor) else np.array(img, np.float32)
    centre, spread = (np.array(each, np.float32).reshape(shape) for each in (mean, std))
    channels = values.shape[-len(shape)] if values.ndim > 2 else 1
    if not {len(centre), len(spread)} <= {1, channels} or not spread.all():
        raise ValueError(
            f"an image of {list(values.shape)} in {data_format} has {channels} channels, and "
            f"needs a mean and a std other than 0 for each or for all; got {mean} and {std}"
        )
    if to_rgb:
        values = values[..., ::-1] if isinstance(values, np.ndarray) else values.flip(-len(shape))
    return (values - centre) / spread


def resize(img: Any, size: Ints, interpolation: str = "bilinear") -> Any:
    """To (height, width), or so that the shorter side is `size`.

    Pillow resizes its own images. Arrays and tensors go through `interpolate`, as OpenCV would do
    it.
    """
    old, new = size_of(img), pair(size, "size")
    if isinstance(size, int | np.integer):
        new = old[0] * new[0] // min(old), old[1] * new[0] // min(old)
    if is_pillow_image(img):
        return img.resize(
            new[::-1],
            pillow().Resampling[one_of(interpolation, "interpolation", _PILLOW_FILTERS).upper()],
        )
    mode = one_of(interpolation, "interpolation", ("nearest", "bilinear", "bicubic", "area"))
    if isinstance(img, Tensor):
        planes = (
            img if img.is_floating_point() or mode == "nearest" else img.astype("float32")
        ).reshape([1, -1, *old])
        out = F.interpolate(planes, new, mode=mode).reshape([*img.shape[:-2], *new])
        return (
            out
            if out.dtype == img.dtype
            else out.round().clip(*_limits(img.dtype.dtype)).astype(img.dtype)
        )
    with building(None), devices.on(devices.CPU):
        values = creation.to_tensor(img if is_floating(img.dtype) else img.astype(np.float64))
        array = F.interpolate(
            values.reshape([1, *old, -1]), new, mode=mode, data_format="NHWC"
        ).numpy()
    array = array if is_floating(img.dtype) else np.floor(array + 0.5).clip(*_limits(img.dtype))
    return array.astype(img.dtype).reshape(new + img.shape[2:])


def _limits(dtype: Any) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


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
        planes = F.pad(img.reshape([1, -1, *size_of(img)]), [left, right, top, bottom], mode, fill)  # type: ignore[arg-type]
        return planes.reshape(img.shape[:-2] + planes.shape[2:])

    def framed(array: Any) -> Any:
        widths = [(top, bottom), (left, right), (0, 0)][: array.ndim]
        if one_of(padding_mode, "padding_mode", [*_TENSOR_PADDING, "symmetric"]) != "constant":
            return np.pad(array, widths, padding_mode)  # type: ignore[call-overload]
        out = np.full_like(np.pad(array, widths), fill)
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
    """The luma of an RGB image, in one channel or in three."""
    count, _ = one_of(num_output_channels, "num_output_channels", (1, 3)), size_of(img)
    if is_pillow_image(img):
        return img.convert("L").convert("L" if count == 1 else "RGB")
    luma = np.array([[0.299] * count, [0.587] * count, [0.114] * count], np.float32)
    if isinstance(img, Tensor):
        return (img.transpose(-3, -1) @ luma).transpose(-3, -1).astype(img.dtype)
    return (img @ luma + (0 if is_floating(img.dtype) else 0.5)).astype(img.dtype)
