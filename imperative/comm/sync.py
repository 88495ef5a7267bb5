"""Making the ranks' copies of a model alike."""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from imperative.comm.world import World
from imperative.core import devices
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building, eagerly
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, is_statistic, spec_of

_STEPS_BETWEEN_CHECKS = 200


class Form(NamedTuple):
    """What one rank says of a tensor."""

    spec: Spec
    order: tuple[int, ...]  # of its axes in memory
    is_trained: bool
    is_shaped: bool  # false for the weight of an FC that has not been called
    is_new: bool


def _form(x: Tensor, is_new: bool) -> Form:
    is_shaped = getattr(x, "_deferred", None) is None
    is_trained = not (x.stop_gradient or is_statistic(x))
    return Form(spec_of(x), devices.order_of(x._data), is_trained, is_shaped, is_new)


def _difference(model: Form, own: Form | None) -> tuple[object, object] | None:
    """What each of the two is, if they do not fit."""
    if own is None:
        return model.spec, "missing"
    sizes = zip(own.spec.shape, model.spec.shape, strict=False)
    has_shape = all(size == wanted or not (size or own.is_shaped) for size, wanted in sizes)
    if not has_shape or (own.spec.ndim, own.spec.dtype) != (model.spec.ndim, model.spec.dtype):
        return model.spec, own.spec
    if own.is_trained != model.is_trained:
        return ("trained", "frozen") if model.is_trained else ("frozen", "trained")
    return None


def _source_of(name: str, ranks: Sequence[Mapping[str, Form]]) -> int:
    """The first rank whose tensor has its shape. Raises if another's does not fit that."""
    having = [rank for rank, forms in enumerate(ranks) if name in forms]
    source = next((rank for rank in having if ranks[rank][name].is_shaped), having[0])
    for rank, forms in enumerate(ranks):
        if difference := _difference(ranks[source][name], forms.get(name)):
            raise ValueError(
                f"the ranks' models differ: {name} is {difference[0]} on rank {source}, and "
                f"{difference[1]} on rank {rank}. Build the same model on every rank."
            )
    return source


def make_alike(
    world: World, state: Mapping[str, Tensor], settled: Collection[str] = ()
) -> dict[str, Form]:
    """Give every rank the values of rank 0, except those that all ranks call `settled`.

    If the models differ, all ranks raise and nothing is changed. The result is the same on all.
    """
    own = {name: _form(x, name not in settled) for name, x in state.items()}
    ranks = world.gather(own, "comparing the models")
    names = dict.fromkeys(name for forms in ranks for name in forms)
    sources = {name: _source_of(name, ranks) for name in names}
    with building(None):
        for name, source in sources.items():
            if ranks[source][name].is_shaped and any(forms[name].is_new for forms in ranks):
                before = state[name].numpy()
                values = world.share(before, source, f"copying {name}")
                if values.tobytes() != before.tobytes():  # a write would spoil retained graphs
                    state[name].set_value(values)
    return {name: ranks[source][name] for name, source in sources.items()}


def check_drift(world: World, weights: Iterable[Tensor], steps: int) -> None:
    """Call it in each step. After the first update, and now and then, it compares the weights."""
    if steps % _STEPS_BETWEEN_CHECKS != 1:
        return
    checksums = [zlib.crc32(eagerly(x.numpy).tobytes()) for x in weights]
    if any(each != checksums for each in world.gather(checksums, "a check")) and not world.rank:
        warn_at_caller(
            "the ranks' weights have drifted apart. Load state on every rank, and give all the "
            "same learning rate, schedule and optimizer steps."
        )
