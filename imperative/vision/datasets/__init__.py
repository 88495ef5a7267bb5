"""Image data sets: MNIST, CIFAR, and folders of image files.

Each passes its images through `transform`, if it is given one. For MNIST and CIFAR, `mode` is
`"train"` or `"test"`.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision.datasets.cifar import Cifar10, Cifar100
from imperative.vision.datasets.folder import DatasetFolder, ImageFolder
from imperative.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = ["MNIST", "Cifar10", "Cifar100", "DatasetFolder", "FashionMNIST", "ImageFolder"]
__getattr__ = _not_offered(__name__)
