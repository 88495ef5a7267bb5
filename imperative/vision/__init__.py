"""Computer vision: data sets, image transforms, well-known networks and detection ops.

As in Paddle, the names in `datasets`, `models` and `transforms` can also be imported from here.
"""

from typing import Any as _Any

from imperative.core.errors import not_offered as _not_offered
from imperative.vision import datasets, models, ops, transforms
from imperative.vision.datasets.backends import get_image_backend, image_load, set_image_backend

__all__ = [
    "datasets",
    "get_image_backend",
    "image_load",
    "models",
    "ops",
    "set_image_backend",
    "transforms",
]


def __getattr__(name: str) -> _Any:
    for module in datasets, models, transforms:
        if name in module.__all__:
            return getattr(module, name)
    return _not_offered(__name__)(name)
