"""What Paddle's recordings leave out of `fft` and `signal`: edges, errors and round trips."""

import numpy as np
import pytest
import scipy.fft

import imperative as paddle
from imperative import fft, signal

X = np.random.default_rng(0).standard_normal((3, 4, 5))
REAL, SPECTRA = paddle.ones([2, 6]), paddle.ones([3, 4], "complex64")


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
def test_double_precision_in_any_layout_is_scipys(name, norm):
    x = X if name in ("rfftn", "ihfftn") else X + 1j * X[::-1]
    for s, axes in (None, None), ((7, 2), (2, 0)), ((1,), (-2,)), ((3, 9), None):
        got = getattr(fft, name)(paddle.to_tensor(x).T, s, axes, norm).numpy()
        want = getattr(scipy.fft, name)(x.T, s, axes, norm)
        np.testing.assert_allclose(got, want, 1e-12, 1e-12, strict=True)


def test_an_empty_batch_and_half_precision():
    assert fft.irfft(fft.rfft(paddle.ones([0, 4]))).shape == [0, 4]
    assert signal.istft(signal.stft(paddle.ones([0, 16]), 4), 4).shape == [0, 16]
    assert fft.rfft(paddle.ones([2], "float16")).tolist() == [2, 0]


@pytest.mark.parametrize("n_fft", [7, 8])
def test_istft_undoes_stft(n_fft):
    x, window = paddle.to_tensor(X.reshape(2, 1, 30)), paddle.to_tensor(np.hanning(n_fft))
    spectra = signal.stft(x, n_fft, 2, window=window)
    np.testing.assert_allclose(signal.istft(spectra, n_fft, 2, window=window, length=30), x)
    longer = signal.istft(signal.stft(x, n_fft), n_fft, length=40)
    assert longer.shape == [2, 1, 40]
    assert not longer[..., 34:].any()


def test_a_saved_spectrogram_takes_other_lengths(tmp_path):
    class RoundTrip(paddle.nn.Layer):
        def forward(self, x):
            return signal.istft(signal.stft(x, 8) * 2, 8)

    paddle.jit.save(RoundTrip(), tmp_path / "model", [paddle.static.InputSpec([None, None])])
    x = paddle.randn([3, 22])
    np.testing.assert_allclose(paddle.jit.load(tmp_path / "model")(x), 2 * x, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fft.fft(REAL, 0), "fft: .*at least 1"),
        (lambda: fft.fft(REAL, axis=2), "out of range"),
        (lambda: fft.fft(REAL, norm="none"), "ortho"),
        (lambda: fft.hfft(REAL, norm="none"), "ortho"),
        (lambda: fft.fft(paddle.ones([])), "one or more axes"),
        (lambda: fft.fft(paddle.ones([0])), "at least one element"),
        (lambda: fft.fftn(REAL, axes=[0, -2]), "different axes"),
        (lambda: fft.fftn(REAL, [2], [0, 1]), "a length for each"),
        (lambda: fft.fftn(REAL, [2, 2, 2]), "out of range"),
        (lambda: fft.fft2(REAL, axes=[0]), "two axes"),
        (lambda: fft.irfft(SPECTRA[:, :1]), "2 frequencies"),
        (lambda: fft.fftfreq(4, 0), "must not be 0"),
        (lambda: signal.stft(REAL, 12), "at least 7 samples"),
        (lambda: signal.stft(REAL, 8, center=False), "at least 8 samples"),
        (lambda: signal.stft(REAL, 4, win_length=5), "must not exceed"),
        (lambda: signal.stft(REAL, 4, window=paddle.ones([3])), r"shape \[4\]"),
        (lambda: signal.stft(REAL, 4, pad_mode="edge"), "reflect"),
        (lambda: signal.stft(SPECTRA, 4, onesided=True), "onesided=False"),
        (lambda: signal.istft(SPECTRA, 8), "5, frames"),
        (lambda: signal.istft(SPECTRA, 4, return_complex=True), "onesided=False"),
        (lambda: signal.istft(SPECTRA, 4, 5), "leave out some samples"),
    ],
)
def test_errors(call, words):
    with pytest.raises(ValueError, match=words):
        call()
