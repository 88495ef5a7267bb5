"""A backward pass that averages gradients over the ranks as it goes."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from imperative.core import devices, world
from imperative.core.backward import Walk, deposit
from imperative.core.buckets import Bucket
from imperative.core.dispatch import wrap
from imperative.core.graph import Node
from imperative.core.replicas import Form, watch_for_drift
from imperative.core.tensor import Tensor

if TYPE_CHECKING:
    from imperative.core.mpi import MpiWorld
    from imperative.distributed.replica import Replica


class Member:
    """A tensor in a bucket: a parameter, for its gradient, or a batch norm's running statistic."""

    def __init__(self, tensor: Tensor, form: Form, is_alike: bool) -> None:
        self.tensor, self.form = tensor, form
        self._version = tensor._storage.version if is_alike else -1  # when last alike on all ranks

    def offer(self) -> tuple[Any, bool]:
        """This rank's array, and whether that is news."""
        x = self.tensor
        if not self.form.is_trained:
            return x._data, x._storage.version != self._version
        grad = x._node.grad if x._node else None
        return (None, False) if grad is None else (grad._data, True)

    def take(self, mean: Any) -> None:
        x: Any = self.tensor
        if self.form.is_trained:
            x._node.grad = wrap(devices.moved(mean, x._data.device))
        else:
            devices.assign(x._data, mean)
            x._storage.written()
            self._version = x._storage.version


class _Sent(NamedTuple):
    members: list[Member]
    bucket: Bucket


class AveragingPass:
    """Buckets start in one order on all ranks, each when this rank has its gradients. None starts
    before the meeting has shown that all ranks are in this pass, with the models that they had."""

    def __init__(self, replicas: list[Replica], has_changed: bool) -> None:
        self._world = cast("MpiWorld", world.current())
        self._replicas = replicas
        self._purpose = f"the backward pass of {' and '.join(map(str, replicas))}"
        self._groups = [group for each in replicas for group in each.groups]
        self._sent: list[_Sent] = []
        self._awaited: list[set[Node | None]] = []  # for each bucket that may start early
        self._meeting = self._world.call_meeting(self._purpose, has_news=has_changed)
        self._is_cleared = False  # by the meeting

    def run(self, walk: Walk, retain_graph: bool) -> None:
        # A PyLayer's backward may run a pass of its own, which adds to any gradient.
        if not any(node.call and node.call.op.is_joint for node in walk.reached):
            self._awaited = [{x.tensor._node for x in each} & walk.reached for each in self._groups]
        try:
            with contextlib.ExitStack() as inner_passes:
                for replica in self._replicas:
                    inner_passes.enter_context(replica.averaging(False))
                walk.stream(retain_graph, self._receive)
            self._finish()
        except BaseException as error:
            self._world.interrupted(self._purpose, error)
            raise

    def _receive(self, node: Node, grad: Tensor) -> None:
        deposit(node, grad)
        for nodes in self._awaited:
            nodes.discard(node)
        if not self._is_cleared and self._meeting.is_complete():
            self._is_cleared = True
            if self._meeting.attend():
                self._awaited.clear()
        while self._is_cleared and self._awaited and not self._awaited[0]:
            del self._awaited[0]
            self._send_next()
        self._world.advance()

    def _send_next(self) -> None:
        members = self._groups[len(self._sent)]
        arrays, marks = zip(*(member.offer() for member in members), strict=True)
        specs, orders = [x.form.spec for x in members], [x.form.order for x in members]
        bucket = Bucket(self._world, members[0].tensor._data.device, specs, orders, arrays, marks)
        self._sent.append(_Sent(members, bucket))

    def _finish(self) -> None:
        if self._meeting.attend():
            for replica in self._replicas:
                replica.agree()
            self._groups = [group for each in self._replicas for group in each.groups]
        while len(self._sent) < len(self._groups):
            self._send_next()
        # Another rank may be waiting within its pass, as for a SyncBatchNorm that we did not reach.
        self._world.meet(f"the end of {self._purpose}")
        for members, bucket in self._sent:
            for member, mean, is_news in zip(members, *bucket.result(), strict=True):
                if is_news:
                    member.take(mean)
        self._world.advance()
        for replica in self._replicas:
            watch_for_drift(self._world, replica.trained(), replica.steps)
            replica.steps += 1
