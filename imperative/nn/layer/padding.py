"""Padding as layers.

`padding` is one number for every side, or (before, after) for each spatial axis from the last:
[left, right] of a sequence, then [top, bottom] of an image, then [front, back] of a volume.
"""

from typing import Any

from imperative.core.arguments import Ints
from imperative.nn.functional.padding import for_each_side, pad
from imperative.nn.layer.function import FunctionLayer

__all__ = [
    "CircularPad1D", "CircularPad2D", "CircularPad3D", "ConstantPad1D", "ConstantPad2D",
    "ConstantPad3D", "Pad1D", "Pad2D", "Pad3D", "ReflectionPad1D", "ReflectionPad2D",
    "ReflectionPad3D", "ReplicationPad1D", "ReplicationPad2D", "ReplicationPad3D", "ZeroPad1D",
    "ZeroPad2D", "ZeroPad3D",
]  # fmt: skip


class _Padding(FunctionLayer, function=pad):
    _format: str  # the default, which also gives the rank

    def __init__(
        self,
        padding: Ints,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        amounts, data_format = self._for_each_side(padding), data_format or self._format
        super().__init__(pad=amounts, mode=mode, value=value, data_format=data_format)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"pad": self._for_each_side(self.pad)}

    def _for_each_side(self, padding: Ints) -> list[int]:
        return for_each_side(padding, 2 * (len(self._format) - 2))


class _InOneMode(_Padding):
    _only_mode = "constant"

    def __init__(
        self, padding: Ints, data_format: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(padding, self._only_mode, data_format=data_format)


class _WithValue(_Padding):
    def __init__(
        self, padding: Ints, value: float, data_format: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(padding, value=value, data_format=data_format)


class Pad1D(_Padding):
    """Pads sequences `[N, C, L]` by `[before, after]`, or by one number on each side.

    `mode` and `value` are as in `Pad2D`. Pass `data_format="NLC"` for channels last.
    """

    _format = "NCL"


class Pad2D(_Padding):
    """Pads images `[N, C, H, W]` to `[N, C, top + H + bottom, left + W + right]`.

    Args:
        padding: `[left, right, top, bottom]`, or one number for each side.
        mode: `"constant"` fills with `value`, `"reflect"` mirrors the image without repeating its
            edge, `"replicate"` repeats the edge, and `"circular"` wraps around.
        data_format: `"NCHW"`, the default, or `"NHWC"` for images with their channels last.

    >>> nn.Pad2D([1, 0, 0, 1], value=9)(to_tensor([[[[1.0, 2.0]]]])).tolist()
    [[[[9.0, 1.0, 2.0], [9.0, 9.0, 9.0]]]]
    """

    _format = "NCHW"


class Pad3D(_Padding):
    """Pads volumes `[N, C, D, H, W]` by `[left, right, top, bottom, front, back]`, or one number.

    `mode` and `value` are as in `Pad2D`. Pass `data_format="NDHWC"` for channels last.
    """

    _format = "NCDHW"


class ZeroPad1D(_InOneMode, Pad1D):
    """Pads sequences with zeros. `padding` is as in `Pad1D`."""


class ZeroPad2D(_InOneMode, Pad2D):
    """Pads images with zeros. `padding` is as in `Pad2D`."""


class ZeroPad3D(_InOneMode, Pad3D):
    """Pads volumes with zeros. `padding` is as in `Pad3D`."""


class ConstantPad1D(_WithValue, Pad1D):
    """Pads sequences with `value`. `padding` is as in `Pad1D`."""


class ConstantPad2D(_WithValue, Pad2D):
    """Pads images with `value`. `padding` is as in `Pad2D`."""


class ConstantPad3D(_WithValue, Pad3D):
    """Pads volumes with `value`. `padding` is as in `Pad3D`."""


class ReflectionPad1D(_InOneMode, Pad1D):
    """Pads sequences by mirroring, without repeating the edge. `padding` is as in `Pad1D`."""

    _only_mode = "reflect"


class ReflectionPad2D(_InOneMode, Pad2D):
    """Pads images by mirroring, without repeating the edge. `padding` is as in `Pad2D`."""

    _only_mode = "reflect"


class ReflectionPad3D(_InOneMode, Pad3D):
    """Pads volumes by mirroring, without repeating the edge. `padding` is as in `Pad3D`."""

    _only_mode = "reflect"


class ReplicationPad1D(_InOneMode, Pad1D):
    """Pads sequences with copies of the edge. `padding` is as in `Pad1D`."""

    _only_mode = "replicate"


class ReplicationPad2D(_InOneMode, Pad2D):
    """Pads images with copies of the edge. `padding` is as in `Pad2D`."""

    _only_mode = "replicate"


class ReplicationPad3D(_InOneMode, Pad3D):
    """Pads volumes with copies of the edge. `padding` is as in `Pad3D`."""

    _only_mode = "replicate"


class CircularPad1D(_InOneMode, Pad1D):
    """Pads sequences by wrapping around to the opposite edge. `padding` is as in `Pad1D`."""

    _only_mode = "circular"


class CircularPad2D(_InOneMode, Pad2D):
    """Pads images by wrapping around to the opposite edge. `padding` is as in `Pad2D`."""

    _only_mode = "circular"


class CircularPad3D(_InOneMode, Pad3D):
    """Pads volumes by wrapping around to the opposite edge. `padding` is as in `Pad3D`."""

    _only_mode = "circular"
