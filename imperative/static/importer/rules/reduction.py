"""Rules for reductions, scans, sorting and products."""

import math
from collections.abc import Callable

from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import presumed
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn import functional as F
from imperative.ops import (
    diagonals,
    linalg,
    logic,
    matrix_functions,
    ordering,
    products,
    reduction,
    scans,
    statistics,
)
from imperative.ops.einsum import einsum
from imperative.serialization.paddle_programs.description import Declaration
from imperative.static.importer.rules.registry import DType, namesakes, rule

namesakes(F, "softmax log_softmax")
namesakes(linalg, "bmm dot mv")
rule("inverse", x="Input")(linalg.inverse)
namesakes(products, "kron")
rule("cross", axis="dim")(products.cross)
namesakes(statistics, "dist")
rule("trace", x="Input", axis1="dim1", axis2="dim2")(diagonals.trace)
rule(pir="bilinear", legacy="bilinear_tensor_product", x1="X", x2="Y")(F.bilinear)
rule("diag_embed")(diagonals.diag_embed)
rule("equal_all")(logic.equal_all)
rule("addmm")(linalg.addmm)
rule("cumprod")(scans.cumprod)
rule("kthvalue", outputs="Out Indices")(ordering.kthvalue)
rule(pir="mean_all", legacy="mean")(reduction.mean)


def _reducing(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor,
        axis: Shape = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: DType | None = None,
        result: Declaration,  # versions differ in whether integers are widened
    ) -> Tensor:
        x = x if dtype is None else x.astype(dtype)
        out = function(x, None if reduce_all else axis or None, keepdim=keepdim)
        is_right = dtype_of(out) == result.dtype or dtype_of(out).kind != "i"
        return out if is_right else out.astype(result.dtype)

    return reduce


def _frobenius_norm(x: Tensor, axis: Shape | None, keepdim: bool) -> Tensor:
    return matrix_functions.vector_norm(x, 2, axis, keepdim)


_REDUCING = {"axis": "AxisTensor AxisTensorList dim", "dtype": "out_dtype", "ignores": "in_dtype"}
for _name in "sum", "mean", "max", "min", "prod", "any", "all":
    rule(pir=_name, legacy=f"reduce_{_name}", **_REDUCING)(_reducing(getattr(reduction, _name)))
for _name in "max", "min":
    rule(pir=f"a{_name}", legacy=f"reduce_a{_name}", **_REDUCING)(
        _reducing(getattr(reduction, _name))
    )
rule("logsumexp", **_REDUCING)(_reducing(reduction.logsumexp))
rule("frobenius_norm", **_REDUCING)(_reducing(_frobenius_norm))


def _locating(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def locate(
        x: Tensor,
        axis: int,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
    ) -> Tensor:
        return function(x, None if flatten else axis, keepdims, dtype or "int64")

    return locate


rule(pir="argmax", legacy="arg_max")(_locating(reduction.argmax))
rule(pir="argmin", legacy="arg_min")(_locating(reduction.argmin))


@rule("p_norm", ignores="epsilon")
def _p_norm(
    x: Tensor, *, porder: float, axis: int, keepdim: bool, asvector: bool = False
) -> Tensor:
    return matrix_functions.vector_norm(x, porder, None if asvector else axis, keepdim)


@rule(legacy="cos_sim")
def _cosine(x: Tensor, y: Tensor) -> Tensor:
    return F.cosine_similarity(x.flatten(1), y.flatten(1), eps=0).unsqueeze(1)


@rule("norm", outputs="Out Norm")
def _l2_normalize(x: Tensor, *, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    norm = (x.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return x / norm, norm


@rule("cumsum")
def _cumsum(
    x: Tensor, axis: int, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    if flatten:
        x, axis = x.flatten(), 0
    sums = (x.flip(axis) if reverse else x).cumsum(axis, dtype_of(x))
    sums = scans.delayed(sums, axis % x.ndim) if exclusive else sums
    return sums.flip(axis) if reverse else sums


@rule(pir="topk", legacy="top_k top_k_v2", outputs="Out Indices", k="K", ignores="sorted")
def _topk(x: Tensor, k: int, *, axis: int = -1, largest: bool = True) -> tuple[Tensor, ...]:
    return tuple(ordering.topk(x, k, axis, largest))


@rule("argsort", outputs="Out Indices", ignores="stable")
def _argsort(x: Tensor, *, axis: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    order = ordering.argsort(x, axis, descending, stable=True)
    return x.take_along_axis(order, axis, broadcast=False), order


@rule(
    "matmul",
    legacy="matmul_v2",
    flip_x="transpose_x transpose_X trans_x",
    flip_y="transpose_y transpose_Y trans_y",
)
def _matmul(x: Tensor, y: Tensor, *, flip_x: bool, flip_y: bool, alpha: float = 1) -> Tensor:
    out = x.matmul(y, flip_x, flip_y)
    return out if alpha == 1 else out * alpha


@rule(legacy="mul")
def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    columns = shape_of(y)[y_num_col_dims:]
    matrix = y if (y.ndim, y_num_col_dims) == (2, 1) else y.reshape([-1, math.prod(columns)])
    product = x.flatten(x_num_col_dims) @ matrix
    return product if len(columns) == 1 else product.unflatten(-1, columns)


@rule("einsum")
def _einsum(operands: list[Tensor], *, equation: str) -> Tensor:
    return einsum(equation, *operands)


@rule("flash_attn", outputs="out", ignores="rng_name return_softmax")
def _flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Tensor | None = None,  # random ops draw from our generator
    attn_mask: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    is_test: bool = False,
) -> Tensor:
    # Otherwise, where the diagonal lies depends on the release of Paddle's kernel.
    if causal and not presumed(shape_of(q)[1], "==", shape_of(k)[1]):
        raise ValueError("causal attention needs as many queries as keys")
    return F.scaled_dot_product_attention(q, k, v, attn_mask, dropout, causal, not is_test)
