"""LeNet, after LeCun and others, 1998."""

from imperative import nn
from imperative.core.tensor import Tensor


class LeNet(nn.Layer):
    """A small convolutional network, from digits `[N, 1, 28, 28]` to logits `[N, num_classes]`.

    With `num_classes=0` it gives the features, `[N, 16, 5, 5]`.
    """

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.features = nn.Sequential(
            *(nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2)),
            *(nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2)),
        )
        if num_classes > 0:
            self.fc = nn.Sequential(
                nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, num_classes)
            )

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.features(inputs)
        return self.fc(features.flatten(1)) if self.num_classes > 0 else features
