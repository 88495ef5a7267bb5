"""`vision.transforms` that warp, recolour and erase: for tensors, and for Pillow's images."""

import random

import numpy as np
from PIL import Image
from support.api_table import Between, Row

import imperative as paddle

T = paddle.vision.transforms
PIXELS = np.random.RandomState(0).randint(256, size=(7, 10, 3)).astype("uint8")
CORNERS = [[0, 0], [9, 0], [9, 6], [0, 6]], [[1, 2], [8, 0], [9, 5], [2, 6]]


def rows(id, transform, **options):
    def seeded(image):
        random.seed(1)
        np.random.seed(1)
        return transform(image)

    options |= {"differentiable": False}
    return [
        Row(id, seeded, [Between(0, 1, (3, 7, 10))], **options),
        Row(f"{id}-pillow", lambda: np.array(seeded(Image.fromarray(PIXELS))), [], **options),
    ]


ROWS = [
    *rows("rotate", lambda x: T.rotate(x, 25, center=(3, 2), fill=(1, 0, 1))),
    *rows("rotate-expand", lambda x: T.rotate(x, -50, expand=True)),
    *rows("affine", lambda x: T.affine(x, 20, (2, -1), 1.2, (10, 5))),
    # Paddle's `affine` ignores the fill of a Pillow image.
    rows("affine-fill", lambda x: T.affine(x, 20, (2, -1), 0.8, 0, fill=(0, 1, 1)))[0],
    *rows("affine-bilinear", lambda x: T.affine(x, 10, (0, 0), 2.5, 7, "bilinear"), atol=1e-5),
    *rows("perspective", lambda x: T.perspective(x, *CORNERS)),
    *rows("erase", lambda x: T.erase(x, 2, 3, 50, 4, 1)),
    *rows("adjust_brightness", lambda x: T.adjust_brightness(x, 1.3)),
    # For a tensor's luma, Paddle takes 0.2989 of red, where it takes 0.299 elsewhere.
    *rows("adjust_contrast", lambda x: T.adjust_contrast(x, 0.4), rtol=3e-4),
    *rows("adjust_saturation", lambda x: T.functional.adjust_saturation(x, 1.7), atol=1e-4),
    *rows("adjust_hue", lambda x: T.adjust_hue(x, 0.3)),
    *rows("RandomAffine", T.RandomAffine(30, (0.3, 0.4), (0.8, 1.2), (-5, 5, -9, 9))),
    *rows("RandomPerspective", T.RandomPerspective(0.9, 0.7)),
    *rows("RandomErasing", T.RandomErasing(0.9, value=(1, 0, 1))),
]
