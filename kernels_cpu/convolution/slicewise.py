"""A 3-D convolution as a 2-D one for each depth tap, on either device.

The slices that a tap reads are a batch of images, and the taps accumulate into one result.
"""

from collections.abc import Callable
from typing import Any

from kernels_cpu.convolution.passes import Axis, Shape, forward_axis, phases_of, reach

_ALL = None, None, None
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 4, 1), (0, 4, 1, 2, 3)


class Slicewise:
    """`kernels` are a device's, and `empty(like, shape)` gives it a row-major array."""

    def __init__(self, kernels: Any, empty: Callable[[Any, Shape], Any]) -> None:
        self._kernels, self._empty = kernels, empty

    def convolve(
        self,
        x: Any,
        weight: Any,
        bias: Any,
        *,
        accumulate: Any = None,
        cache: Any = None,
        **geometry: Any,
    ) -> Any:
        deep, planar = split_geometry(x.shape, weight.shape, **geometry)
        images = self._sum_taps(self._kernels.conv2d, x, weight, bias, deep, **planar)
        return self._deliver(
            self._as_volumes(images, x.shape[0], deep).transpose(_CHANNELS_FIRST), accumulate
        )

    def input_grad(
        self,
        dout: Any,
        weight: Any,
        bias: Any,
        *,
        x_shape: Shape,
        accumulate: Any = None,
        **geometry: Any,
    ) -> Any:
        k, (count, channels, depth, *size) = self._kernels, x_shape
        deep, planar = split_geometry(x_shape, weight.shape, **geometry)
        out = self._empty(dout, (count, depth, *size, channels))
        for phase in phases_of(depth, deep):
            target = k.subscript(out, index=(_ALL, (phase.first, None, phase.step)))
            if not phase.taps:
                k.assign(target, k.full_like(target, value=0) if bias is None else bias)
                continue
            planar["x_shape"] = count * phase.outputs, channels, *size
            images = self._sum_taps(k.conv2d_input_grad, dout, weight, bias, phase, **planar)
            if phase.step == 1:
                out = self._as_volumes(images, count, phase)
            else:
                k.assign(target, self._as_volumes(images, count, phase))
        return self._deliver(out.transpose(_CHANNELS_FIRST), accumulate)

    def weight_grad(
        self, x: Any, dout: Any, *, weight_shape: Shape, accumulate: Any = None, **geometry: Any
    ) -> Any:
        k, (filters, channels, depth, *size) = self._kernels, weight_shape
        deep, planar = split_geometry(x.shape, weight_shape, **geometry)
        out = self._empty(x, (depth, *size, channels, filters)).transpose((4, 3, 0, 1, 2))
        grads = self._as_images(dout.transpose(_CHANNELS_LAST))
        for tap, shift in enumerate(deep.shifts):
            source, target = self._read(x, deep, shift), k.subscript(out, index=(_ALL, _ALL, tap))
            k.assign(
                target, k.conv2d_weight_grad(source, grads, weight_shape=target.shape, **planar)
            )
        return self._deliver(out, accumulate)

    def _deliver(self, result: Any, accumulate: Any) -> Any:
        if accumulate is None:
            return result
        return self._kernels.add(accumulate, result, into=accumulate)

    def _sum_taps(
        self, run: Any, source: Any, weight: Any, bias: Any, deep: Axis, **planar: Any
    ) -> Any:
        total = None
        for tap, shift in zip(deep.taps, deep.shifts, strict=True):
            filters = self._kernels.subscript(weight, index=(_ALL, _ALL, tap))
            total = run(self._read(source, deep, shift), filters, bias, **planar, accumulate=total)
            bias = None
        return total

    def _read(self, source: Any, deep: Axis, shift: int) -> Any:
        """The slice under a tap for each output slice, or zeros where that is padding."""
        k, inside = self._kernels, reach(deep, shift, source.shape[2]) or range(0)
        first = max(inside.start * deep.stride + shift, 0)
        taken = first, first + len(inside) * deep.stride, deep.stride
        slices = k.subscript(source.transpose(_CHANNELS_LAST), index=(_ALL, taken))
        if len(inside) < deep.outputs:
            shape = slices.shape[0], deep.outputs, *slices.shape[2:]
            slices = k.place_slice(
                slices, shape=shape, index=(_ALL, (inside.start, inside.stop, 1))
            )
        return self._as_images(slices)

    def _as_images(self, slices: Any) -> Any:
        """From [N, D, H, W, C] to [N * D, C, H, W]."""
        shape = slices.shape[0] * slices.shape[1], *slices.shape[2:]
        return self._kernels.reshape(slices, shape=shape).transpose((0, 3, 1, 2))

    def _as_volumes(self, images: Any, count: int, deep: Axis) -> Any:
        """The inverse of `_as_images`."""
        pixels = images.transpose((0, 2, 3, 1))
        return self._kernels.reshape(pixels, shape=(count, deep.outputs, *pixels.shape[1:]))


def split_geometry(
    x: Shape, weight: Shape, stride: Shape, padding: Shape, dilation: Shape, **options: Any
) -> tuple[Axis, dict[str, Any]]:
    """The geometry along the depth, and within a slice, which options like `precision` join."""
    deep = forward_axis(x[2], weight[2], stride[0], padding[:2], dilation[0])
    return deep, {"stride": stride[1:], "padding": padding[2:], "dilation": dilation[1:]} | options
