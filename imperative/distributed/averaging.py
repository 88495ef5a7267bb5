"""A backward pass that averages gradients over the ranks as it goes."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from imperative.autograd.engine import BackwardPass, deposit
from imperative.autograd.py_layer import PyForward
from imperative.comm import world
from imperative.comm.buckets import Bucket
from imperative.comm.sync import Form, check_drift
from imperative.core import devices
from imperative.core.grad_node import Node
from imperative.core.modes import Context
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, spec_of, wrap

if TYPE_CHECKING:
    from imperative.comm.mpi import MpiWorld

_steps: weakref.WeakKeyDictionary[Averaged, int] = weakref.WeakKeyDictionary()


def exchanged_spec(x: Tensor) -> Spec:
    """That of a parameter's gradient, or of a running statistic."""
    dtype = None if x._node is None else x._node.grad_dtype
    return spec_of(x) if dtype is None else Spec(x._data.shape, dtype)


class Member:
    """A tensor in a bucket: a parameter, for its gradient, or a batch norm's running statistic."""

    def __init__(self, tensor: Tensor, form: Form, is_alike: bool) -> None:
        self.tensor, self.form = tensor, form
        self._version = tensor._storage.version if is_alike else -1  # when last equal on all ranks

    def offer(self) -> tuple[Any, bool]:
        """This rank's array, and whether it has a new value."""
        x = self.tensor
        if not self.form.is_trained:
            return x._data, x._storage.version != self._version
        grad = x._node.grad if x._node else None
        return (None, False) if grad is None else (grad._data, True)

    def take(self, mean: Any) -> None:
        x: Any = self.tensor
        if self.form.is_trained:
            x._node.grad, x._node.is_averaged = wrap(devices.moved(mean, x._data.device)), True
        else:
            x._storage.before_write()
            devices.assign(x._data, mean)
            x._storage.written()
            self._version = x._storage.version


class Averaged(Protocol):
    """What a pass needs of a `Replica`."""

    groups: list[list[Member]]
    layer: Any

    def has_changed(self, parameters: list[Tensor]) -> bool: ...
    def averaging(self, is_averaged: bool) -> Context: ...
    def agree(self) -> None: ...
    def trained(self) -> Iterator[Tensor]: ...


class _Sent(NamedTuple):
    members: list[Member]
    bucket: Bucket


class AveragingPass:
    """Buckets start in one order on all ranks, each when this rank has its gradients. None starts
    before the handshake has shown that all ranks are in this pass, with unchanged models."""

    def __init__(self, replicas: Sequence[Averaged], has_changed: bool) -> None:
        self._world = cast("MpiWorld", world.current())
        self._replicas = replicas
        self._purpose = f"the backward pass of {' and '.join(map(str, replicas))}"
        self._groups = [group for each in replicas for group in each.groups]
        self._sent: list[_Sent] = []
        self._awaited: list[set[Node | None]] = []  # for each bucket that may start early
        self._handshake = self._world.start_handshake(self._purpose, has_news=has_changed)
        self._is_cleared = False  # by the handshake

    def run(self, backward: BackwardPass, retain_graph: bool) -> None:
        # A PyLayer's backward may run a pass of its own, which adds to any gradient.
        if not any(node.call and node.call.op is PyForward for node in backward.reached):
            self._awaited = [
                {x.tensor._node for x in each} & backward.reached for each in self._groups
            ]
        with self._finishing(), contextlib.ExitStack() as inner_passes:
            for replica in self._replicas:
                inner_passes.enter_context(replica.averaging(False))
            backward.hurry_leaves()
            backward.stream(self._receive, retain_graph)

    def exchange(self) -> None:
        """In place of `run`, if the gradients are there already."""
        with self._finishing():
            pass

    @contextlib.contextmanager
    def _finishing(self) -> Iterator[None]:
        try:
            yield
            self._finish()
        except BaseException as error:
            self._world.interrupted(self._purpose, error)
            raise

    def offer(self, member: Member) -> tuple[Any, bool]:
        return member.offer()

    def take(self, member: Member, mean: Any) -> None:
        member.take(mean)

    def _receive(self, node: Node, grad: Tensor) -> None:
        deposit(node, grad)
        for nodes in self._awaited:
            nodes.discard(node)
        if not self._is_cleared and self._handshake.is_complete():
            self._is_cleared = True
            if self._handshake.wait():
                self._awaited.clear()
        while self._is_cleared and self._awaited and not self._awaited[0]:
            del self._awaited[0]
            self._send_next()
        self._world.advance()

    def _send_next(self) -> None:
        members = self._groups[len(self._sent)]
        arrays, marks = zip(*map(self.offer, members), strict=True)
        specs, orders = [exchanged_spec(x.tensor) for x in members], [x.form.order for x in members]
        bucket = Bucket(self._world, members[0].tensor._data.device, specs, orders, arrays, marks)
        self._sent.append(_Sent(members, bucket))

    def _finish(self) -> None:
        if self._handshake.wait():
            for replica in self._replicas:
                replica.agree()
            self._groups = [group for each in self._replicas for group in each.groups]
        while len(self._sent) < len(self._groups):
            self._send_next()
        # Another rank may be waiting within its pass, as for a SyncBatchNorm that we did not reach.
        self._world.barrier(f"the end of {self._purpose}")
        for members, bucket in self._sent:
            for member, mean, is_new in zip(members, *bucket.result(), strict=True):
                if is_new:
                    self.take(member, mean)
        self._world.advance()
        for replica in self._replicas:
            _steps[replica] = _steps.get(replica, -1) + 1
            check_drift(self._world, replica.trained(), _steps[replica])
