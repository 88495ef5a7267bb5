"""A whole training step under `to_static(full_graph=True)` gives the bits of the eager one."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.helpers import leaf, normal
from support.networks import small_resnet
from support.steps import Job, adam, bits, compare, images, mlp, rows, usual

import imperative as paddle
import imperative.nn.functional as F
from imperative import fluid, nn, optimizer, static
from imperative.jit import to_static

OPTIMIZERS = {
    "sgd": lambda p: optimizer.SGD(0.1, p, weight_decay=paddle.regularizer.L1Decay(0.01)),
    "momentum": lambda p: optimizer.Momentum(0.1, 0.9, p, True, 0.01, nn.ClipGradByNorm(0.1)),
    "adamw": lambda p: optimizer.AdamW(0.01, parameters=p, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
    "amsgrad": lambda p: optimizer.Adam(0.01, parameters=p, amsgrad=True),
    "rmsprop": lambda p: optimizer.RMSProp(0.01, momentum=0.5, centered=True, parameters=p),
    "adagrad": lambda p: optimizer.Adagrad(0.1, parameters=p),
    "adadelta": lambda p: optimizer.Adadelta(1.0, parameters=p),
    "groups": lambda p: optimizer.SGD(
        0.1, [{"params": p[:2], "learning_rate": 3}, {"params": p[2:]}]
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer(name):
    compare(usual, make=OPTIMIZERS[name])


@pytest.mark.exhaustive_if_emulated
def test_a_resnet(device):
    compare(usual, small_resnet, OPTIMIZERS["momentum"], images, steps=3)


class Sequences(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(7, 8), nn.LSTM(8, 4, direction="bidirect")
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")

    def forward(self, ids):
        states = self.block(self.lstm(self.words(ids))[0])
        return paddle.matmul(states.mean(1), self.words.weight, transpose_y=True)


def test_recurrence_attention_and_tied_weights():
    def batch(i):
        return paddle.to_tensor(np.random.default_rng(i).integers(0, 7, (5, 3))), rows(i)[1]

    compare(usual, Sequences, batch=batch, steps=3)


@pytest.mark.parametrize(("model", "batch"), [(mlp, rows), (small_resnet, images)])
def test_one_trace_serves_every_batch_size(model, batch):
    x, _ = batch(0)
    spec = [static.InputSpec([None, *x.shape[1:]]), static.InputSpec([None], "int64")]
    compare(usual, model, batch=lambda i: batch(i, 2 + i), spec=spec, steps=4)


def test_clearing_first_leaves_the_gradients():
    def step(job, x, y):
        job.optimizer.clear_grad()
        F.cross_entropy(job.model(x), y).backward()
        job.optimizer.step()

    compare(step, traces=2)


def test_gradients_add_up_across_calls():
    def step(job, x, y):
        F.cross_entropy(job.model(x), y).backward()

    def update(job, i):
        if i % 3 == 2:
            job.optimizer.step()
            job.optimizer.clear_grad()

    compare(step, between=update, traces=2, steps=8)


def test_gradients_can_be_read_and_changed():
    def step(job, x, y):
        for part in 0, 1:
            F.cross_entropy(job.model(x[part::2]), y[part::2]).backward()
        norm = nn.utils.clip_grad_norm_(job.model.parameters(), 0.1)
        job.model[0].bias.grad = job.model[0].bias.grad * 2
        job.optimizer.step()
        job.optimizer.clear_grad(set_to_zero=False)
        return norm

    compare(step)


def scheduled(parameters):
    decay = optimizer.lr.ExponentialDecay(0.1, 0.5)
    return optimizer.SGD(optimizer.lr.LinearWarmup(decay, 2, 0.01, 0.1), parameters)


def test_a_schedule_steps_outside():
    compare(usual, make=scheduled, between=lambda job, _: job.optimizer._learning_rate.step())


def test_a_schedule_steps_inside():
    def step(job, x, y):
        usual(job, x, y)
        job.optimizer._learning_rate.step()

    compare(step, make=scheduled)


def _freeze(job):
    job.model[0].weight.stop_gradient = True


def _hook(job):
    job.model[0].weight.register_hook(lambda grad: grad * 3)


def _clip_less(job):
    job.optimizer._defaults["grad_clip"].clip_norm = 0.01


def _leave_a_gradient(job):
    job.model(rows(9)[0]).sum().backward()


def _slow_down(job):
    job.model[0].weight.optimize_attr["learning_rate"] = 0.1


def _load(job):
    job.model.set_state_dict({key: x * 0.5 for key, x in job.model.state_dict().items()})


@pytest.mark.parametrize(
    ("change", "traces"),
    [
        *[(each, 2) for each in (_freeze, _hook, _clip_less, _leave_a_gradient, _slow_down)],
        (lambda job: job.model.eval(), 2),
        (lambda job: job.optimizer.set_lr(0.5), 1),
        (_load, 1),
    ],
)
def test_a_change_between_steps_is_followed(change, traces):
    def between(job, i):
        return change(job) if i == 1 else None

    compare(usual, make=OPTIMIZERS["adamw"], between=between, traces=traces)


def test_the_optimizers_state_follows_a_model_that_is_converted():
    def step(job, x, y):
        return usual(job, x.astype(job.model[0].weight.dtype), y)

    # The step after the conversion finds gradients of zero, and so has a trace of its own.
    compare(step, between=lambda job, i: i == 1 and job.model.to(dtype="float64"), traces=3)


def test_a_parameter_that_is_thawed():
    def frozen():
        model = mlp()
        model[0].weight.stop_gradient = True
        return model

    def thaw(job, i):
        job.model[0].weight.stop_gradient = i < 2

    compare(usual, frozen, between=thaw, traces=2)


def test_a_parameter_that_only_some_calls_use():
    def step(job, x, y):
        out = job.model(x) if x.shape[0] == 5 else job.model[0](x)
        F.cross_entropy(out, y).backward()
        job.optimizer.step()
        job.optimizer.clear_grad()

    compare(step, batch=lambda i: rows(i, 4 + i % 2), traces=3)


def test_an_argument_gets_its_gradient():
    def step(job, x, y):
        loss = usual(job, x, y)
        return loss.detach(), x + 0.1 * x.grad.sign()

    compare(step, batch=lambda i: (leaf(normal(5, 6, seed=i)), rows(i)[1]))


def test_a_gradient_penalty():
    def critic():
        layers = nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.GroupNorm(2, 4), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(144, 1))

    def step(job, x, _):
        mixed = x * paddle.rand([4, 1, 1, 1])
        mixed.stop_gradient = False
        (slope,) = paddle.grad(job.model(mixed).square().sum(), mixed, create_graph=True)
        loss = (slope.flatten(1).norm(axis=1) - 1).square().mean()
        loss.backward()
        job.optimizer.step()
        job.optimizer.clear_grad()
        return loss, mixed

    compare(step, critic, batch=images, steps=3)


class Rounds(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, labels):
        ctx.save_for_backward(x)
        return x.round(), x * 2

    @staticmethod
    def backward(ctx, first, second):
        return first * (ctx.saved_tensor()[0].abs() < 1) + second * 2, None


def test_a_py_layer_a_hook_and_writes_through_views():
    def step(job, x, y):
        rounded, doubled = Rounds.apply(job.model(x), y)
        out = rounded + doubled
        out[:, 1:] = out[:, :2] * 3
        out.register_hook(lambda grad: grad.clip(-0.1, 0.1))
        F.cross_entropy(out, y).backward()
        job.optimizer.step()
        job.optimizer.clear_grad()

    compare(step)
    spec = [static.InputSpec([None, 6]), static.InputSpec([None], "int64")]
    compare(step, batch=lambda i: rows(i, 3 + i % 2), spec=spec)


def test_under_fluids_guard():
    def step(job, x, y):
        loss = fluid.layers.mean(F.cross_entropy(job.model(x), y))
        loss.backward()
        job.optimizer.minimize(loss)
        return loss

    def kept_gradient(job, x, y):
        return step(job, x, y).grad

    with fluid.dygraph.guard():
        for each in step, kept_gradient:
            compare(each, make=lambda p: fluid.optimizer.SGD(0.1, p), traces=2)


def test_a_replayed_loss_has_released_its_graph():
    job = Job(mlp, adam)
    step = to_static(lambda x, y: usual(job, x, y), full_graph=True)
    step(*rows(0))
    x, y = rows(1)
    loss, memory = step(x, y), weakref.ref(x._data)
    del x
    gc.collect()
    assert memory() is None
    with pytest.raises(RuntimeError, match="an earlier backward pass released"):
        loss.backward()


def test_a_bad_label_changes_nothing():
    job = Job(small_resnet, adam)
    step = to_static(lambda x, y: usual(job, x, y), full_graph=True)
    step(*images(0))
    before = bits(job.state())
    with pytest.raises(IndexError):
        step(images(1)[0], paddle.full([4], 99, "int64"))
    assert bits(job.state()) == before


def _noisy_hook(job, x, y):
    out = job.model(x)
    out.register_hook(lambda grad: grad + paddle.randn(grad.shape))
    out.sum().backward()


def _checkpoints(job, x, y):
    class Recomputes(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()
            return job.model[3](x)

        @staticmethod
        def backward(ctx, dout):
            with paddle.enable_grad():
                job.model[3](ctx.x).backward(dout)
            return paddle.zeros_like(ctx.x)

    Recomputes.apply(job.model[0](x)).sum().backward()


def _makes_an_optimizer(job, x, y):
    job.model(x).sum().backward()
    adam(job.model.parameters()).step()


def _makes_a_layer(job, x, y):
    nn.Linear(3, 1)(job.model(x)).sum().backward()


def _loads(job, x, y):
    job.optimizer.set_state_dict({})


def _schedule_first(job, x, y):
    job.optimizer.set_lr(0.1)
    usual(job, x, y)


def _logs(job, x, y):
    print(usual(job, x, y).item())


@pytest.mark.parametrize(
    ("step", "make_x", "reason"),
    [
        (_schedule_first, lambda x: x, "changes a learning rate before"),
        (_noisy_hook, lambda x: x, "changes random_state, which a hook or PyLayer uses too"),
        (_checkpoints, lambda x: x, "of an outside tensor within a hook or PyLayer"),
        (_makes_an_optimizer, lambda x: x, "makes a parameter or an optimizer"),
        (_makes_a_layer, lambda x: x, "makes a parameter or an optimizer"),
        (_loads, lambda x: x, "loads an optimizer's state"),
        (_logs, lambda x: x, "reads a tensor's value"),
        (usual, lambda x: leaf(x) * 2, "through ops from before the call"),
    ],
)
def test_what_cannot_be_replayed_is_refused_at_its_line(step, make_x, reason):
    job, (x, y) = Job(mlp, adam), rows(0)
    whole = to_static(lambda x, y: step(job, x, y), full_graph=True)
    with pytest.raises(RuntimeError, match=rf"(test_train_step|steps).py:\d+ .*{reason}"):
        for _ in range(2):  # a first call may set things up
            whole(make_x(x), y)


def test_each_of_two_optimizers_steps_its_own_schedule():
    def step(job, x, y):
        F.cross_entropy(job.model(x), y).backward()
        for each in job.optimizer, job.optimizer.second:
            each.step()
            each.clear_grad()
            each._learning_rate.step()

    def make(parameters):
        first = scheduled(parameters[:2])
        first.second = scheduled(parameters[2:])
        return first

    compare(step, make=make)


@pytest.mark.parametrize("stops_inside", [False, True])
def test_stopping_an_arguments_gradient_leaves_the_callers_tensor_alone(stops_inside):
    def same(x):
        x.stop_gradient = stops_inside
        return x

    x = leaf([1.0])
    to_static(same, full_graph=True)(x).stop_gradient = True
    (x * 3).backward()
    assert x.grad.tolist() == [3]


def test_a_rate_that_the_code_reads_is_followed():
    def step(job, x, y):
        usual(job, x, y)
        job.optimizer.set_lr(job.optimizer.get_lr() / 2)

    compare(step, steps=3, traces=3)


def test_a_schedule_with_a_step_of_its_own():
    class Harmonic(optimizer.lr.LRScheduler):
        def step(self):
            self.last_epoch += 1
            self.last_lr = 1 / (2 + self.last_epoch)

    def step(job, x, y):
        usual(job, x, y)
        job.optimizer._learning_rate.step()

    compare(step, make=lambda parameters: optimizer.SGD(Harmonic(), parameters))


def test_a_result_from_after_the_update_has_its_graph():
    def step(job, x, y):
        usual(job, x, y)
        return job.model(x).sum()

    compare(step)


def test_gradients_share_no_memory_at_any_size():
    def slopes(x, y):
        first, second = paddle.grad((x + y).square().sum(), [x, y])
        return first.scale_(2), second

    whole = to_static(slopes, [static.InputSpec([None])] * 2, full_graph=True)
    for size in 3, 1:
        x, y = leaf(normal(size)), leaf([1.0])
        assert bits(whole(x, y)) == bits(slopes(x, y))


def test_a_hook_runs_though_nothing_needs_its_gradient():
    def step(job, x, y):
        hidden = job.model(x).detach()
        hidden.stop_gradient = False
        hidden.register_hook(lambda grad: job.model[0].bias.set_value(grad.sum().expand([8])))
        hidden.square().sum().backward()

    compare(step)


def test_threads_lose_no_gradient():
    layer, x = nn.Linear(256, 256), paddle.ones([1, 256])
    step = to_static(lambda x: layer(x).sum().backward(), full_graph=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, [x] * 200))
    assert (layer.weight.grad.numpy() == 200).all()
