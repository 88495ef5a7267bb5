"""The primitives of complex numbers and Fourier transforms, between pairs of floats."""

import numpy as np
from support.case import Case, IntegerCase

import imperative as paddle


def pairs(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z


def row(name, op, reference, *inputs, lacks="complex", **options):
    """`op` and `reference` get a complex number from two inputs, which are its parts."""

    def on_tensors(real, imag):
        out = op(paddle.complex(real, imag))
        return paddle.as_real(out) if paddle.is_complex(out) else out

    def on_arrays(real, imag):
        return pairs(reference(real + 1j * imag))

    return Case(
        name, on_tensors, on_arrays, list(inputs), onnx_lacks=lacks, widens_half=True, **options
    )


CASES = [
    row("complex", lambda z: z, lambda z: z, (3, 1), (4,)),
    row("conj", paddle.conj, np.conj, (3, 4), (3, 4)),
    row("modulus", paddle.abs, np.abs, (3, 4), (3, 4)),
    row("angle", paddle.angle, np.angle, (3, 4), (3, 4)),
    Case(
        "as_complex",
        lambda x: paddle.abs(paddle.as_complex(x.transpose([1, 0]))),
        lambda x: np.hypot(*x),
        [(2, 5)],
        onnx_lacks="as_complex",
        halves=(),  # it is a view, and no complex dtype has such parts
    ),
    row("fft", lambda z: paddle.fft.fft2(z), np.fft.fft2, (3, 4), (3, 4), atol=2e-6),
    row(
        "irfft",
        lambda z: paddle.fft.irfft(z, 5),
        lambda z: np.fft.irfft(z, 5),
        (2, 3),
        (2, 3),
        atol=2e-7,
    ),
    Case(
        "rfft",
        lambda x: paddle.as_real(paddle.fft.rfft2(x)),
        lambda x: pairs(np.fft.rfft2(x)),
        [(3, 4)],
        atol=2e-6,
        onnx_lacks="rfft",
        widens_half=True,
    ),
]

INTEGER_CASES = [
    IntegerCase("real", lambda x, y: paddle.real(x), lambda x, y: x),
    IntegerCase("imag", lambda x, y: paddle.imag(x), lambda x, y: x * 0),
    IntegerCase("conj", lambda x, y: paddle.conj(x), lambda x, y: x),
    IntegerCase("sgn", lambda x, y: paddle.sgn(x)),
    IntegerCase("angle", lambda x, y: paddle.angle(x), rounds=True),
    IntegerCase("complex", lambda x, y: paddle.as_real(paddle.complex(x, y)), rounds=True),
]
WITHOUT_INTEGERS = [
    *["as_complex", "as_real", "view_as_complex", "view_as_real"],
    *["is_complex", "isreal", "polar"],
]
