"""One rank's copy of a model, and what the ranks have agreed about it."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

from imperative.autograd import engine
from imperative.comm import buckets, world
from imperative.comm.sync import make_alike
from imperative.core.dtypes import is_inexact
from imperative.core.modes import Context, building, changed, eagerly, modes
from imperative.core.tensor import Tensor, has_no_values, is_statistic
from imperative.distributed.averaging import AveragingPass, Member
from imperative.distributed.traced import trace_pass
from imperative.nn import Layer
from imperative.nn.layer.state_dicts import own_state
from imperative.ops.random import get_rng_state, set_rng_state

_living: "weakref.WeakValueDictionary[int, Replica]" = weakref.WeakValueDictionary()


def _outline(x: Tensor) -> tuple[Any, ...]:
    """If any of this changes, the ranks must compare their models again."""
    return id(x), x._data.shape, x._data.dtype, x._stop_gradient  # noqa: SLF001


def _is_unshaped(layer: Layer) -> bool:
    """Whether a first call will draw weights, as that of an FC or an early fluid layer does."""
    is_built = (getattr(each, "_is_built", True) for each in layer.sublayers(include_self=True))
    return not all(is_built) or any(getattr(x, "_deferred", None) for x in layer.parameters())


class Replica:
    """Making one copies rank 0's state. In a world of one, or in static mode, it does nothing.

    Unless it `is_averaged`, backward passes leave it alone outside `averaging(True)`.
    """

    def __init__(
        self,
        layer: Layer,
        bucket_megabytes: float = buckets.USUAL_MEGABYTES,
        last_megabytes: float = buckets.LAST_MEGABYTES,
        is_averaged: bool = True,
    ) -> None:
        self.layer, self.is_averaged = layer, is_averaged
        self.groups: list[list[Member]] = []  # by bucket
        self._limits, self._is_standing = (bucket_megabytes, last_megabytes), is_averaged
        self._shapes: dict[Tensor, tuple[int, ...]] = {}  # of all that the ranks have compared
        self._outlines: list[tuple[Any, ...]] = []
        ranks = world.current()
        self.number, self._is_unshaped = ranks.handshakes, False  # which is the same on all ranks
        self._enrol(ranks)
        if self._is_active:
            self.agree(copies_all=True)
            self._is_unshaped = any(ranks.gather(_is_unshaped(layer), f"wrapping {self}"))

    def __str__(self) -> str:
        return f"{type(self.layer).__name__} #{self.number}"

    def _enrol(self, ranks: world.World) -> None:
        self._is_active = ranks.size > 1 and not any(map(has_no_values, self.layer.parameters()))
        if self._is_active:
            _living[self._key()], engine.backward_hook = self, _average

    def _key(self) -> int:
        """A layer's latest wrapper displaces the others, which ranks collect at different times."""
        return id(self.layer if self._is_standing else self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy trains on all ranks too. Its tensors are new, so its first step compares them."""
        vars(self).update(state)
        self._enrol(world.joined())

    def has_changed(self, parameters: list[Tensor]) -> bool:
        return list(map(_outline, parameters)) != self._outlines

    def agree(self, copies_all: bool = False) -> None:
        """Compare the ranks' models, copy the tensors that are new, and plan the buckets."""
        if not self._is_active:
            return
        parameters = dict(self.layer.named_parameters())
        listed, saved = set(parameters.values()), own_state(self.layer)
        state = parameters | {name: x for name, x in saved.items() if x not in listed}
        known = {} if copies_all else self._shapes
        settled = {name for name, x in state.items() if known.get(x) == x._data.shape}
        forms = make_alike(world.current(), state, settled)
        self._shapes = {x: x._data.shape for x in state.values()}
        self._outlines = list(map(_outline, parameters.values()))
        self._plan(
            [
                Member(parameters[k], form, copies_all)
                for k, form in forms.items()
                if k in parameters
            ]
        )

    def _plan(self, candidates: list[Member]) -> None:
        """Gradients come in roughly the reverse of the order in which layers were made."""
        members = [
            each
            for each in reversed(candidates)
            if is_inexact(each.form.spec.dtype) and each.form.is_shaped
            if each.form.is_trained or is_statistic(each.tensor)
        ]
        groups = buckets.grouped([member.form.spec for member in members], *self._limits)
        self.groups = [[members[i] for i in group] for group in groups]

    def trained(self) -> Iterator[Tensor]:
        return (each.tensor for group in self.groups for each in group if each.form.is_trained)

    def averaging(self, is_averaged: bool) -> Context:
        return changed(self, "is_averaged", is_averaged)

    def _has_new_parameters(self) -> bool:
        return any(x not in self._shapes for x in self.layer.parameters())

    @contextlib.contextmanager
    def starting_alike(self) -> Iterator[None]:
        """For a forward pass. In training, new weights are rank 0's, even those it draws."""
        is_training = self._is_active and modes.grad and self.layer.training and not modes.is_alone
        if is_training:
            _living[self._key()] = self
        if not (is_training and (self._is_unshaped or self._has_new_parameters())):
            yield
            return
        ranks, own = world.current(), get_rng_state()
        self._is_unshaped = False
        with building(None):
            self.agree()
            set_rng_state(ranks.share(own, 0, f"the first call of {self}"))
        try:
            yield
        finally:
            if ranks.rank:
                eagerly(set_rng_state, own)


def _switches() -> Any:
    """What decides whether a backward pass is averaged."""
    return modes.is_alone, [(id(each), each.number, each.is_averaged) for each in _living.values()]


def _average(backward: engine.BackwardPass, retain_graph: bool) -> bool:
    if backward.builder is not None:
        backward.builder.probes.add(_switches)
    if modes.is_alone:
        return False
    replicas, has_changed = [], False
    for replica in sorted(_living.values(), key=lambda each: -each.number):
        parameters: list[Any] = replica.layer.parameters() if replica.is_averaged else []
        if any(x._node in backward.reached for x in parameters):
            replicas.append(replica)
            has_changed |= replica.has_changed(parameters)
    if replicas and backward.builder is not None:
        trace_pass(replicas, backward, retain_graph)
    elif replicas:
        AveragingPass(replicas, has_changed).run(backward, retain_graph)
    return bool(replicas)
