"""Layer: the base class that owns parameters, buffers and other layers."""

from __future__ import annotations

import re
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from imperative.core import dtypes, instrumentation, place
from imperative.core.arguments import Ints
from imperative.core.callers import note_layer, running_layer
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import modes
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor
from imperative.nn.initializer import Initializer
from imperative.nn.layer import switching
from imperative.nn.layer.conversion import convert
from imperative.nn.layer.hooks import ForwardHooks, deriving
from imperative.nn.layer.shorthands import Shorthands
from imperative.nn.layer.state_dicts import StateDicts, join_path
from imperative.nn.parameter import AttrLike, Parameter, as_attr, initialized_parameter

__all__ = ["Layer"]

Member = TypeVar("Member")
Sublayer = TypeVar("Sublayer", bound="Layer | None")

_REGISTRIES = "_parameters", "_sub_layers", "_buffers"


class ParameterShortcut:
    """Finds a parameter several times as fast as `Layer.__getattr__`, which is the fallback."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        try:
            return layer._parameters[self._name]
        except KeyError:
            raise AttributeError(self._name) from None


def _distinct(members: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    seen: set[int] = set()
    for name, member in members:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


class Layer(ForwardHooks, StateDicts, Shorthands):
    """The base class of all layers and models. It owns parameters, buffers and other layers.

    A subclass calls `super().__init__()`, assigns its layers and parameters to attributes, and
    defines `forward`. Call the layer itself, not its `forward`, so that hooks run and messages can
    name the layer.

    What is assigned to an attribute is registered under that name, and the names make up paths such
    as `blocks.0.weight`. Layers in a plain list or dict are not registered, and so are neither
    trained nor saved: put them in a `LayerList` or `LayerDict`. A plain tensor that is assigned
    becomes a buffer that `state_dict` leaves out. The attribute `training` is True until `eval` is
    called.

    Args:
        name_scope: The stem of `full_name()`. By default it is the class's name in snake case.
        dtype: The dtype that `create_parameter` uses, by default that of `get_default_dtype()`.

    >>> class Net(nn.Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.hidden = nn.Linear(4, 8)
    ...         self.out = nn.Linear(8, 2)
    ...
    ...     def forward(self, x):
    ...         return self.out(F.relu(self.hidden(x)))
    >>> net = Net()
    >>> net(paddle.ones([3, 4])).shape
    [3, 2]
    >>> list(net.state_dict())
    ['hidden.weight', 'hidden.bias', 'out.weight', 'out.bias']
    """

    # Paddle's names for settings that have others here, which `compat` fills in.
    _paddle_names: ClassVar[Mapping[str, str]] = {}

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
        """A unique name such as `linear_0`, with which the names of its parameters start."""
        return self._full_name

    # Calling

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Compute the layer's result. Every subclass defines this, with whatever arguments it
        needs.

        It is ordinary Python, which runs anew at each call, and so may branch, loop and print.

        >>> class Double(nn.Layer):
        ...     def forward(self, x):
        ...         return 2 * x
        >>> Double()(to_tensor([1.0, 2.0])).tolist()
        [2.0, 4.0]
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run the pre-hooks, `forward` and the post-hooks, and return the result."""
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

    # Modes

    @switching.built_in
    def train(self, mode: bool = True) -> Self:
        """Put this layer and all those in it into training mode, and return it.

        In this mode, in which a layer starts, dropout is on and batch norm uses each batch's
        statistics. `train(False)` leaves it. A sublayer that overrides `train` has that method
        called.

        >>> model = nn.Sequential(nn.Dropout()).eval()
        >>> model.train()[0].training
        True
        """
        if mode not in (False, True):
            raise TypeError(f"train: mode must be True or False, got {mode!r:.80}")
        switching.set_mode(self, bool(mode))
        if modes.dialect is not None:
            modes.dialect.on_mode_switch(self)
        return self

    @switching.built_in
    def eval(self) -> Self:
        """Put this layer and all those in it into evaluation mode, and return it.

        Dropout is then off, and batch norm uses its running statistics. The gradient graph is still
        recorded, so also use `no_grad` for inference.

        >>> nn.Dropout(0.5).eval()(to_tensor([1.0, 2.0])).tolist()
        [1.0, 2.0]
        """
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
        """Make a parameter. It belongs to the layer once it is assigned to an attribute.

        Args:
            attr: A `ParamAttr`, or only an initializer, a regularizer or a name. If it is False,
                the result is None, which is how a bias is left out.
            dtype: By default the layer's.
            is_bias: Where no initializer is given, a bias starts as zeros, and a weight is drawn
                by `XavierUniform`.
            default_initializer: The initializer to use if `attr` has none.

        >>> layer = nn.Layer()
        >>> layer.shift = layer.create_parameter([2], is_bias=True)
        >>> layer.shift.tolist(), list(layer.state_dict())
        ([0.0, 0.0], ['shift'])
        """
        if attr is False:
            return None
        dtype = self._dtype if dtype is None else dtype
        return initialized_parameter(
            shape, dtype, self._full_name, as_attr(attr), is_bias, default_initializer
        )

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        """Register a parameter under `name`, as assigning it to that attribute does, and return it.

        >>> layer = nn.Layer()
        >>> weight = layer.add_parameter("w0", layer.create_parameter([2]))
        >>> layer.w0 is weight
        True
        """
        self._register("_parameters", name, parameter, Parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Sublayer) -> Sublayer:
        """Register a layer under `name`, as assigning it to that attribute does, and return it.

        >>> model = nn.Layer()
        >>> heads = [model.add_sublayer(f"head{i}", nn.Linear(4, 1)) for i in range(2)]
        >>> [name for name, _ in model.named_children()]
        ['head0', 'head1']
        """
        self._register("_sub_layers", name, sublayer, Layer)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Keep a tensor that is not trained, such as a mask, as the attribute `name`.

        A buffer moves with the layer in `to`. If it is `persistable`, it is also part of
        `state_dict`.

        >>> layer = nn.Layer()
        >>> layer.register_buffer("mask", paddle.ones([2]))
        >>> list(layer.state_dict()), layer.parameters()
        (['mask'], [])
        """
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
            if deriving(self, name):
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
        if hook := deriving(self, name):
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
                yield from layer._walk(join_path(prefix, name), above)  # noqa: SLF001

    def _members(
        self, registry: str, prefix: str, include_sublayers: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        members = (
            (join_path(path, name), member)
            for path, layer in (self._walk(prefix) if include_sublayers else [(prefix, self)])
            for name, member in vars(layer)[registry].items()
            if member is not None
        )
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Iterate over the path and the parameter for each of `parameters()`.

        Args:
            prefix: A path to put in front of each, with a dot between them.
            include_sublayers: If False, give only the parameters of this layer itself.
            remove_duplicate: If False, give a shared parameter once for each of its paths.

        >>> model = nn.Sequential(nn.Linear(4, 2))
        >>> [(path, x.shape) for path, x in model.named_parameters()]
        [('0.weight', [4, 2]), ('0.bias', [2])]
        """
        return self._members("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """A list of the parameters of this layer and of those in it, as an optimizer takes it.

        A shared parameter is listed once. As in Paddle, the list includes frozen parameters and the
        running statistics of batch norms, which optimizers leave alone.

        >>> [x.shape for x in nn.Linear(4, 2).parameters()]
        [[4, 2], [2]]
        """
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Iterate over the path and the tensor of each buffer. See `named_parameters`."""
        return self._members("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """A list of the buffers of this layer and of those in it, persistable or not."""
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Iterate over the name and the layer of each direct sublayer."""
        return self._members("_sub_layers", "", include_sublayers=False, remove_duplicate=True)

    def children(self) -> Iterator[Layer]:
        """Iterate over the direct sublayers. `sublayers` also lists the layers in those."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, *, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """Iterate over the path and the layer for each of `sublayers()`.

        Args:
            prefix: A path to put in front of each, with a dot between them.
            include_self: Start with this layer, whose path is `prefix`.
            remove_duplicate: If False, give a shared layer once for each of its paths.

        >>> model = nn.Sequential(nn.Sequential(nn.Linear(4, 2)), nn.ReLU())
        >>> [path for path, _ in model.named_sublayers()]
        ['0', '0.0', '1']
        """
        layers = (item for item in self._walk(prefix) if include_self or item[1] is not self)
        return _distinct(layers) if remove_duplicate else layers

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """A list of the layers in this one at any depth, each before those that it holds.

        >>> model = nn.Sequential(nn.Sequential(nn.Linear(4, 2)), nn.ReLU())
        >>> [type(layer).__name__ for layer in model.sublayers()]
        ['Sequential', 'Linear', 'ReLU']
        """
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` on each layer in this one, innermost first, then on this one, and return it.

        >>> def initialize(layer):
        ...     if isinstance(layer, nn.Linear):
        ...         layer.bias.set_value(paddle.ones_like(layer.bias))
        >>> nn.Sequential(nn.Linear(4, 2), nn.ReLU()).apply(initialize)[0].bias.tolist()
        [1.0, 1.0]
        """
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    # Changing all parameters

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Make the gradient of each parameter zero, or None if `set_to_zero` is False.

        >>> linear = nn.Linear(4, 2)
        >>> linear(paddle.ones([3, 4])).sum().backward()
        >>> linear.clear_gradients()
        >>> linear.bias.grad.tolist()
        [0.0, 0.0]
        """
        for parameter in self.parameters():
            parameter.clear_gradient(set_to_zero)

    def to(
        self,
        device: place.PlaceLike = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
    ) -> Self:
        """Move or convert the parameters and buffers in place, and return the layer.

        Args:
            device: Such as `"cpu"`, `"gpu"` or `"gpu:1"`.
            dtype: A floating-point type. Tensors of other kinds keep their dtypes.
            blocking: It has no effect.

        >>> nn.Linear(4, 2).to(dtype="float64").weight.dtype == paddle.float64
        True
        """
        home = None if device is None else place.resolve(device)
        target = None if dtype is None else dtypes.resolve_float(dtype)
        for tensor in *self.parameters(), *self.buffers():
            convert(tensor, target, home)
        for layer in self.sublayers(include_self=True) if target is not None else ():
            layer._dtype = np.dtype(target).name  # noqa: SLF001
        return self

    # Printing

    def extra_repr(self) -> str:
        """Override this to show settings between the brackets when the layer is printed."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        lines = [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        inside = self.extra_repr()
        if lines:
            inside = "\n" + textwrap.indent("\n".join(filter(None, [inside, *lines])), "  ") + "\n"
        return f"{type(self).__name__}({inside})"
