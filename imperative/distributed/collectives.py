"""Exchanging tensors between ranks. As in Paddle, gradients do not flow through these."""

import enum
from typing import Any

from imperative.comm import world
from imperative.core.arguments import integer
from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import is_floating
from imperative.core.modes import modes
from imperative.core.op import Op
from imperative.core.tensor import Tensor, dtype_of
from imperative.distributed.data_parallel import expect_no_group
from imperative.ops.collective import AllGather, AllReduce, BroadcastFrom
from imperative.ops.indexing import Assign


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' tensors: `SUM`, `MAX`, `MIN`, `PROD` or `AVG`."""

    SUM, MAX, MIN, PROD, AVG = range(5)


class Task:
    """What a collective returns. It is over by then, whatever `sync_op` was."""

    def wait(self) -> bool:
        return True

    is_completed = wait


def _detached(tensor: Tensor, group: None) -> Tensor:
    expect_no_group(group)
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"expected a Tensor, got {type(tensor).__name__}; convert it with to_tensor"
        )
    return tensor.detach()


def _expect_list(results: Any, name: str) -> None:
    if not isinstance(results, list):
        raise TypeError(f"{name} must be a list for the results, got {type(results).__name__}")


def _overwrite(own: Tensor, op: type[Op], **attributes: Any) -> Task:
    """It writes with one rank too, so that overwriting a saved value is an error there too."""
    apply(Assign, own, apply(op, own, **attributes) if world.current().size > 1 else own.clone())
    return Task()


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, sync_op: bool = True
) -> Task:
    """Overwrite `tensor` with its sum over all ranks, or with the reduction that `op` names.

    Every rank must call it, with a tensor of the same shape. No gradient flows through it.
    """
    own = _detached(tensor, group)
    if not isinstance(op, int) or op not in list(ReduceOp):
        raise ValueError(f"op must be a ReduceOp, such as ReduceOp.SUM; got {op!r}")
    if op == ReduceOp.AVG and not is_floating(dtype_of(own)):
        raise TypeError(f"an average does not fit in {dtype_of(own)}; convert with astype")
    return _overwrite(own, AllReduce, how=ReduceOp(op).name.lower())


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: None = None, sync_op: bool = True
) -> Task:
    """Replace the contents of `tensor_list` with a copy of each rank's `tensor`, in rank order.

    Every rank must call it. The tensors' first sizes may differ. No gradient flows through it.

    >>> parts = []
    >>> _ = paddle.distributed.all_gather(parts, to_tensor([1.0, 2.0]))
    >>> [part.tolist() for part in parts]  # in a job of one rank
    [[1.0, 2.0]]
    """
    own, ranks = _detached(tensor, group), world.current().size
    _expect_list(tensor_list, "tensor_list")
    tensor_list[:] = apply_all(AllGather, (own,), {"ranks": ranks}) if ranks > 1 else [own.clone()]
    return Task()


def all_gather_object(object_list: list[Any], obj: Any, group: None = None) -> None:
    """Append each rank's object to `object_list`. They travel as pickles."""
    expect_no_group(group)
    _expect_list(object_list, "object_list")
    _graph_break("calls all_gather_object")
    object_list.extend(world.current().gather(obj, "all_gather_object"))


def broadcast(tensor: Tensor, src: int, group: None = None, sync_op: bool = True) -> Task:
    """Overwrite a tensor with that of rank `src`."""
    own, ranks = _detached(tensor, group), world.current().size
    if (source := integer(src, "src", minimum=0)) >= ranks:
        raise ValueError(f"src must be a rank of this job, from 0 to {ranks - 1}; got {src}")
    return _overwrite(own, BroadcastFrom, source=source)


def barrier(group: None = None) -> None:
    """Wait until every rank is here."""
    expect_no_group(group)
    _graph_break("calls barrier")
    world.current().barrier("a barrier")


def _graph_break(what: str) -> None:
    if modes.builder is not None and world.current().size > 1:
        modes.builder.graph_break(what)
