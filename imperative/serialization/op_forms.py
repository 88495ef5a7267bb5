"""The ops that a saved program may hold, by their names in the file, and what each must look like.

Saved programs must open in every later version, so no name or attribute here may change its
meaning.
A shape rule checks only what users can get wrong. These checks add what the framework's own callers
never get wrong, since a file's ops reach kernels that check no bounds.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.core import dtypes, views
from imperative.core.op import Op, Spec
from imperative.core.symbols import Dim
from imperative.ops import (
    arithmetic,
    classification,
    convolution,
    creation,
    fused,
    gathering,
    indexing,
    joining,
    linalg,
    logic,
    manipulation,
    normalization,
    norms,
    ordering,
    pooling,
    reduction,
    resampling,
    sample_norm,
    sampling,
    unary,
)

# Gets an attribute, and the number of axes of the op's first input. A symbolic size passes.
Check = Callable[[Any, int], bool]


def _within(low: float = -math.inf, high: float = math.inf) -> Check:
    return lambda x, _: type(x) is Dim or (type(x) is int and low <= x <= high)


def _among(*choices: Any) -> Check:
    return lambda x, _: any(type(x) is type(choice) and x == choice for choice in choices)


def _either(*checks: Check) -> Check:
    return lambda x, rank: any(check(x, rank) for check in checks)


def _tuple(*checks: Check) -> Check:
    return lambda x, rank: (
        type(x) is tuple
        and len(x) == len(checks)
        and all(check(item, rank) for check, item in zip(checks, x, strict=True))
    )


def _many(check: Check) -> Check:
    return lambda x, rank: type(x) is tuple and all(check(item, rank) for item in x)


def _number(x: Any, _: int) -> bool:
    return type(x) in (bool, int, float, Dim)


def _positive(x: Any, _: int) -> bool:
    return type(x) in (int, float) and 0 < x < math.inf


def _axis(x: Any, rank: int) -> bool:
    return type(x) is int and 0 <= x < max(rank, 1)


def _axes(x: Any, rank: int) -> bool:
    return _many(_axis)(x, rank) and list(x) == sorted(set(x))


def _order(x: Any, rank: int) -> bool:
    return _many(_axis)(x, rank) and sorted(x) == list(range(rank))


def _dtype(kinds: str) -> Check:
    return lambda x, _: isinstance(x, np.dtype) and x in dtypes.PUBLIC and x.kind in kinds


_NONE, _FLAG, _INTEGER = _among(None), _among(False, True), _within()
_SIZE, _COUNT = _within(0), _within(1, 2**31 - 1)
_SHAPE, _PAIR = _many(_SIZE), _tuple(_COUNT, _COUNT)
_PADDING = _tuple(*[_within(0, 2**31 - 1)] * 4)
_BOUND, _SCALE = _either(_NONE, _INTEGER), _either(_NONE, _positive)
_INDEX = _many(_either(_BOUND, _tuple(_BOUND, _BOUND, _BOUND)))
_RULE = _either(
    _tuple(
        _among("nearest", "area", "linear", "cubic"),
        _SCALE,
        _among("centres", "corners", "origins"),
    ),
    _tuple(_among("smooth linear", "smooth cubic"), _SCALE),
    _tuple(_among("reflect", "replicate", "circular"), _SIZE, _SIZE),
    _tuple(_among("area")),
)

_GEOMETRY = {"stride": _PAIR, "padding": _PADDING, "dilation": _PAIR}
_POOLING = {"output_size": _PAIR, "window": _either(_NONE, _tuple(_PAIR, _PAIR, _PADDING))}
_REDUCTION = {"axes": _axes, "keepdim": _FLAG}
_NORMALIZATION = {"epsilon": _number, "relu": _FLAG}
_DRAW = {"shape": _SHAPE, "dtype": _dtype("f")}


class Form(NamedTuple):
    """`inputs` has a mark for each: its number of axes, "+" for 2 or more, "g" for a generator's
    state, "m" for a pooling mask, or "*" for anything. The last also stands for further ones."""

    op: type[Op]
    inputs: str = "*"
    attributes: dict[str, Check] = {}  # noqa: RUF012 - never changed


FORMS = {
    "absolute": Form(unary.Absolute),
    "add": Form(arithmetic.Add),
    "arange": Form(
        creation.Arange,
        "",
        {"start": _number, "step": _number, "count": _SIZE, "dtype": _dtype("biuf")},
    ),
    "arg_extreme": Form(
        reduction.ArgExtreme, "*", {"axis": _axis, "keepdim": _FLAG, "largest": _FLAG}
    ),
    "argsort": Form(ordering.Argsort, "*", {"axis": _axis, "descending": _FLAG}),
    "assign": Form(indexing.Assign),
    "avg_pool2d": Form(
        pooling.AvgPool2d,
        "4",
        _POOLING | {"divisor": _either(_positive, _among("pixels", "padded"))},
    ),
    "batch_norm": Form(normalization.BatchNorm, "+1", _NORMALIZATION),
    "batch_norm_own_moments": Form(normalization.BatchNormOwnMoments, "+1", _NORMALIZATION),
    "bitwise_and": Form(logic.BitwiseAnd),
    "bitwise_not": Form(logic.BitwiseNot),
    "bitwise_or": Form(logic.BitwiseOr),
    "bitwise_xor": Form(logic.BitwiseXor),
    "broadcast": Form(manipulation.Broadcast, "*", {"shape": _SHAPE}),
    "cast": Form(manipulation.Cast, "*", {"dtype": _dtype("biuf")}),
    "ceil": Form(unary.Ceil),
    "concat": Form(joining.Concat, "*", {"axis": _axis}),
    "constant": Form(
        creation.Constant,
        "",
        {"value": lambda x, _: type(x) is creation.Literal, "dtype": _dtype("biuf")},
    ),
    "conv2d": Form(convolution.Conv2d, "441", _GEOMETRY),
    "conv2d_transpose": Form(
        convolution.Conv2dInputGrad, "441", _GEOMETRY | {"x_shape": _tuple(*[_SIZE] * 4)}
    ),
    "copy": Form(manipulation.Copy, "*", {"order": _either(_NONE, _order)}),
    "cos": Form(unary.Cos),
    "cumsum": Form(ordering.Cumsum, "*", {"axis": _axis}),
    "detach": Form(views.Detach),
    "divide": Form(arithmetic.Divide),
    "dropout_mask": Form(sampling.DropoutMask, "g", _DRAW | {"p": _number, "kept": _number}),
    "equal": Form(logic.Equal),
    "erf": Form(unary.Erf),
    "exp": Form(unary.Exp),
    "expm1": Form(unary.Expm1),
    "floor": Form(unary.Floor),
    "floor_divide": Form(arithmetic.FloorDivide),
    "full": Form(creation.Full, "", {"shape": _SHAPE, "value": _number, "dtype": _dtype("biuf")}),
    "full_like": Form(creation.FullLike, "*", {"value": _number}),
    "gelu": Form(unary.Gelu),
    "grid_sample": Form(
        resampling.GridSample,
        "4",
        {
            "placing": _among("corners", "edges", "pixels"),
            "nearest": _FLAG,
            "slopes": _among((False, False)),
        },
    ),
    "group_norm": Form(sample_norm.GroupNorm, "+1", {"groups": _COUNT, "epsilon": _number}),
    "inverse": Form(linalg.Inverse),
    "leak": Form(unary.Leak, "*", {"at_zero": _FLAG}),
    "less_equal": Form(logic.LessEqual),
    "less_than": Form(logic.LessThan),
    "log": Form(unary.Log),
    "log1p": Form(unary.Log1p),
    "log_softmax": Form(classification.LogSoftmax, "*", {"axis": _axis}),
    "matmul": Form(linalg.Matmul, "++1"),
    "max_pool2d": Form(pooling.MaxPool2d, "4", _POOLING),
    "max_unpool2d": Form(pooling.MaxUnpool2d, "4m", {"output_size": _PAIR}),
    "maximum": Form(arithmetic.Maximum),
    "mean_class_loss": Form(classification.MeanClassLoss, "21", {"ignore_index": _INTEGER}),
    "minimum": Form(arithmetic.Minimum),
    "moments": Form(normalization.Moments, "+"),
    "moving_average": Form(normalization.MovingAverage, "1", {"momentum": _number}),
    "multiply": Form(arithmetic.Multiply),
    "negative": Form(unary.Negative),
    "nonzero": Form(indexing.Nonzero),
    "normal": Form(sampling.Normal, "g", _DRAW | {"mean": _number, "std": _number}),
    "not_equal": Form(logic.NotEqual),
    "pick_class": Form(classification.PickClass, "21", {"ignore_index": _BOUND}),
    "place_class": Form(classification.PlaceClass, "1", {"classes": _SIZE, "ignore_index": _BOUND}),
    "place_slice": Form(indexing.PlaceSlice, "*", {"shape": _SHAPE, "index": _INDEX}),
    "power": Form(arithmetic.Power),
    "put": Form(indexing.Put),
    "randint": Form(
        sampling.Randint,
        "g",
        {"shape": _SHAPE, "dtype": _dtype("iu"), "low": _INTEGER, "high": _INTEGER},
    ),
    "randperm": Form(sampling.Randperm, "g", {"count": _SIZE}),
    "reduce_max": Form(reduction.ReduceMax, "*", _REDUCTION),
    "reduce_min": Form(reduction.ReduceMin, "*", _REDUCTION),
    "reduce_sum": Form(reduction.ReduceSum, "*", _REDUCTION),
    "relu": Form(unary.Relu),
    "remainder": Form(arithmetic.Remainder),
    "replace_slice": Form(indexing.ReplaceSlice, "*", {"index": _INDEX}),
    "replace_values": Form(views.ReplaceValues),
    "resample": Form(
        resampling.Resample,
        "+",
        {
            "axis": lambda x, rank: _axis(x, rank) and x >= 2,
            "size": _COUNT,
            "rule": _RULE,
            "transposed": _FLAG,
        },
    ),
    "reshape": Form(manipulation.Reshape, "*", {"shape": _SHAPE}),
    "rint": Form(unary.Rint),
    "scatter_add": Form(indexing.ScatterAdd, "*", {"shape": _SHAPE}),
    "select": Form(indexing.Select),
    "sigmoid": Form(unary.Sigmoid),
    "sign": Form(unary.Sign),
    "sin": Form(unary.Sin),
    "singular_values": Form(norms.SingularValues, "+"),
    "softmax": Form(classification.Softmax, "*", {"axis": _axis}),
    "sqrt": Form(unary.Sqrt),
    "subscript": Form(indexing.Subscript, "*", {"index": _INDEX}),
    "subtract": Form(arithmetic.Subtract),
    "take": Form(indexing.Take),
    "tanh": Form(unary.Tanh),
    "transpose": Form(manipulation.Transpose, "*", {"order": _order}),
    "uniform": Form(sampling.Uniform, "g", _DRAW | {"low": _number, "high": _number}),
    "within_range": Form(
        gathering.WithinRange, "*", {"size": _SIZE, "noun": lambda x, _: type(x) is str}
    ),
}
NAMES = {form.op: name for name, form in FORMS.items()}


def _fits(mark: str, spec: Spec) -> bool:
    if mark == "g":
        return spec == ((2,), dtypes.INT64)
    if mark == "m":
        return spec.ndim == 4 and spec.dtype.kind in "iu"
    return mark == "*" or (spec.ndim >= 2 if mark == "+" else spec.ndim == int(mark))


def check(op: type[Op], inputs: Sequence[Spec | None], attributes: dict[str, Any]) -> None:
    if op is fused.FusedConv2d:  # never in a file, but passes make it of what is
        geometry = {key: value for key, value in attributes.items() if key not in _NORMALIZATION}
        check(convolution.Conv2d, inputs[:3], geometry)
        if inputs[3] is not None:
            how = {key: attributes[key] for key in _NORMALIZATION}
            check(normalization.BatchNorm, [inputs[0], *inputs[3:]], how)
        return
    name = NAMES[arithmetic.Add if op is fused.AddRelu else op]
    _, marks, checks = FORMS[name]
    if len(inputs) <= len(op.inputs) if op.starred else len(inputs) != len(op.inputs):
        raise ValueError(f"{name} cannot have {len(inputs)} inputs")
    for i, spec in enumerate(inputs):
        is_optional = op.inputs[i : i + 1] == ("bias",) or (
            op.inputs[i : i + 1] == ("weight",) and "norm" in name
        )
        if not (is_optional if spec is None else _fits(marks[min(i, len(marks) - 1)], spec)):
            raise ValueError(f"input {i} of {name} cannot be {spec}")
    rank = inputs[0].ndim if inputs and inputs[0] else 0
    if attributes.keys() != checks.keys():
        raise ValueError(f"{name} needs the attributes {list(checks)}, got {list(attributes)}")
    for key, value in attributes.items():
        if not checks[key](value, rank):
            raise ValueError(f"{name} cannot have {key}={value}")
