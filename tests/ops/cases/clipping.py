import numpy as np
from support.case import BOX, LARGE, Case, Last, step

from imperative import nn
from imperative.core.dispatch import apply, apply_all
from imperative.ops.clipping import ScaleLoss, Unscale
from imperative.ops.creation import full


def clipped(*grads):
    return [grad for _, grad in nn.ClipGradByGlobalNorm(2.0)([(None, grad) for grad in grads])]


def reference(*grads):
    return [2 * grad / np.sqrt(sum((each**2).sum() for each in grads)) for grad in grads]


def unscaled(x, y):
    x, y = x.detach(), y.detach()
    *outs, count = apply_all(Unscale, (x, full([], 0.125, "float64"), y), {})
    barred = apply_all(Unscale, ((y > 0).where(np.inf, y), full([], 1, "float64")), {})[1]
    return *outs, ((count + barred) == (y > 0).sum().astype("float64")).astype(x.dtype)


CASES = [
    Case("scale_loss", lambda x: apply(ScaleLoss, x, full([], 8, x.dtype)), lambda x: x * 8, [BOX]),
    step("clip_by_norm", clipped, reference, BOX, Last(LARGE), outputs=2, saved_atol=1e-9),
    step(
        "unscale", unscaled, lambda x, y: (x / 8, y / 8, np.ones(())), BOX, Last(LARGE), outputs=3
    ),
]
