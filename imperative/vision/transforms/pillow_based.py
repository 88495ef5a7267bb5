"""Turning images and changing their colours. Pillow does these, so they take bytes."""

import importlib
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import number, one_of
from imperative.core.tensor import Tensor
from imperative.vision.pillow import is_deep, is_pillow_image, pillow, resampled
from imperative.vision.transforms.classes import BaseTransform, Keys
from imperative.vision.transforms.functional import Floats, size_of


def _in_pillow(img: Any, change: Callable[[Any], Any]) -> Any:
    size_of(img)
    if is_pillow_image(img):
        return change(img)
    if isinstance(img, Tensor) or img.dtype != np.uint8:
        raise TypeError(
            f"this transform needs a Pillow image or an array of uint8, got a "
            f"{type(img).__name__} of {img.dtype}; put it before ToTensor and Normalize"
        )
    out = np.array(change(pillow().fromarray(img[..., 0] if img.shape[2:] == (1,) else img)))
    return out.reshape(out.shape[:2] + img.shape[2:])


def rotate(
    img: Any,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = 0,
) -> Any:
    """Anticlockwise, in degrees. With `expand`, the image grows so that nothing is cut off."""
    name = one_of(interpolation, "interpolation", ("nearest", "bilinear", "bicubic"))

    def turned(image: Any) -> Any:
        colour = tuple(np.broadcast_to(fill, len(image.getbands())).tolist())
        how = pillow().Resampling[name.upper()], expand, center, None
        return image.rotate(angle, *how, colour if len(colour) > 1 else colour[0])

    return _in_pillow(img, lambda image: resampled(image, turned))


def _expect_colours(image: Any) -> None:
    if image.mode in ("P", "PA") or is_deep(image):
        raise ValueError(
            f"changing colours needs 8-bit channels, and this image has mode {image.mode}; "
            "convert it to RGB first, as ImageFolder does"
        )


def _enhanced(img: Any, quality: str, factor: float) -> Any:
    def change(image: Any) -> Any:
        _expect_colours(image)
        enhancer = getattr(importlib.import_module("PIL.ImageEnhance"), quality)
        return enhancer(image).enhance(number(factor, "the factor", low=0))

    return _in_pillow(img, change)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """0 gives black, and 1 no change."""
    return _enhanced(img, "Brightness", brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """0 gives one grey, and 1 no change."""
    return _enhanced(img, "Contrast", contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """0 gives greys, and 1 no change."""
    return _enhanced(img, "Color", saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Move the colours by up to half a turn of the colour wheel, either way."""
    shift = int(255 * number(hue_factor, "hue_factor", -0.5, 0.5))

    def change(image: Any) -> Any:
        if (image.mode != "P" and len(image.getbands()) == 1) or image.mode == "LA":
            return image
        _expect_colours(image)
        hue, *others = image.convert("HSV").split()
        moved = hue.point(lambda level: (level + shift) % 256)
        out = pillow().merge("HSV", (moved, *others)).convert(image.mode)
        if image.mode == "RGBA":
            out.putalpha(image.getchannel("A"))
        return out

    return _in_pillow(img, change)


def _bounds(value: Floats, middle: float, least: float) -> tuple[float, float]:
    if isinstance(value, Sequence):
        return number(value[0], "a bound", least), number(value[1], "a bound", value[0])
    return max(middle - number(value, "a range", 0), least), middle + value


class RandomRotation(BaseTransform):
    """See `rotate`. `degrees` is (least, most), or the most either way."""

    def __init__(
        self,
        degrees: Floats,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = _bounds(degrees, 0, -np.inf)
        self._settings = interpolation, expand, center, fill

    def _apply_image(self, image: Any) -> Any:
        return rotate(image, random.uniform(*self.degrees), *self._settings)


class ColorJitter(BaseTransform):
    """The four `adjust_` functions in a random order. Each argument is the most that it changes."""

    def __init__(
        self,
        brightness: Floats = 0,
        contrast: Floats = 0,
        saturation: Floats = 0,
        hue: Floats = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        changes: list[Any] = [
            (adjust_brightness, brightness, 1, 0.0),
            (adjust_contrast, contrast, 1, 0.0),
            (adjust_saturation, saturation, 1, 0.0),
            (adjust_hue, hue, 0, -0.5),
        ]
        self._changes = [(adjust, _bounds(*how)) for adjust, *how in changes if how[0]]

    def _apply_image(self, image: Any) -> Any:
        changes = list(self._changes)
        random.shuffle(changes)
        for adjust, bounds in changes:
            image = adjust(image, random.uniform(*bounds))
        return image


class BrightnessTransform(ColorJitter):
    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(brightness=value, keys=keys)


class ContrastTransform(ColorJitter):
    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(contrast=value, keys=keys)


class SaturationTransform(ColorJitter):
    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(saturation=value, keys=keys)


class HueTransform(ColorJitter):
    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(hue=value, keys=keys)
