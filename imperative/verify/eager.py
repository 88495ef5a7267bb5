"""Running the user's code under an observer, and undoing its side effects."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from imperative.autograd.engine import BackwardPass
from imperative.comm.world import alone
from imperative.core.dtypes import is_complex, is_inexact, widest
from imperative.core.modes import building, enable_grad, modes
from imperative.core.storage import Storage
from imperative.core.tensor import Tensor, dtype_of, wrap
from imperative.core.trees import leaves
from imperative.ir.program import Value
from imperative.jit.observer import Observer
from imperative.ops import random
from imperative.ops.creation import to_tensor
from imperative.verify.samples import Axes, is_float


@contextlib.contextmanager
def same_draws() -> Iterator[None]:
    state = random.random_state()
    before = state.numpy()
    try:
        yield
    finally:
        state.set_value(before)


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Eager, with gradients and with no other rank. NumPy's random state is put back."""
    numpy_state = np.random.get_state()
    try:
        with building(None), enable_grad(), alone():
            yield
    finally:
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def widened(state: Sequence[Tensor] = ()) -> Iterator[None]:
    """All floats and complex numbers have double precision, including these tensors."""
    floats = [x for x in state if is_float(x)]
    fields = [dict(vars(x)) for x in floats]
    try:
        modes.widened = True
        for x in floats:
            lend(x, x.numpy())
        yield
    finally:
        modes.widened = False
        for x, own in zip(floats, fields, strict=True):
            vars(x).clear()
            vars(x).update(own)


def lend(x: Tensor, values: Any) -> None:
    """Within `widened`, give a tensor other values without touching its own memory."""
    x._data, x._storage = to_tensor(values, widest(dtype_of(x)))._data, Storage()
    x._view = x._logical = None  # noqa: SLF001


def random_like(x: Tensor, random: np.random.Generator) -> Any:
    drawn = random.standard_normal(x.shape)
    return drawn + 1j * random.standard_normal(x.shape) if is_complex(dtype_of(x)) else drawn


def weights_for(outputs: Sequence[Tensor]) -> list[Tensor | None]:
    """A plain sum would hide errors: the gradient of a softmax's sum is zero."""
    random = np.random.default_rng(1)
    return [
        to_tensor(random_like(out, random), out.dtype) if is_float(out) else None for out in outputs
    ]


class EagerRun:
    """One call of the code, as a trace would see it or as eager code does."""

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Tensor],
        *,
        is_eager: bool,
        axes: Axes | None = None,
        with_gradients: bool = True,
        keeps_values: bool = True,
    ) -> None:
        observer = self.observer = Observer(is_eager, keeps_values)
        self.program = observer.program
        leaf_inputs = [to_tensor(x, stop_gradient=not is_float(x)) for x in inputs]
        copies = [x.clone() for x in leaf_inputs]  # which the code may write to
        try:
            with same_draws():
                with observer.recording():
                    free = axes or [()] * len(inputs)
                    result = function(
                        *[observer.input(x, f"input_{i}", free[i]) for i, x in enumerate(copies)]
                    )
                    self.outputs = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
                    self.others = [x for x in leaves(result) if not isinstance(x, Tensor)]
                    self.output_values = [observer.value_of(x) for x in self.outputs]
                after = self.program.tensors_for(copies)
                self.stored = {value: to_tensor(after[value]) for value in self.program.updates}
                self.outputs, live = [to_tensor(x) for x in self.outputs], self.outputs
                self.weights = weights_for(self.outputs)
                self.sources = self.program.tensors_for(leaf_inputs)
                self.grads = self._gradients(live) if with_gradients else {}
        finally:
            observer.undo()

    def _gradients(self, outputs: Sequence[Tensor]) -> dict[Value, Tensor]:
        """The gradient of every intermediate value, from the lazy graph."""
        nodes = {value: seen.node for value, seen in self.observer.seen.items()}
        targets = {
            value: x._source() for value, x in self.sources.items() if self.is_trained(value)
        }
        seeds = [(out, w) for out, w in zip(outputs, self.weights, strict=True) if w is not None]
        known: dict[Any, Tensor] = {}
        BackwardPass(seeds, set(filter(None, targets.values())), known=known).run(retain_graph=True)
        return {value: known[node] for value, node in (nodes | targets).items() if node in known}

    def is_trained(self, source: Value) -> bool:
        return source.needs_grad and is_inexact(source.spec.dtype)

    def value(self, value: Value) -> Tensor | None:
        """None for the ops that only a program has, which carry writes between views."""
        seen = self.observer.seen.get(value)
        return self.sources.get(value) if seen is None else wrap(seen.array)
