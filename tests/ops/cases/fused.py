import numpy as np
from support import references as ref
from support.case import SAME, Case, Last, Positive, step

import imperative as paddle
from imperative.core.modes import modes
from imperative.ops.fused import AddRelu, FusedConv2d
from imperative.ops.normalization import normalize_batch
from imperative.ops.shared_normalization import BatchNormSharedMoments, SharedMoments
from kernels_cpu.runtime.simd import LANES


def norm(name, shape, training=True, relu=False, affine=True, data_format="NCHW", sync=False):
    axis = 1 if data_format == "NCHW" else -1
    running = np.linspace(-1, 1, shape[axis]), np.linspace(0.5, 2, shape[axis])

    def op(x, weight=None, bias=None):
        how = {"momentum": 0.9, "epsilon": 1e-5, "data_format": data_format, "relu": relu}
        fresh = [paddle.to_tensor(vector, x.dtype) for vector in running]
        if sync and not modes.is_alone:  # SyncBatchNorm's ops, which one rank would not choose
            how["shared"] = SharedMoments, BatchNormSharedMoments
        return normalize_batch(x, fresh, weight, bias, own_moments=training, **how)

    def reference(x, weight=1.0, bias=0.0):
        out = ref.batch_norm(x, weight, bias, *([] if training else running), axis=axis)
        return np.maximum(out, 0) if relu else out

    return Case(f"batch_norm-{name}", op, reference, [shape, *[(shape[axis],)] * 2 * affine])


def fused_conv(name, channels, filters, normalizes):
    geometry = {"stride": (1, 1), "padding": SAME, "dilation": (1, 1)}

    def op(*inputs):
        inputs = inputs + (None,) * (7 - len(inputs))
        return FusedConv2d.rerun(inputs, geometry | {"epsilon": 0.01, "relu": True})[0]

    def reference(x, weight, bias, *vectors):
        y = ref.conv2d(x, weight, bias, **geometry)
        if vectors:
            mean, variance, scale, shift = (vector[:, None, None] for vector in vectors)
            y = (y - mean) / np.sqrt(variance + 0.01) * scale + shift
        return np.maximum(y, 0)

    vector, images = (filters,), (2, max(channels, filters * (channels == 1)), 9, 8)
    norm = [vector, Positive(vector), vector, vector] if normalizes else []
    return step(f"fused-{name}", op, reference, images, (filters, channels, 3, 3), vector, *norm)


CASES = [
    fused_conv("relu", 3, 5, normalizes=False),
    fused_conv("norm", 3, LANES + 3, normalizes=True),
    fused_conv("winograd", 32, 35, normalizes=True),
    fused_conv("depthwise", 1, LANES + 3, normalizes=True),
    *[
        Case(
            f"fused-add_relu-{name}",
            lambda *inputs: AddRelu.rerun(inputs, {})[0],
            lambda x, y: np.maximum(x + y, 0),
            shapes,
        )
        for name, shapes in [("broadcast", [(3, 4), (4,)]), ("large", [Last((2, 9, 31, 31))] * 2)]
    ],
]
