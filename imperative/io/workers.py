"""Loading batches in other processes.

Requests go to the workers in turn, and answers are read in the same turn, so batches keep their
order and a seed gives the same data every time.
"""

import collections
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import numpy as np

from imperative.core import devices
from imperative.io.collate import without_own_classes
from imperative.ops.random import seed as seed_tensors

# Turns a stream of requests into a stream of batches. It may end first.
Source = Callable[[Iterable[Any]], Iterator[Any]]

_BATCH, _FAILURE, _END = range(3)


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


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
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


def _serve(
    info: WorkerInfo,
    source: Source,
    initialize: Callable[[int], object] | None,
    requests: Any,
    answers: Any,
) -> None:
    global _info
    _info = info
    devices.make_current(devices.CPU)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and ends us
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for seed in random.seed, np.random.seed, seed_tensors:
        seed(info.seed)
    try:
        if initialize is not None:
            initialize(info.id)
        for batch in source(requests.get() for _ in itertools.count()):
            try:
                answers.send((_BATCH, batch))
            except (pickle.PicklingError, AttributeError, TypeError):  # before anything is sent
                answers.send((_BATCH, without_own_classes(batch)))
        answers.send((_END, None))
    except Exception as error:
        answers.send((_FAILURE, _portable(error, info.id)))


class _Worker:
    def __init__(
        self, info: WorkerInfo, source: Source, initialize: Callable[[int], object] | None
    ) -> None:
        self.requests: Any = multiprocessing.Queue()
        self._answers, sender = multiprocessing.Pipe(duplex=False)
        arguments = info, source, initialize, self.requests, sender
        self._process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        sender.close()
        self.id, self.has_ended = info.id, False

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
        self._answers.close()
        self.requests.cancel_join_thread()
        self.requests.close()


def in_workers(
    source: Source,
    requests: Iterable[Any],
    dataset: Any,
    count: int,
    ahead: int,
    timeout: float,
    initialize: Callable[[int], object] | None,
    first_seed: int,
) -> Iterator[Any]:
    """`source(requests)`, spread over `count` processes that each have `ahead` requests waiting."""
    workers: list[_Worker] = []
    due: collections.deque[_Worker] = collections.deque()
    remaining = iter(requests)

    def ask(worker: _Worker) -> None:
        for request in itertools.islice(remaining, 1):
            worker.requests.put(request)
            due.append(worker)

    try:
        for i in range(count):
            workers.append(
                _Worker(WorkerInfo(i, count, first_seed + i, dataset), source, initialize)
            )
        for worker in workers * ahead:
            ask(worker)
        while due:
            worker = due.popleft()
            if worker.has_ended:
                continue
            kind, content = worker.answer(timeout)
            if kind == _FAILURE:
                raise content
            worker.has_ended = kind == _END
            if kind == _BATCH:
                ask(worker)
                yield content
    finally:
        for worker in workers:
            worker.stop()
