"""Normalizations that are made of other ops."""

from imperative.core.arguments import Ints, integer, integers, number
from imperative.core.autocast import without_autocast
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.padding import pad
from imperative.ops.batch_norm import channels_first, in_own_format
from imperative.ops.complex import real_float
from imperative.ops.formulas import formula
from imperative.ops.promotion import in_float32
from imperative.ops.rms_norm import over_rms

__all__ = ["local_response_norm", "rms_norm"]


@formula
def _damped(x: Tensor, alpha: float, beta: float, k: float, *neighbours: Tensor) -> Tensor:
    first, *others = (each.square() for each in neighbours)
    return x / (k + alpha * sum(others, first)) ** beta


@in_float32
def cross_channel_norm(
    x: Tensor, before: int, after: int, alpha: float, beta: float, k: float
) -> Tensor:
    """`x / (k + alpha * s) ** beta`, where s sums the squares in a window of channels on axis 1."""
    padded = pad(x, [0, 0, before, after] + [0, 0] * (x.ndim - 2))
    neighbours = [padded[:, i : i + shape_of(x)[1]] for i in range(before + 1 + after)]
    return _damped(x, alpha, beta, k, *neighbours)


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where m is the mean square of `size` neighbouring channels.

    Those are `size // 2` before each channel, and the rest from it on. Missing ones count as 0.
    """
    x, size = channels_first(real_float(x), data_format), integer(size, "size", minimum=1)
    out = cross_channel_norm(x, size // 2, (size - 1) // 2, alpha / size, beta, k)
    return in_own_format(out, data_format)


@broadcasts_plainly
@in_float32
def rms_norm(
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, with the mean over the last axes.

    As in Paddle, the result is a pair. Its second part is the vector of the inverse roots.

    >>> out, inverse = F.rms_norm(paddle.to_tensor([[2.0, -2.0]]), 2, eps=0)
    >>> out.tolist(), inverse.tolist()
    ([[1.0, -1.0]], [0.5])
    """
    last = integers(normalized_shape, "normalized_shape", minimum=1)
    if not last or shape_of(input)[-len(last) :] != last:
        raise op_error(ValueError, f"the input must end in {list(last)}, got {input.shape}")
    if weight is not None and shape_of(weight) != last:
        weight = weight.reshape(last)
    out, inverse = over_rms(real_float(input), weight, number(eps, "eps", low=0), len(last))
    return out, inverse


@without_autocast
def paddle_spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """`nn.SpectralNorm`, with the gradient that Paddle's op has and PaddleGAN's models were tuned
    with: each weight gets its own result's, times the slope of the results' sum."""
    rows_first = weight.moveaxis(dim, 0)
    matrix = rows_first.flatten(1)
    fixed, u, v = matrix.detach(), u.detach(), v.detach()
    for _ in range(power_iters):
        v = (v := u @ fixed) / (v.norm() + eps)
        u = (u := fixed @ v) / (u.norm() + eps)
    largest = u @ (fixed @ v)
    slope = 1 - u.outer(v) * fixed.sum() / largest
    out = (fixed + slope * (matrix - fixed)) / largest
    return out.reshape(rows_first.shape).moveaxis(0, dim)
