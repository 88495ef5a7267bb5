"""Complex numbers and their parts. `lowering.py` says which other ops take them."""

import math
from typing import Any

from imperative.core import dtypes
from imperative.core.devices import kernels_of
from imperative.core.dispatch import apply
from imperative.core.dtypes import complex_of, is_native, real_of
from imperative.core.errors import op_error
from imperative.core.modes import broadcasts_plainly
from imperative.core.op import Op, Spec, broadcast_shape, common_float
from imperative.core.tensor import Tensor, dtype_of
from imperative.core.views import ViewOp
from imperative.ops.arithmetic import as_float, promote, strong_multiply
from imperative.ops.creation import ones_like, zeros_like
from imperative.ops.promotion import at_least_float32

__all__ = [
    "angle", "as_complex", "as_real", "complex", "conj", "imag", "is_complex", "isreal", "polar",
    "real", "sgn", "view_as_complex", "view_as_real",
]  # fmt: skip


def expect_complex(x: Spec) -> Spec:
    if not dtypes.is_complex(x.dtype):
        raise op_error(TypeError, f"expected complex64 or complex128, got {x}; convert with astype")
    return x


def expect_real(x: Spec) -> Spec:
    if not (dtypes.is_floating(x.dtype) and is_native(x.dtype)):
        raise op_error(TypeError, f"expected float32 or float64, got {x}")
    return x


class AsReal(ViewOp):
    def infer(x: Spec) -> Spec:
        return Spec((*x.shape, 2), real_of(expect_complex(x).dtype))

    def grad_x(dout: Tensor) -> Tensor:
        return as_complex(dout)

    def write_back(parent: Spec) -> Any:
        return AsComplex, False, {}


class AsComplex(ViewOp):
    def infer(x: Spec) -> Spec:
        if x.shape[-1:] != (2,):
            raise op_error(ValueError, f"the last axis must hold the two parts, got {x}")
        return Spec(x.shape[:-1], complex_of(expect_real(x).dtype))

    def grad_x(dout: Tensor) -> Tensor:
        return as_real(dout)

    @classmethod
    def share(cls, x: Tensor, out: Tensor, attributes: dict[str, Any]) -> None:
        """Where the layout has forced the kernel to copy, that is a write-through copy."""
        super().share(x, out, attributes)
        if not (kernels := kernels_of(x._data)).has_complex_layout(x._data):
            out._storage = x._storage.write_through(x._data, kernels.as_real(out._data))
            if out._view is not None:
                out._view.version = out._storage.version

    def write_back(parent: Spec) -> Any:
        return AsReal, False, {}


class OnHost(Op, abstract=True):
    on_host = takes_complex = is_elementwise = True


class Complex(OnHost):
    def infer(real: Spec, imag: Spec) -> Spec:
        dtype = common_float(expect_real(real), imag)
        return Spec(broadcast_shape(real.shape, imag.shape), complex_of(dtype))

    def grad_real(dout: Tensor) -> Tensor:
        return real(dout)

    def grad_imag(dout: Tensor) -> Tensor:
        return imag(dout)


class Conj(OnHost):
    def infer(x: Spec) -> Spec:
        return expect_complex(x)

    def grad_x(dout: Tensor) -> Tensor:
        return conj(dout)


def _scaled(z: Tensor, factor: Tensor, divisor: Tensor) -> Tensor:
    """z * factor / divisor, for a real factor and divisor. A divisor of 0 counts as 1."""
    units = as_real(z) / (divisor == 0).where(1, divisor).unsqueeze(-1)
    return as_complex(strong_multiply(units, factor.unsqueeze(-1)))


class Modulus(OnHost):
    """At 0 its gradient is 0."""

    def infer(x: Spec) -> Spec:
        return Spec(x.shape, real_of(expect_complex(x).dtype))

    def grad_x(dout: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return _scaled(x, dout, out)


class Angle(OnHost):
    """At 0 its gradient is 0."""

    infer = Modulus.infer

    def grad_x(dout: Tensor, x: Tensor) -> Tensor:
        size = x.abs()
        return _scaled(complex(-imag(x), real(x)), dout / (size == 0).where(1, size), size)


def is_complex(x: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return dtypes.is_complex(dtype_of(x))


def real_float(x: Tensor) -> Tensor:
    """`as_float`, for a function whose ops would take complex numbers and give nonsense."""
    if is_complex(x):
        raise op_error(
            TypeError, f"needs real numbers, got {dtype_of(x)}; use real(), imag() or abs()"
        )
    return as_float(x)


def in_single_or_double(x: Tensor) -> Tensor:
    """Integers in the default dtype, and half precision, which has no complex dtype, in float32."""
    return at_least_float32(as_float(x))


def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from their parts, `real + 1j * imag`.

    The two broadcast. float32 gives complex64, and float64 gives complex128.

    >>> complex(to_tensor([1.0, 2.0]), to_tensor(3.0)).tolist()
    [(1+3j), (2+3j)]
    """
    return apply(Complex, *map(in_single_or_double, promote(real, imag)))


@broadcasts_plainly
def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor:
    """Complex numbers from polar form, `abs * exp(1j * angle)`. The two broadcast."""
    size, phase = map(in_single_or_double, promote(abs, angle))
    return complex(size * phase.cos(), size * phase.sin())


def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """A view of a complex tensor as floats, `[..., 2]`, with the real part first.

    >>> as_real(to_tensor([1 + 2j])).tolist()
    [[1.0, 2.0]]
    """
    return apply(AsReal, x)


def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """A view of floats, `[..., 2]`, as complex numbers, `[...]`. It undoes `as_real`."""
    return apply(AsComplex, x)


def view_as_real(input: Tensor) -> Tensor:
    """PyTorch's name for `as_real`."""
    return as_real(input)


def view_as_complex(input: Tensor) -> Tensor:
    """PyTorch's name for `as_complex`."""
    return as_complex(input)


def real(x: Tensor, name: str | None = None) -> Tensor:
    """A view of the real parts. For a real tensor, it is the tensor itself."""
    return as_real(x)[..., 0] if is_complex(x) else x


def imag(x: Tensor, name: str | None = None) -> Tensor:
    """A view of the imaginary parts. A real tensor gives zeros."""
    return as_real(x)[..., 1] if is_complex(x) else zeros_like(x)


def conj(x: Tensor, name: str | None = None) -> Tensor:
    """The complex conjugate: a copy with the imaginary parts negated."""
    return apply(Conj, x) if is_complex(x) else x.clone()


def angle(x: Tensor, name: str | None = None) -> Tensor:
    """The phase, from -pi to pi. That of a negative real number is pi.

    >>> angle(to_tensor([2j, -1])).tolist()
    [1.5707963705062866, 3.1415927410125732]
    """
    if is_complex(x):
        return apply(Angle, x)
    return (-as_float(x).sign()).maximum(0) * math.pi


def sgn(x: Tensor, name: str | None = None) -> Tensor:
    """`x / abs(x)`, and 0 at 0. For real numbers it is `sign`."""
    if not is_complex(x):
        return x.sign()
    size = x.abs()
    return _scaled(x, (size != 0).astype(dtype_of(size)), size)


def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """True where the imaginary part is 0."""
    return imag(x) == 0 if is_complex(x) else ones_like(x, dtypes.BOOL)
