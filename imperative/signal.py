"""The short-time Fourier transform and its inverse."""

from imperative import fft
from imperative.core.arguments import integer, one_of
from imperative.core.dispatch import apply, builder_for
from imperative.core.dtypes import real_of
from imperative.core.errors import not_offered, op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.views import as_root
from imperative.ops.complex import complex, conj, in_single_or_double, is_complex
from imperative.ops.creation import on_device_of, ones
from imperative.ops.fourier import resized
from imperative.ops.gathering import coordinates
from imperative.ops.indexing import ScatterAdd
from imperative.ops.interpolate import Resample
from imperative.ops.manipulation import permute

__all__ = ["istft", "stft"]
__getattr__ = not_offered(__name__)

_LEAST_COVERAGE = 1e-11  # of a sample, by the squares of the windows over it


def _reflected(x: Tensor, margin: int) -> Tensor:
    """Padded along its last axis."""
    if is_complex(x):
        return complex(_reflected(x.real(), margin), _reflected(x.imag(), margin))
    size, rule = shape_of(x)[-1] + 2 * margin, ("reflect", margin, margin)
    padded = apply(Resample, x[None, None], axis=x.ndim + 1, size=size, rule=rule, transposed=False)
    return padded[0, 0]


def _hop_and_window(
    x: Tensor, n_fft: int, hop_length: int | None, win_length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The window is centred among zeros, to make it `n_fft` long."""
    hop = integer(n_fft // 4 if hop_length is None else hop_length, "hop_length", minimum=1)
    width = n_fft if win_length is None else integer(win_length, "win_length", minimum=1)
    if width > n_fft:
        raise op_error(ValueError, f"win_length ({width}) must not exceed n_fft ({n_fft})")
    if window is None:
        with on_device_of(x):
            window = ones([width], real_of(dtype_of(x)))
    if shape_of(window) != (width,):
        raise op_error(ValueError, f"window must have shape [{width}], got {window.shape}")
    return hop, resized(window, 0, n_fft, start=(n_fft - width) // 2)


def _positions(x: Tensor, count: int, size: int, hop: int) -> Tensor:
    """[count, size]: where in the signal each sample of each frame is."""
    return coordinates(x, count, 0, 2) * hop + coordinates(x, size, 1, 2)


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """From [..., count, size] to the signal that is their sum, each `hop` after the last."""
    *batch, count, size = shape_of(frames)
    rank, positions = len(batch), _positions(frames, count, size, hop)
    values = permute(frames, (rank, rank + 1, *range(rank)))
    total = apply(ScatterAdd, values, positions, shape=((count - 1) * hop + size, *batch))
    return permute(total, (*range(1, rank + 1), 0))


@broadcasts_plainly
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """The short-time Fourier transform: from `[..., samples]` to `[..., frequencies, frames]`.

    The result is complex, with the spectrum of each of a series of overlapping frames.

    Args:
        n_fft: The number of samples in a frame.
        hop_length: The step between frames, by default `n_fft // 4`.
        win_length: The length of `window`, by default `n_fft`. A shorter one is centred among
            zeros.
        window: A vector that multiplies each frame, by default ones.
        center: Pad the signal by `n_fft // 2` at each end, so that frame `t` is centred on sample
            `t * hop_length`.
        pad_mode: "reflect", or "constant" for zeros.
        normalized: Divide by `sqrt(n_fft)`.
        onesided: Keep only `n_fft // 2 + 1` frequencies. It is the default for real input.

    >>> from imperative.signal import stft
    >>> stft(to_tensor([0.0] * 100), n_fft=16, hop_length=10).shape
    [9, 11]
    """
    x, size = in_single_or_double(x), integer(n_fft, "n_fft", minimum=1)
    hop, window = _hop_and_window(x, size, hop_length, win_length, window)
    margin = size // 2 if center else 0
    reflects = center and one_of(pad_mode, "pad_mode", ("reflect", "constant")) == "reflect"
    least = margin + 1 if reflects else size - 2 * margin
    if not x.ndim or (length := shape_of(x)[-1]) < least:
        raise op_error(
            ValueError, f"n_fft={size} needs a signal of at least {least} samples, got {x.shape}"
        )
    positions = _positions(x, (length + 2 * margin - size) // hop + 1, size, hop)
    if reflects:
        x = _reflected(x, margin)
    elif center:
        x = resized(x, x.ndim - 1, length + 2 * margin, start=margin)
    frames = x[..., positions] * window
    if onesided and is_complex(frames):
        raise op_error(ValueError, "a complex signal or window needs onesided=False")
    is_whole = is_complex(frames) if onesided is None else not onesided
    spectra = (fft.fft if is_whole else fft.rfft)(
        frames, norm="ortho" if normalized else "backward"
    )
    return as_root(spectra.transpose(-1, -2))


@broadcasts_plainly
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """The inverse of `stft`: from `[..., frequencies, frames]` to `[..., samples]`.

    Give it the settings that `stft` had. It returns the signal whose frames are nearest in least
    squares, so some window must cover each sample. `length` cuts the result, or pads it with zeros.
    `return_complex` needs `onesided=False`.
    """
    size = integer(n_fft, "n_fft", minimum=1)
    count = size // 2 + 1 if onesided else size
    if not is_complex(x):
        raise op_error(TypeError, f"needs complex spectra, got {dtype_of(x)}; see as_complex")
    if x.ndim < 2 or shape_of(x)[-2] != count or shape_of(x)[-1] == 0:
        raise op_error(
            ValueError,
            f"n_fft={size} and onesided={onesided} need [..., {count}, frames], got {x.shape}",
        )
    hop, window = _hop_and_window(x, size, hop_length, win_length, window)
    if onesided if return_complex else is_complex(window):
        raise op_error(
            ValueError, "a complex signal or window needs return_complex=True and onesided=False"
        )
    spectra, norm = x.transpose(-1, -2), "ortho" if normalized else "backward"
    frames = (fft.ifft if return_complex else fft.irfft)(spectra, size, norm=norm)
    signal = _overlap_add(frames * conj(window), hop)
    coverage = _overlap_add(window.abs().square().expand(shape_of(frames)[-2:]), hop)
    start = size // 2 if center else 0
    wanted = None if length is None else integer(length, "length", minimum=0)
    kept = slice(start, (-start or None) if wanted is None else start + wanted)
    coverage = coverage[kept]
    if builder_for(coverage) is None and (coverage < _LEAST_COVERAGE).any():
        raise op_error(
            ValueError,
            f"with hop_length={hop}, the windows leave out some samples; take a smaller one, "
            "center=True, or a window that is nowhere 0",
        )
    restored = signal[..., kept] / coverage
    return restored if wanted is None else resized(restored, restored.ndim - 1, wanted)
