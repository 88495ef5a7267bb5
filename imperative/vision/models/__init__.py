"""Well-known image classifiers, whose state keys are those of Paddle's.

They take RGB images `[N, 3, H, W]`, except for `LeNet`, and give logits `[N, num_classes]`. With
`num_classes=0` they give their features instead, which with `with_pool=False` are not yet averaged
over the image. Functions such as `resnet18` pass their keywords on to the class.
"""

from imperative.core.errors import not_offered as _not_offered
from imperative.vision.models import resnet, vgg
from imperative.vision.models.alexnet import AlexNet, alexnet
from imperative.vision.models.densenet import (
    DenseNet,
    densenet121,
    densenet161,
    densenet169,
    densenet201,
    densenet264,
)
from imperative.vision.models.googlenet import GoogLeNet, googlenet
from imperative.vision.models.lenet import LeNet
from imperative.vision.models.mobilenetv1 import MobileNetV1, mobilenet_v1
from imperative.vision.models.mobilenetv2 import MobileNetV2, mobilenet_v2
from imperative.vision.models.mobilenetv3 import (
    MobileNetV3Large,
    MobileNetV3Small,
    mobilenet_v3_large,
    mobilenet_v3_small,
)
from imperative.vision.models.resnet import (
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
    resnext50_32x4d,
    resnext50_64x4d,
    resnext101_32x4d,
    resnext101_64x4d,
    resnext152_32x4d,
    resnext152_64x4d,
    wide_resnet50_2,
    wide_resnet101_2,
)
from imperative.vision.models.shufflenetv2 import (
    ShuffleNetV2,
    shufflenet_v2_swish,
    shufflenet_v2_x0_5,
    shufflenet_v2_x0_25,
    shufflenet_v2_x0_33,
    shufflenet_v2_x1_0,
    shufflenet_v2_x1_5,
    shufflenet_v2_x2_0,
)
from imperative.vision.models.squeezenet import SqueezeNet, squeezenet1_0, squeezenet1_1
from imperative.vision.models.vgg import VGG, vgg11, vgg13, vgg16, vgg19

__all__ = [
    "VGG", "AlexNet", "DenseNet", "GoogLeNet", "LeNet", "MobileNetV1", "MobileNetV2",
    "MobileNetV3Large", "MobileNetV3Small", "ResNet", "ShuffleNetV2", "SqueezeNet", "alexnet",
    "densenet121", "densenet161", "densenet169", "densenet201", "densenet264", "googlenet",
    "mobilenet_v1", "mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small", "resnet",
    "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnext50_32x4d",
    "resnext50_64x4d", "resnext101_32x4d", "resnext101_64x4d", "resnext152_32x4d",
    "resnext152_64x4d", "shufflenet_v2_swish", "shufflenet_v2_x0_5", "shufflenet_v2_x0_25",
    "shufflenet_v2_x0_33", "shufflenet_v2_x1_0", "shufflenet_v2_x1_5", "shufflenet_v2_x2_0",
    "squeezenet1_0", "squeezenet1_1", "vgg", "vgg11", "vgg13", "vgg16", "vgg19", "wide_resnet50_2",
    "wide_resnet101_2",
]  # fmt: skip
__getattr__ = _not_offered(__name__)
