"""Data sets of image files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from imperative.core.errors import warn_at_caller
from imperative.io import Dataset
from imperative.vision.datasets.arrays import PathLike, Transform
from imperative.vision.datasets.backends import default_loader
from imperative.vision.datasets.image_files import (
    entries,
    files_under,
    is_dangling,
    kind_of,
    load_rgb,
)

EXTENSIONS = ".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"

_load_rgb = load_rgb  # pickled data sets name it


def _some(paths: Sequence[object]) -> str:
    return f"{paths[0]}" + f" and {len(paths) - 1:,} more" * (len(paths) > 1)


def _report_left_out(paths: list[Path], is_chosen: bool) -> None:
    """Warn of what may have been meant for the data set. A user's own filter `is_chosen`."""
    if links := [path for path in paths if kind_of(path) is None and is_dangling(path)]:
        warn_at_caller(
            f"left out the dangling link {_some(links)}. If that was a folder, its images are "
            "missing, and classes may be numbered differently. Restore or remove the link."
        )
    if not is_chosen and (images := [path for path in paths if kind_of(path) == "image"]):
        warn_at_caller(f"left out {_some(images)}, by extension; pass extensions to choose")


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
        self.root, self.transform = os.fspath(root), transform
        self.loader = loader or default_loader()
        self.extensions = (
            (extensions,) if isinstance(extensions, str) else tuple(extensions or EXTENSIONS)
        )
        folder = Path(root).expanduser()
        if not folder.is_dir():
            raise FileNotFoundError(f"there is no folder {folder}")
        endings = (
            ("",) if is_valid_file and not extensions else tuple(map(str.lower, self.extensions))
        )
        left_out, dangling = list[Path](), list[Path]()

        def files(inner: Path) -> list[str]:
            found = []
            for path in files_under(inner):
                name = str(path)
                if name.lower().endswith(endings) and (not is_valid_file or is_valid_file(name)):
                    found.append(name)
                    dangling.extend([path] * is_dangling(path))
                else:
                    left_out.append(path)
            return found

        self.samples = self._find(folder, files)
        if dangling:
            raise FileNotFoundError(
                f"{_some(dangling)}: a dangling link, to {dangling[0].readlink()}. Fetch or mount "
                "the files, or leave them out with is_valid_file and extensions."
            )
        _report_left_out(left_out, is_chosen=bool(extensions or is_valid_file))
        if not self.samples:
            raise RuntimeError(
                f"{type(self).__name__} found no file in {folder} that ends in "
                f"{', '.join(endings)} and is valid. DatasetFolder needs a folder for each class, "
                "and ImageFolder takes any."
            )

    def _find(self, folder: Path, files: Callable[[Path], list[str]]) -> list[Any]:
        return files(folder)

    def _load(self, path: str) -> Any:
        try:
            image = self.loader(path)
            return image if self.transform is None else self.transform(image)
        except Exception as error:
            if path not in str(error):
                error.add_note(f"The image is {path}.")
            raise

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Files):
    """The images anywhere under `root`, without labels. A sample is a list of one image.

    Extensions match in any letter case, and hidden files are skipped. The default `loader` gives an
    8-bit RGB Pillow image, as it is stored: an EXIF orientation is not applied.
    """

    def __getitem__(self, idx: int) -> list[Any]:
        return [self._load(self.samples[idx])]


class DatasetFolder(_Files):
    """Labelled images, from a subfolder of `root` for each class. A sample is `(image, label)`.

    `classes` has the subfolders' names in alphabetical order, and a label is a position in that
    list. Files are found and read as in `ImageFolder`.
    """

    def _find(self, folder: Path, files: Callable[[Path], list[str]]) -> list[Any]:
        inside = entries(folder)
        _report_left_out(inside, is_chosen=True)
        self.classes = sorted(entry.name for entry in inside if entry.is_dir())
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        samples = [
            (path, i) for i, name in enumerate(self.classes) for path in files(folder / name)
        ]
        self.targets = [target for _, target in samples]
        return samples

    def __getitem__(self, idx: int) -> tuple[Any, int]:
        path, target = self.samples[idx]
        return self._load(path), target
