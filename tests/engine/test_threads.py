"""What threads may share. `test_faults.py` has inference, and `test_runtime.py` the kernels."""

import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.helpers import assert_close, leaf
from support.programs import building

import imperative as paddle
import imperative.nn.functional as F
from imperative import fluid, nn, static
from imperative.core.locks import locks

THREADS = 4


def in_threads(work, times=1):
    """The results of `times` calls in each thread. Threads often pause as a function returns,
    most of all within kernels, so that a race shows in a few calls."""
    start = threading.Barrier(THREADS)

    def run(seed):
        chance = random.Random(seed).random

        def pause(frame, event, _):
            is_kernel = frame.f_globals.get("__name__", "").startswith("kernels_cpu")
            if event.endswith("return") and chance() < (0.2 if is_kernel else 0.03):
                time.sleep(1e-6)

        start.wait()
        sys.setprofile(pause)
        try:
            return [work() for _ in range(times)]
        finally:
            sys.setprofile(None)

    with ThreadPoolExecutor(THREADS) as threads:
        return [result for own in threads.map(run, range(THREADS)) for result in own]


def test_threads_add_to_one_gradient():
    weights = [leaf([1.0]) for _ in range(8)]
    in_threads(lambda: paddle.concat(weights).backward(), 4)
    assert [weight.grad.item() for weight in weights] == [16] * 8


def test_threads_go_back_through_one_retained_graph():
    x = leaf(np.ones(20, "float32"))
    hidden = x * 3
    hidden.retain_grads()
    in_threads(lambda: hidden.sum().backward(retain_graph=True), 4)
    assert (set(hidden.grad.tolist()), set(x.grad.tolist())) == ({16}, {48})


def test_a_graph_that_is_released_during_a_pass_is_an_error_that_says_so():
    hidden = leaf([1.0]).exp()
    later = hidden * 2
    later.register_hook(lambda grad: hidden.backward())
    with pytest.raises(RuntimeError, match="released.*gradient of exp"):
        later.backward()


def test_threads_use_one_view_after_a_write_to_its_base():
    x, base = leaf([1.0]), paddle.zeros([1])
    view, turn = base[:][:][:], threading.Barrier(THREADS, lambda: base.copy_(x))

    def use():
        turn.wait()
        (view * 1).backward()

    in_threads(use, 4)
    assert x.grad.item() == 16


def noise(x):
    return x + F.dropout(paddle.ones_like(x)) * paddle.rand(x.shape)


def traced_noise(_):
    traced, x = paddle.jit.to_static(noise), paddle.zeros([50])
    traced(x), traced(x)
    return lambda: traced(x)


def loaded_noise(folder):
    paddle.jit.save(noise, folder / "noise", [static.InputSpec([50])])
    loaded = paddle.jit.load(folder / "noise")
    return lambda: loaded(paddle.zeros([50]))


def executed_noise(_):
    with building() as main:
        out = noise(paddle.zeros([50]))
    executor = static.Executor()
    return lambda: executor.run(main, fetch_list=[out])[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda _: lambda: paddle.rand([50]),
        lambda _: lambda: paddle.randn([50]),
        lambda _: lambda: paddle.randint(0, 100, [50]),
        lambda _: lambda: paddle.randperm(50),
        lambda _: lambda: F.dropout(paddle.ones([50])),
        lambda _: lambda: nn.Linear(50, 100).weight,
    ],
)
def test_threads_make_the_draws_that_one_would_have_made(make, tmp_path):
    draw = make(tmp_path)
    paddle.seed(1)
    want = {np.asarray(draw()).tobytes() for _ in range(16)}
    paddle.seed(1)
    assert {np.asarray(x).tobytes() for x in in_threads(draw, 4)} == want


@pytest.mark.parametrize("make", [traced_noise, loaded_noise, executed_noise])
def test_programs_and_eager_code_in_threads_never_repeat_a_draw(make, tmp_path):
    run = make(tmp_path)
    paddle.seed(1)
    results = in_threads(lambda: np.append(run(), paddle.rand([50], "float32")), 3)
    assert len({row[-50:].tobytes() for row in results}) == 12
    assert len({(row[:50] == 0).tobytes() for row in results}) == 12
    assert paddle.get_rng_state()[0].tolist() == [1, 36]


def test_a_run_that_fails_gives_its_draws_back():
    with building() as main:
        out = paddle.rand([3])[static.data("i", [1], "int64")]
    with pytest.raises(IndexError):
        static.Executor().run(main, {"i": [7]}, [out])
    assert paddle.get_rng_state()[0].tolist() == [0, 0]


def test_a_pylayer_in_a_program_draws_in_its_turn():
    class Noise(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return paddle.rand([4])

    def three():
        first = paddle.rand([4])
        return [first, Noise.apply(first), paddle.rand([4])]

    want = [x.tolist() for x in three()]
    with building() as main:
        outs = three()
    paddle.seed(0)
    assert [x.tolist() for x in static.Executor().run(main, fetch_list=outs)] == want


@pytest.mark.parametrize("is_traced", [False, True])
def test_running_statistics_count_every_batch(is_traced):
    norm, x = nn.BatchNorm1D(20, momentum=0.99), paddle.ones([2, 20])
    call = paddle.jit.to_static(norm) if is_traced else norm
    call(x), call(x)
    in_threads(lambda: call(x), 4)
    assert_close(norm._mean, np.full(20, 1 - 0.99**18))


def test_threads_train_one_program():
    with building() as main:
        norm = nn.BatchNorm1D(20, momentum=0.99)
        loss = norm(paddle.ones([2, 20])).sum()
        paddle.optimizer.SGD(0.5).minimize(loss)
    executor = static.Executor()
    in_threads(lambda: executor.run(main), 4)
    assert_close(norm._mean, np.full(20, 1 - 0.99**16))
    assert set(norm.bias.tolist()) == {-16}


def test_threads_replay_a_write_to_one_tensor():
    total = paddle.zeros([50])
    add = paddle.jit.to_static(lambda x: total.add_(x).sum())
    add(paddle.ones([1]))
    in_threads(lambda: add(paddle.ones([1])), 4)
    assert set(total.tolist()) == {17}


def test_threads_add_to_one_tensor_in_place():
    total = paddle.zeros([50])
    in_threads(lambda: total.add_(1), 4)
    assert set(total.tolist()) == {16}


def test_reading_a_cleared_gradient_loses_no_other_threads_sum():
    weights = [leaf([1.0]) for _ in range(8)]
    for weight in weights:
        weight.backward()
        weight.clear_grad()
    in_threads(lambda: [(weight.grad, weight.backward()) for weight in weights])
    assert [weight.grad.item() for weight in weights] == [THREADS] * 8


def test_threads_add_gradients_through_a_traced_step():
    weight = leaf([1.0])

    def step():
        (weight * 1).backward()

    traced = paddle.jit.to_static(step, full_graph=True)
    in_threads(lambda: (traced(), traced(), step()), 4)
    assert weight.grad.item() == 48


def test_threads_flatten_one_image():
    image = F.max_pool2d(paddle.zeros([1, 2, 3, 3]), 1)

    def flatten_and_write():
        flat = image.flatten()
        image[0, 0, 0, 0] = 1.0
        return flat

    flats = in_threads(flatten_and_write, 2)
    image[0, 1, 0, 0] = 2.0
    assert {flat[9].item() for flat in flats} == {2}


def test_threads_get_names_of_their_own():
    names = in_threads(lambda: nn.Linear(1, 1).weight.name, 4)
    assert len(set(names)) == 16


def test_a_guard_on_names_belongs_to_its_thread():
    step = threading.Barrier(THREADS)

    def guarded():
        with fluid.unique_name.guard():
            step.wait()
            name = fluid.unique_name.generate("guarded")
            step.wait()
        return name

    first = fluid.unique_name.generate("guarded")
    assert in_threads(guarded) == ["guarded_0"] * THREADS
    assert fluid.unique_name.generate("guarded") not in (first, "guarded_0")


def test_threads_share_one_no_grad_object():
    shared, entered, left = paddle.no_grad(), threading.Event(), threading.Event()

    def other():
        with paddle.no_grad():
            with shared:
                entered.set()
                left.wait()
            return paddle.is_grad_enabled()

    with ThreadPoolExecutor(1) as thread:
        with shared:
            result = thread.submit(other)
            entered.wait()
        left.set()
        assert (paddle.is_grad_enabled(), result.result()) == (True, False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_child_does_not_wait_for_its_parents_threads():
    held, done = threading.Event(), threading.Event()

    def hold():
        with locks.update, locks.write:
            held.set()
            done.wait()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(hold)
        held.wait()
        if (child := os.fork()) == 0:
            os._exit(not (locks.update.acquire(False) and locks.write.acquire(False)))
        done.set()
    assert os.waitpid(child, 0)[1] == 0
