"""VGG, after Simonyan and Zisserman, 2014."""

from typing import Any

from imperative import nn
from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.vision.models.pretrained import Source, with_weights

__all__ = ["VGG", "vgg11", "vgg13", "vgg16", "vgg19"]
__getattr__ = not_offered(__name__)

_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(nn.Layer):
    """A VGG classifier: `features`, pooled to 7x7, and then three linear layers.

    `features` is a layer that gives 512 channels. `vgg16` and its like build the usual ones.
    """

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.features, self.num_classes, self.with_pool = features, num_classes, with_pool
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(7)
        if num_classes > 0:
            self.classifier = nn.Sequential(
                *(nn.Linear(512 * 7 * 7, 4096), nn.ReLU(), nn.Dropout()),
                *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout()),
                nn.Linear(4096, num_classes),
            )

    def forward(self, x: Tensor) -> Any:
        x = self.features(x)
        x = self.avgpool(x) if self.with_pool else x
        return self.classifier(x.flatten(1)) if self.num_classes > 0 else x


def make_layers(cfg: list[Any], batch_norm: bool = False) -> nn.Sequential:
    """Features for `VGG`. A number is a 3x3 convolution's filters, and "M" is max pooling."""
    layers, channels = list[nn.Layer](), 3
    for entry in cfg:
        if entry == "M":
            layers.append(nn.MaxPool2D(2, 2))
            continue
        layers.append(nn.Conv2D(channels, entry, 3, padding=1))
        layers += [nn.BatchNorm2D(entry), nn.ReLU()] if batch_norm else [nn.ReLU()]
        channels = entry
    return nn.Sequential(*layers)


def _vgg(depth: int, pretrained: Source, batch_norm: bool, options: dict[str, Any]) -> VGG:
    stages = zip((64, 128, 256, 512, 512), _STAGES[depth], strict=True)
    cfg = [entry for filters, count in stages for entry in [*[filters] * count, "M"]]
    name = f"vgg{depth}_bn" if batch_norm else f"vgg{depth}"
    return with_weights(VGG(make_layers(cfg, batch_norm), **options), name, pretrained)


def vgg11(pretrained: Source = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
    """A `VGG` of 8 convolutions. `pretrained` may be the path of a checkpoint."""
    return _vgg(11, pretrained, batch_norm, kwargs)


def vgg13(pretrained: Source = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
    """A `VGG` of 10 convolutions. `pretrained` may be the path of a checkpoint."""
    return _vgg(13, pretrained, batch_norm, kwargs)


def vgg16(pretrained: Source = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
    """A `VGG` of 13 convolutions. `pretrained` may be the path of a checkpoint."""
    return _vgg(16, pretrained, batch_norm, kwargs)


def vgg19(pretrained: Source = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
    """A `VGG` of 16 convolutions. `pretrained` may be the path of a checkpoint."""
    return _vgg(19, pretrained, batch_norm, kwargs)
