"""An optimizer's part in mixed precision: master weights, and skipping a step that overflowed."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.core.dispatch import apply
from imperative.core.dtypes import FLOAT32, computed_in, is_half, real_of
from imperative.core.tensor import Tensor, dtype_of
from imperative.ir.static_builder import blank_tensor, initializing, take_over
from imperative.nn.clip import Pairs
from imperative.ops.indexing import Assign
from imperative.ops.optimizers import Update, unrounded, update

# Gives the true gradients, and whether any has overflowed, as a boolean of shape [1].
Unscaler = Callable[[Pairs], tuple[Pairs, Tensor]]

MASTERS_KEY = "master_weights"


def plain_name(name: str) -> str:
    """That of a parameter, from its own or its master weight's."""
    return re.sub(r"_fp32_master_\d+$", "", name)


class MixedPrecision:
    """A base of `Optimizer`. Update rules write only through `_run` and `_assign`."""

    _multi_precision = False
    _unscalers: tuple[Unscaler, ...] = ()
    _overflow: Tensor | None = None

    @functools.cached_property
    def _masters(self) -> dict[Tensor, Tensor]:
        return {}

    def _master_of(self, parameter: Tensor) -> Tensor | None:
        if not (self._multi_precision and is_half((data := parameter._data).dtype)):
            return None
        if (master := self._masters.get(parameter)) is None:
            with initializing(parameter), devices.on(data.device):
                master = blank_tensor(f"{parameter.name}_fp32_master_0")
                take_over(master, parameter.detach().astype(FLOAT32))
            self._masters[parameter] = master
        elif master._data.device != data.device:  # after `Layer.to`
            with initializing(parameter):
                take_over(master, master.to(parameter.place))
        return master

    def _precise(self, parameter: Tensor) -> Tensor:
        """The values that an update starts from."""
        if (master := self._master_of(parameter)) is None:
            return parameter
        return unrounded(parameter.astype(FLOAT32), master, dtype_of(parameter))

    # Updating

    @contextlib.contextmanager
    def _unscaling(self, unscaler: Unscaler) -> Iterator[None]:
        """A step within this block changes nothing if it overflows, with no read by the host."""
        try:
            self._unscalers += (unscaler,)
            yield
        finally:
            for name in "_unscalers", "_overflow":
                vars(self).pop(name, None)

    def _unscaled(self, pairs: Pairs) -> Pairs:
        for unscaler in reversed(self._unscalers):  # a scaler may be given a decorated optimizer
            pairs, overflow = unscaler(pairs)
            self._overflow = overflow if self._overflow is None else self._overflow | overflow
        return pairs

    def _run(self, op: type[Update], rows: Sequence[Any], **settings: Any) -> None:
        """Each row starts with a weight, and all are of one dtype."""
        if not rows or (self._overflow is None and self._master_of(rows[0][0]) is None):
            return update(op, rows, **settings)
        dtype = computed_in(real_of(dtype_of(rows[0][0])))
        skip = None if self._overflow is None else self._overflow.astype(dtype)
        mixed = []
        for weight, *rest in rows:
            master = self._master_of(weight)
            mixed.append(
                (weight, *rest, None, skip) if master is None else (master, *rest, weight, skip)
            )
        return update(op.mixed, mixed, **settings)

    def _unless_skipped(self, old: Tensor, new: Tensor) -> Tensor:
        return new if self._overflow is None else self._overflow.reshape([]).where(old, new)

    def _assign(self, state: Tensor, value: Tensor) -> Tensor:
        return apply(Assign, state, self._unless_skipped(state, value))

    # Saving

    def _saved_name(self, parameter: Tensor) -> str:
        """Paddle names state after the master weight, if there is one."""
        return (parameter if (master := self._master_of(parameter)) is None else master).name

    def _saved_masters(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        return {p.name: master for p in parameters if (master := self._master_of(p)) is not None}

    def _matched_masters(
        self, saved: Mapping[str, Any], parameters: Sequence[Tensor]
    ) -> list[tuple[Tensor, Any]]:
        """Each master weight and its values: by name, by order, or else those of its parameter.

        Where the weights are float32, as on a device that lacks the type, none is needed.
        """
        own = {p: master for p in parameters if (master := self._master_of(p)) is not None}
        if own and len(saved) == len(own) and not saved.keys() <= {p.name for p in own}:
            saved = {p.name: value for p, value in zip(own, saved.values(), strict=True)}
        matched = [(master, saved.get(p.name, p.detach())) for p, master in own.items()]
        for master, value in matched:
            if list(np.shape(value)) != master.shape:
                raise ValueError(
                    f"set_state_dict: {master.name} needs shape {master.shape}, got "
                    f"{list(np.shape(value))}. Nothing was loaded; load the model's state first."
                )
        return matched
