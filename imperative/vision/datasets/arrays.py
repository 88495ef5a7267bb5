"""What the data sets that are held in memory have in common."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from imperative.core.arguments import one_of
from imperative.io import Dataset
from imperative.vision.datasets.backends import get_image_backend
from imperative.vision.pillow import pillow

PathLike: TypeAlias = str | os.PathLike[str]
Transform: TypeAlias = Callable[[Any], Any] | None


def download_folder(name: str) -> Path:
    """Paddle's, so that what it has fetched is found."""
    return Path("~/.cache/paddle/dataset", name).expanduser()


class ImageArrays(Dataset):
    images: NDArray[np.uint8]
    labels: NDArray[np.int64]

    def __init__(self, mode: str, transform: Transform, backend: str | None) -> None:
        self.mode = one_of(mode.lower(), "mode", ("train", "test"))
        if backend is None and get_image_backend() != "pil":
            backend = get_image_backend()
        self.transform, self.backend = transform, one_of(backend, "backend", (None, "cv2", "pil"))

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image: Any = self.images[idx].astype(np.float32 if self.backend == "cv2" else np.uint8, "C")
        if self.backend == "pil":
            image = pillow().fromarray(image)
        return image if self.transform is None else self.transform(image), np.array(
            self.labels[idx]
        )

    def __len__(self) -> int:
        return len(self.labels)
