"""The networks of `vision.models`, with weights that depend only on their keys and shapes.

To record `vision_models.npz`, run this file with a Python that has paddlepaddle 3.3.1.
"""

import math
import zlib
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_suffix(".npz")

_NOISE = np.random.RandomState(0).standard_normal(100_003).astype("float32")
_LOGITS, _POOLED = {"num_classes": 7}, {"num_classes": 0}
_IMAGES = {"num_classes": 0, "with_pool": False}
_SHUFFLES = "x0_25", "x0_33", "x0_5", "x1_0", "x1_5", "x2_0", "swish"

# By function, and perhaps a dash and more.
NETWORKS = {
    "alexnet": _LOGITS,
    "densenet121": {"dropout": 0.1, **_LOGITS},
    **{f"densenet{depth}": _POOLED for depth in (161, 169, 201, 264)},
    "googlenet": _LOGITS,
    "googlenet-images": _IMAGES,
    "mobilenet_v1": {"scale": 0.3, **_LOGITS},
    "mobilenet_v2": {"scale": 0.35, **_LOGITS},
    "mobilenet_v2-wide": {"scale": 1.3, **_IMAGES},
    "mobilenet_v3_small": _LOGITS,
    "mobilenet_v3_small-narrow": {"scale": 0.35, **_IMAGES},
    "mobilenet_v3_large": _LOGITS,
    "mobilenet_v3_large-narrow": {"scale": 0.75, **_LOGITS},
    **{f"resnext{depth}_{groups}x4d": _LOGITS for depth in (50, 101, 152) for groups in (32, 64)},
    **{f"shufflenet_v2_{kind}": _LOGITS for kind in _SHUFFLES},
    "squeezenet1_0": _LOGITS,
    "squeezenet1_1": _POOLED,
    "squeezenet1_1-unpooled": {"with_pool": False, **_LOGITS},
    "vgg11": {"batch_norm": True, **_LOGITS},
    **{f"vgg{depth}": _IMAGES for depth in (13, 16, 19)},
    **{f"wide_resnet{depth}_2": _LOGITS for depth in (50, 101)},
}


def _weight(key, shape):
    noise = np.resize(_NOISE[zlib.crc32(key.encode()) % 50_000 :][: math.prod(shape)], shape)
    if len(shape) == 1:
        return 1 + abs(noise) / 10 if key.endswith(("variance", "weight")) else noise / 10
    return noise * np.float32(1.6 / (shape[0] if len(shape) == 2 else noise[0].size)) ** 0.5


def results(paddle, name):
    """A checksum of the keys and shapes, the initial weights' spread, and some of each output."""
    model = getattr(paddle.vision.models, name.partition("-")[0])(**NETWORKS[name])
    # With no classes, Paddle's SqueezeNet keeps a head that has no elements.
    state = {key: x for key, x in model.state_dict().items() if x.size}
    shapes = {key: tuple(x.shape) for key, x in state.items()}
    spreads = [state[key][:8].numpy().std() for key in shapes if state[key][:8].size > 1000]
    for key, x in state.items():
        x.set_value(_weight(key, shapes[key]))
    side = 224 if name.startswith(("alexnet", "googlenet")) else 48
    model.eval()
    with paddle.no_grad():
        outputs = model(paddle.to_tensor(np.resize(_NOISE, (1, 3, side, side))))
    outputs = [x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]
    return {
        f"{name}:keys": zlib.crc32(repr([shapes, [x.shape for x in outputs]]).encode()),
        f"{name}:spreads": np.float16(spreads),
        f"{name}:outputs": np.concatenate([x.ravel()[:: x.size // 64 + 1] for x in outputs]),
    }


if __name__ == "__main__":
    import paddle

    np.savez_compressed(
        RECORDING, **{key: x for name in NETWORKS for key, x in results(paddle, name).items()}
    )
