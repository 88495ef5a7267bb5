"""Non-maximum suppression: greedy, or by the decay of Matrix NMS (Wang and others, 2020)."""

import math
from typing import Any

import numpy as np

from kernels_cpu.registry import implements
from kernels_cpu.runtime.kernel import Array, Floats, Real, helper, kernel


@helper
def _area(boxes: Floats, i: int, offset: float) -> Any:
    width, height = boxes[4 * i + 2] - boxes[4 * i], boxes[4 * i + 3] - boxes[4 * i + 1]
    return (width + offset) * (height + offset)


@helper
def _iou(boxes: Floats, i: int, j: int, offset: float, empty_iou: float) -> Any:
    width = min(boxes[4 * i + 2], boxes[4 * j + 2]) - max(boxes[4 * i], boxes[4 * j])
    height = min(boxes[4 * i + 3], boxes[4 * j + 3]) - max(boxes[4 * i + 1], boxes[4 * j + 1])
    if width >= 0 and height >= 0:
        shared = (width + offset) * (height + offset)
        union = _area(boxes, i, offset) + _area(boxes, j, offset) - shared
        return shared / union if union else empty_iou
    return offset - offset


@kernel
def _suppress(
    part: int,
    parts: int,
    boxes: Floats,
    scores: Floats,
    most: int,
    max_iou: Real,
    eta: Real,
    offset: Real,
    empty_iou: Real,
) -> None:
    """Boxes come best first. A suppressed one scores -inf, and the kept ones move to the front."""
    kept = 0
    for i in range(len(scores)):
        j = 0
        while j < kept != most and not _iou(boxes, i, j, offset, empty_iou) > max_iou:
            j += 1
        if j < kept or kept == most:
            scores[i] = -math.inf
            continue
        for side in range(4):
            boxes[4 * kept + side] = boxes[4 * i + side]
        kept += 1
        if eta < 1 and max_iou > 0.5:
            max_iou *= eta


@kernel
def _decay(
    part: int,
    parts: int,
    boxes: Floats,
    scores: Floats,
    worst: Floats,
    is_gaussian: bool,
    sigma: Real,
    offset: Real,
) -> None:
    """Boxes come best first. `worst` starts as zeros, and gets each one's top IoU with a better."""
    for i in range(len(scores)):
        least = 1.0
        for j in range(i):
            iou = _iou(boxes, i, j, offset, 0.0)
            worst[i] = max(worst[i], iou)
            if iou > worst[j]:  # or else the factor is at least 1
                if is_gaussian:
                    least = min(least, math.exp((worst[j] ** 2 - iou**2) * sigma))
                else:
                    least = min(least, (1 - iou) / (1 - worst[j]))
        scores[i] *= least


def _best(scores: Array, above: float, most: int) -> Array:
    """The positions of the highest scores. Of equals, the earlier comes first."""
    (passing,) = np.nonzero(scores > above)
    return passing[np.argsort(-scores[passing], kind="stable")[: most if most >= 0 else None]]


@implements("nms")
def nms(
    boxes: Array,
    scores: Array,
    counts: Array,
    *,
    decay: str,
    order: str,
    background: int,
    min_score: float,
    min_new_score: float,
    candidates: int,
    detections: int,
    max_iou: float,
    eta: float,
    sigma: float,
    pixel_offset: bool,
    empty_iou: float,
) -> tuple[Array, Array, Array, Array]:
    """Each class but `background` enters its best `candidates` above `min_score`.

    A "hard" decay drops a box that overlaps a kept one by more than `max_iou`, which shrinks by
    `eta` while it is over 0.5. To it, boxes that touch and have no area overlap by `empty_iou`.
    An image keeps its best `detections` above `min_new_score`, in `order` of score, of class and
    then score, or of class and then row. A limit of -1 is none.
    """
    if (counts < 0).any() or counts.sum() != len(scores):
        raise ValueError(f"the counts {counts.tolist()} must add up to the {len(scores)} boxes")
    boxes, offset = np.broadcast_to(boxes, (*scores.shape, 4)), float(pixel_offset)
    nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, scores.dtype)

    def of_class(label: int, start: int, stop: int) -> tuple[Array, Array, Array]:
        rows = start + _best(scores[start:stop, label], min_score, candidates)
        own, new = boxes[rows, label].ravel(), scores[rows, label]
        if decay == "hard":
            _suppress(1, own, new, detections, max_iou, eta, offset, empty_iou)
        else:
            _decay(1, own, new, np.zeros_like(new), decay == "gaussian", sigma, offset)
        return rows, np.full_like(rows, label), new

    def of_image(start: int, stop: int) -> tuple[Array, Array, Array]:
        found = [of_class(i, start, stop) for i in range(scores.shape[1]) if i != background]
        rows, classes, new = map(np.concatenate, zip(nothing, *found, strict=True))
        kept = _best(new, min_new_score, detections)
        if order != "score":
            kept = kept[np.lexsort((rows[kept] if order == "row" else kept, classes[kept]))]
        return rows[kept], classes[kept], new[kept]

    images = [of_image(stop - n, stop) for n, stop in zip(counts, counts.cumsum(), strict=True)]
    rows, classes, new = map(np.concatenate, zip(nothing, *images, strict=True))
    return rows, classes, new, np.array([len(image[0]) for image in images], np.int32)
