"""Products that apply an elementwise op as they write. They give their decompositions' bits."""

import functools
from typing import Any, Literal, TypeAlias, Unpack

import numpy as np

from imperative.core.dispatch import apply, apply_all, run_on_arrays
from imperative.core.errors import op_error
from imperative.core.modes import modes
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Rank1, Rank2, Rank2Up, Rounding
from imperative.core.tensor import Tensor
from imperative.ops.arithmetic import Add
from imperative.ops.linalg import Matmul, linear
from imperative.ops.unary import Gelu, GeluGrad, Relu, ReluGrad, relu
from kernels_cpu.formula import SMALL

Epilogue: TypeAlias = Literal["relu", "gelu", "add", "relu_grad", "gelu_grad"]

EPILOGUES: dict[str, type[Op]] = {op.name: op for op in (Relu, Gelu, Add, ReluGrad, GeluGrad)}


class FusedMatmul(Op):
    """The op called `epilogue`, of x @ y + bias and, if it takes two inputs, of `other`."""

    is_product = True

    def infer(
        x: Rank2Up,
        y: Rank2,
        bias: Rank1 | None,
        other: Spec | None,
        *,
        epilogue: Epilogue,
        **_: Unpack[Rounding],
    ) -> Spec:
        shape = Matmul.infer(x, y, bias).shape
        if (count := len(EPILOGUES[epilogue].inputs) - 1) != (other is not None):
            raise op_error(ValueError, f"{epilogue} takes {count} other inputs, got {other}")
        expect_shape(other, "other", shape)
        return Spec(shape, common_float(x, other))

    def decompose(
        x: Tensor, y: Tensor, bias: Tensor | None, other: Tensor | None, *, epilogue: str
    ) -> Tensor:
        others = () if other is None else (other,)
        return apply(EPILOGUES[epilogue], apply(Matmul, x, y, bias), *others)


class MatmulGelu(Op):
    """The GELU of x @ y + bias, and that product, which the gradient needs."""

    outputs = "out", "product"
    is_product = True

    def infer(x: Rank2Up, y: Rank2, bias: Rank1 | None, **_: Unpack[Rounding]) -> tuple[Spec, Spec]:
        out = Spec(Matmul.infer(x, y, bias).shape, common_float(x))
        return out, out

    def decompose(x: Tensor, y: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        product = apply(Matmul, x, y, bias)
        return apply(Gelu, product), product


def _is_fusable(x: Any, weight: Any, bias: Any) -> bool:
    """Whether these are arrays of a large and plain call of `linear`."""
    if not type(x) is type(weight) is type(bias) is np.ndarray or x.dtype.char not in "fd":
        return False
    fits = x.ndim > 1 and weight.shape == (x.shape[-1], *bias.shape) and bias.ndim == 1
    return fits and weight.flags.c_contiguous and x.size * len(bias) > SMALL * len(weight)


def linear_relu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`relu(linear(x, weight, bias))` for an eager call, with the same gradient graph."""
    arrays = [getattr(each, "_data", None) for each in (x, weight, bias)]
    if not _is_fusable(*arrays):
        return relu(linear(x, weight, bias))
    # No gradient rule reads the product, so its tensor can hold the ReLU's result.
    attributes = {"epilogue": "relu"}
    if modes.autocast:
        attributes = modes.autocast.permit(Matmul, x._data, attributes)
    run = functools.partial(run_on_arrays, FusedMatmul, [*arrays, None], attributes)
    (product,) = apply_all(Matmul, (x, weight, bias), {}, run)
    return apply_all(Relu, (product,), {}, lambda: product._data)[0]
