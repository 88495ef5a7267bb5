"""A world of several ranks. This is the only module that calls MPI.

An exchange begins with a *handshake*, in which the ranks compare their purposes. Handshakes have
one size, so ranks that are about to do different things still complete theirs, and learn of it.
"""

import atexit
import contextlib
import ctypes
import functools
import hashlib
import math
import os
import sys
import time
import traceback
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from imperative.comm import launcher
from imperative.comm.group import ALONE, Item, World
from imperative.core import devices
from kernels_cpu import Array, convolution
from kernels_cpu.runtime import limits, threads

_HEADER = np.dtype([("purpose", "S120"), ("has_news", np.bool_)])
_END = "the end of the program"
_SPIN_SECONDS, _LONGEST_NAP = 0.005, 0.005
_GRACE_SECONDS = 10  # after a Ctrl-C, for another rank to save its work

_give_way = getattr(os, "sched_yield", lambda: None)  # the awaited rank may need this very core


class OutOfStepError(RuntimeError):
    """The ranks came to a handshake for different purposes."""


def _wait(request: MPI.Request, seconds: float = math.inf) -> None:
    """Unlike MPI's own wait, this lets Ctrl-C in, and leaves the core to ranks that have work."""
    start = time.perf_counter()
    while not request.Test() and (waited := time.perf_counter() - start) < seconds:
        if waited > _SPIN_SECONDS:
            time.sleep(min(waited / 200, _LONGEST_NAP))
        else:
            _give_way()


@functools.cache
def takes_gpu_memory() -> bool:
    if (setting := launcher.switch("IMPERATIVE_CUDA_AWARE_MPI")) is not None:
        return setting
    if MPI.get_vendor()[0] == "Open MPI":  # its answer does not cover non-blocking collectives
        return False
    with contextlib.suppress(AttributeError, OSError):
        return bool(ctypes.CDLL(MPI.__file__).MPIX_Query_cuda_support() == 1)
    return False


class Handshake:
    """It goes on in the background. A rank may flag that it `has_news`."""

    def __init__(self, comm: MPI.Intracomm, purpose: str, has_news: bool) -> None:
        text, room = purpose.encode(), _HEADER["purpose"].itemsize
        text = text if len(text) <= room else text[: room - 12] + b"... %08x" % zlib.crc32(text)
        self._rank, self._headers = comm.rank, np.zeros(comm.size, _HEADER)
        self._headers[comm.rank] = text, has_news
        self._request = comm.Iallgather(MPI.IN_PLACE, self._headers.view(np.uint8))

    def is_complete(self) -> bool:
        return self._request.Test()

    def wait(self) -> bool:
        """Wait for all ranks, and raise if one has another purpose. True if any has news."""
        _wait(self._request)
        purposes = self._headers["purpose"].tolist()
        for rank, purpose in enumerate(purposes):
            if purpose != purposes[self._rank]:
                own, other = (x.decode(errors="replace") for x in (purposes[self._rank], purpose))
                raise OutOfStepError(
                    f"rank {self._rank} is at {own}, but rank {rank} is at {other}. All ranks must "
                    "make the same collective calls in the same order. If they have more or "
                    "fewer batches, use io.DistributedBatchSampler or distributed.even_batches."
                )
        return bool(self._headers["has_news"].any())


class AllReduce:
    """The sum of a row-major array over the ranks, which goes on in the background."""

    def __init__(self, comm: MPI.Intracomm, array: Array) -> None:
        self._device = array.device
        self._buffer = array if takes_gpu_memory() else devices.moved(array, devices.CPU)
        devices.synchronize(self._buffer.device)  # MPI knows nothing of queued kernels
        if (gpu := self._buffer.device) != devices.CPU:
            gpu.keep_current()  # type: ignore[union-attr]
        self._request = comm.Iallreduce(MPI.IN_PLACE, self._buffer)

    def advance(self) -> bool:
        """MPI works only while it is being called. Returns whether the sum is ready."""
        return self._request.Test()

    def result(self) -> Array:
        while not self.advance():  # MPI's own wait would shut out Ctrl-C
            _give_way()
        return devices.moved(self._buffer, self._device)  # type: ignore[no-any-return]


class MpiWorld(World):
    def __init__(self) -> None:
        # Communicators of our own, so that the user may use MPI too. Sums that start at each rank's
        # own pace need a second, since collectives on one must start in one order.
        self._comm, self._bucket_comm = MPI.COMM_WORLD.Dup(), MPI.COMM_WORLD.Dup()
        self._exit_comm = MPI.COMM_WORLD.Dup()  # which works whatever state those are left in
        # For pickles. Plain ones copy every array, and before MPI 4 they end at 2 GiB.
        self._object_comm = pkl5.Intracomm(self._comm)
        self.rank, self.size = self._comm.rank, self._comm.size
        machine: Any = self._comm.Split_type(MPI.COMM_TYPE_SHARED, self.rank)
        self.local_rank = machine.rank
        # Long sums round by the number of threads, so all ranks take the same.
        threads.COUNT = self._comm.allreduce(_share_of_cores(machine), MPI.MIN)
        convolution.forget_choices()
        machine.Free()
        self._job, self._process = self._comm.bcast(uuid.uuid4().hex), os.getpid()
        self._running: list[AllReduce] = []  # MPI writes to their memory, whoever drops them
        self._interruption: RuntimeError | None = None

    def description(self) -> str:
        route = "directly" if takes_gpu_memory() else "through the host"
        return f"{self.size} ranks on {library()}, which takes GPU memory {route}"

    def start_handshake(self, purpose: str, has_news: bool = False) -> Handshake:
        if self._interruption is not None:
            raise self._interruption
        self.handshakes += 1
        return Handshake(self._comm, purpose, has_news)

    def interrupted(self, purpose: str, error: BaseException) -> None:
        """The other ranks are left waiting, also if the user catches the exception."""
        problem = f"rank {self.rank} broke off {purpose} with {error!r:.200}, so the job must end"
        self._interruption = RuntimeError(problem)
        self._interruption.__cause__ = error  # whose frames hold memory that MPI may yet write

    @contextlib.contextmanager
    def _exchange(self, purpose: str) -> Iterator[None]:
        handshake = self.start_handshake(purpose)
        try:
            handshake.wait()
            yield
        except OutOfStepError:
            raise  # on every rank, so none waits
        except BaseException as error:
            self.interrupted(purpose, error)
            raise

    def barrier(self, purpose: str) -> None:
        with self._exchange(purpose):
            pass

    def gather(self, value: Item, purpose: str) -> list[Item]:
        with self._exchange(purpose):
            return self._object_comm.allgather(value)

    def share(self, value: Item, source: int, purpose: str) -> Item:
        with self._exchange(purpose):
            return self._object_comm.bcast(value, source)  # type: ignore[no-any-return]

    def sum(self, array: Array, purpose: str) -> Array:
        with self._exchange(purpose):
            return AllReduce(self._comm, array).result()

    def start_sum(self, array: Array) -> AllReduce:
        """The ranks must have agreed, at a handshake, on the sums that they start."""
        self.advance()
        self._running.append(AllReduce(self._bucket_comm, array))
        return self._running[-1]

    def advance(self) -> None:
        if self._running:
            self._running = [each for each in self._running if not each.advance()]

    def moment(self) -> str:
        return hashlib.sha256(f"{self._job} {self.handshakes}".encode()).hexdigest()[:32]

    def leave(self) -> None:
        """A rank that still needs this one is told so, and fails."""
        if os.getpid() != self._process or MPI.Is_finalized():
            return
        departure = self._exit_comm.Ibarrier()
        uncaught = getattr(sys, "last_value", None)  # a Ctrl-C, or the user has replaced our hook
        if uncaught is None and self._interruption is None:
            self._finish_together()
            _wait(departure)
            return
        cause = uncaught or self._interruption.__cause__  # type: ignore[union-attr]
        if not isinstance(cause, Exception):
            _wait(departure, _GRACE_SECONDS)
        unseen = [] if uncaught else traceback.format_exception(self._interruption)
        launcher.end_job(f"{''.join(unseen)}Rank {self.rank} failed, which ends the job.")

    def _finish_together(self) -> None:
        while True:
            with contextlib.suppress(OutOfStepError):
                self.barrier(_END)
                break
        for reduction in self._running:
            reduction.result()


def _share_of_cores(machine: MPI.Intracomm) -> int:
    """A launcher may have bound each rank to cores of its own, or several to one socket."""
    everywhere = set(range(os.cpu_count() or 1))
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everywhere
    rivals = sum(not cores.isdisjoint(others) for others in machine.allgather(cores))
    quotas = limits.cpu_quotas(limits.CGROUPS, limits.MEMBERSHIP)
    shares = len(cores) // rivals, *(quota // machine.size for quota in quotas)
    return max(min(threads.COUNT, *shares), 1)


def library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def join(launched: launcher.Launch) -> World:
    if not MPI.Is_initialized():  # the user has told mpi4py not to
        MPI.Init_thread()
        atexit.register(lambda: None if MPI.Is_finalized() else MPI.Finalize())
    if launched.size not in (None, size := MPI.COMM_WORLD.size) or launched.rank >= size:
        raise RuntimeError(
            f"{launched.source} is {launched.size or launched.rank}, but {library()} finds {size} "
            "process. Use the mpiexec of that library, or srun with --mpi=pmi2 or --mpi=pmix. For "
            "separate runs, set IMPERATIVE_DISTRIBUTED=0."
        )
    if MPI.COMM_WORLD.size == 1:
        return ALONE
    launcher.mpi_abort = functools.partial(MPI.COMM_WORLD.Abort, 1)
    world = MpiWorld()
    atexit.register(world.leave)
    launcher.tell_children(world.rank, world.size, world.local_rank)
    launcher.show_stack_on_signals()
    with contextlib.suppress(AttributeError):
        # By lines, so that the ranks' lines are not mixed, nor lost when the job is ended.
        sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    return world
