"""Fluid's layer classes. `layers.conv2d` and the like each make one of these and call it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import Ints, PaddingLike, integer, integers, one_of, pair
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor, shape_of
from imperative.fluid.layers import images
from imperative.fluid.layers.base import Layer, enrolled, scoped
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.layers.norms import BatchNorm as BatchNorm
from imperative.fluid.layers.norms import GroupNorm as GroupNorm
from imperative.fluid.layers.norms import InstanceNorm as InstanceNorm
from imperative.fluid.layers.norms import LayerNorm as LayerNorm
from imperative.fluid.layers.shaping import without_last_axis
from imperative.ir.static_builder import initializing, take_over
from imperative.nn import functional as F
from imperative.nn.initializer import Constant, Initializer, Normal, XavierUniform
from imperative.nn.parameter import AttrLike, Parameter, as_attr, new_parameter
from imperative.ops.convolution import in_weight_layout
from imperative.ops.creation import zeros
from imperative.ops.windows import per_axis


class _Weighted(Layer):
    """A size of 0 in the weight's shape is found at the first call, or by `set_dict`."""

    def _create(
        self,
        shape: Sequence[int],
        attr: AttrLike,
        biases: int,
        bias_attr: AttrLike,
        act: str | None,
    ) -> None:
        self._attr, self._act = as_attr(attr), act
        if 0 in shape:
            self.weight = enrolled(
                new_parameter(shape, self._dtype, self._attr, f"{self.full_name()}.w")
            )
            self.weight._deferred = self._attr.initializer or Initializer()
        else:
            self.weight = self.create_parameter(shape, attr, None, False, self._default(shape))
        self.bias = self.create_parameter([biases], bias_attr, is_bias=True)

    def _default(self, shape: Sequence[int]) -> Initializer:
        return XavierUniform()

    def _complete(self, size: int) -> None:
        if given := getattr(weight := self.weight, "_deferred", None):
            shape = [n or int(size) for n in weight.shape]
            with initializing(weight):
                values = zeros(shape, weight.dtype)
                (self._default(shape) if type(given) is Initializer else given)(values)
                weight.set_value(values)

    @property
    def _w(self) -> Any:
        return self.weight

    @property
    def _b(self) -> Any:
        return self.bias

    _filter_param, _bias_param = _w, _b


class Linear(_Weighted):
    """`act(input @ weight + bias)`, from `[..., input_dim]` to `[..., output_dim]`.

    It is `nn.Linear` with an optional activation, named as in `fluid.layers`. The weight is
    `[input_dim, output_dim]`.
    """

    @scoped("linear")
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = integer(input_dim, "input_dim", 1), integer(output_dim, "output_dim", 1)
        self._create(shape, param_attr, shape[1], bias_attr, act)

    def forward(self, input: Tensor) -> Tensor:
        return activated(F.linear(input, self.weight, self.bias), self._act)


class FC(_Weighted):
    """A fully connected layer with `size` outputs, which finds its input's width at the first call.

    It keeps the first `num_flatten_dims` axes and flattens the rest, as `layers.fc` does. So by
    default `[N, C, H, W]` gives `[N, size]`.
    """

    @scoped("fc")
    def __init__(
        self,
        size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        *,
        num_flatten_dims: int = 1,
        act: str | None = None,
        dtype: DTypeLike = "float32",
        name: str | None = None,
    ) -> None:
        if type(param_attr) is int:  # Paddle 1.6 has num_flatten_dims there
            num_flatten_dims, param_attr, bias_attr = param_attr, bias_attr, None
        self._kept_axes = num_flatten_dims
        self._create((0, integer(size, "size", 1)), param_attr, size, bias_attr, act)

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(self._kept_axes)
        self._complete(shape_of(rows)[-1])
        return activated(F.linear(rows, self.weight, self.bias), self._act)


class _Convolution(_Weighted):
    _data_format, _channels_per_row = "NCHW", 1
    _stride: Ints
    _padding: PaddingLike
    _dilation: Ints
    _groups: int
    _convolve: Callable[..., Tensor]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases pickled the geometry as one tuple, in the function's order."""
        geometry = state.get("_geometry", ())
        names = ["_dilation", "_groups"]
        names = names if len(geometry) == 4 else ["_output_padding", *names, "_output_size"]
        vars(self).update(zip(["_stride", "_padding", *names], geometry, strict=False), **state)

    def _build_once(self, input: Tensor) -> None:
        channels = shape_of(input)[-1 if self._data_format[-1] == "C" else min(1, input.ndim - 1)]
        self._complete(channels // self._channels_per_row)
        if isinstance(self.weight, Parameter):  # a script's weight norm puts a result in its place
            with initializing(self.weight):
                take_over(self.weight, in_weight_layout(self.weight.detach()))

    def forward(self, input: Tensor) -> Tensor:
        out = self._convolve(
            input,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            dilation=self._dilation,
            groups=self._groups or 1,  # a subclass may set its own attributes
            data_format=self._data_format,
        )
        return activated(out, self._act)


class _ForwardConvolution(_Convolution):
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        dilation: Ints = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._channels_per_row = self._groups = count = integer(groups or 1, "groups", minimum=1)
        if integer(num_channels, "num_channels", 0) % count:
            raise ValueError(f"groups={groups} must divide num_channels={num_channels}")
        shape = integer(num_filters, "num_filters", 1), num_channels // count
        window = per_axis(filter_size, self._rank, "filter_size")
        self._create(shape + window, param_attr, num_filters, bias_attr, act)

    def _default(self, shape: Sequence[int]) -> Initializer:
        return Normal(0, math.sqrt(2 / math.prod(shape[1:]) / self._channels_per_row))


class Conv2D(_ForwardConvolution):
    """2-D convolution and then `act`, from `[N, num_channels, H, W]` to `[N, num_filters, h, w]`.

    It is the layer form of `layers.conv2d`, which describes the arguments. Today's form is
    `nn.Conv2D`, which has no activation.
    """

    _convolve = staticmethod(F.conv2d)
    __init__ = scoped("conv2d", has_lazy_channels=True)(_ForwardConvolution.__init__)


class Conv3D(_ForwardConvolution):
    """`Conv2D` for volumes, from `[N, num_channels, D, H, W]` to `[N, num_filters, d, h, w]`."""

    _convolve, _rank, _data_format = staticmethod(F.conv3d), 3, "NCDHW"
    __init__ = scoped("conv3d", has_lazy_channels=True)(_ForwardConvolution.__init__)


class Conv2DTranspose(_Convolution):
    """Transposed 2-D convolution and then `act`, on images `[N, num_channels, H, W]`.

    It is the layer form of `layers.conv2d_transpose`. Unlike in `nn.Conv2DTranspose`, `padding`
    comes before `stride`, and `output_size` is given to the constructor.
    """

    @scoped("conv2d_transpose", has_lazy_channels=True)
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Ints,
        output_size: Ints | None = None,
        padding: PaddingLike = 0,
        stride: Ints = 1,
        dilation: Ints = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._groups = count = integer(groups or 1, "groups", minimum=1)
        self._output_size = output_size
        shape = (
            integer(num_channels, "num_channels", 0),
            integer(num_filters, "num_filters", 1) // count,
        )
        self._create(
            shape + pair(filter_size, "filter_size"), param_attr, num_filters, bias_attr, act
        )

    def _convolve(self, *args: Any, **kwargs: Any) -> Tensor:
        return F.conv2d_transpose(*args, **kwargs, output_size=self._output_size)  # type: ignore[misc]


class Conv3DTranspose(_Convolution):
    """`Conv2DTranspose` for volumes `[N, num_channels, D, H, W]`. It has no `output_size`."""

    _convolve, _rank, _data_format = staticmethod(F.conv3d_transpose), 3, "NCDHW"

    @scoped("conv3d_transpose", has_lazy_channels=True)
    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Ints,
        padding: PaddingLike = 0,
        stride: Ints = 1,
        dilation: Ints = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._groups = count = integer(groups or 1, "groups", minimum=1)
        rows, filters = (
            integer(num_channels, "num_channels", 0),
            integer(num_filters, "num_filters", 1),
        )
        shape = rows, filters // count, *per_axis(filter_size, 3, "filter_size")
        self._create(shape, param_attr, filters, bias_attr, act)


class Pool2D(Layer):
    """Max or average pooling of images `[N, C, H, W]`: the layer form of `layers.pool2d`.

    Unlike in `nn.MaxPool2D` and `nn.AvgPool2D`, the stride is 1 by default.
    """

    @scoped("pool2d")
    def __init__(
        self,
        pool_size: Ints = -1,
        pool_type: str = "max",
        pool_stride: Ints = 1,
        pool_padding: PaddingLike = 0,
        global_pooling: bool = False,
        use_cudnn: bool = True,
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> None:
        self._window = pool_size, pool_type, pool_stride, pool_padding, global_pooling
        self._ceil_mode, self._exclusive = ceil_mode, exclusive

    def forward(self, input: Tensor) -> Tensor:
        return images.pool2d(
            input, *self._window, ceil_mode=self._ceil_mode, exclusive=self._exclusive
        )


class PRelu(Layer):
    """A ReLU with learned slopes: `x` where it is positive, and `weight * x` elsewhere.

    The slopes start at 1, whereas those of `layers.prelu` and `nn.PReLU` start at 0.25.

    Args:
        mode: `"all"` for one slope, `"channel"` for one for each channel on axis 1, or `"element"`
            for one for each element of a sample.
        channel: The number of channels, for the mode `"channel"`.
        input_shape: The input's shape with its batch axis, for the mode `"element"`.
    """

    @scoped("prelu")
    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        shape = [1]
        if one_of(mode, "mode", ("all", "channel", "element")) == "channel":
            shape = [1, integer(channel, "channel", minimum=1), 1, 1]
        elif mode == "element":
            shape = [1, *integers(input_shape, "input_shape")[1:]]
        self._is_flat = mode != "element"
        self.weight = self.create_parameter(
            shape, as_attr(param_attr), default_initializer=Constant(1)
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight.flatten() if self._is_flat else self.weight)


class Embedding(Layer):
    """A table of vectors, whose `size` is `[rows, width]`. Ids `[...]` give vectors `[..., width]`.

    The id `padding_idx` gives zeros. Gradients are dense, whatever `is_sparse` is, and
    `is_distributed` is refused. If the layer is made with a name as its first argument, as up to
    Paddle 1.6, the ids must be a column `[..., 1]`. Today's form is `nn.Embedding`.
    """

    @scoped("embedding")
    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        if is_distributed:
            raise ValueError(
                "is_distributed needs parameter servers, which are out of scope; leave it out"
            )
        self._padding_idx = padding_idx
        self.weight = self.create_parameter(pair(size, "size"), as_attr(param_attr))
        self.weight._is_sparse = is_sparse  # noqa: SLF001

    @property
    def _w(self) -> Any:
        return self.weight

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            without_last_axis(input) if self._is_early else input, self.weight, self._padding_idx
        )


class Dropout(Layer):
    """Zeroes each element with probability `p` in training: the layer form of `layers.dropout`.

    Unlike `nn.Dropout`, by default it does not scale in training, and multiplies by `1 - p` in
    evaluation. With `is_test`, it starts in evaluation mode.
    """

    @scoped("dropout")
    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        self._p, self._how, self.training = p, (seed, dropout_implementation), not is_test

    def forward(self, input: Tensor) -> Tensor:
        return images.dropped(input, self._p, self.training, *self._how)
