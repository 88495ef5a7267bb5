import operator
from dataclasses import replace

import numpy as np
import scipy.special
from support.case import BOX, Case, alike, labels

import imperative as paddle
import imperative.nn.functional as F
from imperative.core.dispatch import apply, apply_all
from imperative.ops.fused_products import FusedMatmul, MatmulGelu
from imperative.ops.linalg import MatmulAndSums
from kernels_cpu.runtime.simd import LANES


def matmul_gelu(x, y, bias):
    product = np.tanh(x) @ np.tanh(y) + np.tanh(bias)
    return product * scipy.special.ndtr(product), product


FUSED = [
    Case(
        "matmul_and_sums",
        lambda x, y: apply_all(MatmulAndSums, (x, y), {}),
        lambda x, y: (x @ y, y.sum(0)),
        [(7, 9), (9, 21)],
        outputs=2,
        is_linear=True,
        saved_atol=2e-6,  # its decomposition sums in float64
    ),
    Case(
        "fused_matmul",
        lambda *inputs: apply(FusedMatmul, *inputs, epilogue="add"),
        lambda x, y, bias, other: x @ y + bias + other,
        [(2, 3, 4), (4, 5), (5,), (2, 3, 5)],
        is_linear=True,
    ),
    Case(
        "matmul_gelu",
        # Bounded, since an exported GELU takes a product to be finite.
        lambda *inputs: apply_all(MatmulGelu, tuple(x.tanh() for x in inputs), {}),
        matmul_gelu,
        [(2, 3, 4), (4, 5), (5,)],
        outputs=2,
        atol=1e-6,
        grad_atol=1e-6,
    ),
]
CASES = [
    *FUSED,  # with a gradient to keep, these are decomposed
    *(replace(case, id=f"{case.id}-kernel", differentiable=False) for case in FUSED),
    *(
        alike(f"matmul-{name}", operator.matmul, left, right, is_linear=True)
        for name, left, right in [
            ("small", (3, 4), (4, 5)),
            ("partial-tiles", (17, 1), (1, 33)),
            ("empty-sum", (2, 0), (0, 3)),
            ("no-rows", (0, 4), (4, 3)),
            ("vectors", (7,), (7,)),
            ("vector-by-batch", (4,), (2, 4, 3)),
            ("batch-by-vector", (2, 3, 4), (4,)),
            ("batch-by-matrix", (2, 3, 4), (4, 5)),
            ("broadcast", (2, 1, 3, 4), (3, 4, 2)),
            ("deep", (31, 700), (700, 4 * LANES + 5)),
            ("tall", (1201, 40), (40, 4 * LANES)),
            ("wide", (13, 260), (260, 256 + 3 * LANES)),
            ("large-batch", (5, 50, 60), (5, 60, 2 * LANES - 1)),
            ("one-row", (1, 600), (600, 290)),
            ("one-row-batched", (2, 1, 300), (2, 300, 290)),
            ("tiny-batch", (900, 2, 3), (900, 3, 3)),
        ]
    ),
    Case(
        "matmul-transposed",
        lambda x, y: x.matmul(y, True, True),
        lambda x, y: x.T @ y.T,
        [(300, 70), (90, 300)],
        is_linear=True,
    ),
    *(
        alike(f"matmul-{name}", lambda x, y: x @ y.T, left, right, is_linear=True)
        for name, left, right in [
            ("tied", (3, 1, 131), (515, 131)),
            ("dots", (2, 2100), (40, 2100)),
        ]
    ),
    alike("matmul-strided", lambda x, y: x[::-2, 1:] @ y[:, ::3], (9, 8), (7, 10), is_linear=True),
    alike(
        "matmul-heads",
        lambda x: x.transpose([1, 0, 2]) @ x.transpose([1, 2, 0]),
        (19, 3, 17),
        is_linear=True,
    ),
    alike(
        "matmul-integers", operator.matmul, labels(9, 3, 4), labels(9, 4, 2), differentiable=False
    ),
    Case(
        "linear", F.linear, lambda x, w, b: x @ w + b, [(2, 9, 30), (30, 75), (75,)], is_linear=True
    ),
    Case("prod", lambda x: x.prod(2), lambda x: x.prod(2), [BOX]),
    Case("logsumexp", lambda x: x.logsumexp(1), lambda x: np.logaddexp.reduce(x, 1), [BOX]),
    Case("norm", lambda x: x.norm(3, 1), lambda x: np.linalg.norm(x, 3, 1), [BOX]),
    Case("norm-euclidean", lambda x: x.norm(2, 1), lambda x: np.linalg.norm(x, 2, 1), [BOX]),
    Case("norm-matrix", lambda x: x.norm(1, [2, 0]), lambda x: np.linalg.norm(x, 1, (2, 0)), [BOX]),
    Case(
        "norm-nuclear",
        lambda x: x.norm("nuc", [0, 2]),
        lambda x: np.linalg.norm(x, "nuc", (0, 2)),
        [BOX],
        onnx_lacks="singular_values",
    ),
    Case(
        "inverse",
        lambda x: (x + 4 * paddle.eye(3, dtype=x.dtype)).inverse(),
        lambda x: np.linalg.inv(x + 4 * np.eye(3)),
        [(2, 3, 3)],
        onnx_lacks="inverse",
    ),
    Case(
        "inverse-batch",
        lambda x: (x + 9 * paddle.eye(8, dtype=x.dtype)).inverse(),
        lambda x: np.linalg.inv(x + 9 * np.eye(8)),
        [(131, 8, 8)],
        onnx_lacks="inverse",
    ),
]
