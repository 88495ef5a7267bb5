"""Recurrent cells: `output, new_states = cell(inputs, states)` for one step of a batch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from imperative.core.arguments import integer, one_of
from imperative.core.dtypes import DTypeLike, is_floating
from imperative.core.signatures import name_was_in_place_of
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves, replace_leaves
from imperative.nn import functional as F
from imperative.nn.functional.activation import activation_named
from imperative.nn.initializer import Uniform
from imperative.nn.layer.layers import Layer, ParameterShortcut
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.creation import full, on_device_of
from imperative.ops.indexing import indices_along, subscripts
from imperative.ops.linalg import t

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


def zip_leaves(function: Callable[..., Tensor], *trees: Any) -> Any:
    """Apply a function to the corresponding tensors of some equally nested states."""
    return replace_leaves(trees[0], object, map(function, *map(leaves, trees)))


def where_rows(condition: Tensor, chosen: Any, others: Any) -> Any:
    """`where` for nested states, with a condition that has only their first axes."""

    def choose(x: Tensor, y: Tensor) -> Tensor:
        return condition[(..., *[None] * (max(x.ndim, y.ndim) - condition.ndim))].where(x, y)

    return zip_leaves(choose, chosen, others)


class RNNCellBase(Layer):
    """The base of recurrent cells, which `RNN` runs along a sequence.

    A subclass defines `forward(inputs, states=None)`, which returns `(output, new_states)` for one
    step, and `state_shape`, the shapes of its states without the batch.
    """

    def get_initial_states(
        self,
        batch_ref: Tensor,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """A tensor for each shape within `shape`, by default `state_shape`.

        The batch size is put in front of each, in the place of a leading -1 if there is one.
        """
        shape = self.state_shape if shape is None else shape
        if not isinstance(shape[0], int):
            return tuple(
                self.get_initial_states(batch_ref, each, dtype, init_value, batch_dim_idx)
                for each in shape
            )
        batch_ref, shape = next(leaves(batch_ref)), shape[1:] if shape[0] == -1 else shape
        own = dtype_of(batch_ref) if is_floating(dtype_of(batch_ref)) else None
        with on_device_of(batch_ref):
            return full([shape_of(batch_ref)[batch_dim_idx], *shape], init_value, dtype or own)


class GatedCell(RNNCellBase):
    """Its inputs' share of a step is separate, so that a whole sequence can take it at once."""

    weight_ih: Any = ParameterShortcut()
    weight_hh: Any = ParameterShortcut()
    bias_ih: Any = ParameterShortcut()
    bias_hh: Any = ParameterShortcut()
    _gates: int
    _op_cell: str
    _proj_size = 0
    # Scripts replace these, under Paddle's names.
    _gate_activation, _activation = staticmethod(F.sigmoid), staticmethod(F.tanh)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.input_size = integer(input_size, "input_size", minimum=1)
        self.hidden_size = integer(hidden_size, "hidden_size", minimum=1)
        rows, start = self._gates * hidden_size, Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
        widths = input_size, self._proj_size or hidden_size
        self.weight_ih, self.weight_hh = (
            self.create_parameter([rows, width], as_attr(attr), default_initializer=start)
            for width, attr in zip(widths, (weight_ih_attr, weight_hh_attr), strict=True)
        )
        self.bias_ih, self.bias_hh = (
            self.create_parameter([rows], attr, is_bias=True, default_initializer=start)
            for attr in (bias_ih_attr, bias_hh_attr)
        )
        if self._proj_size:
            attr = replace(as_attr(weight_hh_attr), name=None)
            self.weight_ho = self.create_parameter(
                [hidden_size, self._proj_size], attr, default_initializer=start
            )

    @property
    def state_shape(self) -> Any:
        """The shape of the hidden state, without the batch."""
        return (self.hidden_size,)

    def _kind(self) -> str | None:
        """Its name to the recurrent op, unless a script has changed what it computes."""
        usual = GatedCell._gate_activation, GatedCell._activation
        return self._op_cell if (self._gate_activation, self._activation) == usual else None

    def _project(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, t(self.weight_ih), self.bias_ih)

    def _recur(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, t(self.weight_hh), self.bias_hh)

    def _split(self, gates: Tensor) -> list[Tensor]:
        size = self.hidden_size
        bounds = [(start, start + size, None) for start in range(0, self._gates * size, size)]
        return subscripts(gates, indices_along(gates.ndim - 1, bounds))

    def _advance(self, projected: Tensor, states: Any) -> tuple[Tensor, Any]:
        raise NotImplementedError

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        states = self.get_initial_states(inputs) if states is None else states
        return self._advance(self._project(inputs), states)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class LSTMCell(GatedCell):
    """One step of a long short-term memory: `h, (h, c) = cell(x, (h, c))`.

    `x` is `[N, input_size]`. The hidden state `h` and the memory `c` are `[N, hidden_size]`, and
    default to zeros::

        i, f, g, o = split(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)

    `weight_ih` is `[4 * hidden_size, input_size]`, and `weight_hh` is
    `[4 * hidden_size, hidden_size]`. All parameters start uniform within `1 / sqrt(hidden_size)` of
    0. With a `proj_size`, `h` is then multiplied by `weight_ho`, which takes it down to that width.
    """

    _gates, _op_cell = 4, "lstm"

    @name_was_in_place_of("proj_size")
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        self._proj_size = integer(proj_size, "proj_size", minimum=0)
        if proj_size >= integer(hidden_size, "hidden_size", minimum=1):
            raise ValueError(f"proj_size={proj_size} must be less than hidden_size={hidden_size}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, *attrs)

    @property
    def state_shape(self) -> Any:
        """The shapes of the hidden state and of the memory, without the batch."""
        return (self._proj_size or self.hidden_size,), (self.hidden_size,)

    def _advance(self, projected: Tensor, states: Any) -> tuple[Tensor, Any]:
        hidden, memory = states
        admit, keep, candidate, show = self._split(projected + self._recur(hidden))
        gate, squash = self._gate_activation, self._activation
        memory = gate(keep) * memory + gate(admit) * squash(candidate)
        hidden = gate(show) * squash(memory)
        hidden = F.linear(hidden, self.weight_ho) if self._proj_size else hidden
        return hidden, (hidden, memory)


class GRUCell(GatedCell):
    """One step of a gated recurrent unit: `h, h = cell(x, h)`.

    `x` is `[N, input_size]`. The state `h` is `[N, hidden_size]`, and defaults to zeros::

        xr, xz, xn = split(x @ weight_ih.T + bias_ih, 3)
        hr, hz, hn = split(h @ weight_hh.T + bias_hh, 3)
        reset, update = sigmoid(xr + hr), sigmoid(xz + hz)
        h = update * h + (1 - update) * tanh(xn + reset * hn)

    `weight_ih` is `[3 * hidden_size, input_size]`, and `weight_hh` is
    `[3 * hidden_size, hidden_size]`.
    """

    _gates, _op_cell = 3, "gru"

    def _advance(self, projected: Tensor, states: Any) -> tuple[Tensor, Any]:
        new, old = self._split(projected), self._split(self._recur(states))
        reset, keep = (self._gate_activation(new[i] + old[i]) for i in (0, 1))
        candidate = self._activation(new[2] + reset * old[2])
        hidden = (states - candidate) * keep + candidate
        return hidden, hidden


class SimpleRNNCell(GatedCell):
    """One step of an Elman network: `h, h = cell(x, h)`.

    The new state is `activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`, with
    `"tanh"` or `"relu"`. `x` is `[N, input_size]`, and `h` is `[N, hidden_size]`.
    """

    _gates = 1
    _activation_fn: Callable[[Tensor], Tensor] | None = None  # a script's, under Paddle's name

    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", *attrs: Any, **named: Any
    ) -> None:
        super().__init__(input_size, hidden_size, *attrs, **named)
        self.activation = one_of(activation, "activation", ("tanh", "relu"))

    def _kind(self) -> str | None:
        is_usual = self._activation_fn is None and self.activation in ("tanh", "relu")
        return self.activation if is_usual else None

    def _advance(self, projected: Tensor, states: Any) -> tuple[Tensor, Any]:
        activation = self._activation_fn or activation_named(self.activation)
        hidden = activation(projected + self._recur(states))
        return hidden, hidden
