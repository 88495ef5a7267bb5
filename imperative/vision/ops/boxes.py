"""Anchor boxes, and describing other boxes by how they differ from those."""

import math
from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import number, one_of
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.creation import arange, full, on_device_of, tensor_on_device_of
from imperative.ops.joining import concat, stack
from imperative.ops.rearranging import meshgrid
from imperative.vision.ops.arguments import sizes_of

Numbers = float | Sequence[float]


def centre_and_size(boxes: Tensor, pixel_offset: bool = False) -> tuple[Tensor, Tensor]:
    """With `pixel_offset`, a box includes the pixel (x2, y2), and so is larger by 1."""
    size = boxes[..., 2:] - boxes[..., :2] + int(pixel_offset)
    return boxes[..., :2] + size / 2, size


def corners(centre: Tensor, size: Tensor, pixel_offset: bool = False) -> Tensor:
    return concat([centre - size / 2, centre + size / 2 - int(pixel_offset)], -1)


def decoded(anchors: Tensor, deltas: Tensor, pixel_offset: bool) -> Tensor:
    centre, size = centre_and_size(anchors, pixel_offset)
    return corners(deltas[..., :2] * size + centre, deltas[..., 2:].exp() * size, pixel_offset)


def cells_of(x: Tensor) -> Tensor:
    """The (x, y) of each pixel of images [N, C, H, W], as [H, W, 2]."""
    with on_device_of(x):
        rows, columns = meshgrid([arange(size, dtype=dtype_of(x)) for size in shape_of(x)[2:]])
    return stack([columns, rows], -1)


def extent_of(x: Tensor, like: Tensor) -> Tensor:
    """The width and height of images, whose sizes may vary in a program."""
    with on_device_of(like):
        return stack([full([], shape_of(x)[axis], dtype_of(like)) for axis in (3, 2)])


def _numbers(values: Any, name: str, count: int | None = None) -> list[float]:
    listed = [number(x, name, 0) for x in (values if hasattr(values, "__len__") else [values])]
    if count not in (None, len(listed)):
        raise op_error(ValueError, f"{name} must have {count} numbers, got {values}")
    return listed


def _ratios(aspect_ratios: Numbers) -> list[float]:
    if not all(ratios := _numbers(aspect_ratios, "aspect_ratios")):
        raise op_error(ValueError, f"aspect_ratios must be above 0, got {aspect_ratios}")
    return ratios


def _with_variances(boxes: Tensor, variance: Numbers) -> tuple[Tensor, Tensor]:
    spread = tensor_on_device_of(boxes, _numbers(variance, "variance", 4), dtype_of(boxes))
    return boxes, spread.expand_as(boxes)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encode boxes as deltas from priors, or with `"decode_center_size"` turn deltas into boxes.

    `deltas = ((centre - prior's centre) / prior's size, log(size / prior's size)) / variance`

    `prior_box` is `[M, 4]`, and its variances are `[M, 4]`, four numbers, or None for ones.
    Encoding takes targets of `[N, 4]` to `[N, M, 4]`. Decoding takes `[N, M, 4]`, or with `axis=1`
    `[M, N, 4]`. Unless `box_normalized`, a box includes its last pixel. The result has no gradient.

    >>> prior, box = paddle.to_tensor([[0.0, 0, 4, 4]]), paddle.to_tensor([[1.0, 2, 5, 6]])
    >>> box_coder(prior, None, box).tolist()
    [[[0.25, 0.5, 0.0, 0.0]]]
    """
    one_of(code_type, "code_type", ("encode_center_size", "decode_center_size"))
    count, _ = sizes_of(prior_box, "prior_box", "M", 4)
    priors, targets = prior_box.detach(), target_box.detach()
    if isinstance(prior_box_var, Tensor):
        sizes_of(variance := prior_box_var.detach(), "prior_box_var", count, 4)
    else:
        listed = [1] * 4 if prior_box_var is None else prior_box_var
        _, variance = _with_variances(priors, listed)
    if code_type == "encode_center_size":
        sizes_of(targets, "target_box", "N", 4)
        centre, size = centre_and_size(priors, not box_normalized)
        low, high = targets[:, None, :2], targets[:, None, 2:]
        growth = (high - low + int(not box_normalized)) / size
        return concat([((low + high) / 2 - centre) / size, growth.abs().log()], -1) / variance
    if one_of(axis, "axis", (0, 1)):
        priors, variance = priors.unsqueeze(1), variance.unsqueeze(1)
    sizes_of(targets, "target_box", *((count, "N") if axis else ("N", count)), 4)
    return decoded(priors, targets * variance, not box_normalized)


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Numbers,
    max_sizes: Numbers | None = None,
    aspect_ratios: Numbers = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's default boxes, as fractions of the image, and their variances: `[H, W, priors, 4]`.

    Each cell of the feature map `input` gets, for each of `min_sizes`, a square, a box of its area
    for each aspect ratio (with `flip`, each inverse too), and a square of side sqrt(min * max).
    With `min_max_aspect_ratios_order`, that comes second. Cells are `steps` pixels apart, across
    and down; by default they cover the image. `clip` keeps the boxes within it.
    """
    sizes_of(input, "input", "N", "C", "H", "W")
    sizes_of(image, "image", "N", "C", "H", "W")
    ratios, sides = [1.0], _numbers(min_sizes, "min_sizes")
    for ratio in _ratios(aspect_ratios):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    longest = [] if max_sizes is None else _numbers(max_sizes, "max_sizes")
    longest = _numbers(longest, "max_sizes", len(sides)) if any(longest) else []
    sizes = []
    for i, side in enumerate(sides):
        own = [[side * math.sqrt(ratio), side / math.sqrt(ratio)] for ratio in ratios]
        if longest:
            place = 1 if min_max_aspect_ratios_order else len(own)
            own.insert(place, [math.sqrt(side * longest[i])] * 2)
        sizes += own
    extent, dtype = extent_of(image, input), dtype_of(input)
    step = extent / extent_of(input, input)
    if all(given := _numbers(steps, "steps", 2)):
        step = tensor_on_device_of(input, given, dtype)
    centres = ((cells_of(input) + number(offset, "offset")) * step).unsqueeze(2)
    boxes = corners(centres, tensor_on_device_of(input, sizes, dtype)) / extent.tile([2])
    return _with_variances(boxes.clip(0, 1) if clip else boxes, variance)


def anchor_generator(
    input: Tensor,
    anchor_sizes: Numbers,
    aspect_ratios: Numbers,
    variances: Sequence[float],
    stride: Sequence[float],
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors, in pixels, and their variances: both [H, W, ratios * sizes, 4]."""
    sizes_of(input, "input", "N", "C", "H", "W")
    (across, down), sizes = _numbers(stride, "stride", 2), []
    for ratio in _ratios(aspect_ratios):
        width = math.floor(math.sqrt(across * down / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        for size in _numbers(anchor_sizes, "anchor_sizes"):
            sizes.append([size / across * width - 1, size / down * height - 1])
    step = tensor_on_device_of(input, [across, down], dtype_of(input))
    centres = (cells_of(input) * step + number(offset, "offset") * (step - 1)).unsqueeze(2)
    boxes = corners(centres, tensor_on_device_of(input, sizes, dtype_of(input)))
    return _with_variances(boxes, variances)
