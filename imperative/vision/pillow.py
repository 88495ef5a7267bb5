"""Pillow, which is optional."""

import sys
from typing import Any


def pillow() -> Any:
    """The module `PIL.Image`."""
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("this needs Pillow: install it, or the extra 'vision'") from None
    return Image


def is_pillow_image(value: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, pillow().Image)
