"""`Layer`'s methods that save and load its parameters and buffers by path."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imperative.core.dtypes import is_floating
from imperative.core.errors import warn_at_caller
from imperative.core.modes import eagerly
from imperative.core.tensor import Tensor, dtype_of
from imperative.nn.parameter import accepts_shape
from imperative.ops.inplace import storable

_wants_own = contextvars.ContextVar("wants_own", default=False)


class _Keys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def join_path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _check_ties(own: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    first_keys: dict[int, str] = {}
    for key, value in values.items():
        first = first_keys.setdefault(id(own[key]), key)
        if first != key and not np.array_equal(values[first], value, equal_nan=True):
            warn_at_caller(
                f"{first!r} and {key!r} are tied here but differ there; the second is kept"
            )


def own_state(layer: StateDicts) -> dict[str, Tensor]:
    """A layer's `state_dict` with its very tensors, whatever its `save_dtype` is."""
    token = _wants_own.set(True)
    try:
        return layer.state_dict()
    finally:
        _wants_own.reset(token)


class StateDicts:
    """A base of `Layer`."""

    _save_dtype: str | None = None  # from `amp.decorate`

    def state_dict(
        self: Any,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> dict[str, Tensor]:
        """A dict of the parameters and persistable buffers by path, for `paddle.save`.

        It holds the layer's own tensors, not copies, so it changes as training goes on. The
        exception is a layer for which `amp.decorate` was given a `save_dtype`.

        Args:
            destination: A dict to add the entries to, in place of a new one.
            include_sublayers: If False, give only the tensors of this layer itself.
            structured_name_prefix: Text to put in front of each path. No dot is added.

        >>> list(nn.Sequential(nn.Linear(4, 2)).state_dict())
        ['0.weight', '0.bias']
        """
        state = {} if destination is None else destination
        for path, layer in self._walk("") if include_sublayers else [("", self)]:
            saved = [item for item in layer._buffers.items() if item[0] in layer._saved_buffers]  # noqa: SLF001
            for name, tensor in *layer._parameters.items(), *saved:
                if tensor is not None:
                    state[structured_name_prefix + join_path(path, name)] = layer._as_saved(tensor)  # noqa: SLF001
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
        """Copy the tensors or arrays of a dict into the layer's parameters and buffers.

        The keys are paths, as in `state_dict`, or else the parameters' names if
        `use_structured_name` is False. The result is the lists of the missing and of the unexpected
        keys, and there is a warning if either has any. A value of the wrong shape raises
        `ValueError`, and then nothing is changed.

        >>> linear = nn.Linear(2, 1)
        >>> linear.set_state_dict({"weight": np.ones([2, 1]), "bias": np.ones([1])})
        ([], [])
        >>> linear(to_tensor([[2.0, 3.0]])).tolist()
        [[6.0]]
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
        """`set_state_dict` as in PyTorch, where missing or unexpected keys raise `RuntimeError`.

        With `strict=False`, the other keys are loaded, and the two lists are returned without a
        warning.

        >>> nn.Linear(2, 1).load_state_dict({"bias": np.ones([1])}, strict=False).missing_keys
        ['weight']
        """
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
