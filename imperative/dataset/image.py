"""Loading and preparing images for readers, as NumPy arrays.

An image is a uint8 array `[height, width, 3]` in OpenCV's order of blue, green and red, or
`[height, width]` if it is grey. Today's forms are in `vision.transforms`.
"""

import io
from typing import Any

import numpy as np

from imperative.core.errors import not_offered
from imperative.vision.pillow import pillow
from imperative.vision.transforms.functional import resize

__all__ = [
    "center_crop",
    "left_right_flip",
    "load_and_transform",
    "load_image",
    "load_image_bytes",
    "random_crop",
    "resize_short",
    "simple_transform",
    "to_chw",
]
__getattr__ = not_offered(__name__)


def load_image(file: Any, is_color: bool = True) -> Any:
    """Read an image file as `[height, width, 3]`, blue first, or as grey unless `is_color`."""
    with pillow().open(file) as image:
        pixels = np.array(image.convert("RGB" if is_color else "L"))
    return pixels[..., ::-1].copy() if is_color else pixels


def load_image_bytes(bytes: bytes, is_color: bool = True) -> Any:
    """As `load_image`, from the bytes of an encoded file such as a JPEG."""
    return load_image(io.BytesIO(bytes), is_color)


def resize_short(im: Any, size: int) -> Any:
    """Resize an image in proportion, bicubically, so that its shorter side is `size`."""
    height, width = (size * side // min(im.shape[:2]) for side in im.shape[:2])
    return resize(im, (height, width), "bicubic").reshape(height, width, *im.shape[2:])


def to_chw(im: Any, order: tuple[int, ...] = (2, 0, 1)) -> Any:
    """Permute an image's axes by `order`: by default from `[H, W, C]` to `[C, H, W]`."""
    return im.transpose(order)


def center_crop(im: Any, size: int, is_color: bool = True) -> Any:
    """The square of side `size` in the middle of an image, as a view. `is_color` has no effect."""
    top, left = ((side - size) // 2 for side in im.shape[:2])
    return im[top : top + size, left : left + size]


def random_crop(im: Any, size: int, is_color: bool = True) -> Any:
    """A square of side `size`, at a place that `np.random` draws. `is_color` has no effect."""
    top, left = (np.random.randint(0, side - size + 1) for side in im.shape[:2])
    return im[top : top + size, left : left + size]


def left_right_flip(im: Any, is_color: bool = True) -> Any:
    """The image mirrored from left to right, as a view. `is_color` has no effect."""
    return im[:, ::-1]


def simple_transform(
    im: Any,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> Any:
    """Resize and crop an image to float32 `[3, crop_size, crop_size]`, or two axes if it is grey.

    Args:
        resize_size: The length to which the shorter side is first resized.
        is_train: Crop at a random place and flip half of the time, instead of taking the middle.
        mean: What to subtract from the result: a number for each channel, or a whole array.
    """
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = (to_chw(im) if im.ndim == 3 else im).astype(np.float32)
    if mean is None:
        return im
    mean = np.array(mean, np.float32)
    return im - (mean[:, None, None] if mean.ndim == 1 and is_color else mean)


def load_and_transform(
    filename: Any,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: Any = None,
) -> Any:
    """Read an image file with `load_image`, and prepare it with `simple_transform`."""
    image = load_image(filename, is_color)
    return simple_transform(image, resize_size, crop_size, is_train, is_color, mean)
