"""Transforms as objects. As in Paddle, the random ones draw from Python's `random`."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from imperative.core.arguments import Ints, number, pair
from imperative.core.errors import warn_at_caller
from imperative.core.tensor import Tensor
from imperative.vision.transforms import functional as F
from imperative.vision.transforms.pixels import Floats, size_of

Keys = Sequence[str] | None

_ALIGNED_KEYS = "boxes", "coords", "mask"  # what must move with its image


class Compose:
    """A chain of transforms, each of which is called on the result of the one before.

    >>> from imperative.vision.transforms import Compose, Normalize, ToTensor
    >>> prepare = Compose([ToTensor(), Normalize(mean=0.5, std=0.5)])
    >>> prepare(np.uint8([[0, 255]])).tolist()  # a grey image of 1 by 2
    [[[-1.0, 1.0]]]
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data


class BaseTransform:
    """The base of the transforms. A subclass defines `_apply_image(image)`.

    Given a tuple, it passes the entries that `keys` names to `_apply_KEY`, if there is one, and
    leaves the rest. Before that it sets `params = _get_params(inputs)`, for what they share.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys = (
            ("image",) if keys is None else (keys,) if isinstance(keys, str) else tuple(keys)
        )

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _apply_image(self, image: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_image")

    def __call__(self, inputs: Any) -> Any:
        entries = list(inputs) if isinstance(inputs, tuple) else [inputs]
        self.params = self._get_params(tuple(entries))
        for i, key in enumerate(self.keys[: len(entries)]):
            if (method := getattr(self, f"_apply_{key}", None)) is not None:
                entries[i] = method(entries[i])
            elif key in _ALIGNED_KEYS:
                warn_at_caller(
                    f"{type(self).__name__} leaves the {key} unchanged; define _apply_{key} in a "
                    "subclass"
                )
        if hasattr(inputs, "_fields"):
            return inputs._make(entries)
        return tuple(entries) if len(entries) > 1 else entries[0]


class _Fixed(BaseTransform):
    """Calls a function with the attributes that `_SETTINGS` names, as they are at the time."""

    _SETTINGS: tuple[str, ...]

    def __init__(self, keys: Keys, function: Callable[..., Any], *settings: Any) -> None:
        super().__init__(keys)
        self._function = function
        vars(self).update(zip(self._SETTINGS, settings, strict=True))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier pickles have the settings in one tuple."""
        vars(self).update(state)
        vars(self).update(zip(self._SETTINGS, vars(self).pop("_settings", ()), strict=False))

    def _apply_image(self, image: Any) -> Any:
        return self._function(image, *[getattr(self, name) for name in self._SETTINGS])


class ToTensor(_Fixed):
    """Turns an image into a tensor `[C, H, W]`, or with `data_format="HWC"`, `[H, W, C]`.

    Bytes become float32 from 0 to 1. Other pixels keep their values.
    """

    _SETTINGS = ("data_format",)

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys, F.to_tensor, data_format)


class Normalize(_Fixed):
    """`(image - mean) / std`, with one mean and deviation for all channels, or one for each.

    By default the image is `[C, H, W]`, as `ToTensor` gives it. Pass `data_format="HWC"` for
    channels last. `to_rgb` first reverses the order of the channels.
    """

    _SETTINGS = "mean", "std", "data_format", "to_rgb"

    def __init__(
        self,
        mean: Floats = 0.0,
        std: Floats = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys, F.normalize, mean, std, data_format, to_rgb)


class Resize(_Fixed):
    """Resizes an image to `size = (height, width)`, or so that its shorter side is `size`.

    `interpolation` is `"nearest"`, `"bilinear"`, `"bicubic"`, or another that `resize` lists.
    """

    _SETTINGS = "size", "interpolation"

    def __init__(self, size: Ints, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys, F.resize, size, interpolation)


class CenterCrop(_Fixed):
    """Cuts out the middle of an image. `size` is `(height, width)`, or one number for both."""

    _SETTINGS = ("size",)

    def __init__(self, size: Ints, keys: Keys = None) -> None:
        super().__init__(keys, F.center_crop, size)


class Pad(_Fixed):
    """Pads an image by one number, by `(across, down)`, or by `(left, top, right, bottom)`.

    `padding_mode` is `"constant"`, which uses `fill`, `"edge"`, `"reflect"` or, except for a
    tensor, `"symmetric"`.
    """

    _SETTINGS = "padding", "fill", "padding_mode"

    def __init__(
        self, padding: Ints, fill: Floats = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys, F.pad, padding, fill, padding_mode)


class Grayscale(_Fixed):
    """Converts an RGB image to its luma, in one channel or in three equal ones."""

    _SETTINGS = ("num_output_channels",)

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys, F.to_grayscale, num_output_channels)


class Transpose(BaseTransform):
    """Reorders the axes, by default from `[H, W, C]` to `[C, H, W]`. Pillow images give arrays."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, image: Any) -> Any:
        values = image if isinstance(image, Tensor) else np.asarray(image)
        return (values[..., None] if values.ndim == 2 else values).transpose(self.order)


class RandomHorizontalFlip(BaseTransform):
    """Swaps left and right, with probability `prob`."""

    _flip = staticmethod(F.hflip)

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = number(prob, "prob", 0, 1)

    def _apply_image(self, image: Any) -> Any:
        return self._flip(image) if random.random() < self.prob else image


class RandomVerticalFlip(RandomHorizontalFlip):
    """Swaps top and bottom, with probability `prob`."""

    _flip = staticmethod(F.vflip)


class RandomCrop(BaseTransform):
    """Cuts out a random part of an image. `size` is `(height, width)`, or one number for both.

    The image is first padded by `padding`, as in `Pad`. With `pad_if_needed`, one that is still too
    small is padded further.
    """

    def __init__(
        self,
        size: Ints,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill: Floats = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = pair(size, "size"), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, image: Any) -> Any:
        if self.padding is not None:
            image = F.pad(image, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = [
                max(new - old, 0) for new, old in zip(self.size, size_of(image), strict=True)
            ]
            image = F.pad(image, lacking[::-1], self.fill, self.padding_mode)
        room = [max(old - new, 0) for new, old in zip(self.size, size_of(image), strict=True)]
        top, left = (random.randint(0, each) for each in room) if any(room) else (0, 0)
        return F.crop(image, top, left, *self.size)


class RandomResizedCrop(BaseTransform):
    """Cuts out a part of random size and shape, and resizes it: the usual ImageNet augmentation.

    Args:
        size: The result's `(height, width)`, or one number for both.
        scale: The least and the greatest share of the image's area that the part covers.
        ratio: The least and the greatest ratio of the part's width to its height.
    """

    def __init__(
        self,
        size: Ints,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
            raise ValueError(
                f"scale and ratio must be (least, most) above 0, got {scale} and {ratio}"
            )
        self.size = pair(size, "size")
        self.scale = scale
        self.ratio = ratio
        self.interpolation = interpolation

    def _box(self, rows: int, columns: int) -> tuple[int, int, int, int]:
        for _ in range(10):
            area = random.uniform(*self.scale) * rows * columns
            aspect = math.exp(random.uniform(*map(math.log, self.ratio)))
            height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < height <= rows and 0 < width <= columns:
                return (
                    random.randint(0, rows - height),
                    random.randint(0, columns - width),
                    height,
                    width,
                )
        height = max(
            min(rows, round(columns / self.ratio[0])), 1
        )  # the middle, as large as allowed
        width = max(min(columns, round(rows * self.ratio[1])), 1)
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _apply_image(self, image: Any) -> Any:
        return F.resize(F.crop(image, *self._box(*size_of(image))), self.size, self.interpolation)
