"""The image functions of `scipy.misc` up to SciPy 1.2, on Pillow."""

from typing import Any

import numpy as np

from imperative.core.arguments import one_of
from imperative.vision.pillow import pillow

_FILTERS = "nearest", "lanczos", "bilinear", "bicubic"  # in the order of Pillow's codes


def bytescale(
    data: Any, cmin: float | None = None, cmax: float | None = None, high: int = 255, low: int = 0
) -> Any:
    """Stretch the values from `cmin` to `cmax` over bytes. An array of bytes stays as it is."""
    if (data := np.asarray(data)).dtype == np.uint8:
        return data
    cmin = float(data.min()) if cmin is None else cmin
    cmax = float(data.max()) if cmax is None else cmax
    scaled = (data - cmin) * ((high - low) / (cmax - cmin or 1)) + low
    return (scaled.clip(low, high) + 0.5).astype(np.uint8)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: float | None = None,
    cmax: float | None = None,
    mode: str | None = None,
) -> Any:
    """The channels are on the first axis of size 3, or else of size 4."""
    data = np.asarray(arr)
    if data.ndim == 3 and {3, 4} & set(data.shape):
        data = np.moveaxis(data, data.shape.index(3 if 3 in data.shape else 4), -1)
    elif data.ndim != 2:
        raise ValueError(f"an image has two axes, or also one of size 3 or 4; got {data.shape}")
    if mode == "F":
        return pillow().fromarray(data.astype(np.float32))
    image = pillow().fromarray(np.ascontiguousarray(bytescale(data, cmin, cmax, high, low)))
    return image.convert(mode) if mode else image


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> Any:
    with pillow().open(name) as image:
        if mode or image.mode == "P":
            image = image.convert(mode or ("RGBA" if "transparency" in image.info else "RGB"))
        return np.array(image.convert("F") if flatten else image)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    data = np.asarray(arr)
    is_last = data.ndim == 3 and data.shape[2] in (3, 4)  # even in an image of 3 rows
    (pillow().fromarray(bytescale(data)) if is_last else toimage(data)).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> Any:
    """`size` is a percentage if an int, a fraction if a float, and else a height and a width."""
    image = toimage(arr, mode=mode)
    if np.ndim(size) == 0:
        factor = size / 100 if isinstance(size, int | np.integer) else size
        size = int(image.height * factor), int(image.width * factor)
    interp = one_of("bicubic" if interp == "cubic" else interp, "interp", _FILTERS)
    return np.array(image.resize((size[1], size[0]), _FILTERS.index(interp)))
