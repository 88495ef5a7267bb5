"""Pooling regions, and non-maximum suppression."""

import itertools
import math

import numpy as np
from support.case import Case, Last, step

import imperative as paddle

ops = paddle.vision.ops

# Within the image, over its edges, smaller than a pixel, and wholly outside.
BOXES = np.array([[1, 0.5, 5.5, 4.25], [-3, -2.5, 4, 8], [2.25, 2, 2.5, 2.75], [20, 20, 25, 26]])
IMAGES = 0, 0, 2, 2
CORNERS = np.random.default_rng(0).integers(0, 6, (12, 2))
SQUARES = np.hstack([CORNERS, CORNERS + 5]).astype(float)


def pooled(function, *arguments):
    def op(x):
        return function(
            x, paddle.to_tensor(BOXES, x.dtype), paddle.to_tensor([2, 0, 2]), *arguments
        )

    return op


def bin_weights(low, high, bins, samples, size):
    """[bins, size]: the mean, over a bin's samples, of each pixel's tent function."""
    count = samples or math.ceil((high - low) / bins)
    points = low + (high - low) * (np.arange(bins * count) + 0.5) / (bins * count) - 0.5
    tents = np.maximum(1 - abs(points.clip(0, size - 1)[:, None] - np.arange(size)), 0)
    tents[(points < -1) | (points > size)] = 0
    return tents.reshape(bins, count, size).mean(1)


def roi_align(size, samples):
    def reference(x):
        return np.stack(
            [
                bin_weights(y1, y2, size[0], samples, x.shape[2])
                @ x[image]
                @ bin_weights(x1, x2, size[1], samples, x.shape[3]).T
                for image, (x1, y1, x2, y2) in zip(IMAGES, BOXES, strict=True)
            ]
        )

    return reference


def roi_pool(x, bins=2):
    def span(low, high, i):
        length = (high - low + 1) / bins
        return slice(
            max(low + math.floor(i * length), 0), max(low + math.ceil((i + 1) * length), 0)
        )

    out = np.zeros((len(BOXES), x.shape[1], bins, bins))
    whole = np.trunc(BOXES + np.copysign(0.5, BOXES)).astype(int)
    for (box, (x1, y1, x2, y2)), i, j in itertools.product(enumerate(whole), *[range(bins)] * 2):
        pixels = x[IMAGES[box], :, span(y1, y2, i), span(x1, x2, j)]
        out[box, :, i, j] = pixels.max((1, 2)) if pixels.size else 0
    return out


def overlaps(boxes):
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )
    shared = sides.clip(0).prod(-1)
    return shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)


def nms(boxes, scores):
    iou, kept = overlaps(boxes), []
    for i in np.argsort(-scores):
        kept += [i] * bool((iou[i, kept] <= 0.3).all())
    return np.array(kept)


def matrix_nms(boxes, scores):
    order = np.argsort(-scores)
    iou = np.triu(overlaps(boxes[order]), 1)
    decayed = scores[order] * np.exp(2 * (iou.max(0)[:, None] ** 2 - iou**2)).min(0)
    return np.column_stack([0 * decayed, decayed, boxes[order]])[np.argsort(-decayed)]


CASES = [
    Case(
        "roi_align",
        pooled(ops.roi_align, (2, 3)),
        roi_align((2, 3), 0),
        [(3, 2, 5, 6)],
        is_linear=True,
        atol=1e-6,
    ),
    Case(
        "roi_align-samples",
        pooled(ops.roi_align, 1, 1.0, 2),
        roi_align((1, 1), 2),
        [Last((3, 19, 4, 5))],
        is_linear=True,
    ),
    Case(
        "roi_align-threads",
        pooled(ops.roi_align, 8),
        roi_align((8, 8), 0),
        [(3, 70, 3, 4)],
        is_linear=True,
        atol=1e-6,
    ),
    Case(
        "roi_pool-threads",
        pooled(ops.roi_pool, 8),
        lambda x: roi_pool(x, 8),
        [(3, 70, 3, 4)],
        grad_atol=1e-5,
        onnx_lacks="roi_argmax",
    ),
    Case("roi_pool", pooled(ops.roi_pool, 2), roi_pool, [(3, 3, 5, 6)], onnx_lacks="roi_argmax"),
    step(
        "nms",
        lambda boxes, scores: ops.nms(boxes, 0.3, scores),
        nms,
        SQUARES,
        (12,),
    ),
    step(
        "matrix_nms",
        lambda boxes, scores: ops.matrix_nms(
            boxes[None], scores[None, None], 0, 0, -1, -1, True, 2, -1
        )[0],
        matrix_nms,
        SQUARES,
        np.random.default_rng(1).uniform(0.1, 1, 12),
    ),
]
