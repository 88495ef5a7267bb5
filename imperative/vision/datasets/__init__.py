"""Image data sets."""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = ["MNIST", "FashionMNIST"]
__getattr__ = _not_offered(__name__)
