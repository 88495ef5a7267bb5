"""Readers of Harrison and Rubinfeld's Boston house prices, for regression.

A sample is `(features, price)`, as float64 arrays `[13]` and `[1]`. Each feature has its mean
subtracted and is divided by its range, both taken over all 506 rows.
"""

import hashlib

import numpy as np

from imperative.core.errors import not_offered
from imperative.reader import Reader
from imperative.utils.download import fetch
from imperative.vision.datasets.arrays import download_folder

__all__ = ["test", "train"]
__getattr__ = not_offered(__name__)

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
feature_names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT".split()  # noqa: SIM905
_TRAINING_SHARE = 0.8


def _lines() -> list[str]:
    """A copy that Git or an editor gave other line ends is still the published file."""
    folder = download_folder("uci_housing")
    if (path := folder / URL.rpartition("/")[2]).is_file():
        text = path.read_text("utf-8-sig", errors="replace")
        lines = [f"{line.rstrip()}\n" for line in text.splitlines() if line.strip()]
        if hashlib.md5("".join(lines).encode(), usedforsecurity=False).hexdigest() == MD5:
            return lines
    return fetch(URL, folder, MD5).read_text("ascii").splitlines()


def _reader(is_training: bool) -> Reader:
    rows = np.loadtxt(_lines())
    features = (rows[:, :-1] - rows[:, :-1].mean(0)) / np.ptp(rows[:, :-1], axis=0)
    split = int(len(rows) * _TRAINING_SHARE)
    part = slice(split) if is_training else slice(split, None)
    return lambda: zip(features[part].copy(), rows[part, -1:].copy(), strict=True)


def train() -> Reader:
    """A reader of the first 80% of the rows, which are 404 samples."""
    return _reader(True)


def test() -> Reader:
    """A reader of the last 20% of the rows, which are 102 samples."""
    return _reader(False)
