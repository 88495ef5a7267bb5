"""MNIST, by LeCun, Cortes and Burges, and Zalando's Fashion-MNIST."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from imperative.utils.download import fetch
from imperative.vision.datasets.arrays import ImageArrays, PathLike, Transform, download_folder
from imperative.vision.datasets.idx import read_idx

_SYSTEM_FOLDER = Path("/usr/share/datasets")
_CLASSES = 10


class MNIST(ImageArrays):
    """Handwritten digits. A sample is an image of `[28, 28]` and an int64 label of shape `[1]`.

    Give the two IDX files, or as `root` the folder that holds them under their usual names.
    Otherwise they are looked for in Paddle's download folder and in /usr/share/datasets, and then
    downloaded.

    Images are uint8 arrays. `backend="cv2"` makes them float32, and `"pil"` Pillow images.
    """

    NAME = "mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/mnist/"
    MD5: ClassVar = {
        "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    }

    def __init__(
        self,
        image_path: PathLike | None = None,
        label_path: PathLike | None = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
        *,
        root: PathLike | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        split = "train" if self.mode == "train" else "t10k"
        image_file, label_file = (
            self._find(f"{split}-{name}-ubyte", root, download)
            if path is None
            else Path(path).expanduser()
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

    def _find(self, name: str, root: PathLike | None, download: bool) -> Path:
        """Under its published name, or as unpacking tools rename it."""
        usual = download_folder(self.NAME), _SYSTEM_FOLDER / self.NAME
        folders = usual if root is None else [Path(root).expanduser()]
        spellings = [
            stem + end for stem in (name, name.replace("-idx", ".idx")) for end in (".gz", "")
        ]
        for path in (folder / spelling for folder in folders for spelling in spellings):
            if path.is_file():
                return path
        if download and root is None:
            return fetch(f"{self.URL_PREFIX}{name}.gz", usual[0], self.MD5[name])
        raise FileNotFoundError(
            f"there is no {' or '.join(str(folder / name) for folder in folders)}, gzipped or not. "
            "Give the folder or the paths of the IDX files, or neither with download=True."
        )


class FashionMNIST(MNIST):
    """Zalando's ten kinds of clothing, in the same form as `MNIST`."""

    NAME = "fashion-mnist"
    URL_PREFIX = "https://dataset.bj.bcebos.com/fashion_mnist/"
    MD5: ClassVar = {
        "train-images-idx3-ubyte": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte": "bb300cfdad3c16e7a12a480ee83cd310",
    }
