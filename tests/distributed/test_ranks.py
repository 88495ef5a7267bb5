"""What holds for any number of ranks. test_mpi.py runs this file under mpiexec too.

The reference is one process on the combined batch, which each rank works out with plain layers.
"""

import contextlib
import copy
import gc
import os
import re
import tracemalloc
import warnings

import numpy as np
import pytest
from support import tracing
from support.helpers import assert_close, normal

import imperative as paddle
import imperative.distributed as dist
import imperative.nn.functional as F
from imperative import fluid, io, nn
from imperative.comm import world
from imperative.core import devices
from imperative.distributed import fleet
from imperative.distributed.fleet.utils.hybrid_parallel_util import fused_allreduce_gradients

RANK, SIZE = dist.get_rank(), dist.get_world_size()
BATCH = 4  # on each rank
STEPS = 3
IMAGES = normal(STEPS, SIZE * BATCH, 3, 6, 6) + 2
LABELS = np.random.default_rng(0).integers(0, 5, (STEPS, SIZE * BATCH, 1))
OWN, ALL = slice(RANK * BATCH, (RANK + 1) * BATCH), slice(None)
TINY = {"comm_buffer_size": 1e-4, "last_comm_buffer_size": 0}  # a bucket for each few tensors


def gathered(value):
    dist.all_gather_object(everyones := [], value)
    return everyones


@pytest.fixture
def folder(tmp_path):
    return gathered(tmp_path)[0]


def smooth(norm=nn.BatchNorm2D, seed=0):
    """With no kink, at which a rounding error could grow."""
    paddle.seed(seed)
    return nn.Sequential(
        *(nn.Conv2D(3, 6, 3, bias_attr=False), norm(6), nn.Tanh()),
        *(nn.Conv2D(6, 4, 3, bias_attr=False), norm(4), nn.Tanh()),
        *(nn.Flatten(), nn.Linear(16, 5)),
    )


def plain(seed=0):
    return smooth(lambda _: nn.Identity(), seed)


def momentum(model=None):
    clip = nn.ClipGradByGlobalNorm(0.5)
    parameters = None if model is None else model.parameters()
    return paddle.optimizer.Momentum(0.1, parameters=parameters, grad_clip=clip)


def loss_of(model, step, part):
    images, labels = (paddle.to_tensor(x[step, part]) for x in (IMAGES, LABELS))
    return F.cross_entropy(model(images), labels)


def trained(model, part, loss_of=loss_of):
    optimizer = momentum(model)
    for step in range(STEPS):
        loss_of(model, step, part).backward()
        optimizer.step()
        optimizer.clear_grad()
    return model


def values(model):
    return [np.array(x) for x in model.state_dict().values()]


def assert_identical_on_all_ranks(arrays):
    assert len(set(gathered(b"".join(np.array(x).tobytes() for x in arrays)))) == 1


def assert_as_one_process(got, want, rtol=1e-5):
    for own, expected in zip(got, want, strict=True):
        assert_close(own, expected, rtol)
    assert_identical_on_all_ranks(got)


# Collectives


def test_the_environment():
    dist.init_parallel_env()
    env = dist.ParallelEnv()
    assert int(os.environ.get("PMI_SIZE", 1)) == SIZE == env.world_size == env.nranks
    assert gathered((env.rank, env.local_rank)) == [(i, i) for i in range(SIZE)]
    assert dist.is_initialized()
    dist.spawn((calls := []).append, [7], nprocs=SIZE)
    assert calls == [7]
    with pytest.raises(ValueError, match="mpiexec -n 9"):
        dist.spawn(print, nprocs=9)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool"])
def test_all_reduce_and_broadcast(shape, dtype):
    parts = np.array([abs(3 * normal(*shape, seed=i)).round() for i in range(SIZE)]).astype(dtype)
    references = {"SUM": np.sum, "PROD": np.prod, "MAX": np.max, "MIN": np.min}
    for name, reference in (references | ({"AVG": np.mean} if "float" in dtype else {})).items():
        x = paddle.to_tensor(parts[RANK].T).T  # not row-major
        assert dist.all_reduce(x, dist.ReduceOp[name], sync_op=False).wait()
        assert_close(x, reference(parts, 0).astype(dtype), 1e-6)
    dist.broadcast(x := paddle.to_tensor(parts[RANK]), SIZE - 1)
    np.testing.assert_array_equal(x, parts[-1])


def test_a_collective_writes_through_a_view_and_keeps_a_nan():
    x = paddle.to_tensor([[1.0, np.nan if RANK == SIZE - 1 else 0], [2, 3]])
    dist.all_reduce(x[:, 0])
    dist.all_reduce(x[:, 1], dist.ReduceOp.MAX)
    np.testing.assert_array_equal(x, [[SIZE, np.nan], [2 * SIZE, 3]])


def test_all_gather_takes_batches_of_different_sizes():
    dist.all_gather(parts := [None], paddle.full([RANK, 2], RANK))
    assert [x.tolist() for x in parts] == [[[i, i]] * i for i in range(SIZE)]
    dist.all_gather(parts, paddle.to_tensor(RANK))
    assert [x.tolist() for x in parts] == list(range(SIZE))


def test_collectives_in_a_program_and_a_trace(fresh_programs):
    def pooled(x):
        dist.all_reduce(total := x * 1)
        dist.all_gather(parts := [], x)
        return total, paddle.concat(parts)

    with paddle.static.program_guard(program := paddle.static.Program()):
        fetches = pooled(paddle.static.data("x", [-1]))
    traced = paddle.jit.to_static(pooled, full_graph=True)
    for base in range(3):
        own, everyones = np.float32([base + RANK]), base + np.arange(SIZE)
        for total, parts in traced(own), paddle.static.Executor().run(program, {"x": own}, fetches):
            assert (total.tolist(), parts.tolist()) == ([everyones.sum()], everyones.tolist())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dist.all_reduce(np.ones(2)), "got ndarray"),
        (lambda: dist.all_reduce(paddle.ones([2]), "max"), "got 'max'"),
        (lambda: dist.all_reduce(paddle.arange(2), dist.ReduceOp.AVG), "does not fit in int64"),
        (lambda: dist.all_gather(paddle.ones([2]), paddle.ones([2])), "must be a list"),
        (lambda: dist.broadcast(paddle.ones([2]), 9), "got 9"),
        (lambda: dist.barrier(group=[0]), "whole job"),
        (lambda: paddle.DataParallel(F.relu), "needs a Layer"),
        (lambda: fluid.ParallelExecutor(False, num_trainers=9), "mpiexec -n 9"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


# DataParallel

WRAPPINGS = {
    "eager": paddle.DataParallel,
    "tiny buckets": lambda model: paddle.DataParallel(model, **TINY),
    "traced inside": lambda model: paddle.DataParallel(paddle.jit.to_static(model)),
    "traced outside": lambda model: paddle.jit.to_static(paddle.DataParallel(model)),
    "copied": lambda model: copy.deepcopy(paddle.DataParallel(model)),
}


@pytest.mark.parametrize("how", WRAPPINGS)
def test_ranks_give_the_weights_of_one_process(how):
    got = trained(WRAPPINGS[how](smooth(nn.SyncBatchNorm, seed=RANK)), OWN)
    assert_as_one_process(values(got), values(want := trained(smooth(), ALL)))
    assert got.state_dict().keys() == want.state_dict().keys()


@pytest.mark.parametrize("norm", [nn.BatchNorm2D, nn.SyncBatchNorm])
def test_a_compiled_step_gives_the_bits_of_the_eager_one(norm):
    def history(wrap):
        model = paddle.DataParallel(network := smooth(norm, seed=RANK), **TINY)
        network.add_parameter("rare", network.create_parameter([5], is_bias=True))
        network.add_parameter("unused", network.create_parameter([5]))
        optimizer = momentum(model)

        def step(images, labels, update):
            logits = model(images) if RANK else model(images) + network.rare
            F.cross_entropy(logits, labels).backward()
            if update:
                optimizer.step()
                optimizer.clear_grad()

        step = wrap(step)
        for i in range(12):
            count = BATCH - (i == 9 and RANK == 0)  # so that one rank traces while others replay
            batch = (paddle.to_tensor(x[i % STEPS, OWN][:count]) for x in (IMAGES, LABELS))
            with model.no_sync() if i in (2, 6) else contextlib.nullcontext():
                step(*batch, i not in (2, 4, 6))
        assert network.unused.grad is None
        return [x.tobytes() for x in values(model)]

    want = history(lambda step: step)
    gc.collect()  # a step is traced again when a wrapper goes, as those of earlier tests would
    with tracing.replays(7 if SIZE == 1 else 6):
        assert history(lambda step: paddle.jit.to_static(step, full_graph=True)) == want


def test_converted_batch_norms_keep_their_settings():
    def network():
        return smooth(lambda channels: nn.BatchNorm(channels, act="relu", momentum=0.5))

    converted = nn.SyncBatchNorm.convert_sync_batchnorm(network())
    assert isinstance(converted[1], nn.SyncBatchNorm)
    assert isinstance(converted[1], nn.BatchNorm)
    got = trained(paddle.DataParallel(converted), OWN)
    assert_as_one_process(values(got), values(trained(network(), ALL)))


def test_plain_batch_norms_use_their_own_batch_and_keep_the_mean_statistics():
    wrapped, apart = paddle.DataParallel(smooth()), smooth()
    loss_of(wrapped, 0, OWN).backward()
    loss_of(apart, 0, OWN).backward()
    for got, own in zip(wrapped.parameters(), apart.parameters(), strict=True):
        got, own = (x if x.stop_gradient else x.grad for x in (got, own))
        assert_as_one_process([got], [np.mean(gathered(own.numpy()), 0)])


@pytest.mark.parametrize("offset", [0, 1e8])
def test_sync_batch_norm_with_uneven_and_empty_batches_to_the_second_derivative(offset):
    ends = np.cumsum([0, 7, 0, 3][: SIZE + 1])
    data, weights = (normal(ends[-1], 4, 3, seed=i, dtype="float64") for i in (1, 2))
    results = []
    for kind, part in (nn.SyncBatchNorm, slice(*ends[RANK:][:2])), (nn.BatchNorm1D, ALL):
        layer = kind(3, data_format="NLC").to(dtype="float64")
        x = paddle.to_tensor(data[part] + offset, stop_gradient=False)
        loss = ((out := layer(x)).tanh() * paddle.to_tensor(weights[part])).sum()
        (fused,) = paddle.grad(loss, x, retain_graph=True)
        (composed,) = paddle.grad(loss, x, create_graph=True)
        (second,) = paddle.grad(composed.square().sum(), x)
        results.append([out, fused, composed, second, layer._variance])
    *own, variance = results[0]
    joined = [np.concatenate(gathered(x.numpy())) for x in own]
    assert_as_one_process([*joined, variance], results[1])


def test_no_sync_adds_up_on_each_rank():
    wrapped, whole, apart = paddle.DataParallel(plain()), plain(), plain()
    with wrapped.no_sync():
        loss_of(wrapped, 0, OWN).backward()
    loss_of(apart, 0, OWN).backward()
    assert_close(wrapped.parameters()[0].grad, apart.parameters()[0].grad, 0)
    for step in 1, 2:
        loss_of(wrapped, step, OWN).backward()
    sum(loss_of(whole, step, ALL) for step in range(3)).backward()
    assert_as_one_process(*([p.grad for p in each.parameters()] for each in (wrapped, whole)))


class Branches(nn.Layer):
    def __init__(self, head):
        super().__init__()
        self.heads = nn.LayerList([head() for _ in range(SIZE + 1)])  # no rank uses the last
        self.trunk = nn.Sequential(nn.Flatten(), nn.Linear(108, 8), nn.Tanh())

    def forward(self, x, branch):
        return self.heads[branch](self.trunk(x))


def loss_of_branch(model, step, rank):
    part = slice(rank * BATCH, (rank + 1) * BATCH)
    return loss_of(lambda x: model(x, (rank + step) % SIZE), step, part)


def test_parameters_that_some_ranks_do_not_use():
    want = Branches(lambda: nn.Linear(8, 5))
    got = trained(paddle.DataParallel(copy.deepcopy(want), **TINY), RANK, loss_of_branch)
    trained(want, range(SIZE), lambda m, i, all: sum(loss_of_branch(m, i, r) for r in all) / SIZE)
    assert_as_one_process(values(got), values(want))
    assert got._layers.heads[-1].weight.grad is None


def test_weights_that_take_their_shape_at_the_first_call():
    def network(seed):
        paddle.seed(seed)
        return nn.Sequential(nn.FC(8, act="tanh"), nn.FC(5))

    got = trained(paddle.DataParallel(network(RANK)), OWN)
    assert_as_one_process(values(got), values(trained(network(0), ALL)))
    paddle.seed(RANK)
    apart = trained(paddle.DataParallel(Branches(lambda: nn.FC(5))), RANK, loss_of_branch)
    assert [head.weight.shape[0] for head in apart._layers.heads] == [8] * SIZE + [0]
    assert_identical_on_all_ranks(values(apart))


def test_statistics_stay_alike_when_unfrozen_and_stay_put_in_evaluation():
    model = paddle.DataParallel(smooth())
    for parameter in model.parameters():
        parameter.stop_gradient = False
    before = values(trained(model, OWN))
    assert_identical_on_all_ranks(before)
    loss_of(paddle.DataParallel(model._layers.eval()), 0, OWN).backward()
    for got, want in zip(values(model), before, strict=True):
        np.testing.assert_array_equal(got, want)


def test_an_old_wrapper_may_live_on_in_some_ranks():
    network = plain()
    wrappers = [paddle.DataParallel(network) for _ in range(2)][bool(RANK) :]
    assert_as_one_process(values(trained(wrappers[-1], OWN)), values(trained(plain(), ALL)))


def test_a_model_may_change_between_steps():
    def run(model, wrapped, part, seed):
        model[0].weight.trainable = False
        trained(wrapped, part)
        paddle.seed(seed)
        model[0].weight.trainable, model[-1] = True, nn.Linear(16, 5)
        return values(trained(wrapped, part))

    model, whole = plain(), plain()
    got = run(model, paddle.DataParallel(model), OWN, RANK + 1)
    assert_as_one_process(got, run(whole, whole, ALL, 1))


def test_two_wrappers_a_hook_and_a_backward_pass_within_one():
    class Recompute(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, layer):
            ctx.x, ctx.layer = x.detach(), layer
            return layer(x)

        @staticmethod
        def backward(ctx, dout):
            ctx.x.stop_gradient = False
            with paddle.enable_grad():
                ctx.layer(ctx.x).backward(dout)
            return ctx.x.grad

    def gradients(wrap, part):
        body, head = wrap(plain(), **TINY), wrap(nn.Linear(5, 5), **TINY)
        head.parameters()[0].register_hook(lambda grad: 2 * grad)
        loss_of(lambda x: head(Recompute.apply(body(x), head)), 0, part).backward()
        return [p.grad for p in body.parameters() + head.parameters()]

    assert_as_one_process(gradients(paddle.DataParallel, OWN), gradients(lambda x, **_: x, ALL))


def test_any_one_rank_may_check_and_save_a_model(tmp_path):
    model = paddle.DataParallel(smooth(nn.SyncBatchNorm))
    if RANK == 0:
        x = paddle.to_tensor(IMAGES[0])
        assert "passed" in paddle.check_trace(model, [x]).summary
        paddle.jit.save(model, tmp_path / "model", [x])
        assert_close(paddle.jit.load(tmp_path / "model")(x), model.eval()(x))
    dist.barrier()


@pytest.mark.emulated
@pytest.mark.parametrize("is_cuda_aware", [False, True])
def test_on_a_gpu(emulator, monkeypatch, is_cuda_aware):
    """The emulator's memory is the host's, so any MPI library can take its addresses."""

    def network(norm):
        paddle.seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(108, 5, bias_attr=False), norm(5))

    if SIZE > 1:
        monkeypatch.setattr("imperative.comm.mpi.takes_gpu_memory", lambda: is_cuda_aware)
    got = trained(paddle.DataParallel(network(nn.SyncBatchNorm)), OWN)
    assert all(p.place.is_gpu_place() for p in got.parameters())
    with devices.on(devices.CPU):
        assert_as_one_process(values(got), values(trained(network(nn.BatchNorm1D), ALL)))


# Data and Model


def test_the_sampler_deals_every_sample():
    batches = list(io.DistributedBatchSampler(range(11), 2, shuffle=True))
    everyones = gathered(batches)
    assert len({tuple(map(len, each)) for each in everyones}) == 1
    assert {i for each in everyones for batch in each for i in batch} == set(range(11))


def test_even_batches_and_the_fluid_reader():
    own = [f"{RANK}.{i}" for i in range(RANK)]
    expected = [[], ["1.0"] * (SIZE - 1), ["2.0", "2.1"]][RANK or SIZE > 1]
    assert list(dist.even_batches(own)) == expected
    dealt = fluid.contrib.reader.distributed_batch_reader(lambda: range(7))
    assert list(dealt()) == list(range(RANK, 7 // SIZE * SIZE, SIZE))


SAMPLES = io.TensorDataset([IMAGES.reshape(-1, 3, 6, 6), LABELS.reshape(-1, 1)])


def prepared(network, **options):
    model = paddle.Model(network)
    model.prepare(momentum(network), nn.CrossEntropyLoss(), paddle.metric.Accuracy(), **options)
    return model


class Logs(paddle.callbacks.Callback):
    def __init__(self):
        self.losses = []

    def on_train_batch_end(self, step, logs=None):
        self.losses += logs["loss"]


@pytest.mark.parametrize("wrap", [lambda network: network, paddle.DataParallel])
def test_fit_gives_the_weights_of_one_process_and_only_rank_0_reports(wrap, tmp_path, capsys):
    model, logs = prepared(wrap(smooth(nn.SyncBatchNorm, seed=RANK))), Logs()
    callbacks = [logs, paddle.callbacks.EarlyStopping(), paddle.callbacks.TensorBoard(tmp_path)]
    model.fit(SAMPLES, SAMPLES, BATCH, shuffle=False, save_dir=tmp_path, callbacks=callbacks)
    assert_as_one_process(values(model.network), values(trained(smooth(), ALL)))
    assert logs.losses[0] == pytest.approx(loss_of(smooth(), 0, ALL).item(), rel=1e-5)
    assert bool(capsys.readouterr().out) == bool(list(tmp_path.iterdir())) == (RANK == 0)


def test_a_compiled_fit_weighs_uneven_batches_as_the_eager_one():
    def weights(jit_compile):
        model = prepared(smooth(seed=RANK), jit_compile=jit_compile)
        own = [(IMAGES[i % STEPS, OWN], LABELS[i % STEPS, OWN]) for i in range(4 + RANK)]
        model.fit([(x[RANK:], y[RANK:]) for x, y in own], verbose=0)
        return [x.tobytes() for x in values(model.network)]

    assert weights(jit_compile=True) == weights(jit_compile=False)


def test_fit_with_more_and_larger_batches_on_some_ranks():
    def parts(rank):
        return [slice(rank * BATCH, rank * BATCH + size) for size in [4, 3 - rank, 2][: 3 - rank]]

    own = [(IMAGES[step, part], LABELS[step, part]) for step, part in enumerate(parts(RANK))]
    (model := prepared(plain())).fit(iter(own), verbose=0)

    def whole(network, step, _):
        having = [parts(rank)[step] for rank in range(SIZE) if step < len(parts(rank))]
        return loss_of(network, step, np.r_[*having])

    assert_as_one_process(values(model.network), values(trained(plain(), None, whole)))


@pytest.mark.parametrize("count", [1, 11])
def test_evaluation_and_prediction_take_each_sample_once(count):
    model, data = prepared(plain(seed=RANK)), io.Subset(SAMPLES, range(count))
    scores = plain()(paddle.to_tensor(IMAGES.reshape(-1, 3, 6, 6)[:count])).numpy()
    accuracy = np.mean(scores.argmax(1) == LABELS.ravel()[:count])
    for given in data, io.DataLoader(data, batch_sampler=io.DistributedBatchSampler(data, 2)):
        assert model.evaluate(given, 2, verbose=0)["acc"] == accuracy
        assert_close(model.predict(given, 2, stack_outputs=True, verbose=0)[0], scores)


def test_fit_with_a_train_batch_and_a_trained_loss_of_the_users(tmp_path):
    class Custom(paddle.Model):
        def train_batch(self, inputs, labels=None, update=True):
            (loss := F.cross_entropy(head(self.network(*inputs)), *labels)).backward()
            self._optimizer.step()
            self._optimizer.clear_grad()
            return [loss.numpy()]

    network, head = both = nn.Sequential(plain(seed=RANK), nn.Linear(5, 5))
    (model := Custom(network)).prepare(momentum(both), F.cross_entropy)
    save_dir = None if RANK else tmp_path
    model.fit(SAMPLES, batch_size=BATCH, shuffle=False, verbose=0, save_dir=save_dir)
    want = trained(nn.Sequential(plain(), nn.Linear(5, 5)), ALL)
    assert_as_one_process(values(both), values(want))


def test_one_rank_stops_all():
    class Stop(Logs):
        def on_train_batch_begin(self, step, logs=None):
            self.model.stop_training |= step == 1 and RANK == SIZE - 1

    prepared(plain()).fit(
        SAMPLES, batch_size=BATCH, epochs=2, verbose=0, callbacks=(stop := Stop())
    )
    assert len(stop.losses) == 2


def test_a_run_resumes_to_the_same_bits_from_rank_0s_disk(tmp_path):
    def fitted(epochs, name):
        model = prepared(nn.Sequential(nn.Dropout(0.3), smooth(seed=RANK)))
        options = {"save_dir": tmp_path / name, "resume": True, "accumulate_grad_batches": 2}
        model.fit(SAMPLES, batch_size=BATCH, epochs=epochs, verbose=0, **options)
        return values(model.network)

    fitted(1, "broken")
    for got, want in zip(fitted(2, "broken"), fitted(2, "whole"), strict=True):
        np.testing.assert_array_equal(got, want)


def test_all_ranks_may_save_to_one_path(folder):
    (model := prepared(plain())).fit(SAMPLES, batch_size=BATCH, verbose=0)
    model.save(folder / f"rank{RANK}")
    dist.barrier()
    if RANK == 0:  # as when their renames interleave
        (folder / f"rank{SIZE - 1}.pdopt").replace(folder / "rank0.pdopt")
    dist.barrier()
    (again := prepared(plain(seed=1))).load(folder / "rank0")
    for got, want in zip(
        *(x._optimizer.state_dict().values() for x in (again, model)), strict=True
    ):
        np.testing.assert_array_equal(got, want)


# Static programs and fluid


def run_static(build, parallel, part, minimize=lambda loss: momentum().minimize(loss)[1]):
    """`build()` makes the network, and `parallel(program, loss)` gives a function to run it."""
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), fluid.unique_name.guard():
        x = paddle.static.data("x", [-1, 3, 6, 6], dtype := paddle.get_default_dtype())
        loss = F.cross_entropy(build()(x), paddle.static.data("y", [-1, 1], "int64"))
        pairs = minimize(loss)
    with paddle.static.scope_guard(paddle.static.Scope()):
        paddle.seed(0 if part is ALL else RANK)
        paddle.static.Executor().run(startup)
        run = parallel(main, loss)
        for step in range(STEPS):
            feed = {"x": IMAGES[step, part].astype(dtype), "y": LABELS[step, part]}
            grads = run(feed, [pairs[0][1]])
        return [*values(main), *grads]


def as_it_is(program, loss):
    return lambda feed, fetches: paddle.static.Executor().run(program, feed, fetches)


def compiled(program, loss, **settings):
    strategy = fluid.BuildStrategy(**settings)
    parallel = fluid.CompiledProgram(program).with_data_parallel(loss.name, strategy)
    return lambda feed, fetches: fluid.Executor().run(parallel, feed, fetches)


def in_parallel_executor(program, loss):
    executor = fluid.ParallelExecutor(False, loss.name, program, num_trainers=SIZE, trainer_id=RANK)
    return lambda feed, fetches: executor.run(fetches, feed)


def synced():
    return smooth(nn.SyncBatchNorm)


PROGRAMS = {
    "with_data_parallel": (synced, compiled),
    "ParallelExecutor": (synced, in_parallel_executor),
    "sync_batch_norm": (smooth, lambda *x: compiled(*x, sync_batch_norm=True, enable_addto=True)),
    "DataParallel": (lambda: paddle.DataParallel(synced()), as_it_is),
}


@pytest.mark.parametrize("how", PROGRAMS)
def test_a_program_gives_the_weights_of_one_process(how, monkeypatch):
    """In float64, since the terms of a gradient cancel under batch norm."""
    monkeypatch.setattr("imperative.comm.buckets.LAST_MEGABYTES", 2e-3)
    monkeypatch.setattr("imperative.core.dtypes._default", np.dtype("float64"))
    got, want = run_static(*PROGRAMS[how], OWN), run_static(smooth, as_it_is, ALL)
    assert_as_one_process(got, want, 1e-12)


def test_a_program_that_updates_by_hand():
    def minimize(loss):
        weights = paddle.static.default_main_program().all_parameters()
        pairs = list(zip(weights, paddle.static.gradients(loss, weights), strict=True))
        fluid.optimizer.SGD(0.1).apply_gradients([(w, g.clip(-0.1, 0.1)) for w, g in pairs])
        return pairs

    got, want = (run_static(plain, *how, minimize) for how in [(compiled, OWN), (as_it_is, ALL)])
    assert_as_one_process(got, want)


def test_a_program_with_plain_batch_norms_stays_identical():
    assert_identical_on_all_ranks(run_static(smooth, compiled, OWN))


@pytest.mark.parametrize("follows_the_ritual", [True, False])
def test_fluid_dygraph_averages_once(follows_the_ritual):
    def run(wrap, part, seed):
        paddle.seed(seed)
        layers = fluid.dygraph.Conv2D("early", 4, 3, bias_attr=False), fluid.dygraph.BatchNorm(4)
        network = nn.Sequential(*layers, nn.Flatten(), fluid.dygraph.Linear(64, 5))
        model = wrap(network)
        optimizer = fluid.optimizer.SGD(0.1, model.parameters())
        for step in range(STEPS):
            loss = loss_of(model, step, part)
            if model is not network and follows_the_ritual:
                model.scale_loss(loss).backward()
                model.apply_collective_grads()
            else:
                loss.backward()
            optimizer.minimize(loss)
        return values(model)

    def wrap(network):
        strategy = fluid.dygraph.parallel.prepare_context()
        assert (strategy.nranks, fluid.dygraph.parallel.Env().local_rank) == (SIZE, RANK)
        converted = nn.SyncBatchNorm.convert_sync_batchnorm(network)
        return fluid.dygraph.DataParallel(converted, strategy)

    with fluid.dygraph.guard():
        assert_as_one_process(run(wrap, OWN, RANK), run(lambda network: network, ALL, 0))


if SIZE > 1:  # these have no meaning for one rank

    def test_buckets_start_during_backward(monkeypatch):
        events, start = [], world.current().start_sum
        monkeypatch.setattr(
            world.current(), "start_sum", lambda x: events.append("sum") or start(x)
        )
        model = plain()
        wrapped, x = paddle.DataParallel(model, **TINY), paddle.to_tensor(IMAGES[0])
        hidden = model[0](x)
        hidden.register_hook(lambda _: events.append("first layer"))
        (out := model[1:](hidden)).register_hook(lambda _: dist.barrier())
        out.sum().backward()
        assert events == ["sum"] * 3 + ["first layer", "sum"]
        assert wrapped.parameters()[0].grad is not None

    @pytest.mark.parametrize(
        ("odd", "message"),
        [
            (lambda: nn.Linear(4, 5), "1.weight is float32[4, 3] on rank 0, and float32[4, 5] on"),
            (lambda: nn.Linear(4, 3).to(dtype="float64"), "1.weight is float32[4, 3] on rank 0"),
            (lambda: nn.Linear(4, 3, bias_attr=False), "1.bias is float32[3] on rank 0, and miss"),
        ],
    )
    def test_models_that_differ_are_refused_by_name(odd, message):
        model = nn.Sequential(nn.Linear(2, 4), odd() if RANK == SIZE - 1 else nn.Linear(4, 3))
        with pytest.raises(ValueError, match=re.escape(message)):
            paddle.DataParallel(model)

    def test_programs_that_differ_are_refused_by_name():
        with pytest.raises(ValueError, match=r"linear_0.w_0 is float32\[108, 5\] on rank 0"):
            run_static(lambda: nn.Sequential(nn.Flatten(), nn.Linear(108, 5 + RANK)), compiled, OWN)

    def test_ranks_that_are_out_of_step_all_learn_of_it():
        with pytest.raises(RuntimeError, match=r"rank 0 is at all_reduce \(sum\) of float32\[1\]"):
            dist.all_reduce(paddle.ones([RANK + 1]))
        dist.barrier()

    def test_weights_that_drift_apart_are_noticed():
        model = paddle.DataParallel(plain())
        model.parameters()[-1].set_value(paddle.full([5], RANK))
        with warnings.catch_warnings(record=True, action="always") as caught:
            trained(model, OWN)
        assert ["drifted apart" in str(each.message) for each in caught] == [True] * (RANK == 0)

    def test_a_programs_weights_that_drift_apart_are_noticed():
        def minimize(loss):
            return paddle.optimizer.SGD(0.1 + RANK).minimize(loss)[1]

        with warnings.catch_warnings(record=True, action="always") as caught:
            run_static(plain, compiled, OWN, minimize)
        assert ["drifted apart" in str(each.message) for each in caught] == [True] * (RANK == 0)

    def test_a_loaders_worker_knows_its_rank_and_cannot_talk():
        assert list(
            io.DataLoader([0], collate_fn=lambda _: str(dist.get_rank()), num_workers=1)
        ) == [str(RANK)]
        with pytest.raises(RuntimeError, match=f"child of rank {RANK}"):
            list(io.DataLoader([0], collate_fn=lambda _: dist.barrier(), num_workers=1))


def test_arrays_travel_outside_the_pickle():
    """One pickle of them all would take a copy, and older libraries limit it to 2 GiB."""
    state = {"weight": np.arange(2**20)}
    tracemalloc.start()
    got = world.current().share(None if RANK else state, 0, "resuming")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert max(gathered(peak)) < 1.5 * state["weight"].nbytes
    np.testing.assert_array_equal(got["weight"], state["weight"])


# fleet


@pytest.mark.parametrize("recomputes", [False, True])
def test_fleet_trains_as_one_process(recomputes):
    def recomputed(model, step, part):
        return fleet.utils.recompute(loss_of, model, step, part)

    fleet.init(is_collective=True)
    assert (fleet.worker_index(), fleet.worker_num()) == (RANK, SIZE)
    model = trained(
        fleet.distributed_model(plain(RANK)), OWN, recomputed if recomputes else loss_of
    )
    assert_as_one_process(values(model), values(trained(plain(), ALL)))


def test_fleet_trains_a_program(fresh_programs):
    paddle.enable_static()
    layer = nn.Linear(1, 1, nn.initializer.Constant(0))
    loss = layer(paddle.static.data("x", [1, 1])).sum()
    fleet.distributed_optimizer(paddle.optimizer.SGD(1.0)).minimize(loss)
    paddle.static.Executor().run(paddle.static.default_startup_program())
    paddle.static.Executor().run(feed={"x": np.float32([[RANK]])})
    paddle.disable_static()
    assert layer.weight.item() == pytest.approx(-(SIZE - 1) / 2)


def test_gradients_averaged_by_hand_are_those_of_one_process():
    model, whole, rare = paddle.DataParallel(plain()), plain(), nn.Linear(1, 1)
    with model.no_sync():
        loss_of(model, 0, OWN).backward()
    if not RANK:
        rare.weight.sum().backward()
    fused_allreduce_gradients([*model.parameters(), *rare.parameters()], None)
    loss_of(whole, 0, ALL).backward()
    assert_as_one_process(*([p.grad for p in each.parameters()] for each in (model, whole)), 1e-4)
    assert (rare.weight.grad.item(), rare.bias.grad) == (pytest.approx(1 / SIZE), None)


@pytest.mark.parametrize("how", ["input", "gradient", "fleet", "compiled"])
def test_an_overflow_on_one_rank_skips_the_step_on_all(how):
    layer = nn.Linear(1, 1, nn.initializer.Constant(0))
    optimizer, scaler = paddle.optimizer.SGD(1.0, layer.parameters()), paddle.amp.GradScaler()
    model = layer if how == "fleet" else paddle.DataParallel(layer)
    scaler = fleet.distributed_scaler(scaler) if how == "fleet" else scaler

    def step(x):
        scaler.scale(model(paddle.ones_like(x) if how == "gradient" else x).sum()).backward()
        if how == "gradient":
            layer.weight.grad.multiply_(x)
        scaler.step(optimizer), scaler.update(), optimizer.clear_grad()

    run = paddle.jit.to_static(step, full_graph=True) if how == "compiled" else step
    for overflows in False, True, False, True, False:
        run(paddle.full([1, 1], np.inf if overflows and RANK == SIZE - 1 else 1))
    assert (layer.weight.item(), scaler.state_dict()["scale"].item()) == (-3, 2**14)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_added_up_in_float32(dtype):
    x, everyones = paddle.full([2], 2048 if RANK == 0 else 1, dtype), []
    dist.all_gather(everyones, x)
    assert [(each.dtype, each[0].item()) for each in everyones[1:]] == [(x.dtype, 1)] * (SIZE - 1)
    dist.all_reduce(x)
    assert x.tolist() == paddle.full([2], 2047 + SIZE).astype(dtype).tolist()
    dist.broadcast(x := paddle.full([2], RANK + 1, dtype), SIZE - 1)
    assert x.tolist() == [SIZE] * 2
    layer = nn.Linear(1, 1).to(dtype=dtype)
    paddle.DataParallel(layer)(paddle.full([1, 1], 49152, dtype)).sum().backward()
    assert (layer.weight.grad.dtype, layer.weight.grad.item()) == (x.dtype, 49152)  # not 2 x


@pytest.mark.parametrize("compiled", [False, True])
def test_master_gradients_are_averaged_without_rounding(compiled, bfloat16_products):
    layer = nn.Linear(1, 1)
    paddle.amp.decorate(layer, None, "O2", "bfloat16", master_grad=True)
    model = paddle.DataParallel(layer)

    def step(x):
        model(x).sum().backward()

    run = paddle.jit.to_static(step, full_graph=True) if compiled else step
    for value in 1024, 1, 1, 1:
        run(paddle.full([1, 1], value * (RANK + 1), "bfloat16"))
    assert layer.weight.grad.item() == pytest.approx(1027 * (SIZE + 1) / 2)
