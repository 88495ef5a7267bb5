"""Batches that come from workers through shared memory, and workers that persist."""

import collections
import contextlib
import copy
import dataclasses
import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.helpers import ROOT, python, script

import imperative as paddle
from imperative import io

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has memfd")

SIZE = 20_000
Pair = collections.namedtuple("Pair", "image label")


@dataclasses.dataclass
class Box:
    content: object


def ramp(index, size=SIZE):
    return np.arange(size, dtype="float32") + index


class Samples(io.Dataset):
    def __init__(self, make=ramp, count=12):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, idx):
        return self.make(idx)


def one_by_one(make=ramp, count=12, **options):
    return io.DataLoader(Samples(make, count), batch_size=None, num_workers=2, **options)


def shared_files(process="self"):
    """The bytes that each of a process's files of batches takes."""
    sizes = {}
    for link in Path(f"/proc/{process}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "imperative-batches" in str(link.readlink()):
                sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    return list(sizes.values())


@pytest.fixture(autouse=True)
def _nothing_is_left():
    yield
    assert (shared_files(), multiprocessing.active_children()) == ([], [])


@pytest.mark.parametrize("shares", [True, False])
def test_memory_is_shared_if_asked_and_holds_only_the_batches_in_flight(shares):
    for index, batch in enumerate(one_by_one(count=40, use_shared_memory=shares)):
        np.testing.assert_array_equal(batch.numpy(), ramp(index))
        sizes = shared_files()
    assert [size // ramp(0).nbytes for size in sizes] == [2, 2] * shares


def test_batches_may_be_kept_and_written():
    def make(index):
        image = ramp(index)
        return {"a": [Pair(image, index), image], "b": paddle.to_tensor(image), "c": Box(image)}

    kept = []
    for batch in one_by_one(make):
        batch["a"][0].image.add_(paddle.ones([]))
        batch["b"].add_(paddle.full([], 2.0))
        batch["c"].content += 3
        kept.append(batch)
    for index, batch in enumerate(kept):
        (pair, again), tensor, box = batch.values()
        assert pair.label == index
        for added, values in enumerate([again, pair.image, tensor, box.content]):
            np.testing.assert_array_equal(values, ramp(index) + added)


def test_every_dtype_and_layout_arrives():
    names = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
    dtypes = [*names.split(), ml_dtypes.bfloat16, ">f4", "U3", "datetime64[s]", "i2,f8", object]
    grid = np.arange(4 * SIZE).reshape(200, -1) % 101
    arrays = [grid.astype(dtype) for dtype in dtypes]
    arrays += grid.T, grid[::-1, 1::3], np.broadcast_to(grid[0], grid.shape), grid[:0]
    (batch,) = one_by_one(lambda _: arrays, count=1)
    for got, want in zip(batch, arrays, strict=True):
        assert paddle.is_tensor(got) == (want.dtype not in dtypes[-4:])
        got = got.numpy() if paddle.is_tensor(got) else got
        assert (got.dtype.name, got.tolist()) == (want.dtype.name, want.tolist())


@pytest.mark.parametrize("shares", [True, False])
def test_samples_are_stacked_as_numpy_stacks_them(shares):
    def make(index):
        image, mixed = ramp(index), ramp(index).astype(["int32", "float64"][index % 2])
        odd = image.astype("uint8")[1:]
        return odd, image.reshape(100, -1).T, mixed, image.astype(ml_dtypes.bfloat16), image[:3]

    samples = Samples(lambda index: (*make(index), paddle.to_tensor(ramp(index))), count=3)
    (batch,) = io.DataLoader(samples, batch_size=3, num_workers=1, use_shared_memory=shares)
    columns = [*zip(*map(make, range(3)), strict=True), list(map(ramp, range(3)))]
    for got, want in zip(batch, map(np.stack, columns), strict=True):
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def test_large_samples_of_different_shapes_are_refused():
    samples = Samples(lambda index: ramp(0).reshape(index + 1, -1), count=2)
    with pytest.raises(ValueError, match="differ in shape"):
        list(io.DataLoader(samples, batch_size=2, num_workers=1))


def test_batches_may_grow_and_shrink():
    sizes = [SIZE * n + 1 for n in (1, 1, 3, 0, 2, 9, 7, 1, 30, 40, 0, 5, 1, 90)]
    loader = one_by_one(lambda index: ramp(index, sizes[index]), len(sizes), prefetch_factor=3)
    for index, (batch, size) in enumerate(zip(loader, sizes, strict=True)):
        np.testing.assert_array_equal(batch.numpy(), ramp(index, size))


def test_what_does_not_fit_goes_through_the_pipe():
    def limit_files(_):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * ramp(0).nbytes // 2,) * 2)

    for index, batch in enumerate(one_by_one(worker_init_fn=limit_files)):
        np.testing.assert_array_equal(batch.numpy(), ramp(index))
        sizes = shared_files()
    assert [size // ramp(0).nbytes for size in sizes] == [1, 1]


def test_a_system_may_refuse_shared_memory(monkeypatch):
    def refuse(name):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(os, "memfd_create", refuse)
    assert [batch[0].item() for batch in one_by_one()] == list(range(12))


def test_requests_and_answers_may_both_overflow_their_pipes():
    indices = [list(range(100_000))] * 5
    options = {"collate_fn": np.array, "num_workers": 1, "use_shared_memory": False}
    loader = io.DataLoader(range(100_000), batch_sampler=indices, **options)
    assert [batch[-1].item() for batch in loader] == [99_999] * 5


def test_a_killed_worker_leaves_nothing():
    batches = iter(one_by_one())
    first = next(batches)
    multiprocessing.active_children()[0].kill()
    with pytest.raises(RuntimeError, match="died with exit code -9"):
        list(batches)
    np.testing.assert_array_equal(first.numpy(), ramp(0))


def test_another_loaders_workers_keep_no_memory_of_a_finished_pass():
    other = one_by_one(int, persistent_workers=True)
    for index, _ in enumerate(one_by_one()):
        if index == 0:
            list(other)
    assert [sum(shared_files(child.pid)) for child in multiprocessing.active_children()] == [0, 0]


LOADS_AND_WAITS = """
    import multiprocessing, sys
    import numpy as np
    from imperative import io

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        rows = np.arange(200_000).reshape(10, -1)
        loader = io.DataLoader(rows, num_workers=1, persistent_workers=True)
        assert np.array_equal(np.concatenate([x.numpy() for x in loader]), rows)
        print(multiprocessing.active_children()[0].pid, flush=True)
        sys.stdin.read()
"""


def is_running(process):
    try:
        return "State:\tZ" not in Path(f"/proc/{process}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.exhaustive)]
)
def test_a_killed_parent_leaves_nothing(method, tmp_path):
    command = [sys.executable, script(tmp_path, LOADS_AND_WAITS), method]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes) as parent:
        worker = int(parent.stdout.readline() or pytest.fail(parent.stderr.read().decode()))
        assert any(shared_files(worker))
        assert "/dev/shm" not in Path(f"/proc/{worker}/maps").read_text()
        parent.send_signal(signal.SIGKILL)
        assert parent.communicate(timeout=60)[1] == b""
    deadline = time.monotonic() + 60
    while is_running(worker):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.exhaustive
def test_persistent_workers_end_quietly_with_the_program(tmp_path):
    result = python(script(tmp_path, LOADS_AND_WAITS), "fork", stdin="")
    assert (result.stderr, is_running(int(result.stdout))) == ("", False)


class Counting(io.IterableDataset):
    """Worker 0 runs out long before worker 1."""

    def __iter__(self):
        return ((os.getpid(), n) for n in range(1 + 6 * io.get_worker_info().id))


@pytest.mark.parametrize("dataset", [Samples(lambda index: (os.getpid(), index)), Counting()])
@pytest.mark.parametrize("persists", [True, False])
def test_persistent_workers_serve_every_pass(dataset, persists):
    loader = io.DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=persists)
    (first, values), (second, again) = (zip(*loader, strict=True) for _ in range(2))
    assert values == again == ((0, *range(7)) if isinstance(dataset, Counting) else (*range(12),))
    assert (first == second) == persists
    assert len(list(copy.deepcopy(loader))) == len(values)


def test_passes_of_persistent_workers_may_be_abandoned_or_nested():
    loader = one_by_one(int, count=3, persistent_workers=True)
    assert [*loader, next(iter(loader)), *loader] == [0, 1, 2, 0, 0, 1, 2]
    assert [3 * i + j for i in loader for j in loader] == list(range(9))
    assert len(multiprocessing.active_children()) == 2
