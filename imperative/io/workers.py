"""Loading batches in other processes.

Requests go to the workers in turn, and answers are read in the same turn, so batches keep their
order and a seed gives the same data every time.
"""

import collections
import contextlib
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.io.collate import without_own_classes
from imperative.io.shared_memory import Packed, Ring
from imperative.ops.random import seed as seed_tensors

# Turns a stream of requests into a stream of batches. It may end first.
Source = Callable[[Iterable[Any]], Iterator[Any]]

_BATCH, _FAILURE, _END = range(3)
_END_OF_PASS = b""  # no request has an empty pickle


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere, None."""
    return _info


def _listen(connection: Any, requests: "queue.SimpleQueue[bytes]") -> None:
    """Take requests as they come, so that the parent never waits to send. Exit when it is gone."""
    parent: Any = multiprocessing.parent_process()
    with contextlib.suppress(EOFError, OSError):
        while parent.sentinel not in wait([connection, parent.sentinel]):
            requests.put(connection.recv_bytes())
    os._exit(1)


def _portable(error: Exception, worker: int) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    story = f"In DataLoader worker {worker}:\n{traceback.format_exc()}"
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(story)
    return copy


def _packed(batch: Any, ring: Ring) -> Packed:
    try:
        return ring.pack(batch)
    except (pickle.PicklingError, AttributeError, TypeError):
        return ring.pack(without_own_classes(batch))


def _serve(
    info: WorkerInfo,
    source: Source,
    initialize: Callable[[int], object] | None,
    ring: Ring,
    incoming: Any,
    answers: Any,
) -> None:
    global _info
    _info = info
    devices.make_current(devices.CPU)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and ends us
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    for seed in random.seed, np.random.seed, seed_tensors:
        seed(info.seed)
    try:
        if initialize is not None:
            initialize(info.id)
        while True:
            this_pass = iter(requests.get, _END_OF_PASS)
            for batch in source(map(pickle.loads, this_pass)):
                answers.send((_BATCH, _packed(batch, ring)))
            answers.send((_END, None))
            collections.deque(this_pass, maxlen=0)  # what a stream that ran out has left unread
    except Exception as error:
        answers.send((_FAILURE, _portable(error, info.id)))


class _Worker:
    def __init__(
        self,
        info: WorkerInfo,
        source: Source,
        initialize: Callable[[int], object] | None,
        ring: Ring,
    ) -> None:
        self.id, self.ring = info.id, ring
        incoming, self._requests = multiprocessing.Pipe(duplex=False)
        self._answers, outgoing = multiprocessing.Pipe(duplex=False)
        arguments = info, source, initialize, ring, incoming, outgoing
        self._process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        with incoming, outgoing:
            self._process.start()

    def send(self, message: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # `answer` says why it ended
            self._requests.send_bytes(message)

    def answer(self, timeout: float) -> tuple[int, Any]:
        if not wait([self._answers, self._process.sentinel], timeout or None):
            raise RuntimeError(f"DataLoader worker {self.id} gave no batch within {timeout} s")
        try:
            answer: tuple[int, Any] = self._answers.recv()
        except (EOFError, OSError):
            self._process.join()
            raise RuntimeError(
                f"DataLoader worker {self.id} died with exit code {self._process.exitcode}. "
                "It may have run out of memory; num_workers=0 loads in this process."
            ) from None
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._requests.close()
        self._answers.close()


def _stop(workers: list[_Worker], rings: list[Ring], owner: int) -> None:
    if os.getpid() == owner:  # a forked process may drop its copy of them
        for worker in workers:
            worker.stop()
        for ring in rings:
            ring.close()


class Workers:
    """`count` processes that each work `ahead` requests ahead. They end when this is dropped."""

    def __init__(
        self,
        source: Source,
        dataset: Any,
        count: int,
        ahead: int,
        initialize: Callable[[int], object] | None,
        first_seed: int,
        shares_memory: bool,
    ) -> None:
        self._ahead, self.owner = ahead, os.getpid()
        self._workers: list[_Worker] = []
        make_ring = Ring.in_shared_memory if shares_memory else Ring
        rings = [make_ring(ahead) for _ in range(count)]
        self.stop = weakref.finalize(self, _stop, self._workers, rings, self.owner)
        try:
            for i, ring in enumerate(rings):
                info = WorkerInfo(i, count, first_seed + i, dataset)
                self._workers.append(_Worker(info, source, initialize, ring))
        except BaseException:
            self.stop()
            raise

    def batches(
        self, requests: Iterable[Any], deliver: Callable[[Any], Any], timeout: float
    ) -> Iterator[Any]:
        """One pass of `map(deliver, source(requests))`. Another may follow if it runs to its end.

        `deliver` must copy what `as_tensors` does, since those arrays are views of shared memory.
        """
        messages = map(pickle.dumps, requests)
        due: collections.deque[_Worker] = collections.deque()
        told_to_end: set[_Worker] = set()
        ended: set[_Worker] = set()

        def ask(worker: _Worker) -> None:
            if worker not in told_to_end:
                message = _END_OF_PASS if worker in ended else next(messages, _END_OF_PASS)
                worker.send(message)
                due.append(worker)
                if message == _END_OF_PASS:
                    told_to_end.add(worker)

        for worker in self._workers * self._ahead:
            ask(worker)
        while due:
            if (worker := due.popleft()) in ended:
                continue
            kind, content = worker.answer(timeout)
            if kind == _FAILURE:
                raise content
            if kind == _END:
                ended.add(worker)
                ask(worker)
            else:
                batch = deliver(worker.ring.unpack(content))
                ask(worker)  # only now, since its answer will take this one's slot
                yield batch
