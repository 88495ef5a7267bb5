"""Hostile surroundings, long runs, and damaged or wild input. `test_runtime.py` has the cache."""

import json
import math
import os
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.helpers import ROOT, TESTS, python, script
from support.networks import small_resnet

import imperative as paddle
import imperative.nn.functional as F
from imperative.static import InputSpec
from kernels_cpu.runtime import limits, pool

SUM = "import imperative as paddle; x = paddle.ones([200_000]); print(int((x + x).sum()))"


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's capabilities")
def test_a_read_only_install_and_home(tmp_path):
    for package in "imperative", "kernels_cpu":
        ignored = shutil.ignore_patterns("__pycache__", "*.gz")
        shutil.copytree(ROOT / package, tmp_path / package, ignore=ignored)
    launcher = f"""
        import ctypes, os, sys
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # so that even root has to respect modes
        os.execv(sys.executable, [sys.executable, "-c", "{SUM}"])
    """
    path, before = script(tmp_path, launcher), sorted(tmp_path.rglob("*"))
    folders = [tmp_path, *filter(os.path.isdir, before)]
    try:
        for folder in folders:
            folder.chmod(0o555)
        result = python(
            path, cwd=tmp_path, HOME=tmp_path, XDG_CACHE_HOME="", IMPERATIVE_CACHE_DIR=""
        )
    finally:
        for folder in folders:
            folder.chmod(0o755)
    assert (result.stdout, result.stderr.count("Set IMPERATIVE_CACHE_DIR")) == ("400000\n", 1)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_machine_with_no_openmp(tmp_path):
    """An empty library comes first on the path. The cache may be from a machine that had one."""
    for name in "libgomp.so.1", "libgomp.so.1.0.0", "libtbb.so.12":
        (tmp_path / name).touch()
    source = f"{SUM}; import numba; numba.get_num_threads(); print(numba.threading_layer())"
    python("-c", SUM)
    assert python("-c", source, LD_LIBRARY_PATH=tmp_path).stdout == "400000\nworkqueue\n"


@pytest.mark.slow
def test_omp_num_threads_of_one_starts_no_threads():
    source = f"{SUM}; import os; print(len(os.listdir('/proc/self/task')))"
    assert python("-c", source, OMP_NUM_THREADS=1).stdout == "400000\n1\n"


@pytest.mark.exhaustive
def test_inference_from_several_threads(tmp_path):
    model, spec = small_resnet().eval(), [InputSpec([None, 3, None, None])]
    paddle.jit.save(model, tmp_path / "model", spec)
    forms = (
        model,
        paddle.jit.load(tmp_path / "model"),
        paddle.jit.to_static(lambda x: model(x), spec),
    )
    images = [paddle.randn([1 + i % 3, 3, 8 + i, 40]) for i in range(40)]

    @paddle.no_grad()
    def predict(i):
        return forms[i % 3](images[i % 40]).tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as threads:
            results = list(threads.map(predict, range(480)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [model(x).tolist() for x in images] * 12


@pytest.mark.exhaustive
@pytest.mark.slow
def test_ctrl_c_while_a_kernel_compiles(tmp_path):
    source = """
        import itertools, signal, sys
        import imperative as paddle

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        x = paddle.ones([200_000])
        for attempt in itertools.count(1):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02 * attempt)
                total = int((x + x).sum())
                print(total, attempt > 1, signal.setitimer(signal.ITIMER_REAL, 0)[0] > 0)
                break
            except KeyboardInterrupt:
                pass
    """
    result = python(script(tmp_path, source), IMPERATIVE_CACHE_DIR=tmp_path)
    assert (result.stdout, result.stderr) == ("400000 True True\n", "")


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("shapes", ["fixed", "changing"])
def test_memory_is_flat(tmp_path, shapes):
    source = """
        import gc, random, resource, sys
        import imperative as paddle
        from imperative import nn

        gc.disable()
        random.seed(0)
        model = nn.Sequential(
            nn.Conv2D(3, 8, 3), nn.BatchNorm(8, act="relu"), nn.MaxPool2D(2),
            nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2D(2), nn.FC(4),
        )
        optimizer, losses = paddle.optimizer.Adam(parameters=model.parameters()), []
        for step in range(2501):
            sizes = [random.randint(8, 48) if sys.argv[1] == "changing" else 32 for _ in range(3)]
            losses.append(model(paddle.rand([sizes[0] // 4, 3, *sizes[1:]])).square().mean())
            losses.pop().backward()
            optimizer.step()
            optimizer.clear_grad()
            if step in (500, 2500):
                print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    """
    first, last = map(float, python(script(tmp_path, source), shapes).stdout.split())
    assert last - first < 5  # MB, where one step's values take about 2


def test_a_chain_of_100_000_ops():
    x = paddle.to_tensor(0.5, "float64", stop_gradient=False)
    y = x.tanh()
    saved = weakref.ref(y._data)
    for _ in range(100_000):
        y = y * 1.00001
    y.backward(retain_graph=True)
    assert x.grad.item() == pytest.approx(1.00001**100_000 / math.cosh(0.5) ** 2)
    assert saved() is not None
    del y
    assert saved() is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: paddle.zeros([10**6, 10**7]),
        lambda: paddle.arange(5 * 10**12),
        lambda: paddle.randperm(5 * 10**12),
        lambda: paddle.nn.Linear(10**6, 10**7),
        lambda: paddle.ones([10**6, 1]) @ paddle.ones([1, 10**7]),
        lambda: paddle.ones([1]).expand([10**13]),
        lambda: F.interpolate(paddle.ones([1, 1, 1]), [10**13]),
    ],
)
def test_a_tensor_that_is_too_large(make):
    with pytest.raises(MemoryError, match="needs 40,000,000,000,000 bytes"):
        make()


def test_a_containers_memory_limit(tmp_path, monkeypatch):
    info = script(tmp_path, "MemTotal:  8000 kB\nSwapTotal:  1 kB\n", "meminfo")
    membership = script(tmp_path, "0::/jobs/mine\n", "membership")
    assert limits.memory(tmp_path, membership, info) == 8001 * 1024
    script(tmp_path, "max", "jobs/mine/memory.max")
    script(tmp_path, "5000", "jobs/memory.max")
    assert limits.memory(tmp_path, membership, info) == 6024
    monkeypatch.setattr(pool, "MEMORY", 2**20)
    memory, dtype = pool.Pool(), paddle.uint8.dtype
    held = memory.empty((600_000,), dtype)
    with pytest.raises(MemoryError, match="600,000 bytes.*in use"):
        memory.empty(held.shape, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("files", 300),
        pytest.param("paddle_models", 12, marks=pytest.mark.exhaustive),
        pytest.param("paddle_models", 100, marks=pytest.mark.exhaustive),
        pytest.param("forged_for_paddle", 80, marks=pytest.mark.exhaustive),
        pytest.param("arguments", 2, marks=pytest.mark.exhaustive),
        pytest.param("forged", 30, marks=pytest.mark.exhaustive),
    ],
)
def test_mutations_give_the_right_result_or_a_clear_error(kind, count, tmp_path):
    outcomes = json.loads(
        python("-m", "support.mutations", kind, tmp_path, count, cwd=TESTS).stdout
    )
    assert outcomes.keys() == {"read", "refused"}
