from support import references as ref
from support.case import LARGE, Case, Last, step

import imperative.nn.functional as F
from imperative.core.dispatch import apply_all
from imperative.ops.rms_norm import SmallRmsNorm
from kernels_cpu.runtime.simd import LANES


def grouped(name, shape, groups):
    return Case(
        f"group_norm-{name}",
        lambda x, weight, bias: F.group_norm(x, groups, 1e-5, weight, bias),
        lambda x, weight, bias: ref.group_norm(x, groups, weight, bias),
        [shape, shape[1:2], shape[1:2]],
        atol=1e-6,
        grad_atol=2e-6,
    )


def rms_norm(x, weight):
    inverse = ((x * x).mean(-1, keepdims=True) + 0.1) ** -0.5
    return x * inverse * weight, inverse.ravel()


CASES = [
    step(
        "rms_norm",
        lambda *x: apply_all(SmallRmsNorm, x, {"eps": 0.1}),
        rms_norm,
        (2, 3, 7),
        (7,),
        outputs=2,
    ),
    grouped("pairs", (3, 6, 4, 5), 3),
    grouped("instances", Last(LARGE), 37),
    grouped("planes", (2, 6, 53, 55), 3),
    grouped("wide", (4, 2 * (2 * LANES + 1), 30), 2),
    Case("instance_norm", F.instance_norm, lambda x: ref.group_norm(x, 3), [(2, 3, 4, 5)]),
    Case(
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, 301, w, b),
        lambda x, w, b: ref.group_norm(x.reshape(-1, 301), 1, w, b).reshape(x.shape),
        [(5, 20, 301), (301,), (301,)],
        atol=1e-6,
        grad_atol=2e-6,
    ),
]
