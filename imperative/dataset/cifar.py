"""A sample is 3 x 32 x 32 float32 pixels in a row, from 0 to 1, and an int."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from imperative.reader import Reader
from imperative.vision.datasets import Cifar10, Cifar100

__all__ = ["test10", "test100", "train10", "train100"]


def _reader(data: Cifar10, cycle: bool = False) -> Reader:
    def samples() -> Iterator[Any]:
        for _ in itertools.repeat(None) if cycle else [None]:
            for image, label in zip(data.images, data.labels.tolist(), strict=True):
                yield image.transpose(2, 0, 1).ravel() / np.float32(255), label

    return samples


def train10(cycle: bool = False) -> Reader:
    return _reader(Cifar10(mode="train"), cycle)


def test10(cycle: bool = False) -> Reader:
    return _reader(Cifar10(mode="test"), cycle)


def train100() -> Reader:
    return _reader(Cifar100(mode="train"))


def test100() -> Reader:
    return _reader(Cifar100(mode="test"))
