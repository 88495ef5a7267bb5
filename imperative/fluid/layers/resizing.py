"""Resizing images and volumes."""

from collections.abc import Callable

from imperative.core.arguments import Ints, one_of
from imperative.core.tensor import Tensor, shape_of
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.functional.vision import new_sizes, resampled
from imperative.ops.convolution import as_images, in_format

__all__ = [
    "image_resize",
    "image_resize_short",
    "interpolate",
    "resize_bilinear",
    "resize_nearest",
    "resize_trilinear",
]


@operator
def image_resize(
    input: Tensor,
    out_shape: Ints | None = None,
    scale: float | None = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Ints | None = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Resize images `[N, C, H, W]`, or volumes if `resample` is `"TRILINEAR"`.

    Unlike in `nn.functional.interpolate`, the corners are aligned by default.

    Args:
        out_shape: The result's spatial sizes, such as `(height, width)`.
        scale: A factor on the sizes, which is used if no shape is given.
        resample: `"BILINEAR"`, `"NEAREST"`, `"BICUBIC"` or `"TRILINEAR"`.
        actual_shape: If given, it takes the place of `out_shape`.
        align_corners: Line up the centres of the corner pixels of input and output.
        align_mode: Without aligned corners, the linear modes read output `j` at input
            `(j + 0.5) / scale - 0.5` if this is 0, and at `j / scale` if it is 1.
    """
    mode = one_of(resample, "resample", ("BILINEAR", "NEAREST", "BICUBIC", "TRILINEAR")).lower()
    given = out_shape if actual_shape is None else actual_shape
    if mode == "trilinear":
        layout = {"NCHW": "NCDHW", "NHWC": "NDHWC"}.get(data_format, data_format)
        old = shape_of(as_images(input, layout, 3))[2:]
        sizes, _ = new_sizes(old, given, scale if given is None else None)
        return F.interpolate(input, sizes, None, mode, align_corners, align_mode, layout)
    images = as_images(input, data_format)
    sizes, _ = new_sizes(shape_of(images)[2:], given, scale if given is None else None)
    if mode != "nearest" or not align_corners:
        return F.interpolate(input, sizes, None, mode, align_corners, align_mode, data_format)
    return in_format(resampled(images, sizes, [("nearest", None, "corners")] * 2), data_format)


def _resizing(resample: str, inputs: str) -> Callable[..., Tensor]:
    def resize(
        input: Tensor,
        out_shape: Ints | None = None,
        scale: float | None = None,
        name: str | None = None,
        actual_shape: Ints | None = None,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        how = actual_shape, align_corners, align_mode, data_format
        return image_resize(input, out_shape, scale, name, resample, *how)

    resize.__doc__ = f"""Resize {inputs} by {resample.lower()} interpolation.

    The arguments are those of `image_resize`, so the corners are aligned by default.
    """
    return resize


resize_bilinear = _resizing("BILINEAR", "images `[N, C, H, W]`")
resize_trilinear = _resizing("TRILINEAR", "volumes `[N, C, D, H, W]`")
interpolate = image_resize


@operator
def resize_nearest(
    input: Tensor,
    out_shape: Ints | None = None,
    scale: float | None = None,
    name: str | None = None,
    actual_shape: Ints | None = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    """Resize images `[N, C, H, W]` by copying the nearest pixel. See `image_resize`."""
    return image_resize(
        input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format
    )


@operator
def image_resize_short(input: Tensor, out_short_len: int, resample: str = "BILINEAR") -> Tensor:
    """Resize images `[N, C, H, W]` in proportion, so that the shorter side is `out_short_len`."""
    sides = [int(size) for size in shape_of(input)[2:]]
    sizes = [int(side * out_short_len / min(sides) + 0.5) for side in sides]
    return image_resize(input, sizes, resample=resample)
