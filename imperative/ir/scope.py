"""Scopes: where the state of static programs lives between runs."""

from typing import Any, Self

from imperative.core.modes import Context, changed, modes
from imperative.core.tensor import Placeholder, Tensor
from kernels_cpu import Array


class Slot:
    """A tensor in a scope. `numpy.array(slot)` reads it."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def get_tensor(self) -> Self:
        return self

    def shape(self) -> list[int]:
        return self._tensor.shape

    def set(self, array: Any, place: object = None) -> None:
        self._tensor.set_value(array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._tensor.__array__(dtype, copy)


class Scope:
    """Parameters and optimizer state, by name. Running a startup program fills it."""

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}

    def find_var(self, name: str) -> Slot | None:
        """`.get_tensor()` of the result converts to an array, and has `set(array)`."""
        return Slot(self._tensors[name]) if name in self._tensors else None

    var = find_var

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
    """Make `scope` the global one, for this thread."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard needs a Scope, got {type(scope).__name__}")
    return changed(modes, "scope", scope)
