"""Rules for convolution, pooling, resizing, normalization and recurrent layers."""

from typing import Any

from imperative.core.dispatch import apply_all
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.nn import functional as F
from imperative.nn.functional.norm import cross_channel_norm
from imperative.nn.functional.vision import new_sizes, resampled
from imperative.ops.batch_norm import channels_first, in_own_format
from imperative.ops.joining import concat
from imperative.ops.recurrent import Recurrent
from imperative.static.importer.rules.registry import constant, few, rule

rule(pir="grid_sample", legacy="grid_sampler")(F.grid_sample)


def _layout(x: Tensor, data_format: str) -> str:
    """Files say NCHW, or AnyLayout, at any rank."""
    axes = "DHW" if x.ndim == 5 else "HW"
    return f"N{axes}C" if data_format.endswith("C") else f"NC{axes}"


def _for_rank(name: str, x: Tensor) -> Any:
    return getattr(F, name.format(x.ndim - 2))


@rule("conv2d depthwise_conv2d conv3d")
def _conv(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    groups: int,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Any:
    padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
    return _for_rank("conv{}d", input)(
        input, filter, None, strides, padding, dilations, groups, _layout(input, data_format)
    )


@rule("conv2d_transpose depthwise_conv2d_transpose conv3d_transpose")
def _conv_transpose(
    input: Tensor,
    filter: Tensor,
    output_size: Shape = (),
    *,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    groups: int = 1,
    output_padding: Shape = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Any:
    return _for_rank("conv{}d_transpose", input)(
        input,
        filter,
        stride=strides,
        padding=paddings if padding_algorithm == "EXPLICIT" else padding_algorithm,
        output_padding=0 if output_size else output_padding or 0,
        dilation=dilations,
        groups=groups,
        output_size=output_size or None,
        data_format=_layout(input, data_format),
    )


@rule("pool2d pool3d", window="ksize kernel_size")
def _pool(
    x: Tensor,
    window: Shape,
    *,
    pooling_type: str,
    strides: Shape,
    paddings: Shape,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    images, kind = channels_first(x, layout := _layout(x, data_format)), pooling_type.lower()
    if global_pooling or adaptive:
        out = _for_rank(f"adaptive_{kind}_pool{{}}d", x)(images, 1 if global_pooling else window)
    else:
        padding = paddings if padding_algorithm == "EXPLICIT" else padding_algorithm
        how = {"ceil_mode": ceil_mode} | ({"exclusive": exclusive} if kind == "avg" else {})
        out = _for_rank(f"{kind}_pool{{}}d", x)(images, window, strides, padding, **how)
    return in_own_format(out, layout)


@rule("max_pool2d_with_index max_pool3d_with_index", outputs="Out Mask", window="ksize kernel_size")
def _max_pool_with_index(
    x: Tensor,
    *,
    window: Shape,
    strides: Shape,
    paddings: Shape,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Any:
    if global_pooling or adaptive:
        return _for_rank("adaptive_max_pool{}d", x)(x, 1 if global_pooling else window, True)
    return _for_rank("max_pool{}d", x)(x, window, strides, paddings, True, ceil_mode)


@rule("unpool", paddings="padding", ignores="unpooling_type")
def _unpool(
    x: Tensor,
    indices: Tensor,
    output_size: Shape = (),
    *,
    ksize: Shape,
    strides: Shape,
    paddings: Shape,
    data_format: str = "NCHW",
) -> Tensor:
    is_given = output_size and not any(type(n) is int and n < 0 for n in output_size)
    size = output_size[-2:] if is_given else None
    return F.max_unpool2d(x, indices, ksize, strides, paddings, data_format, size)


def _resizing(steps_by_scale: bool) -> Any:
    def resize(
        x: Tensor,
        out_size: Shape = (),
        size_tensor: Shape = (),
        scale: Any = (),
        *,
        interp_method: str,
        out_d: int = -1,
        out_h: int = -1,
        out_w: int = -1,
        align_corners: bool = True,
        align_mode: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        images = channels_first(x, layout := _layout(x, data_format))
        old, factors = shape_of(images)[2:], constant(scale)
        factors = factors.numpy().tolist() if isinstance(factors, Tensor) else factors
        factors = factors if isinstance(factors, list | tuple) else [factors]
        size: Any = size_tensor or out_size or None
        if size or not factors or min(factors) <= 0:
            size, factors = size or (out_d, out_h, out_w)[-len(old) :], None
        elif not steps_by_scale:
            size, factors = new_sizes(old, None, factors)[0], None
        if interp_method == "nearest" and align_corners:
            rules = [("nearest", None, "corners")] * len(old)
            out = resampled(images, new_sizes(old, size, factors)[0], rules)
        else:
            out = F.interpolate(images, size, factors, interp_method, align_corners, align_mode)
        return in_own_format(out, layout)

    return resize


# Before the ops' second version, a scale only set the size, and the sizes set the step.
_RESIZES = [f"{mode}_interp" for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear")]
_RESIZING = {"scale": "Scale", "data_format": "data_layout"}
rule(legacy=" ".join(_RESIZES), **_RESIZING)(_resizing(steps_by_scale=False))
rule(pir=" ".join(_RESIZES), legacy=" ".join(f"{name}_v2" for name in _RESIZES), **_RESIZING)(
    _resizing(steps_by_scale=True)
)


@rule("affine_grid", shape="OutputShape output_shape")
def _affine_grid(theta: Tensor, shape: Shape, *, align_corners: bool = True) -> Tensor:
    return F.affine_grid(theta, (shape_of(theta)[0], *shape[1:]), align_corners)


@rule(
    "batch_norm sync_batch_norm",
    pir="batch_norm_ sync_batch_norm_",
    outputs="Y",
    data_format="data_layout",
)
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    is_test: bool = True,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor:
    training = not use_global_stats and (trainable_statistics or not is_test)
    layout = _layout(x, data_format)
    return F.batch_norm(x, mean, variance, scale, bias, training, momentum, epsilon, layout)


@rule("layer_norm", outputs="Y")
def _layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> Tensor:
    shape = shape_of(x)[begin_norm_axis:]
    scale, bias = (w if w is None or len(shape) == 1 else w.reshape(shape) for w in (scale, bias))
    return F.layer_norm(x, shape, scale, bias, epsilon)


@rule("instance_norm", outputs="Y")
def _instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float
) -> Tensor:
    return F.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


@rule("group_norm", outputs="Y", data_format="data_layout")
def _group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float,
    groups: int,
    data_format: str = "NCHW",
) -> Tensor:
    return F.group_norm(x, groups, epsilon, scale, bias, _layout(x, data_format))


@rule(legacy="lrn")
def _lrn(
    x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW"
) -> Tensor:
    images = channels_first(x, layout := _layout(x, data_format))
    out = cross_channel_norm(images, (few(n, "channels") - 1) // 2, n // 2, alpha, beta, k)
    return in_own_format(out, layout)


@rule("spectral_norm")
def _spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, *, dim: int, power_iters: int, eps: float
) -> Tensor:
    matrix = weight.moveaxis(dim, 0).flatten(1)
    for _ in range(few(power_iters, "iterations")):
        v = F.normalize(u @ matrix, axis=0, epsilon=eps)
        u = F.normalize(matrix @ v, axis=0, epsilon=eps)
    return weight / (u @ (matrix @ v))


@rule("dropout", p="dropout_prob", mode="dropout_implementation", ignores="Seed seed fix_seed")
def _dropout(
    x: Tensor,
    seed_tensor: Tensor | None = None,
    p: float = 0.5,
    *,
    is_test: bool = True,
    mode: str = "downgrade_in_infer",
) -> Tensor:
    mode = mode.replace("downgrade", "downscale")
    if is_test and mode == "upscale_in_train":
        return x
    return F.dropout(x, p, training=not is_test, mode=mode)


_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


@rule("rnn", outputs="Out DropoutState State", ignores="4 input_size hidden_size seed")
def _rnn(
    input: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Tensor | None = None,
    *,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    dropout_prob: float = 0,
    is_test: bool = True,
) -> tuple[Tensor, None, list[Tensor]]:
    """`weight_list` has two matrices for each layer and direction, and then as many biases.

    PIR's input 4 is the state of cuDNN's dropout, which files do not hold.
    """
    x, ways, half, finals = input, 1 + is_bidirec, len(weight_list) // 2, []
    if half != 2 * ways * num_layers:
        raise ValueError(f"{len(weight_list)} weights do not make {num_layers} layers")
    lengths = None if sequence_length is None else sequence_length.astype("int64")
    how = {"cell": _CELLS[mode], "direction": "bidirectional" if is_bidirec else "forward"}
    for first in range(0, ways * num_layers, ways):
        if first and not is_test:
            x = F.dropout(x, dropout_prob)
        parts = [weight_list[2 * first + i :: 2][:ways] for i in (0, 1, half, half + 1)]
        weights = [concat(part) if is_bidirec else part[0] for part in parts]
        hidden, memory = [*(state[first : first + ways] for state in pre_state), None][:2]
        inputs = x, *weights, hidden, memory, lengths
        x, *ends = apply_all(Recurrent, inputs, {**how, "time_major": True})
        finals.append(ends[: len(pre_state)])
    return x, None, [concat(each) for each in zip(*finals, strict=True)]
