"""Harrison and Rubinfeld's Boston house prices. A sample is 13 scaled features, and the price."""

import numpy as np

from imperative.reader import Reader
from imperative.utils.download import fetch
from imperative.vision.datasets.arrays import download_folder

__all__ = ["test", "train"]

URL = "http://paddlemodels.bj.bcebos.com/uci_housing/housing.data"
MD5 = "d4accdce7a25600298819f8e28e8d593"
feature_names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT".split()  # noqa: SIM905
_TRAINING_SHARE = 0.8


def _reader(is_training: bool) -> Reader:
    rows = np.loadtxt(fetch(URL, download_folder("uci_housing"), MD5))
    features = (rows[:, :-1] - rows[:, :-1].mean(0)) / np.ptp(rows[:, :-1], axis=0)
    split = int(len(rows) * _TRAINING_SHARE)
    part = slice(split) if is_training else slice(split, None)
    return lambda: zip(features[part].copy(), rows[part, -1:].copy(), strict=True)


def train() -> Reader:
    return _reader(True)


def test() -> Reader:
    return _reader(False)
