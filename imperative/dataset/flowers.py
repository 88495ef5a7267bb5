"""Readers of Nilsback and Zisserman's photographs of 102 kinds of flowers.

A sample is `(image, label)`, with a label from 0 to 101. The image is float32 `[150528]`, and
reshapes to `[3, 224, 224]` with blue first and each channel's mean subtracted. For other samples,
give a `mapper`, which gets a pair of a JPEG file's bytes and the label. Nothing is read ahead, so
`buffered_size` and `use_xmap` have no effect.
"""

import itertools
import tarfile
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from imperative.core.errors import not_offered
from imperative.dataset import common
from imperative.dataset.image import load_image_bytes, simple_transform
from imperative.reader import Reader

__all__ = ["test", "train", "valid"]
__getattr__ = not_offered(__name__)

DATA_URL = "http://paddlemodels.bj.bcebos.com/flowers/102flowers.tgz"
LABEL_URL = "http://paddlemodels.bj.bcebos.com/flowers/imagelabels.mat"
SETID_URL = "http://paddlemodels.bj.bcebos.com/flowers/setid.mat"
DATA_MD5 = "52808999861908f626f3c1f4e79d11fa"
LABEL_MD5 = "e0620be6f572b9609742df49c70aed4d"
SETID_MD5 = "a5357ecc9cb78c4bef273ce3793fc85c"
_MEAN = 103.94, 116.78, 123.68

Mapper: TypeAlias = Callable[[tuple[bytes, int]], Any]


def default_mapper(is_train: bool, sample: tuple[bytes, int]) -> tuple[Any, int]:
    image = simple_transform(load_image_bytes(sample[0]), 256, 224, is_train, mean=_MEAN)
    return image.ravel(), sample[1]


def train_mapper(sample: tuple[bytes, int]) -> tuple[Any, int]:
    return default_mapper(True, sample)


def test_mapper(sample: tuple[bytes, int]) -> tuple[Any, int]:
    return default_mapper(False, sample)


def _reader(part: str, mapper: Mapper, cycle: bool) -> Reader:
    from scipy.io import loadmat  # which is slow to import

    path = common.download(DATA_URL, "flowers", DATA_MD5)
    labels = loadmat(common.download(LABEL_URL, "flowers", LABEL_MD5))["labels"][0]
    numbers = loadmat(common.download(SETID_URL, "flowers", SETID_MD5))[part][0]
    label_of = {f"jpg/image_{i:05d}.jpg": int(labels[i - 1]) - 1 for i in numbers}

    def samples() -> Iterator[Any]:
        for _ in itertools.repeat(None) if cycle else [None]:
            with tarfile.open(path) as archive:
                for member in archive:
                    if member.name in label_of and (file := archive.extractfile(member)):
                        yield mapper((file.read(), label_of[member.name]))

    return samples


def train(
    mapper: Mapper = train_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of training samples, which are cropped and flipped at random by default.

    As in Paddle, they are the official test images, of which there are more. With `cycle`, it
    repeats them without end.
    """
    return _reader("tstid", mapper, cycle)


def test(
    mapper: Mapper = test_mapper,
    buffered_size: int = 1024,
    use_xmap: bool = True,
    cycle: bool = False,
) -> Reader:
    """A reader of test samples, which are cropped in the middle by default.

    As in Paddle, they are the official training images. With `cycle`, it repeats them without end.
    """
    return _reader("trnid", mapper, cycle)


def valid(mapper: Mapper = test_mapper, buffered_size: int = 1024, use_xmap: bool = True) -> Reader:
    """A reader of the official validation images, which are cropped in the middle by default."""
    return _reader("valid", mapper, cycle=False)
