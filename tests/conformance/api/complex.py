"""Complex numbers, Fourier transforms and spectrograms. A complex input is a pair of floats."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

Z, ODD, EVEN = (3, 4, 2), (2, 3, 5), (3, 2, 4)
MASK = np.arange(12).reshape(3, 4) % 3 == 0
fft, signal = paddle.fft, paddle.signal


def row(name, function, *shapes, **options):
    def call(*pairs):
        return function(*map(paddle.as_complex, pairs))

    return Row(name, call, list(shapes or [Z]), **{"atol": 1e-5} | options)


def written(z, w):
    z = z * 1
    z[1:, ::2] = w[:2, :2]
    z[0, 1] = 2j
    return z


def transforms(name, takes_complex):
    """Every norm, odd and even lengths, cutting, padding, and axes out of order."""
    one, two, many = (getattr(fft, name + ending) for ending in ("", "2", "n"))
    calls = {
        "": lambda x: [one(x), one(x, 4, 1, "ortho"), one(x, 3, norm="forward"), one(x, 7, 0)],
        "2": lambda x: [two(x), two(x, (4, 3), (0, 2), "ortho")],
        "n": lambda x: [many(x), many(x, (2, 6), norm="forward"), many(x, axes=(2, 0))],
    }
    for ending, call in calls.items():
        for label, shape in ("odd", ODD), ("even", EVEN):
            title = f"fft.{name}{ending}-{label}"
            yield (
                row(title, call, (*shape, 2))
                if takes_complex
                else Row(title, call, [shape], atol=1e-5)
            )


def fourier_layer(x, pairs):
    """A neural operator's: it mixes the channels of the lowest frequencies, and drops the rest."""
    spectrum = fft.rfft2(x)
    kept = paddle.zeros([2, 3, 6, 4], "complex64")
    low, weight = spectrum[:, :, :2, :2], paddle.as_complex(pairs)
    kept[:, :, :2, :2] = paddle.einsum("bixy,ioxy->boxy", low, weight)
    return fft.irfft2(kept, s=x.shape[-2:])


def long_convolution(x, kernel):
    size = x.shape[-1] + kernel.shape[-1] - 1
    return fft.irfft(fft.rfft(x, size) * fft.rfft(kernel, size), size)


def spectrogram_loss(x, y, window):
    ours, theirs = (signal.stft(each, 8, 2, window=window).abs() for each in (x, y))
    return (
        paddle.norm(ours - theirs) / paddle.norm(theirs) + (ours.log() - theirs.log()).abs().mean()
    )


WINDOW = np.hanning(10)[1:-1].astype("float32")

ROWS = [
    Row("complex", paddle.complex, [(3, 1), (4,)]),
    Row("polar", paddle.polar, [Between(1, 2), (3, 4)]),
    Row("as_complex", lambda x: [paddle.as_complex(x), paddle.view_as_complex(x)], [Z]),
    row("as_real", lambda z: [paddle.as_real(z), paddle.view_as_real(z)]),
    *[row(name, getattr(paddle, name)) for name in ("real", "imag", "conj", "angle", "sgn")],
    Row("angle-real", paddle.angle, [(3, 4)]),
    Row("sgn-real", paddle.sgn, [(3, 4)]),
    Row("isreal", lambda z: [paddle.isreal(z), paddle.is_complex(z)], [np.complex64([1, 1j])]),
    *[
        row(f"{name}-complex", getattr(paddle, name))
        for name in (
            "abs",
            "neg",
            "exp",
            "log",
            "sqrt",
            "sin",
            "cos",
            "tanh",
            "square",
            "sum",
            "mean",
        )
    ],
    *[
        row(f"{name}-complex", getattr(paddle, name), Z, (4, 2))
        for name in ("add", "subtract", "multiply", "divide")
    ],
    row("pow-complex", lambda z: [z**3, z**0.5]),
    row("prod-complex", lambda z: z.prod(1), recorded_grad=False),  # Paddle's is not the slope
    row("cumsum-complex", lambda z: z.cumsum(1)),
    row("matmul-complex", paddle.matmul, Z, (4, 3, 2)),
    row("dot-complex", paddle.dot, (4, 2), (4, 2)),
    row("astype-complex", lambda z: z.astype("complex128")),
    row("where-complex", lambda z, w: paddle.where(paddle.to_tensor(MASK), z, w), Z, Z),
    row("setitem-complex", written, Z, Z),
    row(
        "moving-complex",
        lambda z: [paddle.concat([z, z.flip(0)]).T, paddle.tile(z, [2, 1]).roll(1)],
    ),
    Row("complex-operands", lambda x, z: [x * 2j, x * paddle.as_complex(z) + (1 - 1j)], [(4,), Z]),
    *[each for name in ("fft", "ifft", "irfft", "hfft") for each in transforms(name, True)],
    *[each for name in ("rfft", "ihfft") for each in transforms(name, False)],
    Row("fft.fft-real", fft.fft, [ODD], atol=1e-5),
    Row("fft.fft-integers", fft.fft, [np.arange(4)]),
    Row("fft.fftfreq", lambda: [fft.fftfreq(5), fft.fftfreq(4, 0.5, "float64")], []),
    Row("fft.rfftfreq", lambda: [fft.rfftfreq(5), fft.rfftfreq(4, 0.5, "float64")], []),
    Row("fft.fftshift", lambda x: [fft.fftshift(x), fft.fftshift(x, [0, 2])], [ODD]),
    Row("fft.ifftshift", lambda x: [fft.ifftshift(x), fft.ifftshift(x, [1, 2])], [ODD]),
    Row("signal.stft", lambda x: signal.stft(x, 8), [(2, 13)], atol=1e-5),
    Row(
        "signal.stft-window",
        lambda x, w: signal.stft(x, 7, 3, 4, w, pad_mode="constant", normalized=True),
        [(13,), (4,)],
    ),
    row("signal.stft-complex", lambda z: signal.stft(z, 4, 3, center=False), (2, 11, 2)),
    row("signal.istft", lambda z: signal.istft(z, 8), (2, 5, 4, 2)),
    Row(
        "signal.istft-window",
        lambda z, w: signal.istft(paddle.as_complex(z), 6, 2, 5, w, normalized=True, length=7),
        [(4, 5, 2), Between(1, 2, (5,))],
        atol=1e-5,
    ),
    row(
        "signal.istft-complex",
        lambda z: signal.istft(z, 4, 3, center=False, onesided=False, return_complex=True),
        (4, 3, 2),
    ),
    Row("fourier-layer", fourier_layer, [(2, 2, 6, 6), (2, 3, 2, 2, 2)], atol=1e-5),
    Row("fft-convolution", long_convolution, [(2, 9), (5,)], atol=1e-5),
    Row("spectrogram-loss", spectrogram_loss, [(2, 20), (2, 20), WINDOW], atol=1e-5),
]
