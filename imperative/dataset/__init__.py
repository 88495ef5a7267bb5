"""Data sets as readers. Their files are found, or downloaded, as `vision.datasets` does it."""

from imperative.core.errors import not_offered as _not_offered
from imperative.dataset import (
    cifar,
    common,
    flowers,
    image,
    imdb,
    imikolov,
    mnist,
    uci_housing,
    wmt16,
)

__all__ = [
    "cifar",
    "common",
    "flowers",
    "image",
    "imdb",
    "imikolov",
    "mnist",
    "uci_housing",
    "wmt16",
]
__getattr__ = _not_offered(__name__)
