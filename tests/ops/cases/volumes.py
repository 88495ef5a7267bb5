import numpy as np
from support import references as ref
from support.case import Case, IntegerCase

import imperative.nn.functional as F


def conv3d(x, weight, bias, stride, padding, dilation):
    """Slice by slice, and tap by tap."""
    x = np.pad(x, [(0, 0), (0, 0), padding[:2], (0, 0), (0, 0)])
    planar, taps = (stride[1:], padding[2:], dilation[1:]), range(weight.shape[2])
    slices = [
        sum(ref.conv2d(x[:, :, z + i * dilation[0]], weight[:, :, i], None, *planar) for i in taps)
        for z in range(0, x.shape[2] - taps[-1] * dilation[0], stride[0])
    ]
    return np.stack(slices, 2) + bias[:, None, None, None]


def conv3d_transpose(x, weight, bias, stride, padding, extra):
    planar = 0 * bias, stride[1:], padding[1:], extra[1:], (1, 1)
    stamps = {
        (z, i): ref.conv2d_transpose(x[:, :, z], weight[:, :, i], *planar)
        for z, i in np.ndindex(x.shape[2], weight.shape[2])
    }
    depth = (x.shape[2] - 1) * stride[0] + weight.shape[2] + extra[0]
    out = np.zeros((depth, *stamps[0, 0].shape)) + bias[:, None, None]
    for (z, i), stamp in stamps.items():
        out[z * stride[0] + i] += stamp
    return np.moveaxis(out[padding[0] : depth - padding[0]], 0, 2)


def conv(name, x, weight, stride=(1, 1, 1), padding=(1,) * 6, dilation=(1, 1, 1), **options):
    return Case(
        f"conv3d-{name}",
        lambda *inputs: F.conv3d(*inputs, stride, padding, dilation, x[1] // weight[1]),
        lambda *arrays: conv3d(*arrays, stride, padding, dilation),
        [x, weight, weight[:1]],
        is_linear=True,
        **options,
    )


def transposed(name, x, weight, groups, stride, padding, extra):
    return Case(
        f"conv3d_transpose-{name}",
        lambda *inputs: F.conv3d_transpose(*inputs, stride, padding, extra, groups),
        lambda *arrays: conv3d_transpose(*arrays, stride, padding, extra),
        [x, weight, (weight[1] * groups,)],
        is_linear=True,
    )


def cubes(x):
    return x.reshape(2, 3, 2, 2, 3, 2, 2, 2)


def trilinear(x, grid):
    """Each voxel's weight is a product of three triangles."""
    weights = [
        np.maximum(1 - abs((grid[..., 2 - i, None] + 1) * (n - 1) / 2 - np.arange(n)), 0)
        for i, n in enumerate(x.shape[2:])
    ]
    return np.einsum("ncijk,ndhwi,ndhwj,ndhwk->ncdhw", x, *weights)


CASES = [
    conv("same", (2, 3, 4, 5, 6), (5, 3, 3, 3, 3)),
    conv(
        "every-option", (2, 4, 7, 5, 4), (6, 2, 2, 3, 1), (3, 2, 1), (4, 1, 0, 2, 1, 0), (2, 1, 1)
    ),
    conv("winograd", (1, 16, 6, 8, 8), (16, 16, 3, 3, 3), atol=6e-5, grad_atol=1.2e-4),
    conv("depthwise", (2, 9, 3, 4, 4), (9, 1, 3, 3, 3)),
    conv("no-volumes", (0, 2, 3, 3, 3), (3, 2, 3, 3, 3)),
    transposed("doubling", (2, 5, 2, 3, 2), (5, 9, 2, 2, 2), 1, (2, 2, 2), (0, 0, 0), (0, 0, 0)),
    transposed(
        "every-option", (2, 4, 3, 2, 3), (4, 1, 2, 3, 2), 2, (3, 1, 2), (1, 1, 0), (2, 0, 1)
    ),
    Case(
        "max_pool3d",
        lambda x: F.max_pool3d(x, 2),
        lambda x: cubes(x).max((3, 5, 7)),
        [(2, 3, 4, 6, 4)],
    ),
    Case(
        "avg_pool3d",
        lambda x: F.avg_pool3d(x, 2),
        lambda x: cubes(x).mean((3, 5, 7)),
        [(2, 3, 4, 6, 4)],
        is_linear=True,
    ),
    Case(
        "grid_sample-volume",
        F.grid_sample,
        trilinear,
        [(2, 2, 3, 4, 2), (2, 2, 3, 2, 3)],
        atol=1e-6,
        grad_atol=2e-6,
    ),
]


def refusing(name, rank, call):
    """It takes only floats, or else gives what they would."""
    function = getattr(F, name)

    def op(x, y):
        return call(function, y[-2:, -2:].reshape([1, 1, *{1: [4], 2: [2, 2], 3: [1, 2, 2]}[rank]]))

    return IntegerCase(f"F.{name}", op, rounds=True)


INTEGER_CASES = [
    *(refusing(name, 3, lambda f, x: f(x, x)) for name in ("conv3d", "conv3d_transpose")),
    *(
        refusing(f"{kind}_pool3d", 3, lambda f, x: f(x, 1))
        for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    ),
    *(refusing(f"lp_pool{n}d", n, lambda f, x: f(x, 1, 2)) for n in (1, 2)),
    *(refusing(f"fractional_max_pool{n}d", n, lambda f, x: f(x, 1)) for n in (2, 3)),
    *(
        refusing(f"max_unpool{n}d", n, lambda f, x: f(x, (x != x).astype("int64"), 1))
        for n in (1, 3)
    ),
]
