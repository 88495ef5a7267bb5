"""What the examples share: Fashion-MNIST as tensors, and saving rows of images as one picture."""

import numpy as np
from PIL import Image

import imperative as paddle
from imperative.cli.demo import SAMPLE


def load(mode, root=None):
    """Images of [N, 1, 28, 28] from 0 to 1, and labels. By default, the package's slice."""
    dataset = paddle.vision.datasets.FashionMNIST(mode=mode, root=root or SAMPLE)
    return paddle.to_tensor(dataset.images[:, None] / 255, "float32"), paddle.to_tensor(
        dataset.labels
    )


def save_rows(rows, path):
    framed = paddle.nn.functional.pad(paddle.concat(rows), [1, 1, 1, 1], value=1.0)
    sheet = (
        framed.reshape([len(rows), -1, 30, 30])
        .transpose([0, 2, 1, 3])
        .reshape([30 * len(rows), -1])
    )
    pixels = (255 * sheet.clip(0, 1)).numpy().astype(np.uint8)
    Image.fromarray(pixels.repeat(2, 0).repeat(2, 1)).save(path)
    print(f"saved {path}")
