"""Programs that leave no gradient graph run as one graph of launches, and nothing shows it."""

import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from support import tracing
from support.helpers import leaf
from support.networks import small_resnet
from support.steps import Job, adam, bits, compare, images, mlp, rows, usual

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, optimizer, static
from imperative.core.aliases import with_aliases
from imperative.ir import commit
from imperative.jit import to_static


def compiled(job, step=usual, **options):
    return to_static(lambda *inputs: step(job, *inputs), full_graph=True, **options)


def warmed_up(model=mlp, batch=rows, step=usual, calls=3):
    job = Job(model, adam)
    run = compiled(job, step)
    for i in range(calls):
        run(*batch(i))
    return job, run


def _sum_of_losses(job, x, y):
    logits = job.model(x)
    loss = F.cross_entropy(logits, y) / 2 + 0.1 * logits.square().mean()
    loss.backward()
    job.optimizer.step()
    job.optimizer.clear_grad()
    return loss, F.softmax(logits), logits[0], logits.argmax(1), job.model[0].weight


def _by_hand(job, x, y):
    F.cross_entropy(job.model(x), y).backward()
    for p in job.model.parameters():
        p.set_value(p - 0.1 * p.grad)
        p.clear_gradient()


def _two_updates(job, x, y):
    """The second forward pass needs the first update, as in a GAN."""
    return usual(job, x, y[:1].expand(y.shape)), usual(job, x, y)


def _averages_weights(job, x, y):
    first, second = job.model[0].bias, job.model[3].weight
    before = second.detach() + 0
    usual(job, x, y)
    first.set_value(0.5 * first + 0.5 * second.sum(1))
    return before, second.detach() * 1


def _swaps(job, x, y):
    usual(job, x, y)
    with paddle.no_grad():
        first, second = job.model[0].bias, job.model[3].weight
        old = first.clone()
        first[:] = second[:, 0]
        second[:, 0] = old


def _has_constants(job, x, y):
    x = x * paddle.to_tensor([1.0, 2, 3, 4, 5, 6]) + paddle.randint(0, 2, [6]).astype("float32")
    x[0] = 0
    return usual(job, x, y)


@pytest.mark.parametrize(
    "step",
    [usual, _sum_of_losses, _by_hand, _two_updates, _averages_weights, _swaps, _has_constants],
)
def test_the_third_call_runs_a_graph(step):
    with tracing.recordings(1), tracing.graph_runs(4):
        compare(step)


@pytest.mark.exhaustive_if_emulated
def test_a_resnet_runs_a_graph_and_copies_no_state(device):
    with (
        tracing.graph_runs(2),
        mock.patch.object(commit, "_append", side_effect=commit._append) as appended,
    ):
        compare(usual, small_resnet, batch=images, steps=4)
    assert not appended.called


def test_gradients_that_are_left_are_not_copied_and_share_nothing():
    def step(job, x, y):
        first, last = job.model[0].bias, job.model[3].weight
        job.optimizer.clear_grad()
        loss = F.cross_entropy(job.model(x), y) + (job.extra + job.twin).square().sum()
        loss.backward()
        return first.grad, last.grad

    job = Job(mlp, adam)
    job.extra, job.twin = leaf([1.0]), leaf([2.0])
    run = compiled(job, step)
    with tracing.graph_runs(2):
        for i in range(5):
            job.extra.grad = job.twin.grad = None
            got = run(*rows(i))
            job.extra.grad.zero_()
            assert job.twin.grad.tolist() == [6]
    assert bits(got) == bits([job.model[0].bias.grad, job.model[3].weight.grad])
    copies = [op for op in run._latest._replay.program.ops if op.type == "copy"]
    assert len(copies) < 6


def test_results_are_not_overwritten():
    _, run = warmed_up(step=_sum_of_losses)
    first = run(*rows(5))[:4]
    before = bits(first)
    run(*rows(6))
    assert bits(first) == before


def test_results_share_memory_as_they_do_eagerly():
    def views(x):
        y = x * 2
        return x[0], y, y.T, y

    run = to_static(views)
    with tracing.graph_runs(2):
        for _ in range(4):
            row, y, transposed, again = run(x := paddle.ones([2, 3]))
            row[0], transposed[2, 1] = 5, 7
            assert (x[0, 0].item(), y[1, 2].item(), again is y) == (5, 7, True)


@pytest.mark.parametrize("calls", [1, 3], ids=["interpreted", "graph"])
@pytest.mark.parametrize("step", [usual, _two_updates])
def test_a_bad_label_changes_nothing_and_names_its_line(step, calls):
    job, run = warmed_up(small_resnet, images, step, calls)
    before = bits(job.state())
    with pytest.raises(IndexError, match=r"steps.py:\d+: .*99"):
        run(images(1)[0], paddle.to_tensor([0, 0, 0, 99]))
    assert bits(job.state()) == before


@pytest.fixture
def ctrl_c():
    usual_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, usual_handler)


@pytest.mark.parametrize("calls", [0, 1, 3], ids=["traced", "interpreted", "graph"])
def test_ctrl_c_waits_until_the_step_is_whole(calls, ctrl_c):
    def make(parameters):
        groups = [{"params": parameters[:2], "beta1": 0.5}, {"params": parameters[2:]}]
        return optimizer.Adam(optimizer.lr.ExponentialDecay(0.1, 0.5), parameters=groups)

    def step(job, x, y):
        usual(job, x, y)
        job.optimizer._learning_rate.step()

    def state(job):
        return bits(job.state()), job.optimizer.get_lr()

    job = Job(mlp, make)
    for i in range(calls + 1):
        step(job, *rows(i))
    want, job = state(job), Job(mlp, make)
    run = compiled(job, step)
    for i in range(calls):
        run(*rows(i))
    reader = mock.Mock(before_write=lambda _: ctrl_c())
    job.model[0].weight._storage.announce_writes(reader)
    with pytest.raises(KeyboardInterrupt):
        run(*rows(calls))
    assert state(job) == want


def test_a_graph_from_before_a_step_is_known_to_be_spoilt():
    job, run = warmed_up()
    loss = job.model(rows(0)[0]).sum()
    run(*rows(0))
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_weights_and_inputs_may_change_their_memory_and_layout():
    def between(job, i):
        weight = job.model[0].weight
        if i in (3, 5):
            weight._data = weight._data.copy("F" if i == 5 else "C")

    def batch(i):
        x, y = rows(i)
        return x.T.clone().contiguous().T if i in (4, 9) else x, y

    compare(usual, batch=batch, between=between, steps=11)


def test_a_short_batch_and_evaluation_have_graphs_of_their_own():
    def between(job, i):
        job.model.eval() if i % 3 == 1 else job.model.train()

    with tracing.recordings(3), tracing.graph_runs(3):
        compare(
            usual, batch=lambda i: rows(i, 5 - (i % 3 == 1)), between=between, traces=3, steps=9
        )


def test_the_anomaly_mode_sees_each_op():
    job, run = warmed_up()
    before, (x, y) = bits(job.state()), rows(0)
    infinite = x / 0
    with paddle.autograd.detect_anomaly(), pytest.raises(FloatingPointError, match="steps.py"):
        run(infinite, y)
    assert bits(job.state()) == before
    with tracing.graph_runs(1):
        run(x, y)


def _convolutions():
    return nn.Sequential(nn.Conv2D(3, 16, 3), nn.BatchNorm2D(16), nn.ReLU(), nn.Conv2D(16, 16, 3))


def test_inference_never_uses_stale_filters():
    model, x = _convolutions().eval(), images(0)[0]
    run, weight = to_static(lambda x: model(x)), model[3].weight
    changes = {
        3: lambda: weight.set_value(weight * 2),
        7: lambda: weight[0].add_(paddle.ones([1])),
        11: lambda: model[1]._mean.add_(paddle.ones([1])),
        13: lambda: np.from_dlpack(weight.detach()).__imul__(2),
    }
    with paddle.no_grad(), tracing.recordings(4), tracing.graph_runs(10):
        for i in range(16):
            changes.get(i, bool)()
            assert bits(run(x)) == bits(model(x))


def test_no_grad_may_be_within_the_function():
    model, (x, _) = mlp().eval(), rows(0)
    run = to_static(paddle.no_grad(lambda x: model(x)))
    with tracing.graph_runs(1):
        assert bits([run(x) for _ in range(3)]) == bits([model(x).detach()] * 3)


def test_weights_that_change_before_each_call_share_one_graph():
    model, x = _convolutions().eval(), images(0)[0]
    run = to_static(lambda x: model(x))
    with paddle.no_grad(), tracing.recordings(2), tracing.graph_runs(4):
        for _ in range(8):
            assert bits(run(x)) == bits(model(x))
            model[0].weight.scale_(0.5)


def test_arguments_that_share_another_librarys_memory():
    run, memory = to_static(lambda x, y: x.add_(y) + y), np.ones(2, "float32")
    for _ in range(3):
        run(paddle.ones([2]), paddle.ones([2]))
    assert run(paddle.from_dlpack(memory), paddle.from_dlpack(memory)).tolist() == [4, 4]


def test_shapes_that_keep_changing_are_seldom_recorded_or_traced():
    open_ended = to_static(lambda x: x * 2, [static.InputSpec([None])])
    with tracing.recordings(5):
        for size in [1, 1, *np.repeat(np.arange(2, 42), 2)]:
            assert open_ended(paddle.ones([size])).sum() == 2 * size
    fixed = to_static(lambda x: x * 2)
    with tracing.traces(65):
        for size in range(1, 200):
            assert fixed(paddle.ones([size])).shape == [size]


def test_threads_share_a_graph():
    model = mlp().eval()
    run, batches = paddle.no_grad(to_static(lambda x: model(x))), [rows(i)[0] for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(run, batches))
    assert bits(got) == bits(list(map(paddle.no_grad(model), batches)))


def test_threads_draw_different_numbers():
    draw = to_static(lambda x: x + paddle.rand([4]))
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(draw, [paddle.zeros([4])] * 100))
    assert len({x.numpy().tobytes() for x in drawn}) == 100


def test_a_function_of_ours_that_sets_itself_up_costs_no_second_trace():
    fresh = with_aliases(F.softmax.__wrapped__)
    run = to_static(lambda x: fresh(x, axis=0))
    with tracing.traces(1):
        for _ in range(2):
            run(paddle.ones([2]))


def test_tracing_keeps_no_dead_values():
    def function(x):
        first = weakref.ref((x := x.exp())._data)
        x = x.sin()
        assert first() is None
        return x

    to_static(function)(paddle.ones([3]))


def test_a_program_runs_a_graph(fresh_programs):
    def history(run):
        paddle.seed(1)
        with static.program_guard(main := static.Program(), startup := static.Program()):
            x, y = static.data("x", [-1, 6]), static.data("y", [-1], "int64")
            loss = F.cross_entropy((model := mlp())(x), y)
            optimizer.Adam(0.01).minimize(loss)
        executor, weight = static.Executor(), model[0].weight
        executor.run(startup)
        feeds = [dict(zip("xy", rows(i), strict=True)) for i in range(5)]
        return bits([run(executor)(main, feed, [loss, weight, loss]) for feed in feeds])

    with tracing.graph_runs(0):
        want = history(lambda _: static.Executor().run)
    with tracing.graph_runs(3):
        assert history(lambda executor: executor.run) == want


def test_a_program_does_not_write_to_its_feed(fresh_programs):
    with static.program_guard(main := static.Program()):
        x = static.data("x", [2])
        x.scale_(3)
    executor, fed = static.Executor(), paddle.ones([2])
    assert [executor.run(main, {"x": fed}, [x])[0].tolist() for _ in range(3)] == [[3, 3]] * 3
    assert fed.tolist() == [1, 1]


def test_a_loaded_model_runs_a_graph(tmp_path):
    model, x = small_resnet().eval(), images(0)[0]
    paddle.jit.save(model, tmp_path / "model", [static.InputSpec([None, 3, 8, 8])])
    loaded = paddle.jit.load(tmp_path / "model")
    with paddle.no_grad(), tracing.graph_runs(2):
        assert bits([loaded(x) for _ in range(4)]) == bits([model(x)] * 4)
    assert not loaded(x).stop_gradient
