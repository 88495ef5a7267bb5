from support import references as ref
from support.case import LARGE, Case, Last

import imperative.nn.functional as F


def sampled(shape, size, mode="bilinear", padding="zeros", aligned=True, atol=1e-6, **options):
    return Case(
        f"grid_sample-{shape[1]}-{mode}-{padding}-{aligned}",
        lambda x, grid: F.grid_sample(x, grid, mode, padding, aligned),
        lambda x, grid: ref.grid_sample(x, grid, mode, padding, aligned),
        [shape, (shape[0], *size, 2)],
        atol=atol,
        **options,
    )


CASES = [
    *(
        sampled((2, 3, 4, 5), (3, 6), mode, padding, aligned)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (True, False)
    ),
    sampled((2, 1, 4, 5), (3, 6)),
    sampled(Last((4, 37, 9, 8)), (19, 13), atol=3e-6, grad_atol=9e-5),
    *(
        Case(
            f"interpolate-{size}",
            lambda x, size=size: F.interpolate(x, size, mode="bilinear"),
            lambda x, size=size: ref.bilinear(x, size),
            [shape],
            is_linear=True,
            onnx_atol=1.5e-5,  # it works out the positions in float32
        )
        for shape, size in [
            ((2, 3, 4, 5), (9, 3)),
            ((1, 2, 3, 1), (1, 4)),
            ((2, 3, 7, 45), (4, 19)),
            (Last(LARGE), (11, 30)),
        ]
    ),
    Case(
        "interpolate-nearest",
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: x.repeat(2, 2).repeat(2, 3),
        [(2, 3, 4, 5)],
    ),
    Case(
        "interpolate-volume",
        lambda x: F.interpolate(x, [4, 2, 18], mode="area"),
        lambda x: x.repeat(2, 2).repeat(3, 4).reshape(2, 3, 4, 2, 2, 18).mean(4),
        [(2, 3, 2, 4, 6)],
        is_linear=True,
    ),
    Case(
        "interpolate-sequence",
        lambda x: F.interpolate(x, [20], mode="linear"),
        lambda x: ref.bilinear(x[:, :, None], (1, 20))[:, :, 0],
        [(2, 9, 7)],
        is_linear=True,
    ),
]
