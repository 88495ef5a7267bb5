"""One rank's copy of a model, and what the ranks have agreed about it."""

import contextlib
import itertools
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from imperative.core import backward, buckets, world
from imperative.core.modes import building, eagerly, modes
from imperative.core.placeholder import has_no_values
from imperative.core.replicas import make_alike
from imperative.core.tensor import Tensor
from imperative.distributed.averaging import AveragingPass, Member
from imperative.nn import Layer
from imperative.ops.sampling import get_rng_state, set_rng_state

_living: "weakref.WeakValueDictionary[int, Replica]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _outline(x: Tensor) -> tuple[Any, ...]:
    """What of a parameter cannot change without a new agreement."""
    return id(x), x._data.shape, x._data.dtype, x._stop_gradient


def _is_unshaped(layer: Layer) -> bool:
    """Whether a first call will draw weights, as that of an FC or an early fluid layer does."""
    is_built = (getattr(each, "_is_built", True) for each in layer.sublayers(include_self=True))
    return not all(is_built) or any(x._deferred for x in layer.parameters())


class Replica:
    """Making one copies rank 0's state. In a world of one, or in static mode, it does nothing."""

    def __init__(self, layer: Layer, bucket_bytes: float, last_bucket_bytes: float) -> None:
        self.layer, self.is_averaged, self.steps = layer, True, 0
        self.groups: list[list[Member]] = []  # by bucket
        self._limits = bucket_bytes, last_bucket_bytes
        self._shapes: dict[Tensor, tuple[int, ...]] = {}  # of all that the ranks have compared
        self._outlines: list[tuple[Any, ...]] = []
        self.name, self._is_unshaped = type(layer).__name__, False
        ranks: Any = world.current()
        self._enrol(ranks)
        if self._is_active:
            self.name += f" #{ranks.meetings}"  # which tells replicas apart, alike on all ranks
            self.agree(copies_all=True)
            self._is_unshaped = any(ranks.gather(_is_unshaped(layer), f"wrapping {self.name}"))

    def _enrol(self, ranks: world.World) -> None:
        self._is_active = ranks.size > 1 and not any(map(has_no_values, self.layer.parameters()))
        if self._is_active:
            _living[next(_numbers)], backward.overseer = self, _oversee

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
        listed, saved = set(parameters.values()), self.layer.state_dict()
        state = parameters | {name: x for name, x in saved.items() if x not in listed}
        known = {} if copies_all else self._shapes
        settled = {name for name, x in state.items() if known.get(x) == x._data.shape}
        forms = make_alike(world.current(), state, settled)
        self._shapes = {x: x._data.shape for x in state.values()}
        self._outlines = list(map(_outline, parameters.values()))
        self._plan([Member(parameters[k], form) for k, form in forms.items() if k in parameters])

    def _plan(self, candidates: list[Member]) -> None:
        """Gradients come in roughly the reverse of the order in which layers were made."""
        members = [
            each
            for each in reversed(candidates)
            if each.form.spec.dtype.kind == "f" and each.form.is_shaped
            if each.form.is_trained or getattr(each.tensor, "_is_statistic", False)
        ]
        groups = buckets.grouped([member.form.spec for member in members], *self._limits)
        self.groups = [[members[i] for i in group] for group in groups]

    def checksum(self) -> int:
        total = 0
        for member in itertools.chain(*self.groups):
            if member.form.is_trained:
                total = zlib.crc32(eagerly(member.tensor.numpy).tobytes(), total)
        return total

    @contextlib.contextmanager
    def averaging(self, is_averaged: bool) -> Iterator[None]:
        outer = self.is_averaged
        try:
            self.is_averaged = is_averaged
            yield
        finally:
            self.is_averaged = outer

    def _has_new_parameters(self) -> bool:
        return any(x not in self._shapes for x in self.layer.parameters())

    @contextlib.contextmanager
    def starting_alike(self) -> Iterator[None]:
        """For a forward pass. In training, new weights are rank 0's, even those it draws."""
        is_training = self._is_active and modes.grad and self.layer.training and not modes.is_alone
        if not (is_training and (self._is_unshaped or self._has_new_parameters())):
            yield
            return
        ranks, own = world.current(), get_rng_state()
        self._is_unshaped = False
        with building(None):
            self.agree()
            set_rng_state(ranks.share(own, 0, f"the first call of {self.name}"))
        try:
            yield
        finally:
            if ranks.rank:
                eagerly(set_rng_state, own)


def _oversee(walk: backward.Walk, retain_graph: bool) -> bool:
    if modes.is_alone:
        return False
    replicas, has_changed = [], False
    for replica in reversed(list(_living.values())):
        parameters: list[Any] = replica.layer.parameters() if replica.is_averaged else []
        if any(x._node in walk.reached for x in parameters):
            replicas.append(replica)
            has_changed |= replica.has_changed(parameters)
    if replicas:
        AveragingPass(replicas, has_changed).run(walk, retain_graph)
    return bool(replicas)
