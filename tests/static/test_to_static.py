import copy
import inspect
import pickle

import numpy as np
import pytest
from support.helpers import leaf, normal
from support.networks import small_resnet
from support.tracing import replays, traces

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.jit import to_static
from imperative.static import InputSpec


def test_training_follows_eager_code_bit_for_bit_with_one_trace_for_each_mode():
    def history(wrap):
        paddle.seed(0)
        model, results = wrap(small_resnet()), []
        optimizer = paddle.optimizer.Adam(parameters=model.parameters())
        for size in 4, 4, 2, 3, 5, 2:
            x = leaf(normal(size, 3, 8, 8))
            model.train()(x).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
            results += [x.grad.tolist(), model.eval()(x).tolist()]
        return results

    eager = history(lambda model: model)
    with traces(2), replays(10):
        traced = history(lambda model: to_static(model, [InputSpec([None, 3, 8, 8])]))
    assert traced == eager


@pytest.mark.parametrize("spec", [None, [InputSpec([None])]])
def test_it_retraces_for_new_shapes_arguments_and_baked_sizes(spec):
    def scaled(x, factor=2):
        return {"out": [x * factor / len(x)], "rows": x.shape[0] + 1}

    function = to_static(scaled, spec)
    with traces(3), replays(2):
        for size, factor in (2, 2), (4, 2), (2, 2), (2, 6), (4, 2):
            result = function(np.ones(size, "float32"), factor=factor)
            assert (result["out"][0].tolist(), result["rows"]) == ([factor / size] * size, size + 1)
            assert type(result["rows"]) is int


def test_it_follows_changes_to_the_layer():
    class Scaled(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner, self.factor = nn.Linear(1, 1, nn.initializer.Constant(1)), 2

        @to_static
        def forward(self, x):
            return self.inner(x) * self.factor

    layer, x = Scaled(), paddle.ones([1, 1])
    with traces(2), replays(2):
        assert [layer(x).item(), layer(x).item(), Scaled()(x).item()] == [2, 2, 2]
        layer.set_state_dict({"inner.weight": [[3]], "inner.bias": [0]})
        assert layer(x).item() == 6
    layer.factor = 10
    assert layer(x).item() == 30
    layer.inner.register_forward_post_hook(lambda _, inputs, out: out + 1)
    assert layer(x).item() == 40
    layer.inner.weight.stop_gradient = True
    layer(x).backward()
    assert (layer.inner.weight.grad, layer.inner.bias.grad.item()) == (None, 10)
    layer.inner = nn.Identity()
    assert layer(x).item() == 10


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_uses_its_own_weights(duplicate):
    layer, x = to_static(nn.Linear(1, 1, nn.initializer.Constant(1))), paddle.ones([1, 1])
    layer(x)
    twin = duplicate(layer)
    twin.weight.set_value([[5]])
    assert [twin(x).item(), twin(x).item(), layer(x).item()] == [5, 5, 1]
    assert "matmul" in str(twin.forward.main_program)


def branching(x):
    return x * 2 if x.sum() > 0 else -x


def inner_gradient(x):
    return paddle.grad((x * x).sum(), x)[0]


def counted_mask(x):
    return x * len(x[x > 0])


def indexed(x):
    return x.tolist()[x.argmax()] * x


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad * y)
    return y


@pytest.mark.parametrize("function", [branching, inner_gradient, counted_mask, indexed, hooked])
def test_code_that_cannot_be_traced_runs_eagerly_with_one_warning(function):
    static, line = (
        to_static(function),
        inspect.getsourcelines(function)[1] + 1 + (function is hooked),
    )
    with pytest.warns(UserWarning, match=f"test_to_static.py:{line} .*runs eagerly") as caught:
        for values in [1.0, 2.0], [-3.0, 1.0], [4.0, -5.0, 0.0]:
            assert static(leaf(values)).tolist() == function(leaf(values)).tolist()
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]
    whole = to_static(function, full_graph=True)
    if function is inner_gradient:  # which only such a trace takes in
        assert [whole(leaf([value])).item() for value in (1.0, 3.0)] == [2, 6]
        return
    with pytest.raises(RuntimeError, match=f"test_to_static.py:{line}"):
        whole(leaf([1.0]))


def test_a_buffer_that_is_given_new_tensors_keeps_it_eager():
    class Summing(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.zeros([1]))

        def forward(self, x):
            self.total = self.total + x
            return self.total

    layer = to_static(Summing())
    with pytest.warns(UserWarning, match="keeps a tensor"):
        assert [layer(paddle.ones([1])).item() for _ in range(5)] == [1, 2, 3, 4, 5]


GAIN = 1.0


def test_it_follows_layers_settings_and_globals_however_they_are_reached(monkeypatch):
    class Settings(nn.Layer):
        shift = 0.0

        def __init__(self):
            super().__init__()
            self.options, self.table = {"factor": 1.0}, np.ones(1, "float32")

        def encode(self, x):
            return x * self.options["factor"] * self.table * GAIN + self.shift + self.training

    layer, x = Settings(), paddle.ones([1])
    static = to_static(lambda x: layer.encode(x), full_graph=True)
    for change in (
        layer.eval,
        lambda: layer.options.update(factor=2.0),
        lambda: layer.table.fill(3),
        lambda: setattr(layer, "shift", 5.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", 7.0),
    ):
        before = static(x).item()
        change()
        assert static(x).item() == layer.encode(x).item() != before


def test_what_only_the_first_call_does_is_not_replayed():
    class Centring(nn.Layer):
        def __init__(self):
            super().__init__()
            self.bias, self.is_ready = self.create_parameter([1]), False

        def forward(self, x):
            if not self.is_ready:
                self.bias.set_value(-x)
                self.is_ready = True
            return x + self.bias

    layer = to_static(Centring(), full_graph=True)
    assert [layer(paddle.full([1], value)).item() for value in (1, 5, 9)] == [0, 4, 8]


def test_a_hook_that_collects_features_keeps_it_eager():
    model, features = nn.Sequential(nn.ReLU()), []
    model[0].register_forward_post_hook(lambda layer, inputs, out: features.append(out))
    to_static(model)
    with pytest.warns(UserWarning, match="keeps a tensor"):
        for value in range(4):
            model(paddle.full([1], value))
    assert [feature.item() for feature in features] == [0, 1, 2, 3]


def test_writes_to_arguments_reach_the_caller_and_its_graph():
    def function(a, b):
        a[0] = b[1] * 3
        a[1] = b[0]
        return a

    static = to_static(function, full_graph=True)
    for _ in range(2):
        source = leaf([1.0, 2.0])
        target = paddle.zeros([2])
        assert static(target, source).tolist() == target.tolist() == [6, 1]
        assert paddle.grad(target.sum(), source)[0].tolist() == [1, 3]
    for _ in range(2):
        both = paddle.to_tensor([1.0, 2.0])
        assert static(both, both).tolist() == [6, 6]


def closing_layer(x):
    shifted = x + 1

    class Scale(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x * shifted)

    return Scale.apply(x)


def view_of_written(x):
    x[0] = 3
    return x[1:]


@pytest.mark.parametrize("function", [closing_layer, view_of_written])
def test_more_that_a_program_cannot_repeat(function):
    with pytest.raises(RuntimeError, match="not an argument|view of an argument"):
        to_static(function, full_graph=True)(paddle.ones([2]))


def test_masks_hooks_and_second_derivatives_in_a_replay():
    def function(x):
        positive = x[x > 0]
        positive.register_hook(lambda grad: grad * 2)
        return (positive**3).mean()

    static = to_static(function, [InputSpec([None])], full_graph=True)
    with traces(1), replays(2):
        for values in [1.0, -2.0, 3.0], [2.0, 2.0, 2.0, -1.0], [-1.0, 4.0]:
            results = []
            for version in static, function:
                x = leaf(values)
                (slope,) = paddle.grad(version(x), x, create_graph=True)
                results.append([slope.tolist(), paddle.grad(slope, x)[0].tolist()])
            assert results[0] == results[1]


def test_bad_inputs_are_refused_as_they_are_eagerly():
    static = to_static(
        F.cross_entropy, [InputSpec([None, 3], name="scores"), InputSpec([None], "int64")]
    )
    static(paddle.ones([2, 3]), paddle.to_tensor([0, 1]))
    with pytest.raises(ValueError, match=r"scores must be float32\[-1, 3\].*\[2, 4\]"):
        static(paddle.ones([2, 4]), paddle.to_tensor([0, 1]))
    with pytest.raises(ValueError, match=r"labels must have shape \[2\]"):
        static(paddle.ones([2, 3]), label=paddle.to_tensor([0, 1, 2]))
    with pytest.raises(IndexError, match="label 7"):
        static(paddle.ones([2, 3]), paddle.to_tensor([0, 7]))
