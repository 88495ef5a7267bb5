import numpy as np
from support import references as ref
from support.case import LARGE, Case, Last

import imperative.nn.functional as F

IMAGES = (2, 3, 7, 8), Last(LARGE)


def unpooled(name, shape, size):
    order = np.random.default_rng(0).random((*shape[:2], size[0] * size[1])).argsort(-1)
    mask = order[..., : shape[2] * shape[3]]

    def reference(x, mask):
        out = np.zeros(order.shape)
        np.put_along_axis(out, mask.reshape(*shape[:2], -1), x.reshape(*shape[:2], -1), 2)
        return out.reshape(*shape[:2], *size)

    def op(x, mask):
        return F.max_unpool2d(x, mask, 2, output_size=size)

    return Case(f"max_unpool-{name}", op, reference, [shape, mask.reshape(shape)])


CASES = [
    *(
        Case(f"{name}-{shape[1]}", op, reference, [shape])
        for shape in IMAGES
        for name, op, reference in [
            ("max_pool", lambda x: F.max_pool2d(x, 2), lambda x: ref.pool2d(x, "max", 2, 2)),
            (
                "max_pool-overlapping",
                lambda x: F.max_pool2d(x, 3, 2, 1),
                lambda x: ref.pool2d(x, "max", 3, 2, 1),
            ),
            (
                "max_pool-ceil",
                lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
                lambda x: ref.pool2d(x, "max", 3, 2, 0, True),
            ),
            (
                "avg_pool",
                lambda x: F.avg_pool2d(x, 3, 2, 1),
                lambda x: ref.pool2d(x, "pixels", 3, 2, 1),
            ),
            (
                "avg_pool-inclusive",
                lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
                lambda x: ref.pool2d(x, "padded", 3, 2, 1, True),
            ),
            (
                "avg_pool-divisor",
                lambda x: F.avg_pool2d(x, 2, divisor_override=3),
                lambda x: ref.pool2d(x, 3, 2, 2),
            ),
            (
                "adaptive_avg",
                lambda x: F.adaptive_avg_pool2d(x, (3, 11)),
                lambda x: ref.adaptive_pool2d(x, "pixels", (3, 11)),
            ),
            (
                "adaptive_avg-global",
                lambda x: F.adaptive_avg_pool2d(x, 1),
                lambda x: x.mean((2, 3), keepdims=True),
            ),
        ]
    ),
    *(
        Case(
            f"adaptive_max-{shape[1]}",
            lambda x: F.adaptive_max_pool2d(x, (4, None)),
            lambda x: ref.adaptive_pool2d(x, "max", (4, x.shape[3])),
            [shape],
            onnx_lacks="max_pool2d",
        )
        for shape in IMAGES
    ),
    Case(
        "max_pool-planes",
        lambda x: F.max_pool2d(x, (2, 3), (1, 2), (0, 1)),
        lambda x: ref.pool(x, ref.sliding(59, 2, 1, 0, 0), ref.sliding(99, 3, 2, 1, 1), "max"),
        [(2, 3, 59, 99)],
    ),
    Case(
        "avg_pool-planes",
        lambda x: F.avg_pool2d(x, 2, 1),
        lambda x: ref.pool2d(x, "pixels", 2, 1),
        [(2, 3, 59, 99)],
        is_linear=True,
    ),
    unpooled("small", (2, 3, 2, 3), (5, 6)),
    unpooled("large", Last((4, 37, 9, 11)), (18, 22)),
]
