"""Tracing code that may set itself up in its first call, and that may draw random numbers."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor, is_statistic
from imperative.jit.draws import DrawWatch, watching
from imperative.jit.observer import Observer
from imperative.ops.random import random_state
from imperative.verify.eager import EagerRun, plain_observer
from imperative.verify.report import TraceMismatch
from imperative.verify.samples import Axes


def refuse_draws(watch: DrawWatch) -> None:
    if (draw := watch.varying) is not None:
        raise TraceMismatch(
            f"the code draws random numbers from {draw.source}, which a trace cannot do.",
            draw.location,
            cause="a trace keeps the numbers, or the branch, that one call drew",
            fix="draw with paddle.rand or paddle.randint, and choose with paddle.where or "
            "static.nn.cond; or draw outside, and pass the result in",
        ) from None


@contextlib.contextmanager
def refusing_draws(most_calls: float = math.inf) -> Iterator[DrawWatch]:
    """A draw explains any other mismatch, so it is reported in that one's place."""
    with watching(most_calls) as watch:
        try:
            yield watch
        except TraceMismatch:
            refuse_draws(watch)
            raise
        refuse_draws(watch)


def seeding_notes(watch: DrawWatch) -> list[str]:
    return [
        f"a fixed seed gives every call the same random numbers, at {location.quoted()}"
        for location in list(filter(None, watch.constant))[-1:]
    ]


def settled_run(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    watch: DrawWatch,
    new_observer: Callable[[], Observer] = plain_observer,
    axes: Axes | None = None,
) -> EagerRun:
    """A run that later calls will repeat.

    Code may build a table or initialise a weight in its first call, and remember that in Python.
    What only the first call did to tensors is then kept, since no later call would do it again.
    In a step, that is what it did before its backward pass, as an optimizer may well skip a call.
    """

    def run() -> EagerRun:
        return EagerRun(
            function, inputs, new_observer(), axes=axes, with_gradients=False, notes_writes=True
        )

    first = run()
    written = {x: write for x, write in first.forward_writes.items() if x is not random_state()}
    # A step's own check calls it again, and compares nothing with this run.
    is_plain_step = first.observer.calls_backward and not first.observer.replaced
    if not watch.may_have_set_up or (is_plain_step and all(map(is_statistic, written))):
        return first
    made = first.observer.first_buffers
    for (layer, name), x in made.items():
        layer._buffers[name] = x if x.is_leaf else x.detach()
    second = run()
    for layer, name, *_ in second.observer.replaced:
        if (layer, name) in made:  # every call sets it, so it goes back to what it was
            layer._buffers[name] = None
    again = second.forward_writes
    once = [x for x in written if x not in again or written[x].lines - again[x].lines]
    with no_grad():
        for x in once:
            x.set_value(written[x].values)
    refuse_draws(watch)
    return run() if once else second
