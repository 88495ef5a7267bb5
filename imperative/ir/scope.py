"""Scopes: where the state of static programs lives between runs."""

import copy
from typing import Any, Self

import numpy as np

from imperative.core.dtypes import DType
from imperative.core.modes import Context, changed, eagerly, modes
from imperative.core.place import PlaceLike
from imperative.core.tensor import Placeholder, Tensor
from imperative.ops.creation import to_tensor
from kernels_cpu import Array


class Slot:
    """A tensor in a scope. `numpy.array(slot)` reads it."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def _is_initialized(self) -> bool:
        return True

    def get_tensor(self) -> Self:
        return self

    def shape(self) -> list[int]:
        return self._tensor.shape

    _get_dims = shape

    def _dtype(self) -> DType:
        return self._tensor.dtype

    def set(self, array: Any, place: PlaceLike = None) -> None:
        self._tensor.set_value(array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._tensor.__array__(dtype, copy)


class _EmptySlot(Slot):
    """For a name that a scope lacks. The first `set` makes its tensor."""

    def __init__(self, tensors: dict[str, Tensor], name: str) -> None:
        self._tensors, self._name = tensors, name

    @property
    def _tensor(self) -> Tensor:  # type: ignore[override]
        if not self._is_initialized():
            raise RuntimeError(f"{self._name} has no value in this scope; set one first")
        return self._tensors[self._name]

    def _is_initialized(self) -> bool:
        return self._name in self._tensors

    def set(self, array: Any, place: PlaceLike = None) -> None:
        self._tensors[self._name] = eagerly(to_tensor, np.asarray(array), None, place)


class Scope:
    """Parameters and optimizer state, by name. Running a startup program fills it."""

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}

    def find_var(self, name: str) -> Slot | None:
        """The slot that holds the tensor of this name, or None if there is none.

        Read it with `numpy.array(slot.get_tensor())`, and write it with
        `slot.get_tensor().set(array)`.
        """
        return Slot(self._tensors[name]) if name in self._tensors else None

    def var(self, name: str) -> Slot:
        """As `find_var`, but the name may be new."""
        return self.find_var(name) or _EmptySlot(self._tensors, name)

    def new_scope(self) -> Self:
        """Paddle's inner scopes hold only a run's temporaries, so this has the same state."""
        return copy.copy(self)

    def _resolve(self, state: Tensor) -> Tensor:
        """The tensor with the values. One that was made eagerly has its own, in every scope."""
        if not isinstance(want := state._data, Placeholder):
            return state
        if (stored := self._tensors.get(state.name)) is None:
            raise RuntimeError(
                f"{state.name} has no value in this scope. Run the startup program first: "
                "Executor().run(default_startup_program())"
            )
        have = stored._data
        if have.shape != want.shape or have.dtype != want.dtype:
            raise ValueError(
                f"{state.name} is {state._data.dtype}{state.shape}, but the scope holds "
                f"{stored._data.dtype}{stored.shape}. Run this program's own startup program."
            )
        return stored


_GLOBAL = Scope()


class ScopedPlaceholder(Placeholder):
    startup: Any = None  # of state: the program that gives it its first values

    def resolve(self, tensor: Tensor) -> Tensor:
        return global_scope()._resolve(tensor)


def global_scope() -> Scope:
    """The scope that executors use unless they are given another."""
    return modes.scope or _GLOBAL


def scope_guard(scope: Scope) -> Context:
    """A `with` block in which `scope` is the global scope, for this thread."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard needs a Scope, got {type(scope).__name__}")
    return changed(modes, "scope", scope)
