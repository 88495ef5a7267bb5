"""Averaging gradients after a backward pass under `DataParallel.no_sync`."""

from collections.abc import Iterable
from typing import Any

from imperative.comm import buckets, world
from imperative.core import devices
from imperative.core.errors import not_offered
from imperative.core.modes import note_graph_break
from imperative.core.tensor import Tensor, spec_of, wrap
from imperative.distributed.data_parallel import expect_no_group

__all__ = ["fused_allreduce_gradients"]
__getattr__ = not_offered(__name__)


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: None) -> None:
    """Replace each gradient by its mean over the ranks. One that a rank lacks counts as zero."""
    expect_no_group(hcg)
    ranks: Any = world.current()
    if ranks.size == 1:
        return
    note_graph_break("calls fused_allreduce_gradients")
    trained = [p for p in dict.fromkeys(parameter_list) if not p.stop_gradient]
    specs, orders = list(map(spec_of, trained)), [devices.order_of(p._data) for p in trained]
    offers = ranks.gather((specs, orders), "fused_allreduce_gradients")
    if any(offer[0] != specs for offer in offers):
        raise ValueError("fused_allreduce_gradients needs the same parameters on every rank")
    for group in buckets.grouped(specs, buckets.USUAL_MEGABYTES, buckets.USUAL_MEGABYTES):
        members = [trained[i] for i in group]
        bucket = buckets.Bucket(
            ranks,
            members[0]._data.device,
            [specs[i] for i in group],
            [offers[0][1][i] for i in group],
            [None if p.grad is None else p.grad._data for p in members],
            [p.grad is not None for p in members],
        )
        for parameter, mean, is_used in zip(members, *bucket.result(), strict=True):
            if is_used:
                parameter.grad = wrap(devices.moved(mean, parameter._data.device))
