import numpy as np
from support.case import BOX, LARGE, Last, step

from imperative import nn


def clipped(*grads):
    return [grad for _, grad in nn.ClipGradByGlobalNorm(2.0)([(None, grad) for grad in grads])]


def reference(*grads):
    return [2 * grad / np.sqrt(sum((each**2).sum() for each in grads)) for grad in grads]


CASES = [step("clip_by_norm", clipped, reference, BOX, Last(LARGE), outputs=2, saved_atol=1e-9)]
