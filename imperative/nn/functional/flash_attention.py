"""Attention under the names of Paddle's flash kernels, for any float dtype on either device."""

import contextlib
from collections.abc import Iterator

from imperative.core.arguments import number
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.attention import (
    attend,
    attend_with_weights,
    scaled_dot_product_attention,  # noqa: F401 - published code imports it from here
)

__all__ = ["flash_attn_qkvpacked", "sdp_kernel"]


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`scaled_dot_product_attention` with no mask, and None in place of the weights.

    With `return_softmax` it gives those too, after dropout, as [batch, heads, queries, keys].
    """
    rate = number(dropout, "dropout", 0, 1) if training else 0
    if rate and (fixed_seed_offset is not None or rng_name):
        raise op_error(
            NotImplementedError,
            "fixed_seed_offset and rng_name are not offered; call seed() to repeat dropout",
        )
    arguments = query, key, value, None, rate, causal, softmax_scale
    return attend_with_weights(*arguments) if return_softmax else (attend(*arguments), None)


def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`flash_attention` of one tensor, `[batch, length, group + 2, heads of keys, width]`.

    The last two along the third axis are the keys and the values. The rest are the queries' heads.

    >>> F.flash_attn_qkvpacked(paddle.ones([2, 5, 3, 4, 8]))[0].shape
    [2, 5, 4, 8]
    """
    if len(shape_of(qkv)) != 5 or shape_of(qkv)[2] < 3:
        raise op_error(
            ValueError, f"needs [batch, length, group + 2, heads, width], got {qkv.shape}"
        )
    return flash_attention(
        *(qkv[:, :, :-2].flatten(2, 3), qkv[:, :, -2], qkv[:, :, -1]),
        *(dropout, causal, return_softmax),
        fixed_seed_offset=fixed_seed_offset,
        rng_name=rng_name,
        training=training,
    )


@contextlib.contextmanager
def sdp_kernel(
    enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """Paddle's choice among its kernels for attention. There is one here, so it is only a hint."""
    yield
