"""MNIST and Fashion-MNIST, from local files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from imperative.core.arguments import one_of
from imperative.io import Dataset
from imperative.vision.datasets.idx import read_idx

PathLike: TypeAlias = str | os.PathLike[str]

_CLASSES = 10


def _find(name: str, folders: list[Path]) -> Path:
    """Under its published name, or as unpacking tools rename it."""
    spellings = [stem + end for stem in (name, name.replace("-idx", ".idx")) for end in (".gz", "")]
    for path in (folder / spelling for folder in folders for spelling in spellings):
        if path.is_file():
            return path
    raise FileNotFoundError(
        f"there is no {' or '.join(str(folder / name) for folder in folders)}, gzipped or not. "
        "Nothing is downloaded: give the folder or the paths of the data set's IDX files."
    )


class MNIST(Dataset):
    """Handwritten digits. A sample is an image of [28, 28] and an int64 label of shape [1].

    Give the two IDX files, or as `root` the folder that holds them under their usual names.
    Otherwise they are looked for in Paddle's download folder and in /usr/share/datasets. Nothing
    is downloaded, whatever `download` says.

    Images are uint8 arrays. `backend="cv2"` makes them float32, and `"pil"` Pillow images.
    """

    NAME = "mnist"

    def __init__(
        self,
        image_path: PathLike | None = None,
        label_path: PathLike | None = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
        *,
        root: PathLike | None = None,
    ) -> None:
        self.mode = one_of(mode.lower(), "mode", ("train", "test"))
        self.transform, self.backend = transform, one_of(backend, "backend", (None, "cv2", "pil"))
        usual = [Path("~/.cache/paddle/dataset", self.NAME), Path("/usr/share/datasets", self.NAME)]
        folders = [folder.expanduser() for folder in (usual if root is None else [Path(root)])]
        split = "train" if self.mode == "train" else "t10k"
        image_file, label_file = (
            _find(f"{split}-{name}-ubyte", folders) if path is None else Path(path).expanduser()
            for path, name in [(image_path, "images-idx3"), (label_path, "labels-idx1")]
        )
        self.images = read_idx(image_file, rank=3)
        self.labels = read_idx(label_file, rank=1).astype(np.int64)[:, None]
        if len(self.images) != len(self.labels):
            raise ValueError(
                f"{image_file} has {len(self.images)} images, but {label_file} has "
                f"{len(self.labels)} labels. They must be of the same split."
            )
        if self.labels.max(initial=0) >= _CLASSES:
            raise ValueError(
                f"{label_file} holds the label {self.labels.max()}; expected 0 to {_CLASSES - 1}"
            )

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        image: Any = self.images[idx].astype(np.float32 if self.backend == "cv2" else np.uint8)
        if self.backend == "pil":
            image = _pillow_image(image)
        return image if self.transform is None else self.transform(image), self.labels[idx].copy()

    def __len__(self) -> int:
        return len(self.labels)


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing, in the same form as `MNIST`."""

    NAME = "fashion-mnist"


def _pillow_image(pixels: Any) -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("backend='pil' needs Pillow: install it, or the extra 'vision'") from None
    return Image.fromarray(pixels)
