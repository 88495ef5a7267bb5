"""Pooling regions of interest (RoIs) to a fixed size."""

from imperative import nn
from imperative.core.arguments import Ints, integer, number, pair
from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.schema import Pair
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import arange, on_device_of
from imperative.ops.detection import RoiAlign, RoiArgmax
from imperative.ops.indexing import Take
from imperative.ops.joining import concat, stack
from imperative.ops.manipulation import broadcast, permute, with_shape
from imperative.vision.ops.arguments import image_of_each, sizes_of


def _regions(x: Tensor, boxes: Tensor, boxes_num: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes as constants in the dtype of x, and the image of each."""
    sizes_of(boxes, "boxes", "R", 4)
    batch = sizes_of(x, "x", "N", "C", "H", "W")[0]
    return boxes.detach().astype(dtype_of(x)), image_of_each(boxes, boxes_num, "boxes_num", batch)


def _rounded(x: Tensor) -> Tensor:
    """With halves away from 0."""
    return x.sign() * (x.abs() + 0.5).floor()


def _steps(extent: Tensor, size: Pair) -> list[Tensor]:
    """For extents [R, 2], how far the bins' edges are from the corner, across and down."""
    with on_device_of(extent):
        return [
            extent[:, i, None] / bins * arange(bins + 1, dtype=dtype_of(extent))
            for i, bins in enumerate(size[::-1])
        ]


def _bins(across: Tensor, down: Tensor) -> Tensor:
    """From the edges of each region's bins, the whole pixels that they touch: [R, h, w, 4]."""
    shape = shape_of(down)[0], shape_of(down)[1] - 1, shape_of(across)[1] - 1
    starts = across[:, None, :-1].floor(), down[:, :-1, None].floor()
    ends = across[:, None, 1:].ceil(), down[:, 1:, None].ceil()
    return stack([broadcast(side, shape) for side in (*starts, *ends)], -1)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Cut each box into bins, and average bilinear samples in each, as in Mask R-CNN.

    x is `[N, C, H, W]`, `boxes` is `[R, 4]`, and `boxes_num` says how many of them each image has.
    The result is `[R, C, *output_size]`. `spatial_scale` turns the boxes' units into pixels of x. A
    bin has `sampling_ratio` samples along each side, or by default one for each pixel. With
    `aligned`, pixel i spans i to i + 1; without, its centre is i and a box is at least a pixel
    wide. Only x gets a gradient.

    >>> x, box = paddle.arange(8.0).reshape([1, 1, 2, 4]), paddle.to_tensor([[0.0, 0, 4, 2]])
    >>> roi_align(x, box, paddle.to_tensor([1]), (1, 2)).tolist()
    [[[[2.5, 4.5]]]]
    """
    boxes, images = _regions(x, boxes, boxes_num)
    boxes = boxes * number(spatial_scale, "spatial_scale", 0)
    if aligned:
        boxes = boxes - 0.5
    else:
        boxes = concat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2] + 1)], 1)
    size, samples = pair(output_size, "output_size"), integer(sampling_ratio, "sampling_ratio")
    return apply(RoiAlign, x, boxes, images, size=size, samples=max(samples, 0))


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Ints,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Round each box to pixels, cut it into bins, and take the maximum of each, as in Fast R-CNN.

    Shapes are as for `roi_align`. A box includes its last pixel, and a bin off the image gives 0.
    """
    (boxes, images), size = _regions(x, boxes, boxes_num), pair(output_size, "output_size")
    boxes = _rounded(boxes * number(spatial_scale, "spatial_scale", 0))
    bins = _bins(*_steps((boxes[:, 2:] - boxes[:, :2] + 1).clip(1), size))
    bins = bins + boxes[:, None, None, :2].tile([2])
    images = broadcast(images[:, None, None], shape_of(bins)[:3])
    peaks = apply(RoiArgmax, x.detach(), bins.flatten(0, 2), images.flatten())
    pixels = permute(x, (0, 2, 3, 1)).flatten()
    pooled = (peaks < 0).where(0, apply(Take, pixels, peaks))
    return permute(with_shape(pooled, (*shape_of(images), shape_of(x)[1])), (0, 3, 1, 2))


def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Ints,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Position-sensitive average pooling, as in R-FCN: each bin of a box has its own channels.

    For an `output_size` of `(h, w)`, x is `[N, C * h * w, H, W]`, and the result is `[R, C, h, w]`.
    The other arguments are as for `roi_align`.
    """
    (boxes, images), size = _regions(x, boxes, boxes_num), pair(output_size, "output_size")
    (batch, channels, height, width), cells = shape_of(x), size[0] * size[1]
    if channels % cells:
        raise op_error(
            ValueError, f"the {cells} bins of {size} must divide the {channels} channels"
        )
    boxes, scale = _rounded(boxes), number(spatial_scale, "spatial_scale", 0)
    corner = boxes[:, :2] * scale
    across, down = _steps(((boxes[:, 2:] + 1) * scale - corner).clip(0.1), size)
    bins = _bins(across + corner[:, :1], down + corner[:, 1:]).flatten(0, 2)
    bins = stack([bins[:, i].clip(0, side) for i, side in enumerate((width, height) * 2)], 1)
    # A bin is a region in an image of its own channels, with a sample on each pixel's centre.
    planes = with_shape(x, (batch, channels // cells, cells, height, width))
    planes = permute(permute(planes, (0, 2, 3, 4, 1)).flatten(0, 1), (0, 3, 1, 2))
    with on_device_of(x):
        images = (images.unsqueeze(1) * cells + arange(cells, dtype="int32")).flatten()
    pooled = apply(RoiAlign, planes, bins - 0.5, images, size=(1, 1), samples=0)
    return permute(with_shape(pooled, (shape_of(boxes)[0], *size, channels // cells)), (0, 3, 1, 2))


class _RegionPooling(nn.Layer):
    def __init__(self, output_size: Ints, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}, spatial_scale={self._spatial_scale}"


class RoIAlign(_RegionPooling):
    """`roi_align` as a layer: averages bilinear samples in each bin of each box.

    Call it with features `[N, C, H, W]`, boxes `[R, 4]`, and each image's number of boxes. The
    result is `[R, C, *output_size]`. `spatial_scale` turns the boxes' units into pixels of the
    features.
    """

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, -1, aligned)


class RoIPool(_RegionPooling):
    """`roi_pool` as a layer: the maximum in each bin of each box. Shapes are as in `RoIAlign`."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_RegionPooling):
    """`psroi_pool` as a layer: average pooling in which each bin of a box has its own channels.

    It is called as `RoIAlign` is. Features `[N, C * h * w, H, W]` give `[R, C, h, w]`.
    """

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)
