import collections
import functools
import gc
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support.cuda import HAS_CUDA, NO_CUDA

import imperative as paddle
import kernels_cpu
from imperative.core import devices, names
from imperative.core.modes import modes
from imperative.ir import static_builder
from kernels_cpu import precision
from kernels_cpu.runtime import pool
from kernels_cpu.runtime.pairs import PAIR

pytest_plugins = ["support.datasets", "support.paddle_programs"]

# Tests run side by side, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the processes that start from this one
# Only the tests that ask for a device run on another one.
os.environ.setdefault("IMPERATIVE_DEVICE", "cpu")

# Numba leaves millions of objects that live on, and which each full collection would go through.
gc.set_threshold(20_000, 20, 20)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


CARDS = devices.look_for_cards()
NO_CARD = pytest.param(None, id="card", marks=pytest.mark.skip(f"no card: {CARDS.problem}"))
GPUS = [
    pytest.param("emulator", marks=pytest.mark.emulated),
    *([pytest.param(card, id=f"card{card.index}") for card in CARDS.gpus if card] or [NO_CARD]),
]


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Long tests go first, or one worker would be left with them while the other stood idle.

    Of those, MPI's go last, since each of its ranks would compile the kernels that are not cached.
    """
    items.sort(key=lambda item: item.path.name == "test_mpi.py")
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)
    for item in items:
        if item.get_closest_marker("emulated") and item.get_closest_marker(
            "exhaustive_if_emulated"
        ):
            item.add_marker(pytest.mark.exhaustive)


def pytest_terminal_summary(terminalreporter):
    """A line for each reason to skip, where `-rs` would give one for each test."""
    skipped = collections.defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        skipped[report.longrepr[2].removeprefix("Skipped: ")].append(report.nodeid)
    for reason, tests in skipped.items():
        files = [test for test in tests if "::" not in test]
        whole = f", and all of {', '.join(sorted(set(files)))}" if files else ""
        terminalreporter.write_line(f"skipped {len(tests) - len(files)} tests{whole}: {reason}")


@functools.cache
def _emulator():
    if not HAS_CUDA:
        pytest.skip(NO_CUDA)
    from kernels_cuda.emulator.device import Emulator

    return Emulator()


def _made_current(device, monkeypatch):
    device = _emulator() if device == "emulator" else device
    if device != "cpu":
        gpus = CARDS.gpus if device in CARDS.gpus else [device]
        monkeypatch.setattr(devices, "survey", lambda: devices.Survey(gpus, ""))
    monkeypatch.setattr(devices, "_default", device)
    yield device
    devices.synchronize(device)


@pytest.fixture(params=["cpu", *GPUS])
def device(request, monkeypatch):
    """Runs a test on the CPU, on the emulator and on each card."""
    yield from _made_current(request.param, monkeypatch)


@pytest.fixture(params=GPUS)
def gpu(request, monkeypatch):
    yield from _made_current(request.param, monkeypatch)


@pytest.fixture
def emulator(monkeypatch):
    yield from _made_current("emulator", monkeypatch)


@pytest.fixture
def bfloat16_products():
    """The CPU's products round to bfloat16 where they may, with the instruction or without."""
    was_allowed = bool(precision.precisions())
    precision.allow_bfloat16(True)
    yield
    precision.allow_bfloat16(was_allowed)


@pytest.fixture
def fresh_programs(monkeypatch):
    """The default programs, the scope and the names, as a new process has them."""
    monkeypatch.setattr(
        static_builder, "_DEFAULTS", (paddle.static.Program(), paddle.static.Program())
    )
    monkeypatch.setattr(names, "_namer", names.Namer())
    monkeypatch.setattr(modes, "chose_eager", False)
    with paddle.static.scope_guard(paddle.static.Scope()):
        yield


@pytest.fixture(autouse=True)
def _seeded():
    paddle.seed(0)


@pytest.fixture(autouse=True)
def _poisoned_memory(monkeypatch):
    """Fill new arrays with NaN, so that an element which no kernel wrote cannot pass by luck."""
    allocate = pool.empty

    def empty(shape, dtype, strides=None):
        array = allocate(shape, dtype, strides)
        array.fill(np.nan if dtype.kind == "f" else 0x7FC07FC0 if dtype == PAIR else 113)
        return array

    monkeypatch.setattr(pool, "empty", empty)
    monkeypatch.setattr(pool, "scratch", pool.fresh_scratch)


@pytest.fixture
def kernel_calls(monkeypatch):
    """Counts the calls of each function of the kernel interface."""
    calls = collections.Counter()

    def counted(name, function):
        def call(*args, **kwargs):
            calls[name] += 1
            return function(*args, **kwargs)

        return call

    for name in vars(kernels_cpu.kernels):
        monkeypatch.setattr(
            kernels_cpu.kernels, name, counted(name, getattr(kernels_cpu.kernels, name))
        )
    return calls
