"""Plans of eager calls on a GPU, and the recorder that links calls into graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.helpers import normal

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import kernels_cpu
from imperative.core import devices
from kernels_cuda import elementwise
from kernels_cuda.emulator.device import Emulator

FLOAT32 = np.dtype("float32")


@pytest.fixture
def k(gpu):
    gpu.plans.clear()
    return devices.kernels_on(gpu)


def recorded(k, arrays, body):
    """The graph of `body(call, commit, *handles)`, whose calls also run once, for their layouts."""
    recorder, real = k.recorder(), {}

    def call(function, *handles, **attributes):
        values = {name: real.get(id(x), x) for name, x in attributes.items()}
        like = function(*[real.get(id(x)) for x in handles], **values)
        made.append(out := recorder.call(function, handles, attributes, like))
        real[id(out)] = like
        return out

    made = [recorder.input(x) for x in arrays]
    real |= {id(x): devices.copied(array) for x, array in zip(made, arrays, strict=True)}
    return recorder.finish(body(call, recorder.commit, *made))


def test_a_repeated_call_does_not_run_its_wrapper(gpu, k, monkeypatch):
    inputs = [(normal(5, 3, seed=i), normal(3, seed=i + 9)) for i in range(4)]
    sums = [k.add(*map(gpu.write, each)) for each in inputs[:2]]
    monkeypatch.setattr(elementwise, "compute", None)
    sums += [k.add(*map(gpu.write, each)) for each in inputs[2:]]
    for got, (x, y) in zip(sums, inputs, strict=True):
        np.testing.assert_array_equal(k.to_host(got), x + y)


def test_plans_tell_overlapping_arrays_from_separate_ones(gpu, k):
    values = normal(600)
    for shift in [None] * 3 + [1] * 3 + [300] * 3:
        x = gpu.write(values)
        source = gpu.write(values) if shift is None else x
        target = x.at(slice(shift or 1, (shift or 1) + 300))
        assert k.assign(target, source.at(slice(300))) is target
        np.testing.assert_array_equal(k.to_host(target), values[:300])


def test_plans_tell_the_zeros_apart(k):
    for value in [0.0] * 3 + [-0.0] * 3:
        got = k.to_host(k.full(shape=(2,), value=value, dtype=FLOAT32))
        assert np.signbit(got).tolist() == [np.signbit(value)] * 2


def test_a_planned_result_can_take_an_operands_memory(gpu, k):
    for _ in range(3):
        x, y = gpu.write(normal(7)), gpu.write(normal(7, seed=1))
        assert k.add(x, y, into=y) is y
        np.testing.assert_array_equal(k.to_host(y), normal(7) + normal(7, seed=1))


def test_a_planned_call_reports_a_bad_value(gpu, k):
    x = gpu.write(np.array([4, 6]))
    for _ in range(3):
        assert k.to_host(k.floor_divide(x, gpu.write(np.array([2, 3])))).tolist() == [2, 2]
    with pytest.raises(ZeroDivisionError):
        k.to_host(k.floor_divide(x, gpu.write(np.array([2, 0]))))


def test_a_graph_follows_its_inputs_and_keeps_no_output(gpu, k):
    def body(call, _, x, y):
        total = x
        for _ in range(20):
            total = call(k.add, total, y)
        return [total, total, x, call(k.transpose, call(k.add, x, x), order=(1, 0))]

    inputs = [(normal(16, 8, seed=i).round(), normal(8, seed=i + 9).round()) for i in range(3)]
    graph = recorded(k, list(map(gpu.write, inputs[0])), body)
    results = [graph.run(list(map(gpu.write, each))) for each in inputs]
    assert (graph.nbytes, graph.python_calls) == (2 * 16 * 8 * 4, 0)
    assert len({x.owner for each in results for x in each}) == 12
    for got, (x, y) in zip(results, inputs, strict=True):
        for array, want in zip(got, [x + 20 * y, x + 20 * y, x, 2 * x.T], strict=True):
            np.testing.assert_array_equal(k.to_host(array), want)


def test_graphs_share_one_arena():
    k = devices.kernels_on(gpu := Emulator())

    def graph_for(count):
        x = gpu.write(normal(count))
        return x, recorded(k, [x], lambda call, _, x: [call(k.add, call(k.add, x, x), x)])

    pairs = [graph_for(count) for count in (1024, 4096, 2048)]
    for x, graph in pairs * 2:
        np.testing.assert_array_equal(k.to_host(*graph.run([x])), 3 * normal(x.size))
    outputs_and_arena = 4 * (1024 + 4096 + 2048) + 4 * 4096
    assert gpu.pool.reserved - gpu.pool.used == outputs_and_arena
    gpu.pool.release()
    np.testing.assert_array_equal(k.to_host(*graph.run([x])), 3 * normal(x.size))


def test_draws_and_host_calls_run_again_at_each_replay(gpu, k):
    settings = {"shape": (40,), "dtype": FLOAT32, "p": 0.5, "kept": 2.0}

    def on_host(x):
        return gpu.write(np.sort(k.to_host(x)))

    def body(call, _, x, state):
        masked = call(k.add, call(k.add, x, x), call(k.dropout_mask, state, **settings))
        same = call(lambda x: x, call(k.add, x, x))
        return [call(k.add, call(k.add, call(on_host, masked), x), same), state]

    state, twin, x = np.array([7, 0]), np.array([7, 0]), normal(40)
    graph = recorded(k, [gpu.write(x), state], body)
    for count in 1, 2, 3:
        out, after = graph.run([gpu.write(x), state])
        want = np.sort(2 * x + kernels_cpu.kernels.dropout_mask(twin, **settings)) + x + 2 * x
        np.testing.assert_array_equal(k.to_host(out), want)
        assert after.tolist() == state.tolist() == [7, count]
        assert after is not state


@pytest.mark.parametrize("in_python", [False, True])
def test_nothing_is_stored_after_a_bad_value(in_python, gpu, k):
    def body(call, commit, state, divisor):
        new = call(k.floor_divide, state, divisor)
        commit()
        call((lambda *arrays: k.assign(*arrays)) if in_python else k.assign, state, new)
        return [new]

    state, good, bad = (gpu.write(np.array(x)) for x in ([64, 81], [2, 3], [2, 0]))
    graph = recorded(k, [state, good], body)
    graph.run([state, good])
    with pytest.raises(ZeroDivisionError):
        k.to_host(*graph.run([state, bad]))
    assert k.to_host(state).tolist() == [32, 27]
    graph.run([state, good])
    assert k.to_host(state).tolist() == [16, 9]


def test_a_graph_takes_inputs_that_are_aligned_otherwise(gpu, k):
    def body(call, commit, x, weight):
        product = call(k.matmul, x, weight, None)
        commit()
        call(k.assign, x, product)
        return []

    values, weight = normal(17).round(), normal(4, 4, seed=1).round()
    graph = recorded(k, [gpu.write(weight), gpu.write(weight)], body)
    graph.run([(x := gpu.write(values)).at(slice(1, None)).reshape(4, 4), gpu.write(weight)])
    want = np.append(values[0], values[1:].reshape(4, 4) @ weight)
    np.testing.assert_array_equal(k.to_host(x), want)


def test_threads_may_share_a_graph(gpu, k):
    def body(call, _, x):
        return [call(k.add, call(lambda x: k.add(x, x), call(k.add, x, x)), x)]

    graph = recorded(k, [gpu.write(normal(8))], body)
    inputs = [normal(8, seed=i).round() for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: k.to_host(*graph.run([gpu.write(x)])), inputs))
    np.testing.assert_array_equal(results, 5 * np.array(inputs))
