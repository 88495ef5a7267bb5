"""Generating sequences step by step, in a program's loop or eagerly."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from imperative import nn
from imperative.core.modes import building, modes
from imperative.core.tensor import Tensor, shape_of
from imperative.fluid.layers.utils import flatten, map_structure, pack_sequence_as
from imperative.fluid.mode import in_fluid_mode, operator
from imperative.nn import functional as F
from imperative.nn.layer.cells import where_rows
from imperative.ops import random
from imperative.ops.creation import zeros, zeros_like
from imperative.ops.joining import concat
from imperative.static import recurrences
from imperative.static.control_flow import while_loop
from imperative.static.tensor_array import create_array, tensor_array_to_tensor

__all__ = [
    "BasicDecoder",
    "BeamSearchDecoder",
    "DecodeHelper",
    "Decoder",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
    "dynamic_decode",
    "gather_tree",
]

gather_tree = operator(recurrences.gather_tree)


class Decoder:
    """The base class of what `dynamic_decode` runs. A subclass defines `initialize` and `step`."""

    def initialize(self, inits: Any, /) -> tuple[Any, Any, Tensor]:
        """Return the first inputs and states, and a bool tensor of the finished sequences."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Decode position `time`, and return `(outputs, next_states, next_inputs, finished)`."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """Return the final outputs and states, given all steps' outputs stacked with time first.

        By default they are returned unchanged.
        """
        return outputs, final_states


class BeamSearchDecoder(nn.BeamSearchDecoder, Decoder):
    """Beam search for `dynamic_decode`: an `nn.BeamSearchDecoder` that also works in programs."""

    tile_beam_merge_with_batch = staticmethod(
        operator(nn.BeamSearchDecoder.tile_beam_merge_with_batch)
    )

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """Trace each beam back, and return its token ids `[time, batch, beam]` and the states."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


@in_fluid_mode
def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Call `decoder.step` until all sequences are finished, or step `max_step_num` is done.

    It returns the outputs as [batch, time, ...] or with time first, the final states, and with
    `return_length` the lengths, which count the step that ends a sequence. `impute_finished` keeps
    a sequence's states as that step left them. `is_test` is only a hint.
    """
    inputs, states, finished = decoder.initialize(inits)
    arrays: list[Any] = []
    outer, nesting = modes.builder, None

    def goes_on(time: Tensor, finished: Tensor, *_: Any) -> Tensor:
        is_open = ~finished.all()
        return is_open if max_step_num is None else is_open & (time <= max_step_num)

    def step(time: Tensor, finished: Tensor, lengths: Tensor, inputs: Any, states: Any) -> Any:
        nonlocal nesting
        nesting, new, inputs, ends = decoder.step(time, inputs, states, **kwargs)
        if impute_finished:
            new = map_structure(lambda a, b: where_rows(finished, b, a), new, states)
        with building(outer):
            arrays.extend(create_array(x.dtype) for x in flatten(nesting)[len(arrays) :])
        for array, x in zip(arrays, flatten(nesting), strict=True):
            array.append(x)
        return time + 1, finished | ends, lengths + (~finished).astype("int64"), inputs, new

    starts = [zeros([1], "int64"), finished, zeros_like(finished, "int64"), inputs, states]
    _, _, lengths, _, states = while_loop(goes_on, step, starts)
    stacked = [tensor_array_to_tensor(array, 0, use_stack=True)[0] for array in arrays]
    outputs = pack_sequence_as(nesting, stacked)
    with contextlib.suppress(NotImplementedError):  # by which a decoder may say that it has none
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_structure(lambda x: x.swapaxes(0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)


class DecodeHelper:
    """The base class of what chooses each step's tokens and next inputs for a `BasicDecoder`."""

    def initialize(self) -> tuple[Any, Tensor]:
        """Return the first inputs, and a bool tensor `[batch]` of the finished sequences."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """The token ids for `outputs` `[batch, classes]`: by default, the most probable ones."""
        return outputs.argmax(-1)

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        """Return `(finished, next_inputs, next_states)`, after the step that chose `sample_ids`."""
        raise NotImplementedError(f"{type(self).__name__} must define next_inputs")


class TrainingHelper(DecodeHelper):
    """Teacher forcing: feeds the decoder given sequences, whatever it predicts.

    `inputs` is `[batch, time, ...]`, or `[time, batch, ...]` with `time_major`, and may be a nest
    of such tensors. A sequence finishes at its entry of `sequence_length` `[batch]`.
    """

    @in_fluid_mode
    def __init__(self, inputs: Any, sequence_length: Tensor, time_major: bool = False) -> None:
        def padded(x: Tensor) -> Tensor:  # the last step asks for the inputs of one more
            steps = x if time_major else x.swapaxes(0, 1)
            return concat([steps, zeros_like(steps[:1])])

        self.inputs, self.sequence_length, self.time_major = inputs, sequence_length, time_major
        self._steps = map_structure(padded, inputs)

    def initialize(self) -> tuple[Any, Tensor]:
        return map_structure(lambda x: x[0], self._steps), self.sequence_length == 0

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        later = time.reshape([]) + 1
        return self.sequence_length <= later, map_structure(lambda x: x[later], self._steps), states


class GreedyEmbeddingHelper(DecodeHelper):
    """Greedy decoding: each input is the embedding of the most probable token of the step before.

    `embedding_fn` maps token ids `[batch]` to the cell's inputs. Decoding starts from
    `start_tokens` `[batch]`, and a sequence finishes when it gives `end_token`.
    """

    def __init__(
        self, embedding_fn: Callable[[Tensor], Any], start_tokens: Tensor, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens, self.end_token = embedding_fn, start_tokens, end_token

    def initialize(self) -> tuple[Any, Tensor]:
        return self.embedding_fn(self.start_tokens), zeros(shape_of(self.start_tokens)[:1], "bool")

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """As `GreedyEmbeddingHelper`, but each token is drawn from the softmax of the outputs.

    The outputs are first divided by `softmax_temperature`. With a `seed`, every step uses the same
    random numbers.
    """

    def __init__(
        self,
        embedding_fn: Callable[[Tensor], Any],
        start_tokens: Tensor,
        end_token: int,
        softmax_temperature: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding_fn, start_tokens, end_token)
        self.softmax_temperature, self.seed = softmax_temperature, seed

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """Draw a token id for each row of the logits `outputs` `[batch, classes]`."""
        totals = F.softmax(outputs.detach() / (self.softmax_temperature or 1)).cumsum(-1)
        draws = random.uniform((*shape_of(totals)[:-1], 1), totals.dtype, 0, 1, self.seed or 0)
        return (totals[..., :-1] <= draws).sum(-1).astype(self.start_tokens.dtype)


class BasicDecoder(Decoder):
    """A decoder that runs `cell`, and then `output_fn`, on the inputs that `helper` chooses.

    Each step's output is an `OutputWrapper`, so `dynamic_decode` returns one of whole sequences.
    """

    class OutputWrapper(NamedTuple):
        """The cell's outputs after `output_fn`, and the tokens that the helper chose from them."""

        cell_outputs: Any
        sample_ids: Tensor

    def __init__(
        self,
        cell: Callable[..., tuple[Any, Any]],
        helper: DecodeHelper,
        output_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self.cell, self.helper, self.output_fn = cell, helper, output_fn

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        inputs, finished = self.helper.initialize()
        return inputs, initial_cell_states, finished

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        outputs, states = self.cell(inputs, states, **kwargs)
        outputs = outputs if self.output_fn is None else self.output_fn(outputs)
        ids = self.helper.sample(time=time, outputs=outputs, states=states)
        finished, inputs, states = self.helper.next_inputs(
            time=time, outputs=outputs, states=states, sample_ids=ids
        )
        return self.OutputWrapper(outputs, ids), states, inputs, finished
