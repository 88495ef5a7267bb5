"""The compile cache, the threads and the memory pool, in the situations where Numba's own fail."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.helpers import ROOT, python, script

from kernels_cpu import elementwise
from kernels_cpu.runtime import pool, stealing, threads
from kernels_cpu.runtime.kernel import Floats, Offsets, kernel

FLOAT32 = np.dtype("float32")
ADD = """
import sys, imperative as paddle
for dtype in sys.argv[1:] or ["float32"]:
    x = paddle.ones([200_000], dtype)
    print(int((x + x).sum()))
"""


def add(cache, *dtypes, **options):
    return python(
        "-c", ADD, *dtypes, IMPERATIVE_CACHE_DIR=cache, IMPERATIVE_SHOW_COMPILATION=1, **options
    )


@pytest.mark.exhaustive
def test_racing_writers_leave_a_sound_cache_and_damage_is_a_miss(tmp_path):
    orders = [("float32", "float64"), ("float64", "float32")] * 2
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(lambda order: add(tmp_path, *order), orders))
    warm = add(tmp_path, *orders[0])
    assert [result.stdout.split() for result in (*results, warm)] == [["400000"] * 2] * 5
    assert warm.stderr == ""
    for i, file in enumerate(sorted(tmp_path.glob("*/*"))):
        content = file.read_bytes()
        file.write_bytes(content[:100] if i % 2 else content[:2000] + bytes(99) + content[2099:])
    repaired = add(tmp_path)
    assert (repaired.stdout, "compiling arithmetic" in repaired.stderr) == ("400000\n", True)
    assert add(tmp_path).stderr == ""


@pytest.mark.exhaustive
@pytest.mark.slow
def test_editing_a_callee_in_another_file_takes_effect(tmp_path):
    copy = shutil.copytree(ROOT / "kernels_cpu", tmp_path / "kernels_cpu")
    assert add(tmp_path / "cache", cwd=tmp_path).stdout == "400000\n"
    vectors = copy / "runtime" / "simd.py"
    vectors.write_text(vectors.read_text().replace("(name, types.Number)", "('sub', types.Number)"))
    assert add(tmp_path / "cache", cwd=tmp_path).stdout == "0\n"


@pytest.mark.exhaustive
@pytest.mark.slow
def test_an_unwritable_cache_warns_once(tmp_path):
    (tmp_path / "file").touch()
    result = add(tmp_path / "file" / "cache")
    assert (result.stdout, result.stderr.count("Set IMPERATIVE_CACHE_DIR")) == ("400000\n", 1)


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_python_threads_and_forked_children_get_the_same_bits(tmp_path, layer):
    source = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        import imperative as paddle

        conv, x = paddle.nn.Conv2D(8, 8, 3), paddle.randn([8, 8, 30, 30])

        def work(_):
            return paddle.grad(conv(x).square().sum(), conv.weight)[0].numpy().tobytes()

        results = {work(0)}
        with ThreadPoolExecutor(4) as threads:
            results.update(threads.map(work, range(200)))
        with multiprocessing.get_context("fork").Pool(2) as children:
            results.update(children.map_async(work, range(4)).get(120))
        print(len(results))
    """
    assert python(script(tmp_path, source), NUMBA_THREADING_LAYER=layer).stdout == "1\n"


@pytest.mark.slow
def test_ctrl_c_arrives_as_itself_and_training_can_go_on(tmp_path):
    source = """
        import signal
        import imperative as paddle
        from kernels_cpu import plans
        from kernels_cpu.runtime import capture

        conv, x = paddle.nn.Conv2D(8, 8, 3), paddle.randn([8, 8, 30, 30])
        work = lambda: paddle.grad(conv(x).square().sum(), conv.weight)[0].tolist()
        # Compiling holds back a real Ctrl-C, but not this one. Plans are made anew under it.
        want = [work() for _ in range(plans.CALLS_BEFORE_PLANNING + 1)][0]
        capture.forget_plans()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for i in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + i * 1e-5)
                for _ in range(1000):
                    work()
                print("an interrupt was lost")
            except KeyboardInterrupt:
                pass
        print(work() == want)
    """
    assert python(script(tmp_path, source)).stdout == "True\n"


@pytest.mark.parametrize(
    ("files", "requested", "count"),
    [
        ({}, "", 64),
        ({}, "3,2", 3),
        ({"cpu.max": "max 100000"}, "junk", 64),
        ({"cpu.max": "250000 100000"}, "8", 3),
        ({"jobs/cpu.max": "400000 100000", "jobs/mine/cpu.max": "max 100000"}, "", 4),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, "", 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "0", 64),
    ],
)
def test_the_thread_count_respects_quotas_and_omp(tmp_path, monkeypatch, files, requested, count):
    for name, content in files.items():
        script(tmp_path, content, name)
    monkeypatch.setenv("OMP_NUM_THREADS", requested)
    monkeypatch.setattr(threads.config, "NUMBA_NUM_THREADS", 64)
    assert threads.usable_cpus(tmp_path, script(tmp_path, "0::/jobs/mine\n", "membership")) == count


def test_a_kernel_refuses_arrays_that_it_was_not_compiled_for():
    x = np.ones(8, "float32")
    for parts in 1, 2:
        for wrong in x[::2], x.astype("float64"), x.reshape(2, 4):
            with pytest.raises(TypeError):
                elementwise._arithmetic(parts, x, wrong, x, 0)


def test_a_block_is_lent_again_only_when_its_last_view_is_gone():
    memory = pool.Pool()
    first = memory.empty((100, 100), FLOAT32)
    address, view = first.ctypes.data, first.T[3:]
    del first
    second = memory.empty((100, 100), FLOAT32)
    assert not np.shares_memory(view, second)
    del view
    assert memory.empty((9990,), FLOAT32).ctypes.data == address
    assert address % 64 == 0


def test_idle_memory_is_bounded_when_shapes_keep_changing():
    memory = pool.Pool()
    for size in range(10_000, 8_000_000, 10_000):
        memory.empty((size,), FLOAT32)
        assert memory.idle_bytes <= pool.LEAST_IDLE_LIMIT
    assert memory.used_bytes < 36e6


def test_a_steady_step_allocates_nothing(monkeypatch):
    """Its sizes peak at different times, so its idle blocks add up to more than its peak."""
    memory, sizes = pool.Pool(), []
    allocate = memory._allocate
    monkeypatch.setattr(memory, "_allocate", lambda size: sizes.append(size) or allocate(size))
    for _ in range(3):
        for count in 1 << 22, 3 << 20:
            held = [memory.empty((count,), FLOAT32) for _ in range(5)]
            del held
    assert len(sizes) == 10


@pytest.mark.parametrize("parts", [1, 2, 5])
def test_each_task_is_claimed_once(parts):
    @kernel
    def count(part: int, parts: int, done: Floats, queue: Offsets) -> None:
        for _ in range(len(done) if part == parts - 1 else 1000):  # the others leave early
            task = stealing.claim(queue, len(done), part, parts)
            if task >= 0:
                done[task] += 1

    done = np.zeros(100_001, "float32")
    count(parts, done, stealing.new_queue(parts))
    assert set(done) == {1}
