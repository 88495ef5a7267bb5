import collections
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import imperative as paddle
import kernels_cpu
from kernels_cpu.runtime import pool

# Tests run side by side, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    paddle.seed(0)


@pytest.fixture(autouse=True)
def _poisoned_memory(monkeypatch):
    """Fill new arrays with NaN, so that an element which no kernel wrote cannot pass by luck."""
    allocate = pool.empty

    def empty(shape, dtype):
        array = allocate(shape, dtype)
        array.fill(np.nan if dtype.kind == "f" else 113)
        return array

    monkeypatch.setattr(pool, "empty", empty)


@pytest.fixture
def kernel_calls(monkeypatch):
    """Counts the calls of each function of the kernel interface."""
    calls = collections.Counter()

    def counted(name, function):
        def call(*args, **kwargs):
            calls[name] += 1
            return function(*args, **kwargs)

        return call

    for name in filter(str.islower, kernels_cpu.__all__):
        monkeypatch.setattr(kernels_cpu, name, counted(name, getattr(kernels_cpu, name)))
    return calls
