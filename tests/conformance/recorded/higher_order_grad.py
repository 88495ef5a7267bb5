"""paddle.grad with create_graph, and how gradients accumulate over backward calls.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
from paddle import nn

rng = np.random.RandomState(218)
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


def leaf(values):
    return paddle.to_tensor(values, stop_gradient=False)


x = leaf(normal(5))
[first] = paddle.grad((paddle.sin(x) * x**2).sum(), x, create_graph=True)
[second] = paddle.grad(first.sum(), x, create_graph=True)
[third] = paddle.grad(second.sum(), x)
results.update(first=first.numpy(), second=second.numpy(), third=third.numpy())
results["leaf_untouched"] = np.array(x.grad is None)

# Fit a network to the equation u'' + u = 0.
net = randomize(nn.Sequential(nn.Linear(1, 6), nn.Tanh(), nn.Linear(6, 1)), scale=0.8)
t = leaf(normal(7, 1))
u = net(t)
[slope] = paddle.grad(u, t, create_graph=True)
[curvature] = paddle.grad(slope, t, create_graph=True)
residual = ((curvature + u) ** 2).mean()
residual.backward()
results.update(slope=slope.numpy(), curvature=curvature.numpy(), residual=residual.numpy())
for name, p in net.named_parameters():
    results["net.grad." + name] = p.grad.numpy()

a, unused = leaf(normal(3, 2)), leaf(normal(2))
seeded, missing = paddle.grad(
    paddle.exp(a), [a, unused], paddle.to_tensor(normal(3, 2)), allow_unused=True
)
results.update(seeded=seeded.numpy(), unused_is_none=np.array(missing is None))

w = leaf(normal(4))
dropped = w * 3
kept = paddle.tanh(dropped)
kept.retain_grads()
total = (kept * kept.detach() + kept**2).sum()
total.backward(retain_graph=True)
results.update(
    once=w.grad.numpy(), kept=kept.grad.numpy(), dropped_is_none=np.array(dropped.grad is None)
)
total.backward()
results["twice"] = w.grad.numpy()
w.clear_grad()
results["cleared"] = w.grad.numpy()

np.savez(sys.argv[1], **results)
