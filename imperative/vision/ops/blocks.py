"""The block that most convolutional networks are made of."""

from collections.abc import Callable

from imperative import nn
from imperative.core.arguments import Ints, PaddingLike, pair


class ConvNormActivation(nn.Sequential):
    """A `Conv2D`, then `norm_layer(out_channels)` and `activation_layer()`, unless those are None.

    By default the padding keeps the image's size, and there is a bias only if there is no norm.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints = 3,
        stride: Ints = 1,
        padding: PaddingLike | None = None,
        groups: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[[], nn.Layer] | None = nn.ReLU,
        dilation: Ints = 1,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            sides = zip(pair(kernel_size, "kernel_size"), pair(dilation, "dilation"), strict=True)
            padding = [(taps - 1) // 2 * gap for taps, gap in sides]
        geometry = kernel_size, stride, padding, dilation, groups
        has_bias = norm_layer is None if bias is None else bias
        super().__init__(
            nn.Conv2D(in_channels, out_channels, *geometry, bias=has_bias),
            *([norm_layer(out_channels)] if norm_layer else []),
            *([activation_layer()] if activation_layer else []),
        )
