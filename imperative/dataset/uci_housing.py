"""Harrison and Rubinfeld's Boston house prices. A sample is 13 scaled features, and the price."""

import hashlib

import numpy as np

from imperative.reader import Reader
from imperative.utils.download import fetch
from imperative.vision.datasets.arrays import download_folder

__all__ = ["test", "train"]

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
    return _reader(True)


def test() -> Reader:
    return _reader(False)
