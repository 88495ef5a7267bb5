import numpy as np
from support import references as ref
from support.case import LARGE, Case, Last

import imperative as paddle
from imperative.core.dispatch import apply_all
from imperative.core.modes import modes
from imperative.ops.batch_norm import Moments, normalize_batch
from imperative.ops.sync_batch_norm import BatchNormSharedMoments, SharedMoments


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

    return Case(
        f"batch_norm-{name}", op, reference, [shape, *[(shape[axis],)] * 2 * affine], atol=1e-6
    )


CASES = [
    Case(
        "moments",
        lambda x: apply_all(Moments, (x,), {}),
        lambda x: (x.mean((0, 2)), x.var((0, 2))),
        [(3, 4, 5)],
        outputs=2,
    ),
    norm("matrix", (6, 5)),
    norm("wide", (40, 1000), relu=True),
    norm("sequence", (3, 4, 5), affine=False),
    norm("images", LARGE),
    norm("images-relu", Last(LARGE), relu=True),
    norm("planes-relu", (3, 4, 1400), relu=True),
    norm("planes-eval", (3, 4, 1400), training=False, affine=False),
    norm("nhwc", (2, 3, 4, 5), data_format="NHWC"),
    norm("sync", (2, 3, 4, 5), relu=True, sync=True),
    norm("eval", (2, 3, 4, 5), training=False),
    norm("eval-relu", Last(LARGE), training=False, relu=True),
]
