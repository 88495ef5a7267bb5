"""How ops treat the dtypes that compiled kernels lack: half precision and complex numbers.

Every op takes half precision. Unless its kernels do (`Op.sees_half`), it runs in float32 and its
results are rounded. An op takes complex numbers only if it is listed here or declares so itself.
A *lowering* puts other ops in an op's place, before any program or gradient graph has seen it.
"""

from typing import Any

import numpy as np

from imperative.core import dispatch
from imperative.core.dispatch import Inputs, Lowering, apply, apply_all
from imperative.core.dtypes import BOOL, FLOAT32, NumpyDType, is_floating, is_half, real_of
from imperative.core.errors import op_error
from imperative.core.op import Op
from imperative.core.tensor import Tensor, dtype_of
from imperative.core.trees import leaves
from imperative.core.view_paths import ReplaceByPath, ViewByPath
from imperative.core.views import ReplaceValues, ViewOp, as_root
from imperative.ops import (
    arithmetic,
    clipping,
    creation,
    indexing,
    joining,
    linalg,
    logic,
    ordering,
    reduction,
    unary,
)
from imperative.ops.complex import Modulus, as_complex, as_real, complex, is_complex, sgn
from imperative.ops.half_weights import few_rows_product
from imperative.ops.manipulation import Cast, Copy
from imperative.ops.optimizers import Update
from imperative.ops.random import Uniform
from imperative.ops.transfer import Transfer
from kernels_cpu.dtypes import COMPLEX, HALVES

_MOVING = (
    *(ViewOp, ViewByPath, ReplaceByPath, ReplaceValues, Copy, Cast, Transfer),
    *(creation.Full, creation.FullLike, joining.Concat, joining.Split),
    *(indexing.Assign, indexing.Put, indexing.Take, indexing.PlaceSlice, indexing.ReplaceSlice),
)
# Linear, or with no gradient.
_TAKING_COMPLEX = (
    *(arithmetic.Add, arithmetic.Subtract, unary.Negative, logic.Equal, logic.NotEqual),
    *(indexing.Select, indexing.AddSlices, indexing.ScatterAdd, indexing.Nonzero),
    *(reduction.ReduceSum, reduction.SumTo, ordering.Cumsum),
)
_HOLOMORPHIC = (
    *(arithmetic.Multiply, arithmetic.Divide, arithmetic.Power, linalg.Matmul),
    *(unary.Exp, unary.Expm1, unary.Log, unary.Log1p, unary.Sqrt),
    *(unary.Sin, unary.Cos, unary.Tanh, unary.Sigmoid),
)

_op: type[Op]
for _op in _MOVING:
    _op.moves_data = True
for _op in _TAKING_COMPLEX:
    _op.takes_complex = True
for _op in _HOLOMORPHIC:
    _op.is_holomorphic = True


def _in_float32(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    """The results have the dtype that was asked for, or else that of the first float input."""
    floats = [dtype_of(x) for x in inputs if x is not None and is_floating(dtype_of(x))]
    asked = attributes.get("dtype")
    dtype = floats[0] if asked is None else asked
    halves = {id(x): x for x in inputs if x is not None and is_half(dtype_of(x))}
    widened = {key: apply(Cast, x, dtype=FLOAT32) for key, x in halves.items()}
    if asked is not None and is_half(asked):
        attributes = attributes | {"dtype": FLOAT32}
    if op.is_product and floats[:2] == [dtype, dtype] and is_half(dtype):
        attributes = {"precision": dtype.name} | attributes  # rounding them again is exact
    outputs = apply_all(op, tuple([widened.get(id(x), x) for x in inputs]), attributes)
    written = [inputs[i] for i in op.written_positions(len(inputs))]
    for x in written:
        if x is not None and id(x) in widened:
            apply(indexing.Assign, x.detach(), apply(Cast, widened[id(x)], dtype=dtype_of(x)))
    if written and op.returns_written:
        return (written[0],)  # type: ignore[return-value]
    is_rounded = [is_half(dtype) and dtype_of(x) == FLOAT32 for x in outputs]
    pairs = zip(outputs, is_rounded, strict=True)
    return tuple([apply(Cast, x, dtype=dtype) if rounds else x for x, rounds in pairs])


def _uniform(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    """Rounding must not take a draw up to the bound that it excludes."""
    high, low = np.array([attributes["high"], attributes["low"]], attributes["dtype"])
    return (_in_float32(op, inputs, attributes)[0].minimum(float(np.nextafter(high, low))),)


def _matmul(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    product = few_rows_product(inputs)
    return _in_float32(op, inputs, attributes) if product is None else (product,)


def _for_half(op: type[Op]) -> Lowering | None:
    if op is Uniform:
        return _uniform
    if issubclass(op, linalg.Matmul):
        return _matmul
    return None if op.sees_half() else _in_float32


def _cast(x: Tensor, *, dtype: NumpyDType) -> Tensor:
    """Functions cast what they take for integers, so a cast must never drop an imaginary part."""
    if not is_complex(x):
        parts = x.astype(real_of(dtype))
        return complex(parts, creation.scalar_like(parts, 0))
    if dtype == BOOL:
        return x != 0
    if real_of(dtype) == dtype:
        raise op_error(
            TypeError,
            f"converting {dtype_of(x)} to {dtype} would drop the imaginary part; "
            "use real(), imag() or abs()",
        )
    return as_root(as_complex(apply(Cast, as_real(x), dtype=real_of(dtype))))


def _root_sum_squares(x: Tensor, **attributes: Any) -> Tensor:
    return apply(reduction.RootSumSquares, x.abs(), **attributes)


def _scale_by(x: Tensor, factor: Tensor, *more: Tensor) -> list[Tensor]:
    parts = apply_all(clipping.ScaleBy, (as_real(x), factor, *map(as_real, more)), {})
    return list(map(as_complex, parts))


_FOR_COMPLEX: dict[type[Op], Any] = {
    Cast: _cast,
    unary.Absolute: lambda x: apply(Modulus, x),
    unary.Sign: sgn,
    reduction.RootSumSquares: _root_sum_squares,
    clipping.SumOfSquares: lambda *xs: apply(clipping.SumOfSquares, *map(as_real, xs)),
    clipping.ScaleBy: _scale_by,
}


def _replaced(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    return tuple(leaves(_FOR_COMPLEX[op](*inputs, **attributes)))


def _update_parts(op: type[Op], inputs: Inputs, attributes: dict[str, Any]) -> tuple[Tensor, ...]:
    """To an optimizer, as in PyTorch, a complex weight is two real ones."""
    parts = [as_real(x) if x is not None and is_complex(x) else x for x in inputs]
    apply_all(op, tuple(parts), attributes)
    return inputs[:1]  # type: ignore[return-value]


def _for_complex(op: type[Op]) -> Lowering | None:
    return _replaced if op in _FOR_COMPLEX else _update_parts if issubclass(op, Update) else None


dispatch.lowerings |= dict.fromkeys(HALVES, _for_half) | dict.fromkeys(COMPLEX, _for_complex)
