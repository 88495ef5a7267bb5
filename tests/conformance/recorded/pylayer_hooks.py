"""Custom backward passes with PyLayer, gradient hooks and forward hooks.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
from paddle import nn

rng = np.random.RandomState(411)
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


def record(name, function, *arrays):
    """Store the output and the gradient of a random projection of it for every input."""
    inputs = [paddle.to_tensor(a, stop_gradient=False) for a in arrays]
    out = function(*inputs)
    (out * paddle.to_tensor(np.asarray(normal(*out.shape)))).sum().backward()
    results[name] = out.numpy()
    for i, tensor in enumerate(inputs):
        results[f"{name}.grad{i}"] = tensor.grad.numpy()


class HardSign(paddle.autograd.PyLayer):
    """A sign whose gradient is that of tanh."""

    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(x)
        ctx.gain = gain
        return paddle.sign(x) * gain

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * ctx.gain * (1 - paddle.tanh(x) ** 2)


class SumAndProduct(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a + b, a * b

    @staticmethod
    def backward(ctx, sum_grad, product_grad):
        a, b = ctx.saved_tensor()
        return sum_grad + product_grad * b, sum_grad + product_grad * a


record("hard_sign", lambda x: HardSign.apply(x, gain=0.5), normal(3, 4))
record("both_outputs", lambda a, b: paddle.concat(SumAndProduct.apply(a, b)), normal(4), normal(4))
record("one_output", lambda a, b: SumAndProduct.apply(a, b)[1], normal(4), normal(4))

seen = []
x = leaf(normal(4))
middle = x * x
middle.register_hook(lambda grad: grad * 10)
middle.register_hook(lambda grad: seen.append(grad.numpy()))
x.register_hook(lambda grad: grad * 0).remove()
x.register_hook(lambda grad: grad + 1)
(paddle.sin(middle) + middle + x).sum().backward()
results.update(seen=np.array(seen), hooked=x.grad.numpy())

layer = randomize(nn.Linear(3, 2))
before = layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] * 2,))
after = layer.register_forward_post_hook(lambda _, inputs, out: out + inputs[0].sum())
batch = normal(2, 3)
record("layer_hooked", layer, batch)
before.remove()
after.remove()
record("layer_plain", layer, batch)

np.savez(sys.argv[1], **results)
