"""Dropout."""

from imperative.core.arguments import Ints, axes_of, is_channels_last, number, one_of
from imperative.core.dispatch import train_or_test
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.creation import on_device_of
from imperative.ops.random import DropoutMask, draw, state_for


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`, or each slice along `axis` if that is given.

    "upscale_in_train" divides the rest by `1 - p`. "downscale_in_infer" instead multiplies by
    `1 - p` when not training.
    """
    out = seeded_dropout(x, p, axis, training, mode, None)
    return x.copy_(out) if inplace and out is not x else out


def seeded_dropout(
    x: Tensor, p: float, axis: Ints | None, training: bool, mode: str, seed: int | None
) -> Tensor:
    p, shape = number(p, "p", 0, 1), shape_of(x)
    upscale = one_of(mode, "mode", ("upscale_in_train", "downscale_in_infer")) == "upscale_in_train"
    axes = axes_of(axis, len(shape))

    def masked() -> Tensor:
        sizes = [size if i in axes else 1 for i, size in enumerate(shape)]
        kept = 1 / (1 - p) if upscale and p < 1 else 1.0
        with on_device_of(x):
            mask = draw(DropoutMask, sizes, dtype_of(x), state_for(seed), p=p, kept=kept)
        return strong_multiply(x, mask)

    def steady() -> Tensor:
        return x.clone() if upscale else strong_multiply(x, 1 - p)

    if p == 0:
        return x
    return train_or_test(x, masked, steady) if training else steady()


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Zero whole channels of a batch of images."""
    channels = 3 if is_channels_last(data_format) else 1
    if len(shape_of(x)) != 4:
        raise op_error(ValueError, f"the input must be [{', '.join(data_format)}], got {x.shape}")
    return dropout(x, p, [0, channels], training)
