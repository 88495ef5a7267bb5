"""CIFAR-10 and CIFAR-100, by Krizhevsky, Nair and Hinton."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from imperative.core.errors import warn_at_caller
from imperative.serialization.pickles import load_plain
from imperative.utils.download import fetch
from imperative.vision.datasets.arrays import ImageArrays, PathLike, Transform, download_folder

_TRAINING_BATCHES, _BATCH_SIZE = 5, 10_000  # as published


def _batch_files(source: Path, pattern: str) -> Iterator[tuple[str, IO[bytes]]]:
    if source.is_dir():
        for path in source.rglob("*"):
            if re.fullmatch(pattern, path.name):
                with path.open("rb") as file:
                    yield path.name, file
        return
    with tarfile.open(source) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if re.fullmatch(pattern, name) and (packed := archive.extractfile(member)):
                yield name, packed


def _read_batch(file: IO[bytes], field: str, classes: int) -> tuple[Any, Any]:
    batch = {
        key.decode() if isinstance(key, bytes) else key: value
        for key, value in load_plain(file).items()
    }
    images, labels = np.asarray(batch["data"]), np.asarray(batch[field], np.int64)
    if images.dtype != np.uint8 or images.shape != (*labels.shape, 3 * 32 * 32) or labels.ndim != 1:
        raise ValueError(
            f"a batch has images {images.dtype}{list(images.shape)} and {labels.size} labels"
        )
    if not ((labels >= 0) & (labels < classes)).all():
        raise ValueError(f"its labels go from {labels.min()} to {labels.max()}")
    return images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


class Cifar10(ImageArrays):
    """CIFAR-10: small colour photographs in ten classes.

    A sample is an image `[32, 32, 3]` and a 0-D int64 label.

    `data_file` is the Python version's archive, or a folder that it was unpacked into. Without it,
    the archive is downloaded once. `backend` is as for `MNIST`.
    """

    URL = "https://dataset.bj.bcebos.com/cifar/cifar-10-python.tar.gz"
    MD5 = "c58f30108f718f92721af3b95e74349a"
    _CLASSES, _LABELS, _TRAINING_FILES, _TEST_FILE = 10, "labels", r"data_batch_\d+", "test_batch"

    def __init__(
        self,
        data_file: PathLike | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        if data_file is None and download:
            data_file = fetch(self.URL, download_folder("cifar"), self.MD5)
        source = Path(
            data_file or download_folder("cifar") / self.URL.rpartition("/")[2]
        ).expanduser()
        if not source.exists():
            raise FileNotFoundError(
                f"there is no {source}; give data_file, or pass download=True alone"
            )
        pattern = self._TRAINING_FILES if self.mode == "train" else self._TEST_FILE
        version = f"CIFAR-{self._CLASSES}'s Python version"
        try:
            batches = {
                name: _read_batch(file, self._LABELS, self._CLASSES)
                for name, file in _batch_files(source, pattern)
            }
        except Exception as error:  # a damaged archive or pickle can raise nearly anything
            raise ValueError(
                f"{source} is not {version}, or is damaged "
                f"({type(error).__name__}: {error}). Download or copy it again."
            ) from None
        if not batches:
            raise ValueError(f"{source} has no {self.mode} batch; give {version}")
        images, labels = zip(*(batches[name] for name in sorted(batches)), strict=True)
        self.images, self.labels = np.concatenate(images), np.concatenate(labels)
        count = _TRAINING_BATCHES if len(labels[0]) == _BATCH_SIZE else len(batches)
        missing = {f"data_batch_{i + 1}" for i in range(count)} - batches.keys()
        if missing and self.mode == "train" and "train" not in batches:
            warn_at_caller(f"{source} lacks {', '.join(sorted(missing))}; unpack or copy it again")


class Cifar100(Cifar10):
    """CIFAR-100: as `Cifar10`, with a hundred classes. The labels are the fine ones."""

    URL = "https://dataset.bj.bcebos.com/cifar/cifar-100-python.tar.gz"
    MD5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _CLASSES, _LABELS, _TRAINING_FILES, _TEST_FILE = 100, "fine_labels", "train", "test"
