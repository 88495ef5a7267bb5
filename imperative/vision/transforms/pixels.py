"""What the transforms need to know of Pillow's images, arrays and tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.core.dtypes import is_floating
from imperative.core.tensor import Tensor
from imperative.vision.pillow import is_pillow_image, pillow

Floats = float | Sequence[float]

LUMA = 0.299, 0.587, 0.114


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


def through_array(img: Any, change: Callable[[Any], Any]) -> Any:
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


def float_for(pixels: Any) -> np.dtype[Any]:
    """The narrowest float type that holds the values of an array or a tensor."""
    return np.promote_types(np.dtype(pixels.dtype), np.float32)


def rounded_like(model: Any, values: Any) -> Any:
    """Floats in the dtype of `model`. Both are arrays, or both are tensors."""
    dtype = np.dtype(model.dtype)
    if not is_floating(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        high = high if dtype.itemsize < 8 else np.nextafter(float(high), 0)
        whole = values.round() if isinstance(values, Tensor) else np.floor(values + 0.5)
        values = whole.clip(float(low), float(high))
    return values.astype(model.dtype)


def colour_of(fill: Floats, dtype: np.dtype[Any], channels: int) -> Any:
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


def in_pillow(img: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a change of Pillow's images to one of those, or to an array of bytes."""
    size_of(img)
    if is_pillow_image(img):
        return change(img)
    if img.dtype != np.uint8:
        raise TypeError(
            f"this transform needs a Pillow image, a tensor or an array of uint8, got an array "
            f"of {img.dtype}; put it before Normalize"
        )
    out = np.array(change(pillow().fromarray(img[..., 0] if img.shape[2:] == (1,) else img)))
    return out.reshape(out.shape[:2] + img.shape[2:])
