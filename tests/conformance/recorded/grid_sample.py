"""grid_sample in every mode, padding and corner convention, and affine_grid.
Recorded with paddlepaddle 3.3.1.
"""

import sys

import numpy as np
import paddle
import paddle.nn.functional as F

rng = np.random.RandomState(456)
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


image = normal(2, 2, 4, 5)
grid = rng.uniform(-1.7, 1.7, (2, 3, 4, 2)).astype("float32")
for padding in ["zeros", "border", "reflection"]:
    for aligned in [True, False]:
        name = "{}.{}".format(padding, "aligned" if aligned else "unaligned")
        options = {"padding_mode": padding, "align_corners": aligned}
        record("bilinear." + name, lambda x, g: F.grid_sample(x, g, **options), image, grid)
        record(
            "nearest." + name,
            lambda x: F.grid_sample(x, paddle.to_tensor(grid), "nearest", **options),
            image,
        )

theta = np.eye(2, 3, dtype="float32") + normal(2, 2, 3, scale=0.3)
record("affine.aligned", lambda t: F.affine_grid(t, [2, 2, 3, 4]), theta)
record("affine.unaligned", lambda t: F.affine_grid(t, [2, 2, 3, 4], align_corners=False), theta)
record("defaults", lambda x, t: F.grid_sample(x, F.affine_grid(t, [2, 2, 6, 3])), image, theta)

np.savez(sys.argv[1], **results)
