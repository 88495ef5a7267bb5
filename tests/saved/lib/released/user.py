"""A user's own code. Frozen pickles name it, so add to it, but never move or change what is here.

Each pickle is a call: one of the functions below, with the object and the inputs to try it on.
"""

import contextlib
import random
from pathlib import Path

import numpy as np

import imperative as paddle
from imperative import fluid, nn, static


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


@contextlib.contextmanager
def fresh_state():
    """Seeds, names and a scope that do not depend on what ran before."""
    paddle.seed(0)
    random.seed(0)
    np.random.seed(0)
    with fluid.unique_name.guard(), static.scope_guard(static.Scope()):
        yield


@contextlib.contextmanager
def new_program():
    main, startup = static.Program(), static.Program()
    paddle.enable_static()
    try:
        with static.program_guard(main, startup):
            yield main, startup
    finally:
        paddle.disable_static()


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(2, 2, 3, bias_attr=False), nn.BatchNorm2D(2)
        self.act, self.drop, self.fc = nn.functional.relu, nn.Dropout(0.25), nn.Linear(2, 3)
        self.register_buffer("shift", paddle.ones([3]))

    def forward(self, x):
        return self.fc(self.drop(self.act(self.norm(self.conv(x))).mean([2, 3]))) + self.shift


class Decorated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    @paddle.jit.to_static
    def forward(self, x):
        return self.fc(x).tanh()


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensor()
        return 3 * x * x * dy


class FluidNet(fluid.dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.fc = fluid.dygraph.Linear(4, 3, act="tanh")

    def forward(self, x):
        return fluid.layers.scale(self.fc(x), 2.0)


class Pairs(paddle.io.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return normal(4, seed=i), np.array([i % 3], "int64")


class Stream(paddle.io.IterableDataset):
    def __iter__(self):
        return (normal(2, seed=i) for i in range(3))


def double(x):
    return x * 2


def double_input(layer, inputs):
    return inputs[0] * 2


def shift_output(layer, inputs, output):
    return output + 1


def halving(epoch):
    return 0.5**epoch


def method(value, name, *args):
    return getattr(value, name)(*args)


def attributes(value, *names):
    return [getattr(value, name) for name in names]


def equals_public(value, *path):
    expected = getattr(paddle, path[0])
    return value == (expected(*path[1:]) if callable(expected) else expected), str(value)


def use_tensor(x):
    facts = [x, x.shape, str(x.dtype), str(x.place), x.stop_gradient, x.is_leaf, x + x]
    if not x.stop_gradient:
        (x * x).sum().backward()
    return facts, x.grad, isinstance(x, nn.Parameter)


def use_shape(shape):
    return list(shape), shape.numel(), paddle.zeros(shape)


def _tensors(value):
    if isinstance(value, list | tuple):
        return [x for item in value for x in _tensors(item)]
    return [value] if paddle.is_tensor(value) else []


def use_layer(layer, *inputs):
    """Forward and backward in the mode that it was left in, and then forward in evaluation."""
    inputs = [paddle.to_tensor(x) for x in inputs]
    output = layer(*inputs)
    first = _tensors(output)[0]
    if not first.stop_gradient:
        first.backward(paddle.to_tensor(normal(*first.shape, seed=1)))
    grads = [parameter.grad for parameter in layer.parameters()]
    layer.eval()
    return output, grads, layer(*inputs), list(layer.state_dict()), repr(layer)


def use_fluid_layer(layer, *inputs):
    with fluid.dygraph.guard():
        return use_layer(layer, *inputs)


def use_members(container, x):
    members = container.values() if isinstance(container, nn.LayerDict) else container
    x = paddle.to_tensor(x)
    return [member * x if paddle.is_tensor(member) else member(x) for member in members]


def use_hooks(layer, x):
    before = use_layer(layer, x)
    for handle in layer.handles:
        handle.remove()
    return before, layer(paddle.to_tensor(x))


def use_weight_norm(layer, x):
    before = use_layer(layer, x)
    nn.utils.remove_weight_norm(layer)
    return before, layer.weight


def use_traced(layer, *inputs):
    """The second call replays the first one's trace."""
    outputs = [layer(*map(paddle.to_tensor, inputs)) for _ in range(2)]
    return outputs, use_layer(layer, *inputs)


def train_step(layer, optimizer):
    loss = (layer(paddle.to_tensor(normal(2, 4))) - 1).square().mean()
    loss.backward()
    if isinstance(optimizer, fluid.optimizer.Optimizer):
        optimizer.minimize(loss)
    else:
        optimizer.step()
    layer.clear_gradients()
    return loss, [parameter.numpy() for parameter in layer.parameters()], optimizer.get_lr()


def use_optimizer(layer, optimizer):
    return [train_step(layer, optimizer) for _ in range(2)]


def use_fluid_optimizer(layer, optimizer):
    with fluid.dygraph.guard():
        return use_optimizer(layer, optimizer)


def use_settings(attr=None, **options):
    layer = nn.Linear(4, 3, weight_attr=attr)
    return use_optimizer(layer, paddle.optimizer.SGD(0.1, layer.parameters(), **options))


def use_initializer(initializer):
    return paddle.create_parameter([4, 3], "float32", default_initializer=initializer)


def use_schedule(schedule, *metric):
    rates = []
    for _ in range(5):
        rates.append(schedule())
        schedule.step(*metric)
    return rates


def use_fluid_schedule(schedule):
    with fluid.dygraph.guard():
        return [schedule() for _ in range(5)]


def use_metric(metric, *batch):
    metric.update(*batch)
    return metric.accumulate(), metric.name()


def use_average(average):
    average.add(3.0, 1)
    return average.eval()


def use_scaler(scaler):
    return scaler.scale(paddle.ones([1])), scaler.is_enable()


def prepared_model():
    layer = nn.Linear(4, 3)
    model = paddle.Model(
        layer, [static.InputSpec([None, 4])], [static.InputSpec([None, 1], "int64")]
    )
    schedule = paddle.optimizer.lr.StepDecay(0.1, 2, 0.5)
    optimizer = paddle.optimizer.Adam(schedule, parameters=layer.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    return model


def use_model(model, **options):
    model.fit(Pairs(), Pairs(), batch_size=2, epochs=2, verbose=0, **options)
    return (
        model.evaluate(Pairs(), batch_size=2, verbose=0),
        model.predict_batch([normal(2, 4)]),
        [parameter.numpy() for parameter in model.parameters()],
    )


def use_callback(callback):
    results = use_model(prepared_model(), callbacks=[callback])
    return results, sorted(path.name for path in Path().glob("checkpoints/*"))


def use_items(items):
    return [items[i] for i in range(len(items))] if hasattr(items, "__len__") else list(items)


def write_pictures():
    for i, name in enumerate(["cat", "dog"]):
        Path("pictures", name).mkdir(parents=True, exist_ok=True)
        np.save(Path("pictures", name, "0.npy"), normal(2, 2, seed=i))


def use_folder(dataset):
    write_pictures()
    return use_items(dataset)


def use_program(program, feed, fetch):
    return [static.Executor().run(program, feed, fetch) for _ in range(3)]


def use_operations(operations):
    return [(operation.type, repr(operation)) for operation in operations]


def use_scope(scope, name):
    return np.array(scope.find_var(name).get_tensor())


def use_random_state(state):
    paddle.seed(1)
    paddle.set_rng_state(state)
    return paddle.rand([2])


def use_strategy(strategy):
    return use_traced(paddle.jit.to_static(Net(), build_strategy=strategy), normal(2, 2, 4, 4))


def use_context(context):
    with context:
        return paddle.is_grad_enabled()


def use_stream(loader):
    return list(iter(loader))  # it has no length
