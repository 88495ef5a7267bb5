"""Generating sequences with a recurrent cell, by beam search."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from imperative.core.arguments import integer
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.core.trees import leaves, map_leaves
from imperative.nn.functional.decoding import gather_tree
from imperative.nn.layer.cells import where_rows, zip_leaves
from imperative.ops.classification import log_softmax
from imperative.ops.creation import full, full_like, on_device_of, zeros_like
from imperative.ops.gathering import coordinates
from imperative.ops.joining import stack
from imperative.ops.manipulation import unflatten

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_NEVER = -1e9  # as a log-probability


class Decoder(Protocol):
    """What `dynamic_decode` needs. It may also have `finalize` and `tracks_own_finished`."""

    def initialize(self, inits: Any, /) -> tuple[Any, Any, Tensor]:
        """The first inputs and states, and which sequences are finished."""

    def step(
        self, time: Tensor, inputs: Any, states: Any, **kwargs: Any
    ) -> tuple[Any, Any, Any, Tensor]:
        """The outputs, the next states and inputs, and which sequences are finished."""


class BeamSearchDecoder:
    """For `dynamic_decode`: it keeps the `beam_size` most probable sequences of each sample.

    `cell(inputs, states)` gives outputs and new states. `embedding_fn` turns tokens into its
    inputs, and `output_fn` its outputs into logits. A beam that has ended repeats `end_token`.

    >>> cell, embedding, head = nn.GRUCell(8, 8), nn.Embedding(50, 8), nn.Linear(8, 50)
    >>> decoder = nn.BeamSearchDecoder(cell, 0, 1, 3, embedding, head)
    >>> tokens, state = nn.dynamic_decode(decoder, paddle.zeros([2, 8]), max_step_num=0)
    >>> tokens.shape, state.log_probs.shape  # [batch, time, beam] and [batch, beam]
    ([2, 1, 3], [2, 3])
    """

    class OutputWrapper(NamedTuple):
        """One step's results for each beam: its score, its new token, and the beam it extends."""

        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        """Each beam's cell states, log-probability, whether it has ended, and its length."""

        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    tracks_own_finished = True  # since beams change places

    def __init__(
        self,
        cell: Callable[..., tuple[Any, Any]],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Tensor], Any] | None = None,
        output_fn: Callable[[Any], Tensor] | None = None,
    ) -> None:
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token = start_token, end_token
        self.beam_size = integer(beam_size, "beam_size", minimum=1)

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeat each sample for its beams, as the cell needs of an encoder's outputs."""
        return x.repeat_interleave(beam_size, 0)

    def _by_beam(self, x: Tensor) -> Tensor:
        return unflatten(x, 0, [shape_of(x)[0] // self.beam_size, self.beam_size])

    def _embedded(self, tokens: Tensor) -> Any:
        return tokens if self.embedding_fn is None else self.embedding_fn(tokens)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, StateWrapper, Tensor]:
        """The first inputs and state, and which beams are finished. All start `[batch, beam]`."""
        first = next(leaves(initial_cell_states))
        if not isinstance(first, Tensor):
            raise TypeError(f"a beam search needs the cell's first states as inits, got {first!r}")
        states = map_leaves(lambda x: stack([x] * self.beam_size, 1), initial_cell_states)
        with on_device_of(first):
            tokens = full([shape_of(first)[0], self.beam_size], self.start_token, "int64")
        is_copy = coordinates(first, self.beam_size, 1, 2) > 0  # they would all choose alike
        log_probs = is_copy.where(_NEVER, zeros_like(tokens, "float32"))
        state = self.StateWrapper(states, log_probs, zeros_like(tokens, "bool"), zeros_like(tokens))
        return self._embedded(tokens), state, state.finished

    def step(
        self, time: Tensor, inputs: Any, states: StateWrapper, **kwargs: Any
    ) -> tuple[OutputWrapper, StateWrapper, Any, Tensor]:
        """Extend each beam by each token, and keep the best. `kwargs` go to the cell."""
        merged = map_leaves(lambda x: x.flatten(0, 1), (inputs, states.cell_states))
        outputs, cell_states = map_leaves(self._by_beam, self.cell(*merged, **kwargs))
        log_probs = log_softmax(outputs if self.output_fn is None else self.output_fn(outputs))
        count, _, vocabulary = shape_of(log_probs)
        is_other = coordinates(log_probs, vocabulary, 2, 3) != self.end_token
        after_end = is_other.astype(dtype_of(log_probs)) * _NEVER
        log_probs = states.finished.unsqueeze(2).where(after_end, log_probs)
        scores, best = (log_probs + states.log_probs.unsqueeze(2)).flatten(1).topk(self.beam_size)
        parents, tokens, sample = (
            best // vocabulary,
            best % vocabulary,
            coordinates(best, count, 0, 2),
        )
        cell_states, had_ended, lengths = map_leaves(
            lambda x: x[sample, parents], (cell_states, states.finished, states.lengths)
        )
        finished = had_ended | (tokens == self.end_token)
        state = self.StateWrapper(
            cell_states, scores, finished, had_ended.where(lengths, lengths + 1)
        )
        return self.OutputWrapper(scores, tokens, parents), state, self._embedded(tokens), finished

    def finalize(
        self, outputs: OutputWrapper, final_states: StateWrapper, sequence_lengths: Tensor
    ) -> tuple[Tensor, StateWrapper]:
        """The tokens `[time, batch, beam]` of the final beams, and their state."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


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

    Steps count from 0, as in Paddle. It returns the outputs as `[batch, time, ...]` or with time
    first, the final states, and with `return_length` the lengths. Unless the decoder
    `tracks_own_finished`, a length leaves out the step that ends the sequence, and
    `impute_finished` keeps a sequence's states as they were before that step.

    The loop reads whether to go on, so it runs eagerly only. `is_test` changes nothing.
    """
    last = math.inf if max_step_num is None else integer(max_step_num, "max_step_num", minimum=0)
    inputs, states, finished = decoder.initialize(inits)
    lengths = zeros_like(finished, "int64")
    steps: list[Any] = []
    while not steps or (len(steps) <= last and not finished.all()):
        time = full_like(lengths.flatten()[:1], len(steps))
        outputs, next_states, inputs, ends = decoder.step(time, inputs, states, **kwargs)
        if getattr(decoder, "tracks_own_finished", False):
            states, lengths, finished = next_states, getattr(next_states, "lengths", lengths), ends
        else:
            finished = finished | ends
            states = where_rows(finished, states, next_states) if impute_finished else next_states
            lengths = finished.where(lengths, lengths + 1)
        steps.append(outputs)
    outputs = zip_leaves(lambda *each: stack(each), *steps)
    if hasattr(decoder, "finalize"):
        outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_leaves(lambda x: x.transpose(0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)
