"""The base of fluid's layers, which make their parameters in whichever mode fluid is in."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from imperative import nn
from imperative.core.arguments import Ints, integers
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import modes
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor
from imperative.fluid.mode import Function, in_fluid_mode
from imperative.nn.initializer import Initializer
from imperative.nn.layer.state_dicts import own_state
from imperative.nn.parameter import AttrLike, as_attr

_living: "weakref.WeakValueDictionary[int, Tensor]" = weakref.WeakValueDictionary()
_PER_AXIS = {"stride", "padding", "dilation", "pool_size", "pool_stride", "pool_padding"}


def living_parameters() -> list[Tensor]:
    """In the order in which they were made."""
    return list(_living.values())


class Owner(str):
    """A `name_scope` that is used as it is, with no number."""


class Layer(nn.Layer):
    """The base class of fluid's eager layers: an `nn.Layer` that also works in fluid's programs.

    A subclass makes parameters and sublayers in `__init__`, and defines `forward`. `name_scope` is
    the stem of its parameters' names. In a program, parameters that have the same name are one
    parameter, which keeps the settings of the first.

    >>> from imperative import fluid
    >>> class Net(fluid.dygraph.Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.hidden = fluid.dygraph.Linear(4, 3, act="relu")
    ...
    ...     def forward(self, x):
    ...         return self.hidden(x)
    >>> with fluid.dygraph.guard():
    ...     Net()(paddle.ones([2, 4])).shape
    [2, 3]
    """

    _is_built = _is_early = False
    _rank = 2  # of its windows, if it has any

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name_scope, dtype)
        if isinstance(name_scope, Owner):
            self._full_name = str(name_scope)

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        """Called before the first `forward`, with its arguments."""

    @in_fluid_mode
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self._is_built:
            self._build_once(*inputs, **kwargs)
            self._is_built = True
        return super().__call__(*inputs, **kwargs)

    @in_fluid_mode
    def create_parameter(
        self,
        shape: Ints,
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """Make a parameter of `shape`, or return None if `attr` is False.

        Unless `attr` names it, it is called after the layer, as in `linear_0.w_0` or
        `linear_0.b_0`. If the startup program already has a parameter of that name, that one is
        returned.
        """
        if attr is False:
            return None
        settings, startup = as_attr(attr), getattr(modes.builder, "startup", None)
        name = settings.name or unique_name(f"{self._full_name}.{'b' if is_bias else 'w'}")
        if (
            startup is not None
            and (shared := startup.state.get(startup.values.get(name))) is not None
        ):
            if shared.shape != integers(shape, "shape"):
                raise ValueError(
                    f"two parameters are called {name}, with shapes {shared.shape} and {shape}; "
                    "give them different names"
                )
            return shared
        parameter = super().create_parameter(
            shape, replace(settings, name=name), dtype, is_bias, default_initializer
        )
        return enrolled(parameter)

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        *,
        include_sublayers: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, nn.Layer]]:
        """Pairs of a path and a layer, at any depth. `include_sublayers=False` omits them all."""
        if not include_sublayers:
            return iter([(prefix, self)] * include_self)
        return super().named_sublayers(prefix, include_self, remove_duplicate=remove_duplicate)

    def sublayers(  # type: ignore[override]
        self, include_sublayers: bool = True, *, include_self: bool = False
    ) -> list[nn.Layer]:
        """A list of the layers in this one at any depth, or none without `include_sublayers`."""
        named = self.named_sublayers("", include_self, include_sublayers=include_sublayers)
        return [layer for _, layer in named]

    def set_dict(  # type: ignore[override]
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> Any:
        """Copy values from a state dict into the parameters: today's `set_state_dict`.

        With `include_sublayers=False`, only this layer's own parameters change. With
        `use_structured_name=False`, the keys are the parameters' names, such as `linear_0.w_0`,
        instead of their attribute paths.
        """
        own = self.state_dict(include_sublayers=include_sublayers)
        rest = {key: x for key, x in own_state(self).items() if key not in own}
        return self.set_state_dict({**stat_dict, **rest}, use_structured_name)

    load_dict = set_dict  # type: ignore[assignment]


def enrolled(parameter: Tensor) -> Any:
    return _living.setdefault(id(parameter), parameter)


def scoped(stem: str, has_lazy_channels: bool = False) -> Callable[[Function], Function]:
    """For a constructor. It may then get a `name_scope` first, as up to Paddle 1.6.

    In that spelling a convolution is not told its input's channels. Scripts read a layer's
    arguments back, so each is kept, as `_stride` and so on.
    """

    def decorate(constructor: Function) -> Function:
        names = inspect.getfullargspec(constructor).args[1:]
        defaults = dict(zip(names[::-1], (constructor.__defaults__ or ())[::-1], strict=False))

        @in_fluid_mode
        @functools.wraps(constructor)
        def _call(self: Layer, *args: Any, **kwargs: Any) -> None:
            scope = kwargs.pop("name_scope", None)
            if args and isinstance(args[0], str) and args[0] not in ("all", "channel", "element"):
                scope, args = args[0], args[1:]
            is_early = scope is not None and not isinstance(scope, Owner)
            if has_lazy_channels and is_early and "num_channels" not in kwargs:
                args = 0, *args
            given = dict(zip(names, args, strict=False)) | kwargs
            Layer.__init__(self, scope or stem, given.get("dtype"))
            self._is_early = is_early
            constructor(self, *args, **kwargs)
            for name, value in (defaults | given).items():
                is_short = name in _PER_AXIS and isinstance(value, int)
                vars(self).setdefault(f"_{name}", [value] * self._rank if is_short else value)

        return cast(Function, _call)

    return decorate
