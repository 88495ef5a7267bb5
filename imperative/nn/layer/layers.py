"""Layer: the base class that owns parameters, buffers and other layers."""

from __future__ import annotations

import contextvars
import functools
import re
import reprlib
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from imperative.core import dtypes, instrumentation, place
from imperative.core.arguments import Ints
from imperative.core.callers import note_layer, running_layer
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.errors import warn_at_caller
from imperative.core.grad_node import RemovableHandle
from imperative.core.modes import eagerly, modes
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of
from imperative.nn.initializer import Initializer
from imperative.nn.layer import switching
from imperative.nn.layer.conversion import convert
from imperative.nn.layer.shorthands import Shorthands
from imperative.nn.parameter import (
    AttrLike,
    Parameter,
    accepts_shape,
    as_attr,
    initialized_parameter,
)
from imperative.ops.inplace import storable

__all__ = ["Layer"]

Member = TypeVar("Member")
Sublayer = TypeVar("Sublayer", bound="Layer | None")

_REGISTRIES = "_parameters", "_sub_layers", "_buffers"

_wants_own = contextvars.ContextVar("wants_own", default=False)


class _Keys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class DerivedWeight:
    """A forward pre-hook that also stands for the attribute `name`, which is made at each read."""

    name: str

    def weight(self, layer: Layer) -> Tensor:
        raise NotImplementedError


class ParameterShortcut:
    """Finds a parameter several times as fast as `Layer.__getattr__`, which is the fallback."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        try:
            return layer._parameters[self._name]
        except KeyError:
            raise AttributeError(self._name) from None


def _deriving(layer: Layer, name: str) -> DerivedWeight | None:
    for hook in vars(layer).get("_forward_pre_hooks", {}).values():
        if isinstance(hook, DerivedWeight) and hook.name == name:
            return hook
    return None


def has_hooks(layer: Layer) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_post_hooks)  # noqa: SLF001


class _WithKeywords(functools.partial[Any]):
    """A hook that also gets the call's keyword arguments."""


def _add_hook(
    hooks: dict[object, Any], hook: Callable[..., Any], prepend: bool, with_kwargs: bool
) -> RemovableHandle:
    earlier = list(hooks)
    handle = RemovableHandle(hooks, _WithKeywords(hook) if with_kwargs else hook)
    for key in earlier if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(members: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    seen: set[int] = set()
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _check_ties(own: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    first_keys: dict[int, str] = {}
    for key, value in values.items():
        first = first_keys.setdefault(id(own[key]), key)
        if first != key and not np.array_equal(values[first], value, equal_nan=True):
            warn_at_caller(
                f"{first!r} and {key!r} are tied here but differ there; the second is kept"
            )


def own_state(layer: Layer) -> dict[str, Tensor]:
    """A layer's `state_dict` with its very tensors, whatever its `save_dtype` is."""
    token = _wants_own.set(True)
    try:
        return layer.state_dict()
    finally:
        _wants_own.reset(token)


class Layer(Shorthands):
    """Subclass it: call `super().__init__()`, assign layers and parameters, and define `forward`.

    A plain tensor that is assigned as an attribute becomes a buffer that `state_dict` leaves out.
    """

    # Paddle's names for settings that have others here, which `compat` fills in.
    _paddle_names: ClassVar[Mapping[str, str]] = {}
    _save_dtype: str | None = None  # from `amp.decorate`

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._sub_layers: dict[str, Layer | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._saved_buffers: set[str] = set()
        self._forward_pre_hooks: dict[object, Callable[..., Any]] = {}
        self._forward_post_hooks: dict[object, Callable[..., Any]] = {}
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__)
        self._full_name = unique_name(name_scope or words.lower())
        self._dtype = dtypes.resolve(dtype).name
        self.training = True

    def full_name(self) -> str:
        """Such as `linear_0`: the stem of its parameters' names."""
        return self._full_name

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        is_watched = modes.builder is not None or instrumentation.op_hooks
        is_hooked = self._forward_pre_hooks or self._forward_post_hooks
        if not (is_watched or is_hooked or modes.grad):
            return self.forward(*inputs, **kwargs)
        outer = running_layer.get()
        try:
            running_layer.set(note_layer(self))
            if is_watched:
                with (modes.builder or instrumentation).inside(self):
                    return self._call(inputs, kwargs)
            return self._call(inputs, kwargs) if is_hooked else self.forward(*inputs, **kwargs)
        finally:
            running_layer.set(outer)

    def _call(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            if type(hook) is _WithKeywords:
                inputs, kwargs = hook(self, inputs, kwargs) or (inputs, kwargs)
            elif (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*inputs, **kwargs)
        for hook in list(self._forward_post_hooks.values()):
            is_plain = type(hook) is not _WithKeywords
            changed = hook(self, inputs, output) if is_plain else hook(self, inputs, kwargs, output)
            output = output if changed is None else changed
        return output

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(layer, inputs)` before `forward`. A result replaces the inputs.

        `with_kwargs`, it is `hook(layer, inputs, kwargs)`, and a result replaces both.
        """
        return _add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(layer, inputs, output)` after `forward`. A result replaces the output.

        `with_kwargs`, it is `hook(layer, inputs, kwargs, output)`.
        """
        return _add_hook(self._forward_post_hooks, hook, prepend, with_kwargs)

    @switching.built_in
    def train(self, mode: bool = True) -> Self:
        """Put this layer and those in it into training mode, through their own `train` if any."""
        if mode not in (False, True):
            raise TypeError(f"train: mode must be True or False, got {mode!r:.80}")
        switching.set_mode(self, bool(mode))
        if modes.dialect is not None:
            modes.dialect.on_mode_switch(self)
        return self

    @switching.built_in
    def eval(self) -> Self:
        """Switch off dropout and use running statistics. Gradients are still recorded."""
        switching.evaluate(self)
        if modes.dialect is not None:
            modes.dialect.on_mode_switch(self)
        return self

    # Adding members

    def create_parameter(
        self,
        shape: Ints,
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A parameter to assign to an attribute, or None if `attr` is False."""
        if attr is False:
            return None
        dtype = self._dtype if dtype is None else dtype
        return initialized_parameter(
            shape, dtype, self._full_name, as_attr(attr), is_bias, default_initializer
        )

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        self._register("_parameters", name, parameter, Parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Sublayer) -> Sublayer:
        self._register("_sub_layers", name, sublayer, Layer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained. If `persistable`, it is part of `state_dict`."""
        self._register("_buffers", name, tensor, Tensor)
        (self._saved_buffers.add if persistable else self._saved_buffers.discard)(name)

    def _register(self, registry: str, name: str, member: object, kind: type) -> None:
        if registry not in vars(self):
            raise ValueError(
                f"{type(self).__name__}.__init__ must call super().__init__() to set {name!r}"
            )
        if not isinstance(name, str) or not name:
            raise TypeError(f"a member's name must be a string that is not empty, got {name!r}")
        if member is not None and not isinstance(member, kind):
            raise TypeError(
                f"{name!r} must be a {kind.__name__} or None, got {type(member).__name__}"
                + ("; change a parameter's values with set_value" if kind is Parameter else "")
            )
        if modes.builder is not None and registry == "_buffers" and member is not None:
            member = modes.builder.on_attribute(self, name, member)
        if name not in vars(self)[registry]:
            if _deriving(self, name):
                raise TypeError(
                    f"{name!r} is made by weight_norm or spectral_norm, so it cannot be assigned; "
                    "change the parameters that it is made of, or assign it first"
                )
            self._forget(name)
        vars(self)[registry][name] = member
        if name in vars(Shorthands):
            vars(self)[name] = member

    def _forget(self, name: str) -> None:
        for members in vars(self), self._parameters, self._sub_layers, self._buffers:
            members.pop(name, None)
        self._saved_buffers.discard(name)

    def __setattr__(self, name: str, value: Any) -> None:
        own, name = vars(self), self._paddle_names.get(name, name)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter) or name in own.get("_parameters", ()):
            self.add_parameter(name, value)
        elif isinstance(value, Layer) or name in own.get("_sub_layers", ()):
            self.add_sublayer(name, value)
        elif isinstance(value, Tensor) or name in own.get("_saved_buffers", ()):
            self._register("_buffers", name, value, Tensor)
        else:
            own.get("_buffers", {}).pop(name, None)
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        for registry in _REGISTRIES:
            if name in own.get(registry, ()):
                return own[registry][name]
        if name in self._paddle_names:
            return getattr(self, self._paddle_names[name])
        if hook := _deriving(self, name):
            return hook.weight(self)
        if "_parameters" not in own:
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}; its __init__ must call super().__init__()"
            )
        return object.__getattribute__(self, name)  # for Python's message, or a property's own

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        self._forget(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers, *self._buffers]

    # Listing members

    def _walk(self, prefix: str, above: tuple[Layer, ...] = ()) -> Iterator[tuple[str, Layer]]:
        """Every path to a layer, so a shared one comes more than once. Cycles are cut."""
        yield prefix, self
        above = (*above, self)
        for name, layer in self._sub_layers.items():
            if layer is not None and not any(layer is ancestor for ancestor in above):
                yield from layer._walk(_join(prefix, name), above)  # noqa: SLF001

    def _members(
        self, registry: str, prefix: str, include_sublayers: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        members = (
            (_join(path, name), member)
            for path, layer in (self._walk(prefix) if include_sublayers else [(prefix, self)])
            for name, member in vars(layer)[registry].items()
            if member is not None
        )
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return self._members("_sub_layers", "", include_sublayers=False, remove_duplicate=True)

    def children(self) -> Iterator[Layer]:
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        layers = (item for item in self._walk(prefix) if include_self or item[1] is not self)
        return _distinct(layers) if remove_duplicate else layers

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """The layers in this one, at any depth."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` on each layer in this one, innermost first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    # State

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def to(
        self,
        device: place.PlaceLike = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers, and convert the floating-point ones, in place."""
        home = None if device is None else place.resolve(device)
        target = None if dtype is None else dtypes.resolve_float(dtype)
        for tensor in *self.parameters(), *self.buffers():
            convert(tensor, target, home)
        for layer in self.sublayers(include_self=True) if target is not None else ():
            layer._dtype = np.dtype(target).name  # noqa: SLF001
        return self

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers by path. These are the tensors, not copies,
        unless `amp.decorate` was given a `save_dtype`."""
        state = {} if destination is None else destination
        for path, layer in self._walk("") if include_sublayers else [("", self)]:
            saved = [item for item in layer._buffers.items() if item[0] in layer._saved_buffers]  # noqa: SLF001
            for name, tensor in *layer._parameters.items(), *saved:
                if tensor is not None:
                    state[structured_name_prefix + _join(path, name)] = layer._as_saved(tensor)  # noqa: SLF001
        return state

    def _as_saved(self, tensor: Tensor) -> Tensor:
        if self._save_dtype is None or _wants_own.get() or not is_floating(dtype_of(tensor)):
            return tensor
        converted = tensor.detach().astype(self._save_dtype)
        converted.name = tensor.name
        return converted

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy in tensors or arrays, keyed by path or else by parameter name.

        Returns the missing and the unexpected keys, and warns of them. If a value does not fit,
        nothing is changed.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"set_state_dict needs a dict, such as load(path) gives; got {state_dict!r:.80}"
            )
        own = own_state(self)
        if not use_structured_name:
            own = {tensor.name: tensor for tensor in own.values()}
        values = {}
        for key in filter(state_dict.__contains__, own):
            if not accepts_shape(own[key], tuple(np.shape(state_dict[key]))):
                raise ValueError(
                    f"set_state_dict: {key!r} must have shape {own[key].shape}, got "
                    f"{list(np.shape(state_dict[key]))}; nothing was loaded"
                )
            try:
                values[key] = eagerly(storable, state_dict[key], own[key])
            except TypeError as error:
                raise TypeError(f"set_state_dict: {key!r}: {error}; nothing was loaded") from None
        eagerly(_check_ties, own, values)
        for key, value in values.items():
            own[key].set_value(value)
        missing = [key for key in own if key not in state_dict]
        unexpected = [key for key in state_dict if key not in own]
        if missing or unexpected:
            warnings.warn(
                f"set_state_dict: missing keys {missing}, unexpected keys {unexpected}",
                stacklevel=2,
            )
        return missing, unexpected

    set_dict = load_dict = set_state_dict

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[list[str], list[str]]:
        """`set_state_dict`, but missing or unexpected keys are an error, or without `strict` are
        only returned."""
        own = own_state(self)
        keys = _Keys(
            [k for k in own if k not in state_dict], [k for k in state_dict if k not in own]
        )
        if strict and any(keys):
            raise RuntimeError(
                f"load_state_dict: {keys}; nothing was loaded. Pass strict=False to load the rest."
            )
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.set_state_dict(state_dict)
        return keys

    # Printing

    def extra_repr(self) -> str:
        """The settings to show between the brackets when the layer is printed."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        inside = self.extra_repr()
        if lines:
            inside = "\n" + textwrap.indent("\n".join(filter(None, [inside, *lines])), "  ") + "\n"
        return f"{type(self).__name__}({inside})"
