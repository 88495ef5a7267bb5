"""Paddle's lists of ops for mixed precision, and which of our ops each of its names stands for."""

import functools
from collections.abc import Iterable
from typing import Any

from imperative.core.arguments import one_of
from imperative.core.autocast import Policy
from imperative.core.devices import CPU, Device, kernels_on
from imperative.core.dtypes import resolve
from imperative.core.errors import did_you_mean, warn_at_caller
from imperative.core.op import OPS
from kernels_cpu import precision

LEVELS, DTYPES = ("O0", "OD", "O1", "O2"), ("float16", "bfloat16")

_WHITE = """conv2d einsum flash_attn fused_gemm_epilogue fused_rotary_position_embedding linear_v2
    matmul matmul_v2 max_pool2d_with_index mul"""
_WHITE_IN_FLOAT16 = """fake_quantize_dequantize_abs_max fused_attention fused_feedforward
    fake_quantize_dequantize_moving_average_abs_max"""
_BLACK = """bicubic_interp_v2 bilinear_interp_v2 linear_interp_v2 lookup_table lookup_table_v2
    nearest_interp_v2 scatter trilinear_interp_v2"""
_BLACK_AT_O1 = """acos asin atanh c_softmax_with_cross_entropy cosh cross_entropy cross_entropy2
    c_softmax_with_multi_label_cross_entropy cumprod cumsum dist erfinv exp expm1 frobenius_norm
    group_norm hsigmoid_loss huber_loss layer_norm log log10 log2 log_loss log_softmax
    margin_cross_entropy mean nll_loss pnorm pow reciprocal reduce_mean reduce_prod reduce_sum
    renorm rsqrt sigmoid_cross_entropy_with_logits sinh softmax softmax_with_cross_entropy softmin
    softplus square tan tanh_shrink triplet_margin_loss"""

# Paddle composes these of ops in that list.
_COMPOSED = """binary_cross_entropy cosine_embedding_loss cosine_similarity ctc_loss dice_loss
    gaussian_nll_loss hinge_embedding_loss kl_div l1_loss logsumexp margin_ranking_loss mse_loss
    multi_label_margin_loss multi_label_soft_margin_loss multi_margin_loss npair_loss
    pairwise_distance poisson_nll_loss rms_norm rnnt_loss sigmoid_focal_loss soft_margin_loss"""

_ATTENTION = "attention attention_scores matmul_no_nan"
# Paddle's names, and the ops and formulas that do their work. Each name also stands for itself.
_COUNTERPARTS = {
    "matmul matmul_v2 bmm": f"matmul matmul_by_transposed {_ATTENTION}",
    "mul linear linear_v2 einsum fused_gemm_epilogue fused_feedforward": (
        "matmul matmul_by_transposed"
    ),
    "flash_attn fused_attention": _ATTENTION,
    "depthwise_conv2d": "conv2d",
    "conv2d_transpose depthwise_conv2d_transpose": "conv2d_input_grad",
    "conv3d_transpose": "conv3d_input_grad",
    "rnn": "recurrent",
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_pow pow": "power small_power",
    "abs": "absolute",
    "log2 log10": "logarithm",
    "gelu": "gelu tanh_gelu",
    "silu swish": "swish",
    "hard_swish": "hardswish",
    "hard_sigmoid": "hardsigmoid",
    "tanh_shrink": "tanhshrink",
    "sum mean reduce_mean": "reduce_sum",
    "cumprod": "recurrence",
    "dist pnorm p_norm frobenius_norm": "root_sum_squares vector_norm matrix_norm",
    "softmax softmin": "softmax masked_softmax",
    "layer_norm instance_norm": "group_norm",
    "batch_norm sync_batch_norm": "batch_norm batch_norm_own_moments batch_norm_shared_moments",
    "pool2d": "max_pool2d avg_pool2d",
    "max_pool2d_with_index": "max_pool2d",
    "cross_entropy2 softmax_with_cross_entropy": "cross_entropy",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    "huber_loss": "smooth_l1_loss",
    "lookup_table lookup_table_v2": "embedding",
    "linear_interp_v2 bilinear_interp_v2 trilinear_interp_v2 bicubic_interp_v2 nearest_interp_v2": (
        "resample resample2d"
    ),
    "grid_sampler": "grid_sample",
}
_OURS = {name: ours.split() for names, ours in _COUNTERPARTS.items() for name in names.split()}
_OURS |= {name: [] for name in ("relu", "sigmoid", "tanh", "sqrt", "relu6", "leaky_relu")}


def white_list() -> dict[str, dict[str, set[str]]]:
    """The names of the ops that Paddle runs in half precision, as `{dtype: {level: names}}`."""
    names = {"float16": f"{_WHITE} {_WHITE_IN_FLOAT16}", "bfloat16": _WHITE}
    return {dtype: {level: set(names[dtype].split()) for level in LEVELS[1:]} for dtype in DTYPES}


def black_list() -> dict[str, dict[str, set[str]]]:
    """The names of the ops that always run in float32, as `{dtype: {level: names}}`."""
    names = {"OD": "", "O1": f"{_BLACK} {_BLACK_AT_O1}", "O2": _BLACK}
    return {dtype: {level: set(names[level].split()) for level in names} for dtype in DTYPES}


def _ours(names: Iterable[str]) -> set[str]:
    return {own for name in names for own in (name, *_OURS.get(name, ()))}


def name_set(names: Any, what: str) -> frozenset[str]:
    """A custom list, checked."""
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    listed = list(names) if is_list else [names] if names else []
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{what} must be a list of ops' names, such as ['softmax']; got {names!r}")
    return frozenset(listed)


def _warn_of_typos(names: frozenset[str]) -> None:
    listed = f"{_WHITE} {_WHITE_IN_FLOAT16} {_BLACK} {_BLACK_AT_O1} {_COMPOSED}"
    known = _ours([*_OURS, *OPS, *listed.split()])
    for name in sorted(names - known):
        warn_at_caller(f"amp's lists have no effect on {name!r}{did_you_mean(name, known)}")


@functools.cache
def _policy(
    level: str, dtype: str, white: frozenset[str], black: frozenset[str], promotes: bool
) -> Policy:
    if both := white & black:
        raise ValueError(
            f"{sorted(both)} are in both custom_white_list and custom_black_list; choose one"
        )
    _warn_of_typos(white | black)
    wide, narrow = _ours(_BLACK.split()), _ours(white)
    if level != "O2":
        wide |= _ours(f"{_BLACK_AT_O1} {_COMPOSED}".split())
    if level == "OD":
        wide |= _ours(_OURS)
        wide |= {name for name, op in OPS.items() if not (op.moves_data or op.is_opaque)}
        wide -= {name for name, op in OPS.items() if op.is_product}
    wide = (wide - narrow) | _ours(black)
    if level == "O2" and not promotes:
        narrow |= _ours(_OURS)
    return Policy(dtype, frozenset(narrow - wide), frozenset(wide))


def policy_for(level: Any, dtype: Any, white: Any, black: Any, promotes: bool) -> Policy | None:
    """From the arguments of `auto_cast`, which it checks. O0 and float32 need none."""
    level = level_name(level)
    lists = name_set(white, "custom_white_list"), name_set(black, "custom_black_list")
    if level == "O0" or is_float32(dtype):
        return None
    return _policy(level, half_name(dtype), *lists, bool(promotes))


def level_name(level: Any) -> str:
    return one_of(level.upper() if isinstance(level, str) else level, "level", LEVELS)


def _dtype_name(dtype: Any) -> str:
    return dtype.lower() if isinstance(dtype, str) else resolve(dtype).name


def is_float32(dtype: Any) -> bool:
    """Paddle refuses it, but it is a plain way to ask for no mixed precision."""
    return _dtype_name(dtype) == "float32"


def half_name(dtype: Any) -> str:
    """The name of a half type, however it is spelt."""
    return one_of(_dtype_name(dtype), "dtype", DTYPES)


@functools.cache
def _warn_of_float32(device: Device, dtype: str) -> None:
    others = sorted(kernels_on(device).precisions())
    advice = f"Pass dtype={others[0]!r}" if others else "See `imperative doctor`"
    warn_at_caller(f"{device} has no fast {dtype} products, so amp keeps float32. {advice}.")


def has_precision(device: Device, dtype: str) -> bool:
    """Whether a device multiplies faster in a half type. If not, it warns, once."""
    if dtype not in kernels_on(device).precisions():
        _warn_of_float32(device, dtype)
        return False
    return True


def describe_precisions(device: Device) -> str:
    halves = " or ".join(sorted(kernels_on(device).precisions()))
    text = f"auto_cast multiplies in {halves}" if halves else "auto_cast keeps float32"
    return f"{text} (bfloat16: {precision.describe()})" if device == CPU else text


def fitted_to(device: Device, policy: Policy | None) -> Policy | None:
    """Without the casts that would only cost time there. Kernels decline to round by themselves."""
    if policy is None or has_precision(device, policy.dtype):
        return policy
    return policy._replace(white=frozenset(), is_idle_on_cpu=device == CPU)
