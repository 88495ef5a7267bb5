"""Dense layers, normalizations and embeddings, as functions that make their own parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from imperative.core.arguments import Ints, integer
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers import classes, elementwise, norms
from imperative.fluid.layers.base import Layer, Owner
from imperative.fluid.layers.shaping import as_ids, without_last_axis
from imperative.fluid.layers.variables import declared
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.initializer import Constant, Initializer
from imperative.nn.parameter import AttrLike, as_attr
from imperative.static.nn import channels_of

__all__ = [
    "batch_norm",
    "create_parameter",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
    "spectral_norm",
]


def owner(name: str | None, stem: str) -> Any:
    return Owner(name or unique_name(stem))


def layer_for(kind: Any, name: str | None, stem: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """A layer with the dtype of `x`, whose parameters are named as its function's are."""
    return kind(owner(name, stem), *args, **kwargs, dtype=dtype_of(x))


@operator
def create_parameter(
    shape: Ints,
    dtype: DTypeLike,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    """Make a trainable parameter. In a program, the startup program gives it its first value.

    The initializer is that of `attr`, or else `default_initializer`, or else Xavier's, or zeros if
    `is_bias`. `name` counts only if there is no `attr`.
    """
    settings = replace(as_attr(attr), name=name) if attr is None else attr
    layer = Layer("create_parameter")
    return declared(layer.create_parameter(shape, settings, dtype, is_bias, default_initializer))


@operator
def fc(
    input: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
    *,
    is_test: bool = False,
) -> Tensor:
    """A fully connected layer with new parameters: `act(input @ weight + bias)`.

    It first flattens all but the leading axes, so by default `[N, C, H, W]` gives `[N, size]`. The
    weight is `[width, size]`, where `width` is the flattened size. Today, make an `nn.Linear` once
    and call it.

    Args:
        input: A tensor, or a list of tensors that each get a weight and whose products are added.
        num_flatten_dims: How many leading axes are kept. With 2, `[N, T, D]` gives `[N, T, size]`.
        param_attr: The weight's `ParamAttr`, or a list with one for each input.
        bias_attr: The bias's `ParamAttr`, or False for no bias.
        act: The name of an activation, such as `"relu"` or `"softmax"`.

    >>> from imperative import fluid
    >>> program = fluid.Program()
    >>> with fluid.program_guard(program, fluid.Program()):
    ...     images = fluid.data("images", [None, 1, 28, 28])
    ...     probabilities = fluid.layers.fc(images, 10, act="softmax")
    >>> list(probabilities.shape), [list(p.shape) for p in program.all_parameters()]
    ([-1, 10], [[784, 10], [10]])
    """
    inputs = [
        x.flatten(num_flatten_dims) for x in ([input] if isinstance(input, Tensor) else input)
    ]
    attrs = param_attr if isinstance(param_attr, list) else [param_attr] * len(inputs)
    layer, size = Layer(owner(name, "fc"), dtype_of(inputs[0])), integer(size, "size", minimum=1)
    weights = [
        layer.create_parameter([int(shape_of(x)[-1]), size], as_attr(attr))
        for x, attr in zip(inputs, attrs, strict=True)
    ]
    biases = [layer.create_parameter([size], bias_attr, is_bias=True)] + [None] * (len(inputs) - 1)
    return elementwise.activated(elementwise.sum(list(map(F.linear, inputs, weights, biases))), act)


@operator
def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Any:
    """Batch normalization of `[N, C, ...]` with new parameters, and then `act`.

    Each channel becomes `(x - mean) / sqrt(variance + epsilon) * weight + bias`. Training uses the
    batch's statistics and updates running averages of them, which testing uses. Today, make an
    `nn.BatchNorm2D` once and call it. `in_place` and `do_model_average_for_mean_and_var` have no
    effect.

    Args:
        is_test: Use the running averages, as a program's `clone(for_test=True)` does.
        momentum: Each update is `running = momentum * running + (1 - momentum) * batch`.
        data_layout: `"NCHW"`, or `"NHWC"` for channels last.
        moving_mean_name: The name of the running mean. `moving_variance_name` is the variance's.
        use_global_stats: Use the running averages in training too, and leave them unchanged.

    >>> from imperative import fluid
    >>> with fluid.dygraph.guard():
    ...     normalized = fluid.layers.batch_norm(to_tensor([[1.0, 10.0], [3.0, 30.0]]))
    >>> normalized.numpy().round(3).tolist()
    [[-1.0, -1.0], [1.0, 1.0]]
    """
    settings = (
        channels_of(input, data_layout),
        act,
        is_test,
        momentum,
        epsilon,
        param_attr,
        bias_attr,
    )
    names = {"moving_mean_name": moving_mean_name, "moving_variance_name": moving_variance_name}
    how = {"data_layout": data_layout, "use_global_stats": use_global_stats}
    return layer_for(classes.BatchNorm, name, "batch_norm", input, *settings, **names, **how)(input)


@operator
def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Any:
    """Layer normalization over the axes from `begin_norm_axis` on, with new parameters.

    It computes `(x - mean) / sqrt(variance + epsilon) * weight + bias`, and then `act`.
    `scale=False` leaves out the weight, and `shift=False` the bias. The default covers every axis
    but the batch, so to normalize only the width of `[N, T, D]`, give `begin_norm_axis=2`.
    """
    shape = [int(size) for size in shape_of(input)[begin_norm_axis:]]
    return layer_for(
        classes.LayerNorm,
        name,
        "layer_norm",
        input,
        shape,
        scale,
        shift,
        epsilon,
        param_attr,
        bias_attr,
        act,
    )(input)


@operator
def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Any:
    """Normalize each sample of `[N, C, ...]` within `groups` groups of channels, and apply `act`.

    As in Paddle 1.8, and unlike `nn.GroupNorm`, it makes a weight `[C]` only if `param_attr` is
    given, and a bias only if `bias_attr` is.
    """
    settings = (
        channels_of(input, data_layout),
        groups,
        epsilon,
        param_attr,
        bias_attr,
        act,
        data_layout,
    )
    return layer_for(classes.GroupNorm, name, "group_norm", input, *settings)(input)


@operator
def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Any:
    """Normalize each channel of each sample of `[N, C, ...]` over its spatial axes.

    It computes `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with new parameters `[C]`.
    """
    return layer_for(
        classes.InstanceNorm,
        name,
        "instance_norm",
        input,
        channels_of(input),
        epsilon,
        param_attr,
        bias_attr,
    )(input)


@operator
def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Any:
    """Divide `weight` by an estimate of its largest singular value, with `dim` as its rows.

    The estimate takes `power_iters` steps of power iteration from two new random vectors, which are
    stored as parameters but not trained.
    """
    settings = shape_of(weight), dim, power_iters, eps
    return layer_for(norms.SpectralNorm, name, "spectral_norm", weight, *settings)(weight)


@operator
def prelu(x: Tensor, mode: str, param_attr: AttrLike = None, name: str | None = None) -> Any:
    """A ReLU with new, learned slopes that start at 0.25: `x` if positive, or else `slope * x`.

    `mode` is `"all"` for one slope, `"channel"` for one for each channel on axis 1, or `"element"`
    for one for each element of a sample.
    """
    attr = as_attr(param_attr)
    attr = replace(attr, initializer=attr.initializer or Constant(0.25))
    return layer_for(
        classes.PRelu,
        name,
        "prelu",
        x,
        mode,
        channels_of(x) if mode == "channel" else None,
        shape_of(x),
        attr,
    )(x)


@operator
def appended_embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """Look up ids `[...]` in a new table, whose `size` is `[rows, width]`, giving `[..., width]`.

    The id `padding_idx` gives zeros. Gradients are dense, whatever `is_sparse` is, and
    `is_distributed` is refused. Today, make an `nn.Embedding` once and call it.
    """
    return classes.Embedding(size, is_sparse, is_distributed, padding_idx, param_attr, dtype=dtype)(
        as_ids(input)
    )


@operator
def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Any:
    """Look up a column of ids `[..., 1]` in a new table `[rows, width]`, giving `[..., width]`.

    The arguments are those of `fluid.embedding`, which takes ids of any shape and adds an axis.
    """
    settings = size, is_sparse, is_distributed, padding_idx, param_attr, dtype
    return appended_embedding(without_last_axis(input), *settings)
