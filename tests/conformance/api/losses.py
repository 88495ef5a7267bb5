"""Losses with margins, likelihoods, trees of classes and alignments."""

import functools

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

nn, F = paddle.nn, paddle.nn.functional
SCORES, CHANCES = (3, 4), Between(0.05, 0.95)
SIGNS = np.float32([[1, -1, 1, 1], [-1, -1, 1, -1], [1, 1, -1, -1]])
BITS, CLASSES = (SIGNS + 1) / 2, np.int64([2, 0, 3])
COUNTS = np.float32([[0, 1, 2, 7], [3, 0, 1, 1], [0, 0, 4, 2]])
LISTS = np.int64([[3, 0, -1, 1], [1, 1, 2, -1], [-1, 0, 0, 0]])
WEIGHTS = np.float32([0.5, 2, 1, 3])
TARGETS = np.int32([[1, 1, 2], [2, 1, 0], [1, 0, 0]])
FRAMES, LENGTHS = np.int64([5, 3, 4]), np.int64([3, 2, 1])
CTC = [(5, 3, 4), TARGETS, FRAMES, LENGTHS]
RNNT = [(3, 5, 4, 4), TARGETS, np.int32(FRAMES), np.int32(LENGTHS)]


def both(function, layer, inputs, options, **how):
    """The function with its defaults, and the layer with `options` and no reduction."""

    def make():
        given = {k: paddle.to_tensor(x) if k == "weight" else x for k, x in options.items()}
        return getattr(nn, layer)(**given, reduction="none")

    return [
        Row(f"F.{function}", getattr(F, function), inputs, **how),
        Row(f"nn.{layer}", lambda *tensors: make()(*tensors), inputs, **how),
    ]


def adaptive(x, label, head, bias, *tails):
    return F.adaptive_log_softmax_with_loss(x, label, head, [tails[:2], tails[2:]], [2, 4, 7], bias)


def with_grad(loss):
    """For a gradient that is scaled on purpose, and so is not the slope."""

    def run(x, *target):
        out = loss(x, *target)
        return out, *paddle.grad(out.sum(), x)

    return run


ROWS = [
    *both("ctc_loss", "CTCLoss", CTC, {"blank": 3, "zero_infinity": True}),
    Row("F.ctc_loss-empty", lambda *x: F.ctc_loss(*x, reduction="sum"), [*CTC[:3], LENGTHS - 1]),
    Row(
        "F.ctc_loss-norm_by_times",
        with_grad(functools.partial(F.ctc_loss, norm_by_times=True)),
        CTC,
        differentiable=False,
    ),
    Row("F.rnnt_loss", functools.partial(F.rnnt_loss, fastemit_lambda=0), RNNT),
    Row("nn.RNNTLoss", with_grad(nn.RNNTLoss(3, 0.5, "none")), RNNT, differentiable=False),
    *both("soft_margin_loss", "SoftMarginLoss", [SCORES, SIGNS], {}),
    *both(
        "multi_label_soft_margin_loss",
        "MultiLabelSoftMarginLoss",
        [SCORES, BITS],
        {"weight": WEIGHTS},
    ),
    *both("hinge_embedding_loss", "HingeEmbeddingLoss", [SCORES, SIGNS], {"margin": 0.3}),
    *both(
        "poisson_nll_loss",
        "PoissonNLLLoss",
        [CHANCES, COUNTS],
        {"log_input": False, "full": True, "epsilon": 0.01},
    ),
    *both(  # Paddle gives the variance no gradient
        "gaussian_nll_loss",
        "GaussianNLLLoss",
        [SCORES, SCORES, np.float32([0.1, 1, 2])],
        {"full": True, "epsilon": 0.05},
    ),
    Row(
        "F.gaussian_nll_loss-variance",
        F.gaussian_nll_loss,
        [SCORES, SCORES, CHANCES],
        recorded_grad=False,
    ),
    *both(
        "multi_margin_loss",
        "MultiMarginLoss",
        [SCORES, CLASSES],
        {"p": 2, "margin": 0.5, "weight": WEIGHTS},
    ),
    *both("multi_label_margin_loss", "MultiLabelMarginLoss", [SCORES, LISTS], {}),
    *both(
        "cosine_embedding_loss",
        "CosineEmbeddingLoss",
        [SCORES, SCORES, np.int64([1, -1, -1])],
        {"margin": -0.5},
    ),
    *both(
        "triplet_margin_loss",
        "TripletMarginLoss",
        [SCORES] * 3,
        {"margin": 2.0, "p": 3.0, "epsilon": 0.1, "swap": True},
    ),
    *both(
        "triplet_margin_with_distance_loss",
        "TripletMarginWithDistanceLoss",
        [SCORES] * 3,
        {"margin": 3.0, "swap": True},  # Paddle's layer ignores its distance_function
    ),
    Row(
        "F.triplet_margin_with_distance_loss-own",
        lambda *x: F.triplet_margin_with_distance_loss(*x, lambda a, b: (a - b).square().sum(1), 9),
        [SCORES] * 3,
    ),
    Row(
        "F.gaussian_nll_loss-epsilon",
        lambda x, y, variance: F.gaussian_nll_loss(x, y, variance, epsilon=0.5),
        [SCORES, SCORES, BITS],
        differentiable=False,
    ),
    Row("F.log_loss", F.log_loss, [Between(0, 1, (4, 1)), BITS[:1].T]),
    Row("F.dice_loss", F.dice_loss, [Between(0, 1, (2, 3, 4)), LISTS[:2, :3, None] % 4]),
    Row("F.npair_loss", F.npair_loss, [SCORES, SCORES, np.float32([1, 0, 1])]),
    # These paths have one length. Paddle adds log(2) for each step that a shorter one lacks.
    Row(
        "F.hsigmoid_loss",
        lambda x, label, weight: F.hsigmoid_loss(x, label, 8, weight),
        [SCORES, np.int64([7, 0, 5]), (7, 4)],
    ),
    Row("nn.HSigmoidLoss", lambda: nn.HSigmoidLoss(4, 4), [SCORES, CLASSES], is_layer=True),
    Row(
        "nn.HSigmoidLoss-custom",
        functools.partial(nn.HSigmoidLoss, 4, 4, is_custom=True),
        [SCORES, CLASSES, np.int64([[0, 1], [0, 3], [2, 1]]), np.int64(BITS[:, :2])],
        is_layer=True,
    ),
    Row(
        "F.adaptive_log_softmax_with_loss",
        adaptive,
        [(4, 3), np.int64([6, 1, 2, 4]), (3, 4), (4,), (3, 2), (2, 2), (3, 1), (1, 3)],
    ),
]
