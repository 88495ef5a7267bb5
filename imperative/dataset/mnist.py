"""A sample is 784 float32 pixels from -1 to 1, and an int."""

import numpy as np

from imperative.reader import Reader
from imperative.vision.datasets import MNIST

__all__ = ["test", "train"]


def _reader(mode: str) -> Reader:
    data = MNIST(mode=mode)
    rows, labels = data.images.reshape(len(data), -1), data.labels.ravel().tolist()
    return lambda: zip((row / np.float32(255) * 2 - 1 for row in rows), labels, strict=True)


def train() -> Reader:
    return _reader("train")


def test() -> Reader:
    return _reader("test")
