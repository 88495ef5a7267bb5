"""Discrete Fourier transforms, with gradients. They run on SciPy, so a GPU sends them to the host.

All the transforms take:

- `n`, or `s` for several axes: the signal's length. The input is cut or padded with zeros to fit.
- `axis` or `axes`. Without `axes`, they are the last `len(s)`, or else all.
- `norm`: "backward" divides the inverse by the length, "forward" the transform itself, and "ortho"
  both by its root.

float32 and complex64 go together, as do float64 and complex128.
"""

from collections.abc import Sequence

from imperative.core import dtypes
from imperative.core.arguments import Ints, axes_of, axis_of, integer, integers, number, one_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import not_offered, op_error
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.complex import conj, in_single_or_double, is_complex
from imperative.ops.creation import arange, placeable
from imperative.ops.fourier import OPPOSITE, Fft, Irfft, Rfft, resized

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip
__getattr__ = not_offered(__name__)


def _lengths(x: Tensor, s: Ints | None, axes: Ints | None) -> tuple[Shape, Shape]:
    """The axes, counted from the front, and the lengths that were asked for, if any."""
    rank = len(shape_of(x))
    lengths = () if s is None else integers(s, "the signal's length", minimum=1)
    chosen = range(-(rank if s is None else len(lengths)), 0) if axes is None else axes
    numbers = integers(chosen, "axis")
    if not (rank and numbers) or (s is not None and len(lengths) != len(numbers)):
        raise op_error(
            ValueError,
            f"needs one or more axes of shape {x.shape}, and a length for each or for none; "
            f"got axes {axes} and lengths {s}",
        )
    return tuple([axis_of(axis, rank) for axis in numbers]), lengths


def _fitted(x: Tensor, axes: Shape, lengths: Shape) -> Tensor:
    for axis, length in zip(axes, lengths, strict=False):
        x = resized(x, axis, length)
    return in_single_or_double(x)


def _as_complex(x: Tensor) -> Tensor:
    return x.astype(dtypes.complex_of(dtype_of(x)))


def _checked(norm: str) -> str:
    return one_of(norm, "norm", OPPOSITE)


def _complex(x: Tensor, s: Ints | None, axes: Ints | None, norm: str, inverse: bool) -> Tensor:
    axes, lengths = _lengths(x, s, axes)
    signal = _as_complex(_fitted(x, axes, lengths))
    return apply(Fft, signal, axes=axes, norm=_checked(norm), inverse=inverse)


def _from_real(x: Tensor, s: Ints | None, axes: Ints | None, norm: str) -> Tensor:
    if is_complex(x):
        raise op_error(TypeError, f"needs real numbers, got {dtype_of(x)}; use fft, or real()")
    axes, lengths = _lengths(x, s, axes)
    return apply(Rfft, _fitted(x, axes, lengths), axes=axes, norm=_checked(norm))


def _to_real(x: Tensor, s: Ints | None, axes: Ints | None, norm: str) -> Tensor:
    axes, lengths = _lengths(x, s, axes)
    if lengths:
        length, lengths = lengths[-1], (*lengths[:-1], lengths[-1] // 2 + 1)
    elif (length := 2 * (shape_of(x)[axes[-1]] - 1)) < 1:
        raise op_error(
            ValueError, f"axis {axes[-1]} of {x.shape} needs 2 frequencies; or give the length"
        )
    half = _as_complex(_fitted(x, axes, lengths))
    return apply(Irfft, half, axes=axes, norm=_checked(norm), length=length)


def _two(axes: Sequence[int] | None) -> Shape:
    numbers = integers((-2, -1) if axes is None else axes, "axes")
    if len(numbers) != 2:
        raise op_error(ValueError, f"needs two axes, got {axes}; fftn and its like take any number")
    return numbers


def fft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """The discrete Fourier transform along `axis`.

    The result is complex: `out[k] = sum(x[t] * exp(-2j * pi * t * k / n) for t in range(n))`. The
    other transforms of this module take the same arguments.

    Args:
        n: The signal's length. `x` is cut or padded with zeros to fit.
        norm: "backward" leaves this transform unscaled and divides the inverse by `n`, "forward"
            does the opposite, and "ortho" divides both by `sqrt(n)`.

    >>> from imperative.fft import fft
    >>> fft(to_tensor([1.0, 2.0, 0.0, 0.0])).tolist()
    [(3+0j), (1-2j), (-1+0j), (1+2j)]
    """
    return fftn(x, n, [axis], norm)


def fft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`fftn` over two axes, by default the last two."""
    return fftn(x, s, _two(axes), norm)


def fftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`fft` along each of `axes`, with the signal's length on each in `s`.

    Without `axes`, they are the last `len(s)` axes, or if there is no `s` either, all of them.
    """
    return _complex(x, s, axes, norm, inverse=False)


def ifft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """The inverse of `fft`. By default, `out[t] = sum(x[k] * exp(2j * pi * t * k / n)) / n`."""
    return ifftn(x, n, [axis], norm)


def ifft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`ifftn` over two axes, by default the last two."""
    return ifftn(x, s, _two(axes), norm)


def ifftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return _complex(x, s, axes, norm, inverse=True)


def rfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """`fft` of a real signal: its first `n // 2 + 1` frequencies, which the others mirror.

    >>> from imperative.fft import rfft
    >>> rfft(to_tensor([1.0, 2.0, 0.0, 0.0])).tolist()
    [(3+0j), (1-2j), (-1+0j)]
    """
    return rfftn(x, n, [axis], norm)


def rfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`rfftn` over two axes, by default the last two."""
    return rfftn(x, s, _two(axes), norm)


def rfftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`fftn` of a real signal. The last of `axes` keeps `n // 2 + 1` of its `n` frequencies."""
    return _from_real(x, s, axes, norm)


def irfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """The inverse of `rfft`: a real signal of length `n`, from the first half of its spectrum.

    By default, `m` frequencies give `2 * (m - 1)` values, so an odd length needs `n`.
    """
    return irfftn(x, n, [axis], norm)


def irfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`irfftn` over two axes, by default the last two."""
    return irfftn(x, s, _two(axes), norm)


def irfftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """The inverse of `rfftn`. An odd length along the last of the axes needs `s`."""
    return _to_real(x, s, axes, norm)


def hfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """`fft` of a signal with Hermitian symmetry, given as its first `m` values.

    The result is real, and has `n` values, by default `2 * (m - 1)`.
    """
    return hfftn(x, n, [axis], norm)


def hfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`hfftn` over two axes, by default the last two."""
    return hfftn(x, s, _two(axes), norm)


def hfftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`fftn` of a signal with Hermitian symmetry, given by half along the last of `axes`."""
    return _to_real(conj(x), s, axes, OPPOSITE[_checked(norm)])


def ihfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor:
    """The inverse of `hfft`: the first `n // 2 + 1` values of `ifft` of a real spectrum."""
    return ihfftn(x, n, [axis], norm)


def ihfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """`ihfftn` over two axes, by default the last two."""
    return ihfftn(x, s, _two(axes), norm)


def ihfftn(
    x: Tensor,
    s: Ints | None = None,
    axes: Ints | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    """The inverse of `hfftn`. The last of `axes` keeps `n // 2 + 1` of its `n` values."""
    return conj(_from_real(x, s, axes, OPPOSITE[_checked(norm)]))


def _frequencies(cycles: Tensor, n: int, d: float, dtype: DTypeLike | None) -> Tensor:
    if (spacing := number(d, "d")) == 0:
        raise op_error(ValueError, "d, the spacing of the samples, must not be 0")
    return (cycles.astype(dtypes.FLOAT64) / n / spacing).astype(dtypes.resolve_float(dtype))


@placeable
def fftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The frequency of each element of an `fft` of `n` samples that are `d` apart.

    >>> from imperative.fft import fftfreq
    >>> fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    n = integer(n, "n", minimum=1)
    return _frequencies((arange(n) + n // 2) % n - n // 2, n, d, dtype)


@placeable
def rfftfreq(
    n: int, d: float = 1.0, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The `n // 2 + 1` frequencies of an `rfft` of `n` samples that are `d` apart."""
    n = integer(n, "n", minimum=1)
    return _frequencies(arange(n // 2 + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Ints | None, direction: int) -> Tensor:
    shape = shape_of(x)
    numbers = axes_of(axes, len(shape))
    return x.roll([direction * (shape[i] // 2) for i in numbers], numbers) if shape else x.clone()


def fftshift(x: Tensor, axes: Ints | None = None, name: str | None = None) -> Tensor:
    """Roll a spectrum so that frequency 0 is in the middle of these axes, by default of all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Tensor, axes: Ints | None = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd lengths."""
    return _shifted(x, axes, -1)
