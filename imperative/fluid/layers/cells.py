"""One step of a recurrent network, with the weights laid out and named as in Paddle 1.8."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

from imperative.core.arguments import integer
from imperative.core.dtypes import DTypeLike
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers import utils
from imperative.fluid.layers.base import Layer, Owner
from imperative.fluid.layers.parameters import fc
from imperative.fluid.mode import in_fluid_mode, operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr
from imperative.ops.creation import full
from imperative.ops.joining import concat
from imperative.static.recurrences import gru_step, lstm_step

__all__ = ["GRUCell", "LSTMCell", "RNNCell", "gru_unit", "lstm_unit"]

Activation: TypeAlias = Callable[[Tensor], Tensor]


def with_suffix(attr: AttrLike, suffix: str) -> AttrLike:
    """For one of several parameters that an attribute describes, if it names them."""
    if attr is False or as_attr(attr).name is None:
        return attr
    return replace(as_attr(attr), name=f"{as_attr(attr).name}{suffix}")


@operator
def gru_unit(
    input: Tensor,
    hidden: Tensor,
    size: int,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of a GRU, whose `input` `[batch, 3 * n]` has already been projected.

    `hidden` is `[batch, n]`, and `size` is `3 * n`. It makes a weight `[n, 3 * n]` and a bias,
    which is added to the input. With `xu`, `xr` and `xc` as the thirds of that sum, the step is::

        u = gate_activation(xu + hidden @ Wu)
        r = gate_activation(xr + hidden @ Wr)
        c = activation(xc + (r * hidden) @ Wc)
        new_hidden = (1 - u) * hidden + u * c

    `origin_mode` swaps `u` and `1 - u`. An activation is `"identity"`, `"sigmoid"`, `"tanh"` or
    `"relu"`. It returns `new_hidden`, `r * hidden`, and `u`, `r` and `c` side by side.
    """
    layer, n = Layer("gru_unit", dtype_of(input)), integer(size, "size", minimum=3) // 3
    weight = layer.create_parameter([n, 3 * n], param_attr)
    bias = layer.create_parameter([1, 3 * n], bias_attr, is_bias=True)
    return gru_step(input, hidden, weight, bias, activation, gate_activation, origin_mode)


@operator
def lstm_unit(
    x_t: Tensor,
    hidden_t_prev: Tensor,
    cell_t_prev: Tensor,
    forget_bias: float = 0.0,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> tuple[Tensor, Tensor]:
    """One step of an LSTM on `x_t` `[batch, width]`. It returns the new hidden state and cell.

    The states are `[batch, n]`. One `fc` of the input joined with the hidden state gives the input,
    forget and output gates and the candidate, in that order. `forget_bias` is added to the forget
    gate before its sigmoid.
    """
    gates = fc(concat([x_t, hidden_t_prev], 1), 4 * cell_t_prev.shape[1], 1, param_attr, bias_attr)
    return lstm_step(gates, cell_t_prev, forget_bias)


class _Unit(Layer):
    """Its first call makes the parameters, for an input of that width."""

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(Owner(unique_name(f"{name_scope}/{type(self).__name__}")), dtype)
        self._hidden_size = integer(hidden_size, "hidden_size", minimum=1)
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self._gate_activation, self._activation = gate_activation or F.sigmoid, activation or F.tanh

    def _new_weight(self, input: Tensor, gates: int, suffix: str = "") -> Any:
        shape = [int(shape_of(input)[-1]) + self._hidden_size, gates * self._hidden_size]
        return self.create_parameter(shape, with_suffix(self._param_attr, suffix))

    def _new_bias(self, gates: int, suffix: str = "") -> Any:
        attr = with_suffix(self._bias_attr, suffix)
        return self.create_parameter([gates * self._hidden_size], attr, is_bias=True)


class BasicGRUUnit(_Unit):
    """One step of a GRU, called as `new_hidden = unit(input, pre_hidden)`.

    The input is `[batch, width]`, and the states are `[batch, hidden_size]`. The first call makes
    the parameters. The activations are functions, by default sigmoid and tanh. Unlike in
    `nn.GRUCell`, the reset gate is applied before the product::

        r, u = gate_activation(concat(input, h) @ Wg + bg)
        c = activation(concat(input, r * h) @ Wc + bc)
        new_hidden = u * h + (1 - u) * c
    """

    def _build_once(self, input: Tensor, pre_hidden: Tensor) -> None:
        self._gate_weight = self._new_weight(input, 2, "_gate")
        self._candidate_weight = self._new_weight(input, 1, "_candidate")
        self._gate_bias = self._new_bias(2, "_gate")
        self._candidate_bias = self._new_bias(1, "_candidate")

    def forward(self, input: Tensor, pre_hidden: Tensor) -> Tensor:
        gates = F.linear(concat([input, pre_hidden], 1), self._gate_weight, self._gate_bias)
        reset, update = self._gate_activation(gates).chunk(2, 1)
        both = concat([input, reset * pre_hidden], 1)
        candidate = self._activation(F.linear(both, self._candidate_weight, self._candidate_bias))
        return candidate + update * (pre_hidden - candidate)


class BasicLSTMUnit(_Unit):
    """One step of an LSTM, called as `new_hidden, new_cell = unit(input, pre_hidden, pre_cell)`.

    The input is `[batch, width]`, and the states are `[batch, hidden_size]`. The first call makes
    one weight `[width + hidden_size, 4 * hidden_size]` and one bias. With the default activations::

        i, g, f, o = concat(input, pre_hidden) @ W + b
        new_cell = pre_cell * sigmoid(f + forget_bias) + sigmoid(i) * tanh(g)
        new_hidden = tanh(new_cell) * sigmoid(o)
    """

    def __init__(
        self,
        name_scope: str,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(
            name_scope, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )
        self._forget_bias = forget_bias

    def _build_once(self, input: Tensor, pre_hidden: Tensor, pre_cell: Tensor) -> None:
        self._weight, self._bias = self._new_weight(input, 4), self._new_bias(4)

    def forward(self, input: Tensor, pre_hidden: Tensor, pre_cell: Tensor) -> tuple[Tensor, Tensor]:
        gate, act = self._gate_activation, self._activation
        gates = F.linear(concat([input, pre_hidden], 1), self._weight, self._bias)
        admit, candidate, forget, show = gates.chunk(4, 1)
        cell = pre_cell * gate(forget + self._forget_bias) + gate(admit) * act(candidate)
        return act(cell) * gate(show), cell


def _is_shape(nest: Any) -> bool:
    return isinstance(nest, list | tuple) and all(isinstance(size, int) for size in nest)


def _map_shapes(function: Callable[[Any], Any], nest: Any) -> Any:
    if _is_shape(nest):
        return function(nest)
    if isinstance(nest, dict):
        return {key: _map_shapes(function, nest[key]) for key in sorted(nest)}
    return getattr(nest, "_make", type(nest))([_map_shapes(function, each) for each in nest])


class RNNCell:
    """The base class of the cells that `rnn` and the decoders run.

    A subclass defines `call`. If it also defines `state_shape`, `rnn` can start it from zeros.
    """

    def call(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Take one step, and return `(outputs, new_states)`. Each may be a nest of tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define call(inputs, states)")

    def forward(self, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any]:
        return self.call(inputs, states, **kwargs)

    __call__ = forward

    @property
    def state_shape(self) -> Any:
        """The shape of the state without the batch axis, or a nest of shapes for several states."""
        raise NotImplementedError(f"{type(self).__name__} needs a state_shape, or initial states")

    state_dtype: Any = "float32"

    @in_fluid_mode
    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: Any = "float32",
        init_value: float = 0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States that are filled with `init_value`, for a batch as large as that of `batch_ref`.

        Args:
            batch_ref: A tensor, or a nest whose first tensor is used.
            shape: A shape or a nest of shapes, by default `state_shape`. The batch size goes in
                front of each, or takes the place of a leading -1.
            dtype: One dtype for all the states, or a nest of them. None means `state_dtype`.
            batch_dim_idx: The batch axis of `batch_ref`.
        """
        batch = shape_of(utils.flatten(batch_ref)[0])[batch_dim_idx]
        dtypes = utils.flatten(self.state_dtype if dtype is None else dtype)

        def filled(sizes: Any) -> Tensor:
            own = dtypes.pop(0) if len(dtypes) > 1 else dtypes[0]
            return full([batch, *sizes[sizes[0] == -1 :]], init_value, own)

        return _map_shapes(filled, self.state_shape if shape is None else shape)


class GRUCell(RNNCell):
    """A GRU cell for `rnn`, whose one state `[batch, hidden_size]` is also its output.

    It computes as `contrib.BasicGRUUnit` does. Unlike `nn.GRUCell`, it is not told the input's
    width, and makes its parameters at the first call.
    """

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        dtype: DTypeLike = "float32",
        name: str = "GRUCell",
    ) -> None:
        self.hidden_size = hidden_size
        self.gru_unit = BasicGRUUnit(
            name, hidden_size, param_attr, bias_attr, gate_activation, activation, dtype
        )

    def call(self, inputs: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Take one step on `inputs` `[batch, width]`, and return `(hidden, hidden)`."""
        hidden = self.gru_unit(inputs, states)
        return hidden, hidden

    @property
    def state_shape(self) -> list[int]:
        """The state's shape without the batch axis: `[hidden_size]`."""
        return [self.hidden_size]


class LSTMCell(RNNCell):
    """An LSTM cell for `rnn`, whose states are `[hidden, cell]`, each `[batch, hidden_size]`.

    It computes as `contrib.BasicLSTMUnit` does. Unlike `nn.LSTMCell`, it makes its parameters at
    the first call, and adds `forget_bias` to the forget gate.
    """

    def __init__(
        self,
        hidden_size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        gate_activation: Activation | None = None,
        activation: Activation | None = None,
        forget_bias: float = 1.0,
        dtype: DTypeLike = "float32",
        name: str = "LSTMCell",
    ) -> None:
        self.hidden_size = hidden_size
        settings = param_attr, bias_attr, gate_activation, activation, forget_bias, dtype
        self.lstm_unit = BasicLSTMUnit(name, hidden_size, *settings)

    def call(self, inputs: Tensor, states: Any) -> tuple[Tensor, list[Tensor]]:  # type: ignore[override]
        """Take one step on `inputs` `[batch, width]`, and return `(hidden, [hidden, cell])`."""
        hidden, cell = self.lstm_unit(inputs, *states)
        return hidden, [hidden, cell]

    @property
    def state_shape(self) -> list[list[int]]:
        """The two states' shapes without the batch axis: `[[hidden_size], [hidden_size]]`."""
        return [[self.hidden_size], [self.hidden_size]]
