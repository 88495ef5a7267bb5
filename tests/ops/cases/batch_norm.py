import numpy as np
from support import references as ref
from support.case import LARGE, Case, Last, Positive, exact, step

import imperative as paddle
from imperative.core.dispatch import apply, apply_all
from imperative.core.modes import modes
from imperative.ops.batch_norm import (
    FusedBatchNorm,
    FusedBatchNormGrads,
    FusedBatchNormOwnMoments,
    Moments,
    normalize_batch,
)
from imperative.ops.sync_batch_norm import BatchNormSharedMoments, SharedMoments
from kernels_cpu.formula import single


def running_moments(channels):
    return exact(np.linspace(-1, 1, channels)), exact(np.linspace(0.5, 2, channels))


def norm(name, shape, training=True, relu=False, affine=True, data_format="NCHW", sync=False):
    axis = 1 if data_format == "NCHW" else -1
    running = running_moments(shape[axis])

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


def fused(name, shape, training, relu=False, activation=None):
    running = running_moments(shape[1])
    how = {"epsilon": 1e-5, "relu": relu, "activation": activation and single(activation, 1)}

    def op(x, weight, bias, residual):
        moments = [paddle.to_tensor(vector, x.dtype) for vector in running]
        if training:
            moments = apply_all(Moments, (x.detach(),), {})
        kind = FusedBatchNormOwnMoments if training else FusedBatchNorm
        return apply(kind, x, *moments, weight, bias, residual, **how)

    def reference(x, weight, bias, residual):
        out = ref.batch_norm(x, weight, bias, *([] if training else running), axis=1) + residual
        return np.maximum(out, 0) if relu else getattr(np, activation)(out)

    return step(f"fused-{name}", op, reference, shape, *[shape[1:2]] * 2, shape, atol=2e-6)


def fused_grads(dout, x, mean, variance, gate):
    inputs = dout, x, mean, variance, None, None, gate
    formula = single("multiply", 2)._replace(compiles_small=True)
    return apply_all(FusedBatchNormGrads, inputs, {"epsilon": 0.01, "formula": formula})


def fused_grads_reference(dout, x, mean, variance, gate):
    before, normal = dout * gate, (x - mean[:, None]) / np.sqrt(variance[:, None] + 0.01)
    return (before * normal).sum((0, 2)), before.sum((0, 2)), before


CASES = [
    fused("batch_norm-residual", (2, 11, 4, 5), training=True, relu=True),
    fused("batch_norm-planes", (3, 4, 1400), training=False, activation="tanh"),
    step(
        "fused-batch_norm-grads",
        fused_grads,
        fused_grads_reference,
        *[(3, 11, 5), (3, 11, 5), (11,), Positive((11,)), (3, 11, 5)],
        outputs=3,
        saved_atol=4e-6,
        atol=2e-6,
    ),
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
