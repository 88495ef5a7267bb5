import numpy as np
from support import references as ref
from support.case import SAME, Case, Last, Positive, step

import imperative as paddle
from imperative.core.dispatch import apply
from imperative.ops.fused import AddRelu, FusedConv2d, MergedConv2d
from kernels_cpu.runtime.simd import LANES


def fused_conv(name, channels, filters, normalizes, atol=2e-6):
    geometry = {"stride": (1, 1), "padding": SAME, "dilation": (1, 1)}

    def op(*inputs):
        inputs = inputs + (None,) * (7 - len(inputs))
        return apply(FusedConv2d, *inputs, **geometry, epsilon=0.01, relu=True)

    def reference(x, weight, bias, *vectors):
        y = ref.conv2d(x, weight, bias, **geometry)
        if vectors:
            mean, variance, scale, shift = (vector[:, None, None] for vector in vectors)
            y = (y - mean) / np.sqrt(variance + 0.01) * scale + shift
        return np.maximum(y, 0)

    vector, images = (filters,), (2, max(channels, filters * (channels == 1)), 9, 8)
    norm = [vector, Positive(vector), vector, vector] if normalizes else []
    return step(
        f"fused-{name}", op, reference, images, (filters, channels, 3, 3), vector, *norm, atol=atol
    )


def merged_conv(merge, x_shape=None):
    how = {"stride": (1, 1), "padding": SAME, "dilation": (1, 1)}

    def op(x, weight, other=None):
        inputs = other, x, weight, *[None] * 5
        return apply(MergedConv2d, *inputs, merge=merge, epsilon=0.0, x_shape=x_shape, **how)

    def reference(x, weight, other=0):
        if x_shape:
            return np.maximum(ref.conv2d_grads(np.zeros(x_shape), weight, x, **how)[0], 0)
        return np.maximum(ref.conv2d(x, weight, np.zeros(3), **how) + other, 0)

    shapes = (2, 3, 5, 4), (3, 3, 3, 3), *[(2, 3, 5, 4)] * (x_shape is None)
    return step(f"fused-merged-{merge}", op, reference, *shapes, atol=2e-6)


@paddle.fuse
def scaled_rows(x, weight):
    return x * paddle.rsqrt(x.square().mean(-1, keepdim=True) + 0.5) * weight


def scaled_rows_reference(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weight


CASES = [
    Case("fused-formula", scaled_rows, scaled_rows_reference, [(3, 4), (4,)]),
    step(
        "fused-formula-large",
        scaled_rows,
        scaled_rows_reference,
        (130, 129),
        (129,),
        saved_atol=1e-6,
    ),
    fused_conv("relu", 3, 5, normalizes=False),
    fused_conv("norm", 3, LANES + 3, normalizes=True),
    fused_conv("winograd", 32, 35, normalizes=True, atol=1.3e-4),
    fused_conv("depthwise", 1, LANES + 3, normalizes=True),
    merged_conv("add_relu"),
    merged_conv("relu", x_shape=(2, 3, 5, 4)),
    *[
        Case(
            f"fused-add_relu-{name}",
            lambda *inputs: apply(AddRelu, *inputs),
            lambda x, y: np.maximum(x + y, 0),
            shapes,
        )
        for name, shapes in [("broadcast", [(3, 4), (4,)]), ("large", [Last((2, 9, 31, 31))] * 2)]
    ],
]
