"""Data sets of image files."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imperative.io import Dataset
from imperative.vision.datasets.arrays import PathLike, Transform
from imperative.vision.pillow import pillow

EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"


def _load_rgb(path: str) -> Any:
    module = pillow()
    try:
        with module.open(path) as image:
            if image.mode.startswith("I;16"):  # which `convert` would cut off at 255
                return module.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
            return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    except (OSError, SyntaxError, ValueError) as error:
        raise OSError(f"cannot read the image {path} ({error}); replace or remove it") from None


def _is_stray(path: Path) -> bool:
    """Such as .DS_Store, ._photo.jpg and .ipynb_checkpoints."""
    return path.name.startswith(".") or path.name == "__MACOSX"


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """A folder's own files come before those of its folders. A link back up is not followed."""
    if (real := folder.resolve()) not in above:
        entries = sorted(entry for entry in folder.iterdir() if not _is_stray(entry))
        yield from (str(entry) for entry in entries if entry.is_file())
        for entry in filter(Path.is_dir, entries):
            yield from _files_under(entry, (*above, real))


class _Files(Dataset):
    samples: list[Any]

    def __init__(
        self,
        root: PathLike,
        loader: Callable[[str], Any] | None = None,
        extensions: str | Sequence[str] | None = None,
        transform: Transform = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        self.root, self.loader, self.transform = os.fspath(root), loader or _load_rgb, transform
        self.extensions = (
            (extensions,) if isinstance(extensions, str) else tuple(extensions or EXTENSIONS)
        )
        folder = Path(root).expanduser()
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
        endings = (
            ("",) if is_valid_file and not extensions else tuple(map(str.lower, self.extensions))
        )
        self.samples = self._find(
            folder,
            lambda inner: [
                path
                for path in _files_under(inner)
                if path.lower().endswith(endings) and (is_valid_file is None or is_valid_file(path))
            ],
        )
        if not self.samples:
            raise RuntimeError(
                f"{type(self).__name__} found no file in {folder} that ends in "
                f"{', '.join(endings)} and is valid. DatasetFolder needs a folder for each class, "
                "and ImageFolder takes any."
            )

    def _find(self, folder: Path, files: Callable[[Path], list[str]]) -> list[Any]:
        return files(folder)

    def _load(self, path: str) -> Any:
        return self.loader(path) if self.transform is None else self.transform(self.loader(path))

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Files):
    """The images anywhere under `root`. A sample is a list of one, with no label.

    Extensions match in any letter case, and hidden files are skipped. The default `loader` gives
    an RGB Pillow image, whatever the file's mode.
    """

    def __getitem__(self, idx: int) -> list[Any]:
        return [self._load(self.samples[idx])]


class DatasetFolder(_Files):
    """As `ImageFolder`, with a folder for each class. A sample is (image, the class's number).

    `classes` has their names in alphabetical order.
    """

    def _find(self, folder: Path, files: Callable[[Path], list[str]]) -> list[Any]:
        self.classes = sorted(x.name for x in folder.iterdir() if x.is_dir() and not _is_stray(x))
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        samples = [
            (path, i) for i, name in enumerate(self.classes) for path in files(folder / name)
        ]
        self.targets = [target for _, target in samples]
        return samples

    def __getitem__(self, idx: int) -> tuple[Any, int]:
        path, target = self.samples[idx]
        return self._load(path), target
