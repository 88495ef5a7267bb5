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
    """What `dynamic_decode` needs."""

    def initialize(self, inits: Any, /) -> tuple[Any, Any, Tensor]:
        """The first inputs and states, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, the next states and inputs, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
        """The outputs of all steps and the last states, as the caller is to get them."""
        return outputs, final_states


class BeamSearchDecoder(nn.BeamSearchDecoder, Decoder):
    """As `nn.BeamSearchDecoder`, for programs too."""

    tile_beam_merge_with_batch = staticmethod(
        operator(nn.BeamSearchDecoder.tile_beam_merge_with_batch)
    )

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> Any:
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
    """How a `BasicDecoder` gets each step's inputs."""

    def initialize(self) -> tuple[Any, Tensor]:
        """The first inputs, and which sequences are finished."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def sample(self, time: Tensor, outputs: Tensor, states: Any) -> Tensor:
        """The tokens that the cell's outputs stand for: by default, the most probable."""
        return outputs.argmax(-1)

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        """Which sequences are finished, and the next inputs and states."""
        raise NotImplementedError(f"{type(self).__name__} must define next_inputs")


class TrainingHelper(DecodeHelper):
    """The inputs are those of given sequences."""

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
    """Each input is the embedding of the most probable token of the step before."""

    def __init__(
        self, embedding_fn: Callable[[Tensor], Any], start_tokens: Tensor, end_token: int
    ) -> None:
        self.embedding_fn, self.start_tokens, self.end_token = embedding_fn, start_tokens, end_token

    def initialize(self) -> tuple[Any, Tensor]:
        return self.embedding_fn(self.start_tokens), zeros(shape_of(self.start_tokens)[:1], "bool")

    def next_inputs(self, time: Tensor, outputs: Any, states: Any, sample_ids: Tensor) -> Any:
        return sample_ids == self.end_token, self.embedding_fn(sample_ids), states


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Each token is drawn from the softmax of the outputs. A `seed` makes every step draw alike."""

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
        totals = F.softmax(outputs.detach() / (self.softmax_temperature or 1)).cumsum(-1)
        draws = random.uniform((*shape_of(totals)[:-1], 1), totals.dtype, 0, 1, self.seed or 0)
        return (totals[..., :-1] <= draws).sum(-1).astype(self.start_tokens.dtype)


class BasicDecoder(Decoder):
    """Runs a cell, and then `output_fn`, on the inputs that a `DecodeHelper` gives."""

    class OutputWrapper(NamedTuple):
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
