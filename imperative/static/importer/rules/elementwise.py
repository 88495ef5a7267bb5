"""Rules for the ops that work element by element."""

import functools
from collections.abc import Callable
from typing import Any

from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves
from imperative.ir.shape_folding import sizes_in
from imperative.ir.static_builder import Variable
from imperative.nn import functional as F
from imperative.ops import arithmetic, floats, logic, special, trigonometry, unary
from imperative.ops.batch_norm import is_channels_last_format
from imperative.ops.indexing import where
from imperative.serialization.paddle_programs.description import Node
from imperative.static.importer.rules.registry import DType, Frame, Scalar, namesakes, rule

namesakes(unary, "abs sign floor ceil exp expm1 log log1p log2 log10 erf reciprocal")
namesakes(unary, "sqrt rsqrt square sin cos tan tanh sigmoid relu")
namesakes(trigonometry, "asin acos atan sinh cosh asinh acosh atanh stanh")
namesakes(logic, "logical_and logical_or logical_xor logical_not")
namesakes(logic, "bitwise_and bitwise_or bitwise_xor bitwise_not")
namesakes(F, "elu selu celu gelu silu softsign softplus thresholded_relu maxout")

rule("atan2", x="X1", y="X2")(trigonometry.atan2)
rule("trunc", input="X")(floats.trunc)
rule(pir="round")(unary.round)
namesakes(special, "logit erfinv")
rule("lerp")(arithmetic.lerp)
rule("where")(where)
rule(pir="isnan", legacy="isnan_v2")(logic.isnan)
rule(pir="isinf", legacy="isinf_v2")(logic.isinf)
rule(pir="isfinite", legacy="isfinite_v2")(logic.isfinite)
rule("logsigmoid")(F.log_sigmoid)
rule("tanh_shrink")(F.tanhshrink)
rule("leaky_relu", negative_slope="alpha")(F.leaky_relu)
rule("softshrink", threshold="lambda")(F.softshrink)
rule(pir="hardshrink", legacy="hard_shrink")(F.hardshrink)
rule(pir="hardsigmoid", legacy="hard_sigmoid")(F.hardsigmoid)
rule(pir="hardtanh", legacy="brelu", min="t_min", max="t_max")(F.hardtanh)
rule("mish", ignores="lambda threshold")(F.mish)  # softplus is x there, but for rounding


def _are_sizes(x: Tensor) -> bool:
    sizes = sizes_in(x._builder, x, reads=False) if isinstance(x, Variable) else None
    return sizes is not None and all(is_symbolic(n) or n >= 0 for n in leaves(sizes))


def _divide(x: Tensor, y: Tensor) -> Tensor:
    """Integers round towards 0. For sizes that is down, which folds."""
    if dtype_of(x).kind not in "iu":
        return arithmetic.divide(x, y)
    if _are_sizes(x) and _are_sizes(y):
        return arithmetic.floor_divide(x, y)
    return arithmetic.divide(x, y, rounding_mode="trunc")


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def broadcasting(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        """The operand with fewer axes starts at `axis` of the other."""
        rank = max(x.ndim, y.ndim)
        if axis >= 0:
            x, y = (
                z.reshape([*shape_of(z), *[1] * (rank - axis - z.ndim)]) if 0 < z.ndim < rank else z
                for z in (x, y)
            )
        return function(x, y)

    return broadcasting


for _pir, _legacy, _function in [
    ("add", "add", arithmetic.add),
    ("subtract", "sub", arithmetic.subtract),
    ("multiply", "mul", arithmetic.multiply),
    ("divide", "div", _divide),
    ("elementwise_pow", "pow", arithmetic.pow),
    ("maximum", "max", arithmetic.maximum),
    ("minimum", "min", arithmetic.minimum),
    ("heaviside", "heaviside", floats.heaviside),
    ("fmax", "fmax", floats.fmax),
    ("fmin", "fmin", floats.fmin),
]:
    rule(pir=_pir, legacy=f"elementwise_{_legacy}")(_binary(_function))

for _name in "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal":
    rule(_name)(_binary(getattr(logic, _name)))


@rule(pir="floor_divide", legacy="elementwise_floordiv")
def _floor_divide(x: Tensor, y: Tensor, *, axis: int = -1, x_data_format: Any = None) -> Tensor:
    """The versions that saved `x_data_format` rounded towards 0."""
    return _binary(arithmetic.floor_divide if x_data_format is None else _divide)(x, y, axis=axis)


@rule(pir="remainder", legacy="elementwise_mod")
def _remainder(
    x: Tensor, y: Tensor, *, axis: int = -1, x_data_format: Any = None, mkldnn_data_type: Any = None
) -> Tensor:
    """Fluid, which saved only the first of those attributes, gave it the sign of x."""
    remainder = _binary(arithmetic.remainder)
    if x_data_format is None or mkldnn_data_type is not None or _are_sizes(x):
        return remainder(x, y, axis=axis)
    return _binary(arithmetic.multiply)(x.sign(), remainder(x.abs(), y.abs(), axis=axis), axis=axis)


@rule(legacy="round")
def round_away(x: Tensor) -> Tensor:
    """Before Paddle 3, ties went away from 0."""
    return (x.frac().abs() == 0.5).where(x + x.frac(), x.round())


@rule(pir="add_n", legacy="sum")
def _add_n(x: list[Tensor]) -> Tensor:
    return functools.reduce(arithmetic.add, x)


@rule("assign share_data memcpy memcpy_d2h memcpy_h2d", ignores="dst_place_type")
def _identity(x: Tensor) -> Tensor:
    return x


@rule("print")
def _print(node: Node, frame: Frame) -> Any:
    """A program prints nothing."""
    return frame[node.inputs[0 if node.is_pir else "In"][0]]


@rule("assert")
def _assert(node: Node) -> tuple[()]:
    """Python's `assert`, which is dropped as under `python -O`."""
    return ()


@rule("cast", dtype="out_dtype", ignores="in_dtype")
def _cast(x: Tensor, *, dtype: DType) -> Tensor:
    return x if dtype_of(x) == dtype else x.astype(dtype)


@rule("scale", factor="ScaleTensor scale")
def _scale(x: Tensor, factor: Scalar, *, bias: float = 0, bias_after_scale: bool = True) -> Tensor:
    if isinstance(factor, Tensor):
        return arithmetic.scale(x, factor.reshape([]), bias, bias_after_scale)
    if dtype_of(x).kind != "f" or (bias and factor != 1):
        return arithmetic.scale(x, factor, bias, bias_after_scale)
    return x + bias if bias else x if factor == 1 else x * factor


@rule("increment", value="step")
def _increment(x: Tensor, *, value: float) -> Tensor:
    return arithmetic.scale(x, 1, value)


@rule("pow", y="FactorTensor factor")
def _pow(x: Tensor, y: Scalar) -> Tensor:
    return _cast(x**y, dtype=dtype_of(x))


@rule("clip", low="Min min", high="Max max")
def _clip(x: Tensor, low: Scalar, high: Scalar) -> Tensor:
    def bound(value: Scalar) -> Scalar | None:
        if isinstance(value, Tensor):
            return value.reshape([]).astype(dtype_of(x))
        if dtype_of(x).kind == "f":
            return value if abs(value) < 3.4e38 else None
        return int(value) if abs(value) < 2 ** (8 * dtype_of(x).itemsize - 1) else None

    return arithmetic.clip(x, bound(low), bound(high))


@rule("isclose", x="Input", y="Other", rtol="Rtol", atol="Atol")
def _isclose(x: Tensor, y: Tensor, rtol: float, atol: float, *, equal_nan: bool) -> Tensor:
    return logic.isclose(x, y, rtol, atol, equal_nan)


@rule("relu6")
def _relu6(x: Tensor, *, threshold: float = 6) -> Tensor:
    return F.relu6(x) if threshold == 6 else x.clip(0, threshold)


@rule("swish")
def _swish(x: Tensor, *, beta: float = 1) -> Tensor:
    return F.swish(x) if beta == 1 else x * F.sigmoid(beta * x)


@rule(pir="hardswish", legacy="hard_swish")
def _hardswish(x: Tensor, *, threshold: float = 6, scale: float = 6, offset: float = 3) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    return x * (x + offset).clip(0, threshold) / scale


@rule("prelu")
def _prelu(x: Tensor, alpha: Tensor, *, mode: str, data_format: str = "NCHW") -> Tensor:
    if mode == "element":
        return (x > 0).where(x, x * alpha)
    return F.prelu(x, alpha.flatten(), data_format)


@rule("affine_channel")
def _affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    is_last = data_layout != "AnyLayout" and is_channels_last_format(data_layout)
    shape = [-1] if is_last else [-1, *[1] * (x.ndim - 2)]
    return x * scale.reshape(shape) + bias.reshape(shape)
