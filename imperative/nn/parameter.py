"""Parameters, and the attributes that say how to make and train one."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from imperative.core import devices, dtypes
from imperative.core.arguments import Ints, number
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import Context, changed, eagerly, modes
from imperative.core.names import unique_name
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.static_builder import blank_tensor, in_static_mode, initializing, take_over
from imperative.nn.initializer import Constant, Initializer, XavierUniform, global_initializer
from imperative.ops.creation import to_tensor, zeros
from imperative.regularizer import L1Decay, L2Decay


@dataclass
class ParamAttr:
    """How a layer makes one parameter, and how an optimizer treats it.

    Pass it as a layer's `weight_attr`, `param_attr` or `bias_attr`. Where one setting is enough, a
    bare initializer, regularizer or name can stand in for it.

    Args:
        initializer: One from `nn.initializer`, in place of the layer's default.
        learning_rate: A factor on the optimizer's learning rate, for this parameter.
        regularizer: An `L1Decay` or `L2Decay`, in place of the optimizer's `weight_decay`.
        trainable: False freezes the parameter.
        do_model_average: False leaves the parameter out of fluid's `ModelAverage`.
        need_clip: False leaves the parameter out of the optimizer's `grad_clip`.

    >>> frozen = paddle.ParamAttr(initializer=nn.initializer.Constant(2.0), trainable=False)
    >>> weight = nn.Linear(1, 2, weight_attr=frozen).weight
    >>> weight.tolist(), weight.stop_gradient
    ([[2.0, 2.0]], True)
    """

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: L1Decay | L2Decay | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        self.learning_rate = number(self.learning_rate, "learning_rate")
        if not isinstance(self.name, str | None):
            raise TypeError(f"name must be a string, got {self.name!r}; try initializer=...")
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError(f"initializer must be from nn.initializer, got {self.initializer!r}")
        if not isinstance(self.regularizer, L1Decay | L2Decay | None):
            raise TypeError(f"regularizer must be L1Decay or L2Decay, got {self.regularizer!r}")

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        if isinstance(arg, list | tuple):
            return list(map(ParamAttr._to_attr, arg))
        return arg is not False and as_attr(arg)


# False means no parameter at all; None and True mean the default.
AttrLike: TypeAlias = ParamAttr | Initializer | L1Decay | L2Decay | str | bool | None


def as_attr(attr: AttrLike) -> ParamAttr:
    match attr:
        case ParamAttr():
            return attr
        case None | True:
            return ParamAttr()
        case str():
            return ParamAttr(name=attr)
        case Initializer():
            return ParamAttr(initializer=attr)
        case L1Decay() | L2Decay():
            return ParamAttr(regularizer=attr)
    raise TypeError(f"expected a ParamAttr, an initializer or a name, got {attr!r}")


class Parameter(Tensor):
    """A tensor that a layer owns and an optimizer trains.

    It starts as a copy of `data`. Assigning it to a layer's attribute registers it.

    >>> layer = nn.Layer()
    >>> layer.gain = nn.Parameter(paddle.ones([3]))
    >>> list(layer.state_dict())
    ['gain']
    """

    persistable = True
    # Set while a size is unknown, and shown as 0: see `FC`.
    _deferred: Initializer | None = None
    _skipped: Initializer | None = None  # by `LazyGuard`

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        with initializing():
            take_over(self, to_tensor(data))
        self._set_up(requires_grad)

    def _set_up(self, trainable: bool) -> None:
        eagerly(setattr, self, "trainable", trainable)
        self.optimize_attr = {"learning_rate": 1.0}
        self.regularizer: L1Decay | L2Decay | None = None
        self.need_clip = True

    @property
    def trainable(self) -> bool:
        """Whether it gets a gradient: the opposite of `stop_gradient`. False freezes it."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def initialize(self) -> None:
        """Run the initializer that `LazyGuard` skipped, if any."""
        if initializer := vars(self).pop("_skipped", None):
            initializer(self)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def set_value(self, value: Any) -> None:
        """Overwrite the values with a copy of `value`, outside the gradient graph."""
        shape = shape_of(value) if isinstance(value, Tensor) else np.shape(value)
        if self._deferred and shape != shape_of(self) and accepts_shape(self, shape):
            with initializing(self), devices.on(self._data.device):
                shaped = zeros(shape, dtype_of(self))
                shaped.set_value(value)
                take_over(self, shaped)
            self._deferred = None
        else:
            super().set_value(value)


def accepts_shape(tensor: Tensor, shape: Shape) -> bool:
    if isinstance(tensor, Parameter) and tensor._deferred:
        own = shape_of(tensor)
        return len(shape) == len(own) and all(n in (0, m) for n, m in zip(own, shape, strict=True))
    return shape == shape_of(tensor)


def new_parameter(shape: Ints, dtype: DTypeLike | None, attr: ParamAttr, stem: str) -> Parameter:
    """Zeros, with all of `attr` applied but its initializer."""
    parameter: Parameter = blank_tensor(attr.name or unique_name(stem), Parameter)
    with initializing():
        take_over(parameter, zeros(shape, dtype))
    parameter._set_up(attr.trainable)  # noqa: SLF001
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    if attr.do_model_average is False:
        vars(parameter)["do_model_average"] = False
    return parameter


def create_parameter(
    shape: Ints,
    dtype: DTypeLike | None,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new `Parameter` of this shape and dtype. Within a layer, use `self.create_parameter`.

    Args:
        attr: A `ParamAttr`, whose initializer takes precedence over the default one.
        is_bias: Without an initializer, a bias starts at 0, and a weight as `XavierUniform`.
        default_initializer: What fills it if `attr` has no initializer.

    >>> bias = paddle.create_parameter([2], "float32", is_bias=True)
    >>> bias.tolist(), bias.stop_gradient
    ([0.0, 0.0], False)
    """
    settings = as_attr(attr)
    settings = replace(settings, name=settings.name or name)
    owner = unique_name("create_parameter")
    parameter = initialized_parameter(shape, dtype, owner, settings, is_bias, default_initializer)
    if in_static_mode():  # the program lists it, even before an op reads it
        modes.builder.capture(parameter)
    return parameter


def initialized_parameter(
    shape: Ints,
    dtype: DTypeLike | None,
    owner: str,
    settings: ParamAttr,
    is_bias: bool,
    default_initializer: Initializer | None,
) -> Parameter:
    parameter = new_parameter(shape, dtype, settings, f"{owner}.{'b' if is_bias else 'w'}")
    starts_at_zero = is_bias or not dtypes.is_inexact(dtypes.resolve(dtype))
    fallback = Constant(0) if starts_at_zero else XavierUniform()
    chosen = settings.initializer or global_initializer(is_bias)
    initializer = chosen or default_initializer or fallback
    if modes.skips_initializers and not in_static_mode() and parameter.is_floating_point():
        parameter._skipped, initializer = initializer, Constant(np.nan)  # noqa: SLF001
    with initializing(parameter):
        initializer(parameter)
    return parameter


def LazyGuard() -> Context:  # noqa: N802 - Paddle's name
    """In this `with` block, new parameters skip their initializers, as before loading a checkpoint.

    They hold NaN until they are loaded, or their `initialize()` is called.
    """
    return changed(modes, "skips_initializers", True)
