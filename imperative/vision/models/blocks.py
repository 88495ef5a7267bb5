"""What several of the networks are made of."""

from typing import Any

from imperative import nn
from imperative.nn.initializer import Uniform


def named(**layers: nn.Layer) -> nn.Sequential:
    """Layers in a row, under the names that Paddle's checkpoints have for them."""
    return nn.Sequential(*layers.items())


def rounded_channels(channels: float) -> int:
    """The nearest multiple of 8 that is no more than a tenth smaller."""
    nearest = max(int(channels + 4) // 8 * 8, 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


def dropout(p: float) -> nn.Dropout:
    """As in the older papers, it scales at test time and not in training."""
    return nn.Dropout(p, mode="downscale_in_infer")


def within(bound: float) -> Any:
    return Uniform(-bound, bound)
