"""Paddle's old data sets, as readers: functions that return an iterator of samples.

Group a reader's samples with `paddle.batch`. The files are kept in `~/.cache/paddle/dataset`, and
downloaded if they are not there. For a `DataLoader`, use `vision.datasets` instead.
"""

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
