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
    """It takes the masks of `functional.scaled_dot_product_attention`. A query that sees no key
    gives the bias of `out_proj`."""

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
        """Both projected, as [batch, heads, length, features of a head]."""
        k, v = self._heads(self.k_proj(key)), self._heads(self.v_proj(value))
        return k.transpose(1, 2), v.transpose(1, 2)

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A `StaticCache` of the projections, or a `Cache`, which is empty without `value`."""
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
    """Self-attention and a feed-forward network, normalized after each or `normalize_before`."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        out, cache = self._residual(1, src, lambda x: self.self_attn(x, x, x, src_mask, cache))
        out, _ = self._residual(2, out, self._feed_forward)
        return out if cache is None else (out, cache)

    def gen_cache(self, src: Tensor) -> Any:
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """As `TransformerEncoderLayer`, with attention to `memory` in the middle."""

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
    """`encoder_layer`, followed by freshly initialized ones with its settings."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, followed by freshly initialized ones with its settings."""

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
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder."""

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
        """The mask that hides later positions."""
        return full([length, length], float("-inf")).triu(1)
