"""Random warps, changes of colour, and erasing."""

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import number
from imperative.core.tensor import Tensor
from imperative.ops.creation import tensor_on_device_of
from imperative.vision.transforms.classes import BaseTransform, Keys
from imperative.vision.transforms.colours import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
)
from imperative.vision.transforms.functional import erase
from imperative.vision.transforms.pixels import Floats, colour_of, size_of
from imperative.vision.transforms.warping import affine, perspective, rotate


def _bounds(value: Floats, middle: float, least: float) -> tuple[float, float]:
    if isinstance(value, Sequence):
        return number(value[0], "a bound", least), number(value[1], "a bound", value[0])
    return max(middle - number(value, "a range", 0), least), middle + value


class RandomRotation(BaseTransform):
    """Rotates an image by a random angle. `degrees` is `(least, most)`, or the most either way.

    The other arguments are those of `rotate`.
    """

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


class RandomAffine(BaseTransform):
    """Rotates, moves, scales and shears an image by random amounts, as `affine` does.

    Args:
        degrees: The rotation, as `(least, most)` or the most either way.
        translate: The most that the image moves, as shares of its width and of its height.
        scale: The least and the greatest factor.
        shear: The angle along x, in the form of `degrees`. Two more numbers are for y.
    """

    def __init__(
        self,
        degrees: Floats,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Floats | None = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = _bounds(degrees, 0, -np.inf)
        self.translate = translate and [number(x, "translate", 0, 1) for x in translate]
        self.scale = scale and _bounds(scale, 1, 0)
        if isinstance(shear, Sequence) and len(shear) == 4:
            self.shear = [_bounds(shear[:2], 0, -np.inf), _bounds(shear[2:], 0, -np.inf)]
        else:
            self.shear = [] if shear is None else [_bounds(shear, 0, -np.inf)]
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def _apply_image(self, image: Any) -> Any:
        angle, shift = random.uniform(*self.degrees), [0, 0]
        if self.translate:
            sides = zip(self.translate, size_of(image)[::-1], strict=True)
            shift = [int(random.uniform(-share * side, share * side)) for share, side in sides]
        scale = random.uniform(*self.scale) if self.scale else 1
        shear = [*[random.uniform(*bounds) for bounds in self.shear], 0, 0][:2]
        return affine(image, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(BaseTransform):
    """With probability `prob`, warps an image as if it were seen from another angle.

    Each corner moves inwards by up to `distortion_scale` times half a side.
    """

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.prob = number(prob, "prob", 0, 1)
        self.distortion_scale = number(distortion_scale, "distortion_scale", 0, 1)
        self.interpolation, self.fill = interpolation, fill

    def _moved(self, side: int, is_far: int) -> int:
        reach = int(self.distortion_scale * (side // 2)) + 1
        return int(random.uniform(side - reach, side) if is_far else random.uniform(0, reach))

    def _apply_image(self, image: Any) -> Any:
        if random.random() >= self.prob:
            return image
        (height, width), corners = size_of(image), [(0, 0), (1, 0), (1, 1), (0, 1)]
        start = [(x * (width - 1), y * (height - 1)) for x, y in corners]
        end = [(self._moved(width, x), self._moved(height, y)) for x, y in corners]
        return perspective(image, start, end, self.interpolation, self.fill)


class RandomErasing(BaseTransform):
    """With probability `prob`, fills a random rectangle of an image.

    As in Paddle, the rectangle comes from `numpy.random`.

    Args:
        scale: The least and the greatest share of the image's area that the rectangle covers.
        ratio: The least and the greatest ratio of its height to its width.
        value: A number, one for each channel, or `"random"` for noise: standard normal in a float
            image, and any byte in the others.
        inplace: Change the image itself, instead of a copy.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Floats | str = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if not (0 <= scale[0] <= scale[1] <= 1 and 0 < ratio[0] <= ratio[1]):
            raise ValueError(
                f"scale and ratio must be (least, most) above 0, and scale at most 1; got {scale} "
                f"and {ratio}"
            )
        if isinstance(value, str) and value != "random":
            raise ValueError(f'value must be numbers or "random", got {value!r}')
        self.prob, self.scale, self.ratio = number(prob, "prob", 0, 1), scale, ratio
        self.value, self.inplace = value, inplace

    def _pixels(self, image: Any, height: int, width: int) -> Any:
        is_tensor = isinstance(image, Tensor)
        model: Any = image if is_tensor else np.asarray(image)
        dtype, channels = (
            np.dtype(model.dtype),
            model.shape[-3:-2] if is_tensor else model.shape[2:],
        )
        if not isinstance(self.value, str):
            values = colour_of(self.value, dtype, math.prod(channels))
        elif dtype.kind == "f":
            values = np.random.normal(size=(height, width, *channels))
        else:
            values = np.random.randint(256, size=(height, width, *channels))
        if not is_tensor:
            return values
        planes = np.moveaxis(values, -1, 0) if values.ndim == 3 else values
        return tensor_on_device_of(
            image, planes[:, None, None] if values.ndim == 1 else planes, dtype
        )

    def _apply_image(self, image: Any) -> Any:
        rows, columns = size_of(image)
        for _ in range(10 if random.random() < self.prob else 0):
            area = np.random.uniform(self.scale[0], self.scale[1]) * rows * columns
            aspect = math.exp(np.random.uniform(*np.log(self.ratio)))
            height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if height < rows and width < columns:
                pixels = self._pixels(image, height, width)
                top, left = (np.random.randint(n + 1) for n in (rows - height, columns - width))
                return erase(image, top, left, height, width, pixels, self.inplace)
        return image


class ColorJitter(BaseTransform):
    """Changes an image's brightness, contrast, saturation and hue at random, in a random order.

    Each argument is a range `(least, most)` for the factor of its `adjust_` function, or one number
    `d` for the range from `1 - d` to `1 + d`. For the hue, that range is from `-d` to `d`, and `d`
    is at most 0.5.
    """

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
    """Scales an image's brightness by a random factor from `1 - value` to `1 + value`."""

    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(brightness=value, keys=keys)


class ContrastTransform(ColorJitter):
    """Scales an image's contrast by a random factor from `1 - value` to `1 + value`."""

    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(contrast=value, keys=keys)


class SaturationTransform(ColorJitter):
    """Scales an image's saturation by a random factor from `1 - value` to `1 + value`."""

    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(saturation=value, keys=keys)


class HueTransform(ColorJitter):
    """Shifts an image's hue at random, by up to `value` turns of the colour wheel either way."""

    def __init__(self, value: Floats, keys: Keys = None) -> None:
        super().__init__(hue=value, keys=keys)
