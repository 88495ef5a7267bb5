"""Data sets as readers. Their files are found, or downloaded, as `vision.datasets` does it."""

from imperative.core.errors import not_offered as _not_offered
from imperative.dataset import cifar, mnist, uci_housing

__all__ = ["cifar", "mnist", "uci_housing"]
__getattr__ = _not_offered(__name__)
