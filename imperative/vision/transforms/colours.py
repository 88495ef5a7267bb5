"""Changing an image's colours. Pillow changes its own images, and arrays, which must be bytes.

A tensor is grey or RGB, of [..., C, H, W], and has floats from 0 to 1 or integers from 0 to 255.
"""

import importlib
from collections.abc import Callable
from typing import Any

from imperative.core.arguments import number
from imperative.core.tensor import Tensor
from imperative.ops.creation import tensor_on_device_of
from imperative.vision.pillow import is_deep, pillow
from imperative.vision.transforms.pixels import LUMA, float_for, in_pillow, rounded_like


def _expect_colours(image: Any) -> None:
    if image.mode in ("P", "PA") or is_deep(image):
        raise ValueError(
            f"changing colours needs 8-bit channels, and this image has mode {image.mode}; "
            "convert it to RGB first, as ImageFolder does"
        )


def _in_floats(img: Tensor, change: Callable[[Tensor], Tensor]) -> Any:
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise ValueError(f"expected a tensor of [C, H, W] with 1 or 3 channels, got {img.shape}")
    return rounded_like(img, change(img.astype(float_for(img))))


def _each_channel(x: Tensor, values: Any) -> Tensor:
    return tensor_on_device_of(x, values, x.dtype).reshape([3, 1, 1])


def _grey(x: Tensor) -> Tensor:
    return x if x.shape[-3] == 1 else (x * _each_channel(x, LUMA)).sum(-3, keepdim=True)


def _enhanced(img: Any, quality: str, factor: float, base: Callable[[Tensor], Any]) -> Any:
    """`factor` times as far from a base: the one of Pillow's `quality`, or for a tensor `base`."""
    factor = number(factor, "the factor", low=0)
    if isinstance(img, Tensor):
        white = 1 if img.is_floating_point() else 255
        return _in_floats(img, lambda x: (x * factor + base(x) * (1 - factor)).clip(0, white))

    def change(image: Any) -> Any:
        _expect_colours(image)
        return getattr(importlib.import_module("PIL.ImageEnhance"), quality)(image).enhance(factor)

    return in_pillow(img, change)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale an image's brightness: a factor of 0 gives black, and 1 changes nothing."""
    return _enhanced(img, "Brightness", brightness_factor, lambda x: 0)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale an image's contrast: a factor of 0 gives its mean grey, and 1 changes nothing."""
    return _enhanced(
        img, "Contrast", contrast_factor, lambda x: _grey(x).mean([-2, -1], keepdim=True)
    )


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale an image's saturation: a factor of 0 gives greys, and 1 changes nothing."""
    return _enhanced(img, "Color", saturation_factor, _grey)


def _with_hue_turned(x: Tensor, turns: float) -> Tensor:
    red, green, blue = x.split(3, -3)
    most = x.max(-3, keepdim=True)
    chroma = most - x.min(-3, keepdim=True)
    spread = (chroma == 0).where(1, chroma)
    others = (most == green).where((blue - red) / spread + 2, (red - green) / spread + 4)
    sextant = (most == red).where((green - blue) / spread, others) + 6 * turns
    phase = (sextant + _each_channel(x, [5, 3, 1])) % 6
    return most - chroma * phase.minimum(4 - phase).clip(0, 1)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Shift an image's hue by `hue_factor` turns of the colour wheel, from -0.5 to 0.5."""
    turns = number(hue_factor, "hue_factor", -0.5, 0.5)
    if isinstance(img, Tensor):
        return _in_floats(img, lambda x: _with_hue_turned(x, turns) if x.shape[-3] == 3 else x)

    def change(image: Any) -> Any:
        if (image.mode != "P" and len(image.getbands()) == 1) or image.mode == "LA":
            return image
        _expect_colours(image)
        hue, *others = image.convert("HSV").split()
        moved = hue.point(lambda level: (level + int(255 * turns)) % 256)
        out = pillow().merge("HSV", (moved, *others)).convert(image.mode)
        if image.mode == "RGBA":
            out.putalpha(image.getchannel("A"))
        return out

    return in_pillow(img, change)
