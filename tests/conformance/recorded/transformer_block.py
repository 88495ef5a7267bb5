"""Embeddings and a causally masked encoder layer trained as a language model.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(41)
results = {}


def normal(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype("float32")


def randomize(model, scale=0.3):
    """Give every trainable parameter values from rng; vectors other than biases stay near 1."""
    for name, p in sorted(model.state_dict().items()):
        if name.endswith(("_mean", "_variance")):
            continue
        if len(p.shape) > 1 or name.endswith("bias"):
            p.set_value(normal(*p.shape, scale=scale))
        else:
            p.set_value(1 + normal(*p.shape, scale=0.1))
    return model


def record_state(prefix, model):
    for name, value in model.state_dict().items():
        results[prefix + name] = value.numpy()


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(11, 8, padding_idx=0)
        self.positions = nn.Embedding(5, 8)
        self.block = nn.TransformerEncoderLayer(
            8, 2, 16, dropout=0.0, activation="gelu", normalize_before=True
        )
        self.norm = nn.LayerNorm(8)

    def forward(self, ids):
        length = ids.shape[1]
        future = paddle.triu(paddle.full([length, length], -1e9), diagonal=1)
        h = self.block(self.tokens(ids) + self.positions(paddle.arange(length)), future)
        return paddle.matmul(self.norm(h), self.tokens.weight, transpose_y=True)


model = randomize(Model())
optimizer = paddle.optimizer.SGD(
    0.1, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
)
losses = []
for _ in range(3):
    text = rng.randint(1, 11, (3, 6)).astype("int64")
    text[0, 4:] = 0
    text = paddle.to_tensor(text)
    logits = model(text[:, :-1])
    loss = F.cross_entropy(logits, text[:, 1:], ignore_index=0)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    losses.append(float(loss))
results["losses"], results["logits"] = np.array(losses, "float32"), logits.numpy()
results["keys"] = np.array(list(model.state_dict()))
record_state("state.", model)

np.savez(sys.argv[1], **results)
