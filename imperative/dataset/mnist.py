"""Readers of LeCun, Cortes and Burges's MNIST, which is images of handwritten digits.

A sample is `(image, label)`. The image is float32 `[784]` from -1 to 1, and reshapes to `[28, 28]`.
The label is an int from 0 to 9. Today's form is `vision.datasets.MNIST`.
"""

import numpy as np

from imperative.core.errors import not_offered
from imperative.reader import Reader
from imperative.vision.datasets import MNIST

__all__ = ["test", "train"]
__getattr__ = not_offered(__name__)


def _reader(mode: str) -> Reader:
    data = MNIST(mode=mode)
    rows, labels = data.images.reshape(len(data), -1), data.labels.ravel().tolist()
    return lambda: zip((row / np.float32(255) * 2 - 1 for row in rows), labels, strict=True)


def train() -> Reader:
    """A reader of the 60,000 training samples."""
    return _reader("train")


def test() -> Reader:
    """A reader of the 10,000 test samples."""
    return _reader("test")
