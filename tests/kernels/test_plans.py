"""Stand-ins, the compiled loop, the arena, and plans of eager calls."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.planning import planned_too

from kernels_cpu import kernels, plans
from kernels_cpu.runtime import arena, capture, pool, threads
from kernels_cpu.runtime.stand_ins import StandIn, UnplannableError

F32 = np.dtype("float32")
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, F32)


def graph_of(function, *arrays, **attributes):
    recorder = plans.Recorder()
    like = function(*[x.copy() for x in arrays], **attributes)
    out = recorder.call(function, list(map(recorder.input, arrays)), attributes, like)
    return recorder.finish([out]), recorder.unplanned


@pytest.mark.parametrize(
    "use",
    [
        *(bool, np.asarray, np.add.reduce, np.count_nonzero, float, list),
        *(
            lambda x: x == 0,
            lambda x: x + 1,
            lambda x: np.ones(6) * x,
            lambda x: np.exp(x[::2]),
            lambda x: x.any(),
        ),
        *(lambda x: x[0], lambda x: x[[0, 1]], lambda x: x[::2].ravel(), lambda x: x.tolist()),
        *(
            lambda x: x.reshape(2, 3).T.reshape(6),
            lambda x: x.astype(int),
            lambda x: x[::2].fill(0),
        ),
    ],
)
def test_a_stand_in_refuses_what_needs_values(use):
    x = plans.Recorder().input(normal(6))
    with pytest.raises((UnplannableError, TypeError, AttributeError)):
        use(x)


@given(st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9), st.integers(0, 4)), max_size=25))
def test_buffers_that_live_together_do_not_overlap(rows):
    lives = [arena.Life(size, first, first + length) for size, first, length in rows]
    offsets, total = arena.pack(lives, 64)
    placed = [(life, start) for life, start in zip(lives, offsets, strict=True) if life.size]
    assert all(start % 64 == 0 and start + life.size <= total for life, start in placed)
    for (a, at), (b, other) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last:
            assert at + a.size <= other or other + b.size <= at


def chain(x, y, length):
    recorder = plans.Recorder()
    value, other = recorder.input(x), recorder.input(y)
    for _ in range(length):
        value = recorder.call(kernels.add, [value, other], {}, x)
    return recorder.finish([value])


def test_a_chain_needs_two_buffers_and_no_python():
    x, y = normal(300, 300), np.ones((300, 300), F32)
    graph = chain(x, y, 20)
    assert (graph.launches, graph.python_calls, graph.nbytes) == (20, 0, 2 * x.nbytes)
    (first,), (second,) = graph.run([0 * y, y]), graph.run([y, y])
    np.testing.assert_array_equal(first, 20 * y)
    np.testing.assert_array_equal(second, 21 * y)


def test_threads_share_a_graph():
    y = np.ones((300, 300), F32)
    graph = chain(y, y, 20)
    with ThreadPoolExecutor(4) as workers:
        results = list(workers.map(lambda n: graph.run([n * y, y])[0], range(24)))
    for n, result in enumerate(results):
        np.testing.assert_array_equal(result, (n + 20) * y)


def test_outputs_share_no_memory():
    x, recorder = normal(4, 5), plans.Recorder()
    handle = recorder.input(x)
    twice = recorder.call(kernels.add, [handle, handle], {}, x)
    results = recorder.finish([handle, twice, twice, twice[1:, ::-1]]).run([x])
    for result, expected in zip(results, [x, 2 * x, 2 * x, 2 * x[1:, ::-1]], strict=True):
        np.testing.assert_array_equal(result, expected)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *results], 2))


def test_python_runs_between_launches():
    x, recorder = normal(4, 6)[:, ::-2], plans.Recorder()
    handle = recorder.input(x)
    twice = recorder.call(kernels.add, [handle[1:], handle[:-1]], {}, x[1:].copy())
    rows = recorder.call(np.cumsum, [twice], {"axis": 1}, np.cumsum(x[1:], 1))
    graph = recorder.finish([recorder.call(kernels.multiply, [rows, rows], {}, x[1:].copy())])
    assert graph.python_calls == 1
    other = normal(4, 6)[:, ::-2]
    np.testing.assert_array_equal(graph.run([other])[0], np.cumsum(other[1:] + other[:-1], 1) ** 2)


def test_a_temporary_of_numpys_is_not_taken_for_a_table():
    @plans.plannable
    def wrapper(x):
        return kernels.add(x, kernels.add(np.ones(x.shape, F32), x))

    x = normal(200, 200)
    graph, (reason,) = graph_of(wrapper, x)
    assert "temporary" in reason
    np.testing.assert_array_equal(graph.run([x])[0], x + (1 + x))


def test_a_failed_check_raises_before_later_calls():
    x, labels, state = normal(3, 4), np.array([0, -100, 3]), np.zeros((), F32)
    recorder, attributes = plans.Recorder(), {"ignore_index": -100}
    *handles, target = map(recorder.input, [x, labels, state])
    like = kernels.mean_class_loss(x, labels, **attributes)
    loss, _ = recorder.call(kernels.mean_class_loss, handles, attributes, like)
    recorder.call(kernels.assign, [target, loss], {})
    graph = recorder.finish([])
    assert not graph.python_calls
    for bad in 4, -1:
        with pytest.raises(IndexError, match=str(bad)):
            graph.run([x, np.array([0, bad, 3]), state])
    assert state == 0
    graph.run([x, labels, state])
    assert state == pytest.approx(-(x[0, 0] + x[2, 3]) / 2)


def test_a_failed_check_may_take_another_way():
    x = normal(5, 3)
    graph, unplanned = graph_of(kernels.take, x, np.array([0, 4]))
    assert not unplanned
    for index in [1, 2], [-1, 2]:
        np.testing.assert_array_equal(graph.run([x, np.array(index)])[0], x[index])


def test_a_callback_runs_only_when_its_status_is_set():
    @plans.plannable
    def wrapper(x, status):
        out = kernels.add(x, x)
        capture.when(status, np.negative, out, out)
        return kernels.add(out, x)

    x, clear, last = normal(7), np.zeros(9, np.uint8), np.eye(9, dtype=np.uint8)[8]
    graph, unplanned = graph_of(wrapper, x, clear)
    assert not unplanned
    np.testing.assert_array_equal(graph.run([x, clear])[0], 2 * x + x)
    np.testing.assert_array_equal(graph.run([x, last])[0], -x)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
def test_fills_end_where_their_arrays_do(dtype):
    @plans.plannable
    def wrapper(x):
        x[1:6] = 3
        return x

    x = np.zeros(8, dtype)
    graph, unplanned = graph_of(wrapper, x)
    assert not unplanned
    graph.run([x])
    np.testing.assert_array_equal(x, np.array([0, 3, 3, 3, 3, 3, 0, 0]).astype(dtype))


def test_a_table_has_the_addresses_of_each_run():
    graph, _ = graph_of(
        plans.plannable(lambda x, y: capture.addresses(y[2:], x)), normal(4), normal(4)
    )
    x, y = normal(4), normal(4)
    assert graph.run([x, y])[0].tolist() == [y.ctypes.data + 8, x.ctypes.data]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (1,), (37,), (3, 1, 50)])
def test_numpys_loops_give_numpys_bits(shape, dtype):
    x, y = (np.asarray(3 * normal(*shape)).astype(dtype).T for _ in range(2))
    names = ["equal", "less_than", "maximum"] + ["negative", "add"] * (dtype != "bool")
    names += ["exp", "tanh", "log", "sigmoid", "sin", "atan2"] * dtype.startswith("float")
    for kernel in [getattr(kernels, name) for name in names]:
        is_unary = kernel.__code__.co_argcount == 1
        for operands in [(x,)] if is_unary else [(x, y), (np.asarray(y.flat[0]), x)]:
            assert planned_too(kernel, operands, {})[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "axes"), [((300, 2), (0,)), ((7, 9, 19), (0, 1)), ((120, 100), (0,)), ((1, 3), (0,))]
)
def test_a_planned_sum_of_rows_rounds_as_numpys(shape, axes, dtype):
    x = (normal(*shape) * 10.0 ** random.integers(-12, 12, shape)).astype(dtype)
    x[-1] -= x.sum(0)
    assert planned_too(kernels.reduce_sum, [x], {"axes": axes, "keepdim": False})[1]


def counting(kernel):
    """A wrapper, and a list of its calls on real arrays."""
    calls = []

    def wrapper(*arrays):
        calls.extend([] if isinstance(arrays[0], StandIn) else [arrays])
        return kernel(*arrays)

    return wrapper, calls


def test_an_eager_call_is_planned_for_each_layout_and_setting(monkeypatch):
    (wrapper, calls), planned = counting(kernels.add), plans.Planned()
    x, y, per_plan = normal(200, 200), normal(200, 200), plans.CALLS_BEFORE_PLANNING + 1

    def direct_calls(*arrays):
        calls.clear()
        for _ in range(2 * per_plan):
            np.testing.assert_array_equal(planned.call(wrapper, arrays, {}), np.add(*arrays))
        return len(calls)

    assert direct_calls(x, y) == 2 * per_plan  # a user's wrapper
    plans.plannable(wrapper)
    capture.forget_plans()
    assert [direct_calls(x, y), direct_calls(y, x), direct_calls(x.T, y)] == [per_plan, 0, per_plan]
    monkeypatch.setattr(threads, "COUNT", threads.COUNT + 1)
    assert direct_calls(x, y) == per_plan


def test_a_capture_leaves_the_pool_as_it_was():
    def failing(x):
        pool.empty((3,), F32)
        return np.sort(x)

    graph_of(plans.plannable(failing), normal(3))
    assert type(pool.empty((3,), F32)) is np.ndarray


def test_captures_share_the_address_space_of_their_stand_ins():
    x = np.empty(1000, np.float32)
    first, second = (plans.Recorder().input(x) for _ in range(2))
    assert np.shares_memory(first.shadow, second.shadow)
