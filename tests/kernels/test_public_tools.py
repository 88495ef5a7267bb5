"""`imperative.kernels.cpu`, as a user would use it."""

import math
import runpy
import threading

import numpy as np
import pytest
from numba.core.environment import Environment
from support.helpers import assert_close, normal, script

from imperative.kernels import cpu
from imperative.kernels.cpu import LANES, Array, Floats, Real, load, splat, store
from kernels_cpu.runtime import cache

# Threads and arguments


@cpu.kernel
def count(part: int, parts: int, x: Floats, bins: Array, width: Real, n: int = 4) -> None:
    first, last = cpu.share(len(x), part, parts)
    for i in range(first, last):
        if 0 <= x[i] / width < n:
            bins[part * n + int(x[i] / width)] += 1


@pytest.mark.parametrize("parts", [1, 2, 5])
def test_each_part_has_its_share(parts):
    x, bins = abs(normal(7, 11)), np.zeros((parts, 4), "int32")
    count(x, bins, width=0.5, parts=parts)
    assert bins.any(1).all()
    assert bins.sum(0).tolist() == np.histogram(x, 4, (0, 2))[0].tolist()


def test_a_helper_that_is_called_from_python_runs_there():
    assert cpu.share(10, 1, 2) == (5, 10)
    with pytest.raises(NotImplementedError, match="not usable in pure-python"):
        load(np.ones(4), 0, 4)


X, BINS = normal(4, 6), np.zeros(4, "int32")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((X.T, BINS, 1), r"count: x, float32\[6, 4\], is not C-contiguous.*x.copy"),
        ((X, np.broadcast_to(BINS, 4), 1), "bins, .* is read-only"),
        ((X.astype(int), BINS, 1), "all float32 or all float64, got int64 for x"),
        ((X, BINS.astype("float16"), 1), "cannot read bins, which is float16"),
        (([1.0], BINS, 1), "x must be a NumPy array, got a list"),
        ((X, BINS, "1"), "width must be a Python float, got '1'"),
        ((X, BINS, 1, 2.5), "n must be a Python int, got 2.5"),
        ((X, BINS), r"takes \(x, bins, width, n\): missing .*width"),
    ],
)
def test_a_wrong_argument_is_named(args, message):
    with pytest.raises((TypeError, ValueError), match=message):
        count(*args)


def test_a_kernel_with_no_module_loads_from_the_cache(tmp_path, monkeypatch, capsys):
    source = """
        def seven(part: int, parts: int, x: Floats):
            x[0] = 7
    """
    path, (x, y) = str(script(tmp_path, source)), np.zeros((2, 1), "float32")
    cpu.kernel(runpy.run_path(path, {"Floats": Floats})["seven"])(x)
    monkeypatch.setattr(Environment, "_memo", {})  # as in a new process
    monkeypatch.setenv("IMPERATIVE_SHOW_COMPILATION", "1")
    cpu.kernel(runpy.run_path(path, {"Floats": Floats})["seven"])(y)
    assert (x[0], y[0], capsys.readouterr().err) == (7, 7, "")


def test_a_kernel_from_exec_may_have_globals_that_do_not_pickle(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    names, x = {"Floats": Floats, "lock": threading.Lock()}, np.zeros(1, "float32")
    exec("def eight(part: int, parts: int, x: Floats): x[0] = 8", names)
    cpu.kernel(names["eight"])(x)
    assert x[0] == 8
    assert list(tmp_path.iterdir())


def test_floats_have_one_dtype_and_there_is_a_part():
    @cpu.kernel
    def copy(part: int, parts: int, x: Floats, out: Floats) -> None: ...

    with pytest.raises(TypeError, match="got float32 for x, float64 for out"):
        copy(X, X.astype(float))
    with pytest.raises(ValueError, match="parts must be a positive integer, got 0"):
        copy(X, X, parts=0)


def unannotated(part, parts, x): ...
def with_a_list(part, parts, x: list): ...
def with_no_part(x: Floats): ...
def with_no_floats(part, parts, x: Array, scale: Real): ...
def asserting(part, parts, x: Floats):
    if x[0] < 0:
        raise ValueError


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unannotated, "x of unannotated has no annotation.*use Floats or Array"),
        (with_a_list, "has the annotation <class 'list'>"),
        (with_no_part, "must be `part, parts`"),
        (with_no_floats, "has none; use float"),
        (asserting, "another thread would lose"),
        (count, "plain Python function"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(function, message):
    with pytest.raises(TypeError, match=message):
        cpu.kernel(function)


def calls_python(part, parts, x: Floats):
    x[0] = normal(1)


def branches(part, parts, x: Floats):
    if load(x, 0, 4) < 0:
        x[0] = 1


def sums_from_a_number(part, parts, x: Floats):
    x[0] = cpu.lane_sum(0.0)


def skips(part, parts, x: Floats):
    store(x, 0, 2, load(x[::2], 0, 2))


def adds_masks(part, parts, x: Floats):
    x[0] = (splat(x, 0) < 1) + (splat(x, 0) < 1)


def has_two_axes(part, parts, x: Floats):
    x[0, 0] = 1


def allocates(part, parts, x: Floats):
    x[0] = np.zeros(3)[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (calls_python, "normal is a Python function; decorate it with @helper"),
        (branches, "take no vectors; use where"),
        (sums_from_a_number, "lane_sum does not take a number.*splat"),
        (skips, r"load does not take \(array\(float32, 1d, A\)"),
        (adds_masks, "add does not take .bool"),
        (has_two_axes, "takes one index"),
        pytest.param(allocates, "cannot make new arrays", marks=pytest.mark.exhaustive),
    ],
)
def test_code_that_cannot_be_compiled_is_explained_at_its_line(function, message):
    with pytest.raises(
        TypeError, match=f"cannot compile {function.__name__} .*{message}"
    ) as caught:
        cpu.kernel(function)(X.copy())
    assert f"test_public_tools.py:{function.__code__.co_firstlineno + 1}: " in str(caught.value)


# Vectors


@cpu.kernel
def mixed(part: int, parts: int, x: Floats, out: Floats, peak: Floats) -> None:
    most = splat(x, -math.inf)
    for i in range(0, len(x), LANES):
        v = load(x, i, len(x) - i)
        most = cpu.maximum(most, cpu.where(cpu.first_lanes(len(x) - i), v, -math.inf))
        v = cpu.where(~(v < -1), cpu.power(2, abs(v)), cpu.maximum(v, -2))
        v -= 1
        v *= 3
        v /= 2
        store(out, i, len(x) - i, v)
    peak[0] = cpu.lane_max(most)


@pytest.mark.parametrize("last", [-9, -0.01, 4, -np.nan, np.nan])
def test_operators_numbers_and_the_greatest_lane(last):
    x = np.append(-abs(normal(2 * LANES + 2)) - 0.1, last).astype("float32")
    out, peak = np.empty_like(x), np.empty(1, "float32")
    mixed(x, out, peak)
    assert_close(out, 1.5 * (np.where(x < -1, np.maximum(x, -2), 2.0 ** abs(x)) - 1), atol=3e-7)
    np.testing.assert_array_equal(peak[0], x.max())
