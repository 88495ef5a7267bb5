"""Attention, and the transformer's layers. Sequences are [batch, length, features]."""

from collections.abc import Callable
from typing import Any, NamedTuple

from imperative.core.arguments import integer, number
from imperative.core.tensor import Tensor, shape_of
from imperative.nn.functional.activation import activation_named
from imperative.nn.functional.attention import attend, attend_with_weights
from imperative.nn.layer.common import Dropout, Linear
from imperative.nn.layer.container import LayerList
from imperative.nn.layer.layers import Layer
from imperative.nn.layer.sample_norm import LayerNorm
from imperative.nn.parameter import AttrLike
from imperative.ops.creation import full, on_device_of, zeros
from imperative.ops.joining import concat
from imperative.ops.manipulation import with_shape

__all__ = [
    "MultiHeadAttention", "Transformer", "TransformerDecoder", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerEncoderLayer",
]  # fmt: skip

Attrs = AttrLike | list[AttrLike] | tuple[AttrLike, ...]


class MultiHeadAttention(Layer):
    """Multi-head attention: `softmax(q @ k.T / sqrt(head_dim) + mask) @ v` in each head.

    Call it with a `query` of `[N, L, embed_dim]`, and perhaps a `key` of `[N, S, kdim]` and a
    `value` of `[N, S, vdim]`, each of which defaults to the query. These pass through the linear
    layers `q_proj`, `k_proj` and `v_proj`, and the joined heads through `out_proj`, which gives
    `[N, L, embed_dim]`.

    `attn_mask` broadcasts to `[N, num_heads, L, S]`. A boolean mask is True where a query may see a
    key, and a float mask is added to the scores. A query that sees no key gives the bias of
    `out_proj`. For decoding step by step, pass a `cache` from `gen_cache`.

    Args:
        num_heads: The number of heads, which must divide `embed_dim`.
        dropout: The probability of dropping an attention weight, in training.
        kdim: The width of the keys, by default `embed_dim`.
        vdim: The width of the values, by default `embed_dim`.
        need_weights: Also return the attention weights, `[N, num_heads, L, S]`.

    >>> attention = nn.MultiHeadAttention(embed_dim=8, num_heads=2)
    >>> attention(paddle.ones([1, 5, 8])).shape
    [1, 5, 8]
    """

    class Cache(NamedTuple):
        """The keys and values so far, to which each call adds its own."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that replace those of each call."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        if integer(embed_dim, "embed_dim", 1) % integer(num_heads, "num_heads", 1):
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = number(dropout, "dropout", 0, 1), need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr)
            for width in (embed_dim, kdim or embed_dim, vdim or embed_dim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        if len(shape_of(x)) != 3:
            raise ValueError(f"attention needs [batch, length, features], got {x.ndim} axes")
        return with_shape(x, (*shape_of(x)[:2], self.num_heads, self.head_dim))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Project the keys and the values, each to `[N, num_heads, S, head_dim]`."""
        k, v = self._heads(self.k_proj(key)), self._heads(self.v_proj(value))
        return k.transpose(1, 2), v.transpose(1, 2)

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A cache to pass to `forward` when decoding step by step.

        By default it is an empty `Cache` for the batch of `key`, or with a `value`, one that holds
        the two as they are. With `type=StaticCache` it holds their projections, for attention to an
        encoder's output that does not change.
        """
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is None:
            with on_device_of(key):
                key = value = zeros([shape_of(key)[0], self.num_heads, 0, self.head_dim], key.dtype)
        return self.Cache(key, value)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The result, then the weights if `need_weights`, then the new cache if one was given."""
        if isinstance(cache, self.StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(query if key is None else key, query if value is None else value)
        if isinstance(cache, self.Cache):
            k, v = cache = self.Cache(concat([cache.k, k], 2), concat([cache.v, v], 2))
        q, rate = self._heads(self.q_proj(query)), self.dropout if self.training else 0
        inputs = q, k.transpose(1, 2), v.transpose(1, 2), attn_mask
        if self.need_weights:
            heads, *extras = attend_with_weights(*inputs, dropout=rate)
        else:
            heads, extras = attend(*inputs, dropout=rate), []
        out = self.out_proj(heads.flatten(2))
        extras += [cache] * (cache is not None)
        return (out, *extras) if extras else out


def _each(attrs: Attrs, count: int) -> list[AttrLike]:
    listed = list(attrs) if isinstance(attrs, list | tuple) else [attrs] * count
    if len(listed) != count:
        raise ValueError(f"give one attribute, or one for each of {count} parts; got {len(listed)}")
    return listed


class _Block(Layer):
    """Attention, once or twice, and two linear layers, each with a residual connection."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__()
        self._config, self.normalize_before = config, normalize_before
        self.activation, parts = activation_named(activation), len(self._attentions) + 1
        *attrs, last = zip(_each(weight_attr, parts), _each(bias_attr, parts), strict=True)
        rate = dropout if attn_dropout is None else attn_dropout
        for name, own in zip(self._attentions, attrs, strict=True):
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, None, None, False, *own))
        self.linear1 = Linear(d_model, dim_feedforward, *last)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *last)
        for part in range(1, parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps))
            setattr(self, f"dropout{part}", Dropout(dropout))

    def _residual(
        self, part: int, x: Tensor, branch: Callable[[Tensor], Any]
    ) -> tuple[Tensor, Any]:
        """And the cache, if the branch gives one."""
        norm = getattr(self, f"norm{part}")
        result = branch(norm(x) if self.normalize_before else x)
        change, cache = result if isinstance(result, tuple) else (result, None)
        out = x + getattr(self, f"dropout{part}")(change)
        return out if self.normalize_before else norm(out), cache

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    """One transformer block: self-attention, then a feed-forward network, each with a residual.

    The input and output are `[N, L, d_model]`. `src_mask` is a mask as for `MultiHeadAttention`.

    Args:
        nhead: The number of attention heads.
        dim_feedforward: The width between the feed-forward network's two linear layers.
        dropout: The probability of dropout on each branch, before it is added to the residual.
        activation: The name of the feed-forward network's activation, such as `"gelu"`.
        attn_dropout: Dropout on the attention weights, by default `dropout`.
        act_dropout: Dropout after the activation, by default `dropout`.
        normalize_before: Apply each layer norm to a branch's input (pre-norm), instead of to the
            sum after it.
    """

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        out, cache = self._residual(1, src, lambda x: self.self_attn(x, x, x, src_mask, cache))
        out, _ = self._residual(2, out, self._feed_forward)
        return out if cache is None else (out, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty key-value cache for the batch of `src`, to pass as `cache`."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """One decoder block: self-attention, attention to `memory`, and a feed-forward network.

    Call it with `tgt` of `[N, L, d_model]` and the encoder's `memory` of `[N, S, d_model]`. The
    output has the shape of `tgt`. It is causal only if `tgt_mask` is. The arguments are those of
    `TransformerEncoderLayer`.
    """

    _attentions = "self_attn", "cross_attn"

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        own, fixed = cache or (None, None)
        out, own = self._residual(1, tgt, lambda x: self.self_attn(x, x, x, tgt_mask, own))
        out, _ = self._residual(
            2, out, lambda x: self.cross_attn(x, memory, memory, memory_mask, fixed)
        )
        out, _ = self._residual(3, out, self._feed_forward)
        return out if cache is None else (out, (own, fixed))

    def gen_cache(self, memory: Tensor) -> Any:
        """An empty cache for self-attention, paired with a fixed one for `memory`."""
        fixed = self.cross_attn.gen_cache(memory, memory, MultiHeadAttention.StaticCache)
        return self.self_attn.gen_cache(memory), fixed


class _Stack(Layer):
    def __init__(self, first: _Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.num_layers = integer(num_layers, "num_layers", minimum=1)
        others = [type(first)(**first._config) for _ in range(num_layers - 1)]  # noqa: SLF001
        self.layers, self.norm = LayerList([first, *others]), norm

    def _run(self, x: Tensor, arguments: tuple[Any, ...], cache: Any) -> Any:
        caches = []
        for i, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *arguments)
            else:
                x, new = layer(x, *arguments, cache[i])
                caches.append(new)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """A stack of `num_layers` encoder blocks, and then `norm` if given, on `[N, L, d_model]`.

    The first is `encoder_layer` itself. The others have its settings, and fresh initial weights.
    """

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Each block's empty cache. A call that is given these returns `(output, caches)`."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """A stack of `num_layers` decoder blocks, and then `norm` if given.

    The first is `decoder_layer` itself. The others have its settings, and fresh initial weights. It
    is called as a `TransformerDecoderLayer` is.
    """

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, (memory, tgt_mask, memory_mask), cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each block's pair of caches, or with `do_zip` all the first and all the second."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder-decoder transformer, without embeddings or an output projection.

    Call it with `src` of `[N, S, d_model]` and `tgt` of `[N, L, d_model]`. The output has the shape
    of `tgt`. The decoder is causal only with a `tgt_mask` from `generate_square_subsequent_mask`.
    The blocks' settings are those of `TransformerEncoderLayer`, and `custom_encoder` or
    `custom_decoder` replaces a whole stack.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        settings: Any = d_model, nhead, dim_feedforward, dropout, activation, attn_dropout
        settings += act_dropout, normalize_before, weight_attr, bias_attr
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*settings), num_encoder_layers, LayerNorm(d_model)
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*settings), num_decoder_layers, LayerNorm(d_model)
        )

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """The causal mask `[length, length]`: `-inf` above the diagonal, and 0 elsewhere."""
        return full([length, length], float("-inf")).triu(1)
