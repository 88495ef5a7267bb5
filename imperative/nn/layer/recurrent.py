"""Running cells along sequences, which are [batch, time, ...] unless `time_major`.

Each takes `(inputs, initial_states=None, sequence_length=None)` and gives the outputs and the final
states. Past a sequence's length, its states stay as they are. The built-in cells take a whole
sequence as one op (`fused_cells.py`), and any other is called step by step.
"""

from collections.abc import Sequence
from typing import Any

from imperative.core.arguments import integer, number, one_of
from imperative.core.tensor import Tensor, shape_of
from imperative.core.trees import leaves, replace_leaves
from imperative.nn import functional as F
from imperative.nn.layer.cells import (
    GatedCell,
    GRUCell,
    LSTMCell,
    SimpleRNNCell,
    where_rows,
    zip_leaves,
)
from imperative.nn.layer.container import LayerList
from imperative.nn.layer.fused_cells import can_fuse, check_sequences, run_fused, runs_as
from imperative.nn.layer.layers import Layer
from imperative.nn.parameter import AttrLike, Parameter
from imperative.ops.joining import concat, stack
from imperative.ops.recurrent import is_within

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]


def _stacked(trees: list[Any], axis: int = 0) -> Any:
    return zip_leaves(lambda *tensors: stack(tensors, axis), *trees)


def _unstacked(tree: Any, axis: int) -> list[Any]:
    parts = [x.unbind(axis) for x in leaves(tree)]
    if len(lengths := set(map(len, parts))) != 1:
        raise ValueError(f"nested sequences must have one length, got {sorted(lengths)}")
    return [replace_leaves(tree, Tensor, step) for step in zip(*parts, strict=True)]


def _with_finite_padding(x: Tensor, lengths: Tensor, time: int) -> Tensor:
    """A NaN there would reach the gradients."""
    return (is_within(x, lengths, time) | x.isfinite()).where(x, 0) if x.is_floating_point() else x


def _are_states_of(cell: Layer, states: list[Tensor], batch: int) -> bool:
    """Whether they have the cell's very shapes. Step by step, others may broadcast."""
    return list(map(shape_of, states)) == [(batch, size) for size in leaves(cell.state_shape)]


def _as_states(tensors: Sequence[Tensor]) -> Any:
    return tuple(tensors) if len(tensors) > 1 else tensors[0]


def _stand_in(layer: Layer, **members: Any) -> Layer:
    """The same layer with some other members, for one call. The layer itself does not change."""
    if all(getattr(layer, name) is member for name, member in members.items()):
        return layer
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer), **members)
    return twin


class RNN(Layer):
    """Runs any cell along a sequence, step by step, and gives `(outputs, final_states)`.

    Call it with inputs `[N, time, ...]`, or `[time, N, ...]` if `time_major`, which may be nested
    in lists and dicts. It also takes `initial_states`, and a `sequence_length` for each sample,
    past which that sample's states stay as they are. `is_reverse` runs from the last step.
    """

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        cell, time, states = self.cell, 0 if self.time_major else 1, initial_states
        for x in leaves(inputs):
            check_sequences(x, sequence_length, time)
        # Past a length, the op gives zeros, and this layer what the cell makes of the padding.
        is_simple = isinstance(inputs, Tensor) and sequence_length is None and not kwargs
        if is_simple and can_fuse(cell, inputs, self.time_major):
            starts = [] if states is None else list(leaves(states))
            if states is None or _are_states_of(cell, starts, shape_of(inputs)[1 - time]):
                starts = [x.unsqueeze(0) for x in starts]
                out, ends = run_fused([cell], inputs, starts, None, not time, self.is_reverse)
                return out, _as_states([x.squeeze(0) for x in ends])
        running = None
        if sequence_length is not None:
            running = is_within(next(leaves(inputs)), sequence_length, time).flatten(1).unbind(time)
            inputs = zip_leaves(lambda x: _with_finite_padding(x, sequence_length, time), inputs)
        if states is None:
            states = cell.get_initial_states(inputs, batch_dim_idx=1 - time)
        is_plain = runs_as(cell, GatedCell)
        advance, steps = (cell._advance, cell._project(inputs)) if is_plain else (cell, inputs)  # noqa: SLF001
        direction, outputs = -1 if self.is_reverse else 1, []
        for t, step in list(enumerate(_unstacked(steps, time)))[::direction]:
            output, new = advance(step, states, **kwargs)
            states = new if running is None else where_rows(running[t], new, states)
            outputs.append(output)
        return _stacked(outputs[::direction], time), states


class BiRNN(Layer):
    """Runs one cell forwards and one backwards, and joins their outputs along the last axis.

    It is called as `RNN` is. The initial and final states are pairs, `(forward, backward)`.
    """

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        runs = [
            RNN(cell, bool(i), self.time_major)(inputs, states, sequence_length, **kwargs)
            for i, (cell, states) in enumerate(
                zip((self.cell_fw, self.cell_bw), initial_states or (None, None), strict=True)
            )
        ]
        outputs, states = zip(*runs, strict=True)
        return zip_leaves(lambda *both: concat(both, -1), *outputs), states


class _Deep(LayerList):
    """States are [layers * directions, batch, hidden_size]. Outputs are 0 past a length."""

    _proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        ways = one_of(direction, "direction", ("forward", "bidirect", "bidirectional"))
        self.input_size, self.hidden_size, self.time_major = input_size, hidden_size, time_major
        self.num_layers = integer(num_layers, "num_layers", 1)
        self.num_directions = 1 + (ways != "forward")
        self.dropout = number(dropout, "dropout", 0, 1)
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        for depth in range(num_layers):
            width = self.num_directions * (self._proj_size or hidden_size) if depth else input_size
            cells = [self._cell(width, hidden_size, *attrs) for _ in range(self.num_directions)]
            self.append(
                RNN(cells[0], False, time_major)
                if ways == "forward"
                else BiRNN(cells[0], cells[1], time_major)
            )
            for cell, suffix in self._cells(depth).values():
                for key, parameter in cell.named_parameters():
                    if key != "weight_ho":  # Paddle lists the others under both names
                        self.add_parameter(key + suffix, parameter)

    def _cells(self, depth: int) -> dict[str, tuple[Layer, str]]:
        """By their names in that layer, with the suffix that their parameters have in this one."""
        names = {"cell": ""} if self.num_directions == 1 else {"cell_fw": "", "cell_bw": "_reverse"}
        layer = self[depth]
        return {k: (getattr(layer, k), f"_l{depth}{way}") for k, way in names.items()}

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        """Register a parameter. A name like `weight_ih_l0` also replaces that of its cell."""
        super().add_parameter(name, parameter)
        for depth in range(min(len(self), self.num_layers)):
            for cell, suffix in self._cells(depth).values():
                if name.endswith(suffix) and name.removesuffix(suffix) in cell._parameters:
                    cell.add_parameter(name.removesuffix(suffix), parameter)
        return parameter

    def _cells_at(self, depth: int) -> dict[str, Layer]:
        """With what has taken their parameters' places here, as under `weight_norm`."""
        cells = {}
        for name, (cell, suffix) in self._cells(depth).items():
            keys = [key for key in cell._parameters if key + suffix not in self._parameters]
            others = {
                key: x for key in keys if (x := getattr(self, key + suffix, None)) is not None
            }
            cells[name] = _stand_in(cell, **others) if others else cell
        return cells

    def _cell(self, *arguments: Any) -> GatedCell:
        raise NotImplementedError

    def flatten_parameters(self) -> None:
        """Does nothing. It is for cuDNN."""

    def _by_layer(self, states: Any, batch: int) -> list[list[Tensor]]:
        count, ways = self.num_layers * self.num_directions, self.num_directions
        tensors, shape = list(leaves(states)), (count, batch, self.hidden_size)
        hidden = (count, batch, self._proj_size or self.hidden_size)
        wanted = [hidden, shape][: 1 + isinstance(self, LSTM)]
        if list(map(shape_of, tensors)) != wanted:
            raise ValueError(
                f"{type(self).__name__}: the initial states must have the shapes "
                f"{list(map(list, wanted))}, got {[x.shape for x in tensors]}"
            )
        if count == ways:
            return [tensors]
        return [[x[i : i + ways] for x in tensors] for i in range(0, count, ways)]

    def _run_layer(
        self, depth: int, x: Tensor, states: list[Tensor], lengths: Tensor | None
    ) -> tuple[Tensor, Sequence[Tensor]]:
        layer, cells, is_single = self[depth], self._cells_at(depth), self.num_directions == 1
        is_usual = runs_as(layer, RNN if is_single else BiRNN)
        if is_usual and all(can_fuse(cell, x, self.time_major) for cell in cells.values()):
            is_reverse = is_single and layer.is_reverse
            return run_fused([*cells.values()], x, states, lengths, self.time_major, is_reverse)
        starts = [_as_states([y[i] for y in states]) if states else None for i in range(len(cells))]
        within = None if lengths is None else is_within(x, lengths, 0 if self.time_major else 1)
        out, ends = _stand_in(layer, time_major=self.time_major, **cells)(
            x if within is None else within.where(x, 0), starts[0] if is_single else starts, lengths
        )
        ends = list(leaves(_stacked([ends] if is_single else ends)))
        return out if within is None else within.where(out, 0), ends

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        time, shape = 0 if self.time_major else 1, shape_of(inputs)
        if len(shape) != 3 or shape[2] != self.input_size:
            raise ValueError(
                f"{type(self).__name__}: the input must have 3 axes and end in {self.input_size}, "
                f"got {inputs.shape}"
            )
        check_sequences(inputs, sequence_length, time)
        starts = (
            [list[Tensor]()] * self.num_layers
            if initial_states is None
            else self._by_layer(initial_states, shape[1 - time])
        )
        lengths = None if sequence_length is None else sequence_length.astype("int64")
        out, finals = inputs, []
        for depth, start in enumerate(starts):
            if depth and self.dropout:
                out = F.dropout(out, self.dropout, training=self.training)
            out, final = self._run_layer(depth, out, start, lengths)
            finals.append(final)
        if len(finals) == 1:
            return out, _as_states(finals[0])
        return out, _as_states([concat(each) for each in zip(*finals, strict=True)])


class LSTM(_Deep):
    """A stack of long short-term memory layers: `outputs, (hidden, memory) = lstm(inputs)`.

    The inputs are `[N, time, input_size]`, and the outputs, which are the last layer's, are
    `[N, time, directions * hidden_size]`. Both final states are
    `[num_layers * directions, N, hidden_size]`. A call may also pass `initial_states` of those
    shapes, and a `sequence_length` for each sample, past which its outputs are 0. `LSTMCell` has
    the equations.

    Args:
        direction: `"forward"` or `"bidirectional"`.
        time_major: The inputs and outputs are `[time, N, ...]` instead.
        dropout: The probability of dropout between layers, in training.
        proj_size: If not 0, the outputs and the hidden state are projected down to this width.

    >>> lstm = nn.LSTM(4, 8, num_layers=2, direction="bidirectional")
    >>> outputs, (hidden, memory) = lstm(paddle.ones([3, 5, 4]))
    >>> outputs.shape, hidden.shape
    ([3, 5, 16], [4, 3, 8])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        self._proj_size = proj_size
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(
            input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs
        )

    def _cell(self, *arguments: Any) -> GatedCell:
        return LSTMCell(*arguments, proj_size=self._proj_size)  # type: ignore[misc]


class GRU(_Deep):
    """A stack of gated recurrent layers: `outputs, hidden = gru(inputs)`.

    Inputs `[N, time, input_size]` give outputs `[N, time, directions * hidden_size]` and a final
    state `[num_layers * directions, N, hidden_size]`. The arguments are as in `LSTM`, and `GRUCell`
    has the equations.
    """

    _cell = GRUCell


class SimpleRNN(_Deep):
    """A stack of Elman layers, with `"tanh"` or `"relu"`: `outputs, hidden = rnn(inputs)`.

    The shapes and the other arguments are as in `GRU`, and `SimpleRNNCell` has the equation.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        *attrs: Any,
        **named: Any,
    ) -> None:
        self.activation = activation
        super().__init__(
            input_size, hidden_size, num_layers, direction, time_major, dropout, *attrs, **named
        )

    def _cell(self, *arguments: Any) -> GatedCell:
        return SimpleRNNCell(arguments[0], arguments[1], self.activation, *arguments[2:])
