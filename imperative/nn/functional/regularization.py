"""Dropout."""

from imperative.core.arguments import Ints, axes_of, number, one_of
from imperative.core.dispatch import train_or_test
from imperative.core.dtypes import real_of
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.complex import real_float
from imperative.ops.creation import on_device_of
from imperative.ops.formulas import formula
from imperative.ops.random import DropoutMask, draw, state_for

__all__ = [
    "alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout",
]  # fmt: skip

_LEAST_SELU = -1.7580993408473766


def _mask(x: Tensor, axes: tuple[int, ...], p: float, kept: float, seed: int | None) -> Tensor:
    """0 with probability `p`, and otherwise `kept`. It varies only along `axes`."""
    sizes = [size if i in axes else 1 for i, size in enumerate(shape_of(x))]
    with on_device_of(x):
        return draw(DropoutMask, sizes, real_of(dtype_of(x)), state_for(seed), p=p, kept=kept)


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability `p`, and divide the rest by `1 - p`.

    A function cannot know whether its model is in evaluation mode, so within a layer pass
    `training=self.training`, or use `nn.Dropout`.

    Args:
        p: The probability that an element is dropped.
        axis: The axes along which the mask varies, by default all. `axis=0` drops whole samples.
        training: If False, nothing is dropped.
        inplace: Write the result into `x`.
        mode: With `"downscale_in_infer"`, nothing is divided in training, and the result is
            multiplied by `1 - p` when not training.

    >>> sorted(set(F.dropout(paddle.ones([100]), 0.5).tolist()))
    [0.0, 2.0]
    >>> F.dropout(paddle.ones([3]), 0.5, training=False).tolist()
    [1.0, 1.0, 1.0]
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
        kept = 1 / (1 - p) if upscale and p < 1 else 1.0
        return strong_multiply(x, _mask(x, axes, p, kept, seed))

    def steady() -> Tensor:
        return x.clone() if upscale else strong_multiply(x, 1 - p)

    if p == 0:
        return x
    return train_or_test(x, masked, steady) if training else steady()


def _batch_and_channels(x: Tensor, data_format: str, *formats: str) -> list[int]:
    if len(one_of(data_format, "data_format", formats)) != len(shape_of(x)):
        raise op_error(ValueError, f"the input must be [{', '.join(data_format)}], got {x.shape}")
    return [0, data_format.index("C")]


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, for sequences `[N, C, L]` or one sequence `[C, L]`."""
    axes = [0] if len(shape_of(input)) == 2 else _batch_and_channels(input, "NCL", "NCL")
    return dropout(input, p, axes, training, inplace)


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`dropout` of whole channels, for images `[N, C, H, W]`. Each sample draws its own."""
    return dropout(x, p, _batch_and_channels(x, data_format, "NCHW", "NHWC"), training)


def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`dropout` of whole channels, for volumes `[N, C, D, H, W]`. Each sample draws its own."""
    return dropout(x, p, _batch_and_channels(x, data_format, "NCDHW", "NDHWC"), training)


@formula
def _saturated(x: Tensor, mask: Tensor, p: float) -> Tensor:
    scale = ((1 - p) * (1 + p * _LEAST_SELU**2)) ** -0.5 if p < 1 else 0.0
    return scale * ((mask != 0).where(x, _LEAST_SELU) - p * _LEAST_SELU)


def _alpha_dropout(x: Tensor, p: float, axes: tuple[int, ...], training: bool) -> Tensor:
    x, p = real_float(x), number(p, "p", 0, 1)
    if p == 0 or not training:
        return x
    return train_or_test(x, lambda: _saturated(x, _mask(x, axes, p, 1.0, None), p), x.clone)


def alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1.

    Each element becomes the least value of `selu` with probability `p`. All are then scaled and
    shifted.
    """
    return _alpha_dropout(x, p, tuple(range(x.ndim)), training)


def feature_alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """`alpha_dropout` of whole channels of `[N, C, ...]`."""
    if x.ndim < 2:
        raise op_error(ValueError, f"the input needs a batch axis and channels, got {x.shape}")
    return _alpha_dropout(x, p, (0, 1), training)
