"""All behaviour of Paddle 1.8 that the engine shows.

The dialect is the thread's under `dygraph.guard` and while a fluid function runs. In a program it
belongs to the values that such a function makes, and to those that are computed from them. A fluid
constant does not hand it to a batch that has none.
"""

import weakref
from typing import Any

import numpy as np

from imperative.core.errors import is_users, warn_at_caller
from imperative.core.modes import Context, changed, modes, rare_modes
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.program import FORWARD
from imperative.ir.static_builder import default_builder, in_static_mode
from imperative.ops.creation import zeros_like


class OneElement(np.ndarray[Any, Any]):
    """Fluid's scalars have shape [1], and scripts print them with "%f", which NumPy now refuses."""

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return convertible(plain) if plain.ndim else plain[()]


def convertible(array: Any) -> Any:
    return array.view(OneElement) if array.size == 1 and array.ndim else array


class _WhileAlive(weakref.ref[Tensor]):
    def __bool__(self) -> bool:
        return self() is not None


def _is_in_script() -> bool:
    """The framework's own functions, layers and gradient rules are written for NumPy's rule."""
    builder = modes.builder
    if builder is None or modes.is_plain:
        return not modes.is_plain
    in_layer = [type(layer).forward.__module__ for layer, _ in builder.layers[-1:]]
    return builder.role == FORWARD and builder.origin is None and all(map(is_users, in_layer))


class FluidDialect:
    """Unless it `checks_feeds`, an input that has it makes its feeds fit."""

    def __init__(self, checks_feeds: bool = True) -> None:
        rare_modes.add("dialect")
        self.checks_feeds = checks_feeds
        self._last_switched: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return FluidDialect, (self.checks_feeds,)

    def on_result(self, tensor: Any) -> None:
        """A result that is still in use keeps its gradient, and a used-up graph is a constant."""
        node = tensor._node
        node.keeps_grad = _WhileAlive(tensor)
        (node if node.port is None else node.parents[0]).ends_when_released = True

    def on_numpy(self, array: Any) -> Any:
        return convertible(array)

    def truth(self, tensor: Tensor) -> bool:
        """One number is true if it is positive. Up to Paddle 1.7, `if label:` meant "not None"."""
        if dtype_of(tensor).kind in "bc" or modes.is_plain:
            return bool(tensor.item())
        return tensor.size != 1 or tensor.item() > 0

    def on_index(self, element: Any) -> Any:
        """One element has shape [1]."""
        return element.reshape([1])

    def on_binary(self, x: Any, y: Any) -> tuple[Any, Any]:
        """A right operand with an open batch lines up from the first axis, not from the last."""
        if x.ndim in (0, y.ndim) or not (
            y.ndim and is_symbolic(shape_of(y)[0]) and _is_in_script()
        ):
            return x, y
        added = [-1] * abs(x.ndim - y.ndim)
        return (x, y.unsqueeze(added)) if x.ndim > y.ndim else (x.unsqueeze(added), y)

    def on_mode_switch(self, layer: Any) -> None:
        """A layer's `train` or `eval` was called."""
        self._last_switched = weakref.ref(layer)

    def is_evaluating(self) -> bool:
        """Any layer's `eval` puts all eager code into that mode, and so does `no_grad`."""
        if not (modes.grad or in_static_mode()):
            return True
        return not getattr(self._last_switched and self._last_switched(), "training", True)

    def on_stop_gradient(self, node: Any, stop: bool) -> None:
        """Setting a result's `stop_gradient` also counts for the ops that have used it already."""
        if stop:
            node.hooks = node.hooks or {}
            node.hooks[zeros_like] = zeros_like
        elif node.hooks:
            node.hooks.pop(zeros_like, None)

    def on_seed(self, given: Any) -> Any:
        """The argument of `backward` may be a BackwardStrategy, which changes nothing."""
        return given if isinstance(given, Tensor) else None

    def on_stale_weight(self) -> None:
        """A gradient needs a weight that has been updated since the forward pass."""
        warn_at_caller(
            "a weight has changed since the forward pass. As in Paddle 1.8, the gradient uses its "
            "new value; for the true one, call backward before minimize."
        )

    def accumulate(self, old: Any, new: Any) -> Any:
        """`backward` overwrites a gradient."""
        return new

    def default_builder(self) -> Any:
        """For an op on a parameter that no fluid function wraps, as in `2 * parameter`."""
        return default_builder()


def in_dialect() -> Context:
    return changed(modes, "dialect", modes.dialect or FluidDialect())
