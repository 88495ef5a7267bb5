"""Well-known networks, with Paddle's parameter names."""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision.models import resnet
from imperative.vision.models.lenet import LeNet
from imperative.vision.models.resnet import (
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
)

__all__ = [
    "LeNet",
    "ResNet",
    "resnet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]
__getattr__ = _not_offered(__name__)
