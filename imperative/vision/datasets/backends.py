"""Reading an image file, and choosing what kind of object images are read into."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.arguments import one_of
from imperative.core.modes import building
from imperative.ops.creation import to_tensor
from imperative.serialization.files import PathLike
from imperative.vision.datasets.image_files import load_rgb
from imperative.vision.pillow import pillow

_BACKENDS = "pil", "cv2", "tensor"
_backend = "pil"


def set_image_backend(backend: str) -> None:
    """Choose what `image_load`, and data sets that are made from now on, give by default.

    `"pil"` is Pillow's images, `"cv2"` is arrays of `[H, W, C]`, and `"tensor"` is tensors of
    `[C, H, W]`.
    """
    global _backend
    _backend = one_of(backend, "backend", _BACKENDS)


def get_image_backend() -> str:
    """What `set_image_backend` last chose, or `"pil"`."""
    return _backend


def load_array(path: str) -> Any:
    return np.array(load_rgb(path))


def load_tensor(path: str) -> Any:
    with building(None):
        return to_tensor(load_array(path).transpose(2, 0, 1))


def default_loader() -> Callable[[str], Any]:
    """For folders of images. It gives RGB with every backend."""
    return {"pil": load_rgb, "cv2": load_array, "tensor": load_tensor}[_backend]


def image_load(path: PathLike, backend: str | None = None) -> Any:
    """Read an image. `backend` is by default that of `set_image_backend`.

    `"pil"` gives a Pillow image in the file's own mode. `"cv2"` gives what `cv2.imread` would: a
    uint8 array of `[H, W, 3]` in BGR order, turned as its EXIF says. `"tensor"` gives uint8 RGB of
    `[3, H, W]`.
    """
    backend = one_of(_backend if backend is None else backend, "backend", _BACKENDS)
    if backend == "pil":
        return pillow().open(path)
    if backend == "tensor":
        return load_tensor(os.fspath(path))
    image = load_rgb(os.fspath(path))
    upright = importlib.import_module("PIL.ImageOps").exif_transpose(image)
    return np.asarray(upright)[..., ::-1].copy()
