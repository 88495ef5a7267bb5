"""Layers that hold a sequence or a dict of layers or parameters."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from imperative.core.callers import call_joined
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.nn.layer.activation import ReLU
from imperative.nn.layer.common import linear_with_relu
from imperative.nn.layer.hooks import has_hooks
from imperative.nn.layer.layers import Layer
from imperative.nn.layer.norm import with_relu
from imperative.nn.parameter import Parameter

__all__ = ["LayerDict", "LayerList", "ParameterDict", "ParameterList", "Sequential"]

_CALL, _RELU = Layer.__call__, ReLU.forward  # as they are before a user patches them


class _Container(Layer):
    _registry = "_sub_layers"
    _kind: type = Layer

    @property
    def _items(self) -> dict[str, Any]:
        items: dict[str, Any] = vars(self)[self._registry]
        return items

    def __len__(self) -> int:
        return len(self._items)


class _Series(_Container):
    """Members in order, reached by position, slice or name."""

    def _key(self, index: int | str) -> str:
        if isinstance(index, str):
            return index
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} items")
        return list(self._items)[index]

    def _renumber(self, members: list[Any]) -> None:
        self._items.clear()
        self.extend(members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return self._like().extend(list(self)[index])
        return self._items[self._key(index)]

    def __setitem__(self, index: int | str, member: Any) -> None:
        self._register(self._registry, self._key(index), member, self._kind)

    def __delitem__(self, index: int | str | slice) -> None:
        numbered = all(name.isdecimal() for name in self._items)
        for name in list(self._items)[index] if isinstance(index, slice) else [self._key(index)]:
            del self._items[name]
        if numbered:
            self._renumber(list(self))

    def _like(self) -> _Series:
        """An empty container for a slice. A user's subclass may need other arguments."""
        return next(kind for kind in type(self).__mro__ if _Series in kind.__bases__)()  # type: ignore[no-any-return]

    def append(self, member: Any) -> Self:
        """Add a member at the end, and return the container."""
        number = len(self)
        while str(number) in self._items:
            number += 1
        self[str(number)] = member
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        """Add each of `members` at the end, and return the container."""
        for member in list(members):
            self.append(member)
        return self

    __iadd__ = extend

    def pop(self, key: int | str | slice) -> Any:
        """Take out a member, or a slice of them, and return it."""
        taken = self[key]
        del self[key]
        return taken

    def insert(self, index: int, member: Any) -> None:
        """Put a member before position `index`. All are renumbered, unless some have names."""
        position = operator.index(index)
        self.append(member)
        items = list(self._items.items())
        items.insert(position, items.pop())
        self._items.clear()
        if all(name.isdecimal() for name, _ in items):
            self.extend(member for _, member in items)
        else:
            self._items.update(items)


def _is_unobserved(layer: Layer) -> bool:
    """Whether calling it is no more than its class's `forward`."""
    return not has_hooks(layer) and "forward" not in vars(layer) and type(layer).__call__ is _CALL


def _joined(layer: Layer, relu: ReLU) -> Callable[[Any], Any] | None:
    """Nothing else can read what is between the two, so it need not be stored."""
    if op_hooks or modes.builder is not None or ReLU.forward is not _RELU:
        return None
    both = with_relu(layer) or linear_with_relu(layer)
    return both if both and _is_unobserved(layer) and _is_unobserved(relu) else None


class Sequential(_Series):
    """A chain of layers, each of which is called on the output of the one before.

    It takes layers, which it names `"0"`, `"1"` and so on, or `(name, layer)` pairs, or one dict of
    layers. Index it by position, slice or name.

    >>> net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    >>> net(paddle.ones([5, 4])).shape
    [5, 2]
    >>> net[0].weight.shape
    [4, 8]
    >>> list(net.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Layer | tuple[str, Layer] | Mapping[str, Layer]) -> None:
        super().__init__()
        items: Any = layers
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            items = layers[0].items()
        for item in items:
            if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
                self.add_sublayer(*item)
            elif isinstance(item, Layer):
                self.append(item)
            else:
                raise TypeError(
                    f"Sequential takes layers or (name, layer) pairs, got {item!r:.80}; "
                    "unpack a list with *"
                )

    def forward(self, input: Any) -> Any:
        waiting = list(self)[::-1]
        while waiting:
            layer = waiting.pop()
            if waiting and type(waiting[-1]) is ReLU and (both := _joined(layer, waiting[-1])):
                input = call_joined(layer, "relu", both, input)
                waiting.pop()
            else:
                input = layer(input)
        return input


class LayerList(_Series):
    """A list that registers its layers as part of the model.

    Layers in a plain Python list are not found by `parameters()`, `state_dict()` or `eval()`, so
    they are neither trained nor saved. A `LayerList` has no `forward`: loop over it, or index it.

    >>> blocks = nn.LayerList([nn.Linear(2, 2) for _ in range(3)])
    >>> x = paddle.ones([1, 2])
    >>> for block in blocks:
    ...     x = block(x)
    >>> len(blocks), len(blocks.parameters())
    (3, 6)
    """

    def __init__(self, sublayers: Iterable[Layer | None] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)


class ParameterList(_Series):
    """A list that registers its parameters as part of the model, which a plain list does not."""

    _registry = "_parameters"
    _kind = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self.extend(() if parameters is None else parameters)


class _Dictionary(_Container):
    """Members by name."""

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._register(self._registry, key, member, self._kind)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def keys(self) -> Iterable[str]:
        """The members' names, in the order in which they were added."""
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        """The members, in the order in which they were added."""
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The `(name, member)` pairs, in the order in which they were added."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Take out the member of this name, and return it."""
        return self._items.pop(key)

    def clear(self) -> None:
        """Remove all members."""
        self._items.clear()


class LayerDict(_Dictionary):
    """A dict that registers its layers as part of the model, which a plain dict does not."""

    def __init__(
        self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None
    ) -> None:
        super().__init__()
        self.update(sublayers or {})

    def update(self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        """Add or replace layers, from a mapping or from `(name, layer)` pairs."""
        for key, sublayer in dict(sublayers).items():
            self[key] = sublayer


class ParameterDict(_Dictionary):
    """A dict that registers its parameters as part of the model, which a plain dict does not."""

    _registry = "_parameters"
    _kind = Parameter

    def __init__(
        self, parameters: Mapping[str, Parameter] | Iterable[tuple[str, Parameter]] | None = None
    ) -> None:
        super().__init__()
        self.update(parameters or {})

    def update(self, parameters: Mapping[str, Parameter] | Iterable[tuple[str, Parameter]]) -> None:
        """Add or replace parameters, from a mapping or from `(name, parameter)` pairs."""
        for key, parameter in dict(parameters).items():
            self[key] = parameter
