"""Reading and assigning through slices, index tensors and masks, with gradients.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle

rng = np.random.RandomState(854)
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


rows = paddle.to_tensor(np.array([2, 0, 2], "int64"))
columns = paddle.to_tensor(np.array([1, 3, 0], "int64"))
picks = paddle.to_tensor(rng.randint(0, 5, (3, 4, 2)).astype("int64"))
reads = {
    "element": lambda x: x[1, -1, 2],
    "strided": lambda x: x[:, 1::2, ::-2],
    "new_axis": lambda x: x[..., None, 1:4],
    "repeated_rows": lambda x: x[rows],
    "paired": lambda x: x[rows, columns],
    "separated": lambda x: x[rows, :, columns],
    "list": lambda x: x[:, [3, 1]],
    "masked": lambda x: x[x > 0.5],
    "gather": lambda x: paddle.gather(x, columns, axis=1),
    "gather_nd": lambda x: paddle.gather_nd(x, paddle.stack([rows, columns], axis=1)),
    "along_axis": lambda x: paddle.take_along_axis(x, picks, axis=2),
    "where": lambda x: paddle.where(x > 0, x, 0.1 * x * x),
}
for name, function in reads.items():
    record(name, function, normal(3, 4, 5))


def assigned(x, index, value):
    y = x * 2
    y[index] = value
    return y


record(
    "set_slice",
    lambda x, v: assigned(x, (slice(1, 3), slice(None, None, 2)), v),
    normal(4, 5),
    normal(2, 3),
)
record("set_broadcast", lambda x, v: assigned(x, slice(0, 2), v), normal(4, 5), normal(5))
record("set_rows", lambda x, v: assigned(x, columns, v), normal(4, 5), normal(3, 5))
record("set_scalar", lambda x: assigned(x, (Ellipsis, -1), 7.0), normal(4, 5))
record("set_masked", lambda x: assigned(x, x < 0, 0.0), normal(4, 5))

# A slice shares memory with its source; numpy() does not.
base = paddle.to_tensor(normal(3, 4))
base[1][2:] = 9.0
base.numpy()[0, 0] = -9.0
results["after_writes"] = base.numpy()

np.savez(sys.argv[1], **results)
