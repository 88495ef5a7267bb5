"""Readers of Krizhevsky's CIFAR-10 and CIFAR-100, which are small colour images.

A sample is `(image, label)`. The image is float32 `[3072]` from 0 to 1, and reshapes to
`[3, 32, 32]`. The label is an int. Today's forms are `vision.datasets.Cifar10` and `Cifar100`.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from imperative.core.errors import not_offered
from imperative.reader import Reader
from imperative.vision.datasets import Cifar10, Cifar100

__all__ = ["test10", "test100", "train10", "train100"]
__getattr__ = not_offered(__name__)


def _reader(data: Cifar10, cycle: bool = False) -> Reader:
    def samples() -> Iterator[Any]:
        for _ in itertools.repeat(None) if cycle else [None]:
            for image, label in zip(data.images, data.labels.tolist(), strict=True):
                yield image.transpose(2, 0, 1).ravel() / np.float32(255), label

    return samples


def train10(cycle: bool = False) -> Reader:
    """A reader of CIFAR-10's 50,000 training samples. With `cycle`, it repeats them without end."""
    return _reader(Cifar10(mode="train"), cycle)


def test10(cycle: bool = False) -> Reader:
    """A reader of CIFAR-10's 10,000 test samples. With `cycle`, it repeats them without end."""
    return _reader(Cifar10(mode="test"), cycle)


def train100() -> Reader:
    """A reader of CIFAR-100's 50,000 training samples, whose labels are from 0 to 99."""
    return _reader(Cifar100(mode="train"))


def test100() -> Reader:
    """A reader of CIFAR-100's 10,000 test samples, whose labels are from 0 to 99."""
    return _reader(Cifar100(mode="test"))
