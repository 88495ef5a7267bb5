"""Classification and regression losses with weights, ignored labels and reductions.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(843)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def record(name, function, *arrays):
    """Store the output and the gradient of a random projection of it for every input."""
    inputs = [paddle.to_tensor(a, stop_gradient=False) for a in arrays]
    out = function(*inputs)
    (out * paddle.to_tensor(np.asarray(normal(*out.shape)))).sum().backward()
    results[name] = out.numpy()
    for i, tensor in enumerate(inputs):
        results[f"{name}.grad{i}"] = tensor.grad.numpy()


labels = rng.randint(0, 4, 6).astype("int64")
hard = paddle.to_tensor(labels)
soft = paddle.to_tensor(rng.dirichlet(np.ones(4), 6).astype("float32"))
binary = paddle.to_tensor(rng.randint(0, 2, (6, 4)).astype("float32"))
target = paddle.to_tensor(normal(6, 4))
weight = paddle.to_tensor(rng.uniform(0.5, 2, 4).astype("float32"))
cases = {
    "ce": lambda x: F.cross_entropy(x, hard),
    "ce_column_labels": lambda x: F.cross_entropy(x, hard.unsqueeze(1), reduction="none"),
    "ce_unreduced": lambda x: F.cross_entropy(x, hard, reduction="none"),
    "ce_weighted": lambda x: F.cross_entropy(x, hard, weight=weight),
    "ce_ignoring": lambda x: F.cross_entropy(x, hard, ignore_index=int(labels[0])),
    "ce_soft": lambda x: F.cross_entropy(x, soft, soft_label=True),
    "ce_smoothed": lambda x: F.cross_entropy(x, hard, label_smoothing=0.1),
    "nll": lambda x: F.nll_loss(F.log_softmax(x), hard, weight=weight),
    "kl": lambda x: F.kl_div(F.log_softmax(x), soft, reduction="batchmean"),
    "bce": lambda x: F.binary_cross_entropy(F.sigmoid(x), binary),
    "bce_logits": lambda x: F.binary_cross_entropy_with_logits(x, binary, pos_weight=weight),
    "mse_sum": lambda x: F.mse_loss(x, target, reduction="sum"),
    "l1": lambda x: F.l1_loss(x, target),
    "huber": lambda x: F.smooth_l1_loss(x, target, delta=0.7),
    "cosine": lambda x: F.cosine_similarity(x, target),
}
for name, function in cases.items():
    record(name, function, normal(6, 4))

pixels = paddle.to_tensor(rng.randint(0, 3, (2, 4, 5)).astype("int64"))
record("ce_pixels", lambda x: nn.CrossEntropyLoss(axis=1)(x, pixels), normal(2, 3, 4, 5))

np.savez(sys.argv[1], **results)
