"""Running a step along padded sequences. In a program that is one loop, whatever their length."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative import nn
from imperative.core.arguments import integer
from imperative.core.dispatch import apply_all
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import building
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.layers.base import Layer, Owner
from imperative.fluid.layers.branching import builder_of_block
from imperative.fluid.layers.cells import Activation, GRUCell, LSTMCell, RNNCell, with_suffix
from imperative.fluid.layers.images import dropout
from imperative.fluid.layers.utils import (
    assert_same_structure,
    flatten,
    map_structure,
    pack_sequence_as,
)
from imperative.fluid.layers.variables import fill_constant_batch_size_like
from imperative.fluid.mode import in_dygraph_mode, in_fluid_mode, operator
from imperative.nn.initializer import Initializer
from imperative.nn.layer.cells import where_rows
from imperative.nn.parameter import AttrLike
from imperative.ops.creation import full, zeros
from imperative.ops.joining import concat, stack
from imperative.ops.recurrent import Recurrent, is_within
from imperative.static.blocks import Loop
from imperative.static.tensor_array import TensorArray

__all__ = ["StaticRNN", "lstm", "rnn"]

_UPSCALING = "upscale_in_train"


class StaticRNN:
    """A loop in a program, which runs the block of `step()` along the first axis of its inputs.

    In the block, `step_input(x)` is `x` at the current position, and a `memory` is what
    `update_memory` made it in the step before. Calling the object afterwards gives each
    `step_output` stacked as `[time, ...]`: one tensor, or a list if there are several.
    """

    def __init__(self, name: str | None = None) -> None:
        self.seq_len: Any = None
        self._loop: Loop | None = None  # while the block is written
        self._sequences: dict[Tensor, Tensor] = {}  # by their step inputs
        self._arrays: list[TensorArray] = []
        self._last_memories: list[Tensor] | None = None

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """A context manager. The ops that are added within it make up one step."""
        self._loop = loop = Loop(builder_of_block("StaticRNN"))
        with loop.repeated_while(lambda time, *_: time < full([], self.seq_len, "int64")):
            self._time = loop.variable(zeros([], "int64"))
            loop.update(self._time, self._time + 1)
            yield
            if self.seq_len is None:
                raise ValueError("a StaticRNN needs a step_input, which gives the number of steps")
        self._loop, self._last_memories = None, loop.results[1:]

    def _in_block(self, method: str) -> Loop:
        if self._loop is None:
            raise ValueError(f"StaticRNN.{method} must be called within `with rnn.step():`")
        return self._loop

    @operator
    def step_input(self, x: Tensor) -> Tensor:
        """The current step's slice of `x` `[time, ...]`. All step inputs must have one length."""
        self._in_block("step_input")
        length = shape_of(x)[0]
        if self.seq_len is not None and length != self.seq_len:
            raise ValueError(f"step inputs must have one length, got {self.seq_len} and {length}")
        if self.seq_len is None or is_symbolic(self.seq_len):
            self.seq_len = length
        row = x[self._time]
        self._sequences[row] = x
        return row

    @in_fluid_mode
    def memory(
        self,
        init: Tensor | None = None,
        shape: Sequence[int] | None = None,
        batch_ref: Tensor | None = None,
        init_value: float = 0.0,
        init_batch_dim_idx: int = 0,
        ref_batch_dim_idx: int = 1,
    ) -> Tensor:
        """A variable that is carried from step to step, and starts as `init`.

        Without `init`, it starts as a tensor of `shape` that is filled with `init_value`. Its size
        at `init_batch_dim_idx` is then that of `batch_ref` at `ref_batch_dim_idx`. A step input as
        `batch_ref` stands for its whole sequence.
        """
        loop = self._in_block("memory")
        if init is None:
            if shape is None or batch_ref is None:
                raise ValueError("a memory needs an init, or else a shape and a batch_ref")
            whole, axes = (
                self._sequences.get(batch_ref, batch_ref),
                (ref_batch_dim_idx, init_batch_dim_idx),
            )
            init = fill_constant_batch_size_like(whole, shape, whole.dtype, init_value, *axes)
        return loop.variable(init)

    def update_memory(self, mem: Tensor, var: Tensor) -> None:
        """Make `var` the value that the memory `mem` has in the next step."""
        self._in_block("update_memory").update(mem, var)

    @in_fluid_mode
    def step_output(self, o: Tensor) -> None:
        """Collect `o` in every step, as one of the loop's results."""
        with building(self._in_block("step_output").outer):
            self._arrays.append(TensorArray())
        self._arrays[-1].append(o)

    def output(self, *outputs: Tensor) -> None:
        """Call `step_output` on each of the arguments."""
        for each in outputs:
            self.step_output(each)

    @in_fluid_mode
    def __call__(self) -> Any:
        if self._last_memories is None or not self._arrays:
            raise ValueError("a StaticRNN has results only after a block with a step_output")
        outputs = [array.stacked(self.seq_len) for array in self._arrays]
        return outputs if len(outputs) > 1 else outputs[0]


def _scan(
    step: Callable[..., tuple[Any, Any]],
    inputs: Any,
    states: Any,
    lengths: Tensor | None,
    time_major: bool,
    is_reverse: bool,
) -> tuple[Any, Any]:
    """`step(inputs, states, held)` gives outputs and states. `held(new, old)` is the old past the
    end of a sequence."""

    def steps_of(x: Tensor) -> Tensor:
        x = x if time_major else x.swapaxes(0, 1)
        return x.flip(0) if is_reverse else x

    def sequences_of(x: Tensor) -> Tensor:
        x = x.flip(0) if is_reverse else x
        return x if time_major else x.swapaxes(0, 1)

    def held(new: Any, old: Any) -> Any:
        return map_structure(functools.partial(where_rows, *running), new, old) if running else new

    inputs, loop = map_structure(steps_of, inputs), StaticRNN()
    masks = [] if lengths is None else [is_within(flatten(inputs)[0], lengths, 0).flatten(1)]
    masks = [mask.flip(0) for mask in masks] if is_reverse else masks
    with loop.step():
        rows, running = map_structure(loop.step_input, (inputs, masks))
        memories = list(map(loop.memory, flatten(states)))
        outputs, new = step(rows, pack_sequence_as(states, memories), held)
        map_structure(loop.update_memory, memories, new)
        loop.output(*flatten(outputs))
    outputs = pack_sequence_as(outputs, list(map(sequences_of, flatten(loop()))))
    return outputs, pack_sequence_as(new, loop._last_memories or [])  # noqa: SLF001


@in_fluid_mode
def rnn(
    cell: RNNCell,
    inputs: Any,
    initial_states: Any = None,
    sequence_length: Tensor | None = None,
    time_major: bool = False,
    is_reverse: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """Run an `RNNCell` along `inputs` `[batch, time, ...]`, and return `(outputs, last_states)`.

    The inputs, outputs and states may be nests of tensors. Today's form is `nn.RNN`.

    Args:
        initial_states: By default zeros, from the cell's `get_initial_states`.
        sequence_length: The lengths `[batch]`. Past its length, a sequence's states stay unchanged.
        time_major: The inputs and outputs are `[time, batch, ...]`.
        is_reverse: Run from the last step to the first. The outputs keep the inputs' order.
        kwargs: Passed on to the cell.
    """
    if in_dygraph_mode():
        layer = nn.RNN(cell, is_reverse, time_major)  # type: ignore[arg-type]
        return layer(inputs, initial_states, sequence_length, **kwargs)  # type: ignore[no-any-return]
    if initial_states is None:
        initial_states = cell.get_initial_states(inputs, batch_dim_idx=int(time_major))

    def step(x: Any, states: Any, held: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
        own = pack_sequence_as(states, flatten(states))  # since a cell may edit the lists
        outputs, new = cell(x, own, **kwargs)
        assert_same_structure(states, new, check_types=False)
        return outputs, held(new, states)

    return _scan(step, inputs, initial_states, sequence_length, time_major, is_reverse)


def _stacked_cells(
    new_cell: Callable[..., RNNCell],
    dropped: Callable[[Tensor], Tensor],
    input: Tensor,
    starts: list[Any],
    num_layers: int,
    lengths: Tensor | None,
    bidirectional: bool,
    batch_first: bool,
    param_attr: AttrLike,
    bias_attr: AttrLike,
    name: str,
) -> tuple[Tensor, ...]:
    """The outputs, and each kind of last state as [layers * directions, batch, hidden_size].

    The two directions meet only after the last layer. Past its length, a sequence's output is its
    last hidden state.
    """
    ways = [("fw", ""), ("bw", "_reverse")][: 1 + bool(bidirectional)]
    outputs, ends = [], {}
    for way, (tag, infix) in enumerate(ways):
        x = input
        for depth in range(integer(num_layers, "num_layers", minimum=1)):
            weight = with_suffix(param_attr, f"_{tag}_w_{depth}")
            bias = with_suffix(bias_attr, f"_{tag}_b_{depth}")
            cell = new_cell(weight, bias, name=f"{name}{infix}_layers_{depth}")
            states = cell.get_initial_states(x, None, x.dtype, batch_dim_idx=int(not batch_first))
            if starts[0] is not None:
                shape = num_layers, len(ways), *shape_of(flatten(states)[0])
                states = pack_sequence_as(states, [h.reshape(shape)[depth, way] for h in starts])
            step = functools.partial(_held_step, cell)
            x, last = _scan(step, x, states, lengths, not batch_first, bool(way))
            x, ends[depth, way] = dropped(x), flatten(last)
        outputs.append(x)
    return concat(outputs, 2), *map(stack, zip(*(ends[key] for key in sorted(ends)), strict=True))


def _held_step(cell: RNNCell, x: Tensor, states: Any, held: Callable[..., Any]) -> tuple[Any, Any]:
    new = held(cell(x, states)[1], states)
    return flatten(new)[0], new


@in_fluid_mode
def basic_gru(
    input: Tensor,
    init_hidden: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    dtype: DTypeLike = "float32",
    name: str = "basic_gru",
) -> tuple[Tensor, ...]:
    """Run `num_layers` layers of `BasicGRUUnit` on `input` `[batch, time, width]`.

    It returns the outputs `[batch, time, directions * hidden_size]` and the last hidden states
    `[num_layers * directions, batch, hidden_size]`. Unlike in `nn.GRU`, the two directions meet
    only after the last layer.

    Args:
        init_hidden: The first states, shaped as the last ones are, or None for zeros.
        sequence_length: The lengths `[batch]`. Past its length, a sequence's state stays unchanged.
        dropout_prob: Dropout after every layer, the last included, which scales in testing.
        batch_first: If False, the input and outputs have time as their first axis.
    """
    settings = {"gate_activation": gate_activation, "activation": activation, "dtype": dtype}
    return _stacked_cells(
        functools.partial(GRUCell, hidden_size, **settings),  # type: ignore[arg-type]
        lambda x: dropout(x, dropout_prob) if dropout_prob else x,
        *(input, [init_hidden], num_layers, sequence_length, bidirectional, batch_first),
        *(param_attr, bias_attr, name),
    )


@in_fluid_mode
def basic_lstm(
    input: Tensor,
    init_hidden: Tensor | None,
    init_cell: Tensor | None,
    hidden_size: int,
    num_layers: int = 1,
    sequence_length: Tensor | None = None,
    dropout_prob: float | None = 0.0,
    bidirectional: bool = False,
    batch_first: bool = True,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    gate_activation: Activation | None = None,
    activation: Activation | None = None,
    forget_bias: float = 1.0,
    dtype: DTypeLike = "float32",
    name: str = "basic_lstm",
) -> tuple[Tensor, ...]:
    """As `basic_gru`, with `BasicLSTMUnit`. It returns `(outputs, last_hidden, last_cell)`.

    Give both `init_hidden` and `init_cell`, or neither. Its dropout scales in training instead.
    """
    settings = {"gate_activation": gate_activation, "activation": activation, "dtype": dtype}
    return _stacked_cells(
        functools.partial(LSTMCell, hidden_size, forget_bias=forget_bias, **settings),  # type: ignore[arg-type]
        lambda x: (
            dropout(x, dropout_prob, dropout_implementation=_UPSCALING) if dropout_prob else x
        ),
        *(input, [init_hidden, init_cell], num_layers, sequence_length, bidirectional, batch_first),
        *(param_attr, bias_attr, name),
    )


@operator
def lstm(
    input: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Initializer | None = None,
    seed: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """A stack of LSTM layers with cuDNN's layout of weights, on `input` `[time, batch, width]`.

    It returns `(outputs, last_hidden, last_cell)`. The outputs are
    `[time, batch, directions * hidden_size]`, and all the states, `init_h` and `init_c` included,
    are `[num_layers * directions, batch, hidden_size]`. The batch is taken to be the input's first
    axis if its second does not fit the states.

    One flat parameter holds the two matrices of each layer and direction, and then their biases.
    Dropout is applied between the layers, and `max_len` has no effect. Today's form is `nn.LSTM`.
    """
    ways, rows = 1 + bool(is_bidirec), 4 * hidden_size
    widths = [int(shape_of(input)[-1])] + [ways * hidden_size] * (num_layers - 1)
    shapes = [[rows, n] for width in widths for n in (width, hidden_size) * ways]
    shapes += [[rows]] * len(shapes)
    sizes = list(map(math.prod, shapes))
    layer = Layer(Owner(name) if name else "cudnn_lstm", dtype_of(input))
    flat = layer.create_parameter([sum(sizes)], default_initializer=default_initializer)
    parts = list(map(Tensor.reshape, flat.split(sizes), shapes))
    kinds = [
        half[i::2] for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]) for i in (0, 1)
    ]
    how: dict[str, Any] = {
        "cell": "lstm",
        "direction": "bidirectional" if is_bidirec else "forward",
    }
    how["time_major"] = bool(shape_of(input)[1] == shape_of(init_h)[1])
    out, ends = input, []
    for depth in range(num_layers):
        if depth and dropout_prob:
            out = dropout(
                out, dropout_prob, is_test, None if seed == -1 else seed, None, _UPSCALING
            )
        own = slice(depth * ways, (depth + 1) * ways)
        operands = out, *(concat(kind[own]) for kind in kinds), init_h[own], init_c[own], None
        out, hidden, cell, *_ = apply_all(Recurrent, operands, how)
        ends.append((hidden, cell))
    last_hidden, last_cell = map(concat, zip(*ends, strict=True))
    return out, last_hidden, last_cell
