"""Pillow, which is optional, and its images of more than 8 bits."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np


def pillow() -> Any:
    """The module `PIL.Image`."""
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("this needs Pillow: install it, or the extra 'vision'") from None
    return Image


def is_pillow_image(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, pillow().Image)


def is_deep(image: Any) -> bool:
    """Whether a Pillow image has more than 8 bits a sample. All such modes are grey."""
    return image.mode in ("I", "F") or bool(image.mode.startswith("I;16"))


def resampled(image: Any, change: Callable[[Any], Any]) -> Any:
    """For a change that interpolates. Pillow mixes up the two bytes of a 16-bit pixel in some."""
    if not image.mode.startswith("I;16"):
        return change(image)
    values = np.asarray(image)
    out = np.asarray(change(pillow().fromarray(values.astype(np.float32))))
    return pillow().fromarray(np.rint(out).clip(0, 2**16 - 1).astype(values.dtype))
