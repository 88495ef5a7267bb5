"""Rules for the ops that make tensors from sizes and numbers."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from imperative.core.arguments import integer
from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn import functional as F
from imperative.ops import creation, random
from imperative.static.importer.rules.registry import DType, Scalar, constant, looked_through, rule


def _fitted(value: float, dtype: DType) -> float:
    """Files hold integers as floats, in which the largest int64 is rounded up."""
    if dtype.kind not in "iu":
        return bool(value) if dtype.kind == "b" else value
    return min(int(value), np.iinfo(dtype).max)


@rule(
    pir="full empty",
    legacy="fill_constant empty",
    shape="ShapeTensor ShapeTensorList",
    value="ValueTensor",
)
def _full(shape: Shape, *, value: Scalar = 0, dtype: DType, str_value: str = "") -> Tensor:
    if isinstance(value, Tensor):  # a lone size must still fold
        lone = value.astype(dtype).reshape([1] * len(shape))
        return lone if is_same(shape_of(lone), shape) else lone.expand(shape)
    if str_value:  # the attribute `value` is only a float32
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return creation.full(shape, _fitted(value, dtype), dtype)


@rule(pir="full_with_tensor")
def _full_with_tensor(value: Scalar, shape: Shape, *, dtype: DType) -> Tensor:
    return _full(shape, value=value, dtype=dtype)


@rule(pir="full_like empty_like", legacy="fill_any_like fill_zeros_like")
def _full_like(x: Tensor, value: Scalar = 0, *, dtype: DType | None = None) -> Tensor:
    return _full(shape_of(x), value=value, dtype=dtype or dtype_of(x))


@rule(pir="full_int_array")
def _full_int_array(*, value: Shape, dtype: DType) -> Tensor:
    return creation.to_tensor(value, dtype)


@rule("assign_value", values="values fp32_values fp64_values int32_values int64_values bool_values")
def assign_value(
    target: Tensor | None = None, *, shape: Shape, dtype: DType, values: list[Any]
) -> Tensor:
    if len(values) == math.prod(shape) == 1:
        return _full(shape, value=values[0], dtype=dtype)
    return creation.to_tensor(np.array(values).astype(dtype).reshape(shape))


@rule("shape", input="x")
def _shape(input: Tensor) -> Tensor:
    return creation.shape(input).astype("int32")


rule(pir="shape64")(creation.shape)
rule(pir="numel", legacy="size", x="Input")(creation.numel)


def _bound(x: Tensor) -> Scalar:
    """A number or a size if it is one, even after a cast to floats."""
    while isinstance(x := constant(x), Tensor) and dtype_of(x).kind == "f":
        if (source := looked_through(x, "cast", "reshape")) is None:
            return x
        x = source
    return integer(x, "a bound") if isinstance(x, Tensor) else x


@rule(pir="arange", legacy="range")
def _arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: DType | None = None) -> Tensor:
    bounds, dtype = [_bound(x) for x in (start, end, step)], dtype or dtype_of(start)
    if any(isinstance(x, Tensor) or (type(x) is float and x % 1) for x in bounds):
        count = integer(((end - start) / step).ceil().astype("int64"), "a range's length")
        return (start + creation.arange(count, dtype=dtype_of(start)) * step).astype(dtype)
    first, last, stride = (int(x) if type(x) is float else x for x in bounds)
    return creation.arange(first, last, stride, dtype)


@rule("linspace", count="Num")
def _linspace(start: Tensor, stop: Tensor, count: int, *, dtype: DType | None = None) -> Tensor:
    first, last = (x.reshape([]).astype("float64") for x in (start, stop))
    steps = creation.arange(count, dtype="float64")
    gaps = creation.full([], count - 1, "float64").clip(1)
    return (first + steps * ((last - first) / gaps)).astype(dtype or dtype_of(start))


@rule("eye")
def _eye(num_rows: int, num_columns: int, *, dtype: DType) -> Tensor:
    return creation.eye(num_rows, None if is_same(num_columns, -1) else num_columns, dtype)


@rule(pir="one_hot", legacy="one_hot_v2", depth="depth_tensor num_classes")
def _one_hot(x: Tensor, depth: int, *, dtype: DType | None = None) -> Tensor:
    return F.one_hot(x, depth).astype(dtype or "float32")


@rule(legacy="one_hot", depth="depth_tensor")
def _one_hot_of_column(x: Tensor, depth: int, *, dtype: DType | None = None) -> Tensor:
    return _one_hot(x.squeeze(-1), depth, dtype=dtype)


@rule("sequence_mask", maxlen="MaxLenTensor max_len")
def _sequence_mask(x: Tensor, maxlen: int, *, out_dtype: DType) -> Tensor:
    return F.sequence_mask(x, None if is_same(maxlen, -1) else maxlen, out_dtype)


@rule(
    pir="uniform", legacy="uniform_random", shape="ShapeTensor ShapeTensorList", ignores="diag_val"
)
def _uniform(shape: Shape, min: float, max: float, *, dtype: DType, seed: int = 0) -> Tensor:
    return random.uniform(shape, dtype, min, max, seed)


@rule(pir="gaussian", legacy="gaussian_random", shape="ShapeTensor ShapeTensorList")
def _gaussian(shape: Shape, *, mean: float, std: float, dtype: DType) -> Tensor:
    return random.randn(shape, dtype) * std + mean


@rule("randint", shape="ShapeTensor ShapeTensorList")
def _randint(shape: Shape, *, low: int, high: int, dtype: DType) -> Tensor:
    return random.randint(low, high, shape, dtype)


@rule("multinomial")
def _multinomial(x: Tensor, num_samples: int, *, replacement: bool) -> Tensor:
    return random.multinomial(x, num_samples, replacement)


rule("bernoulli")(random.bernoulli)


def _batch_size_like(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The same rule, with one size of its shape taken from an input."""

    def like(
        input: Tensor, *, shape: Shape, input_dim_idx: int = 0, output_dim_idx: int = 0, **how: Any
    ) -> Tensor:
        sizes = list(shape)
        sizes[output_dim_idx] = shape_of(input)[input_dim_idx]
        return function(tuple(sizes), **how)

    *own, _ = inspect.signature(like).parameters.values()
    _, *others = inspect.signature(function).parameters.values()
    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in others]
    like.__signature__ = inspect.Signature([*own, *named])  # type: ignore[attr-defined]
    return like


rule(pir="full_batch_size_like", legacy="fill_constant_batch_size_like")(_batch_size_like(_full))
rule("uniform_random_batch_size_like", ignores="diag_val")(_batch_size_like(_uniform))
rule(legacy="gaussian_random_batch_size_like")(_batch_size_like(_gaussian))
