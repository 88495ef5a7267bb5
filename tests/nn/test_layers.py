import copy
import pickle

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
from imperative import nn
from imperative.nn.initializer import Assign, Constant, Initializer


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.scale = self.create_parameter([2], default_initializer=Constant(2))
        self.again = self.first
        self.register_buffer("steps", paddle.zeros([1], "int64"))
        self.scratch = paddle.ones([2])
        self.rest = nn.LayerList([nn.Dropout(), nn.BatchNorm1D(2)])

    def forward(self, x):
        return self.again(self.first(x)) * self.scale


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_listed_once_and_saved_under_every_path():
    model = Model()
    norm = [f"rest.1.{name}" for name in ("weight", "bias", "_mean", "_variance")]
    assert names(model.named_parameters()) == ["scale", "first.weight", "first.bias", *norm]
    assert names(model.named_parameters("m", include_sublayers=False)) == ["m.scale"]
    assert names(model.named_buffers()) == ["steps", "scratch"]
    assert names(model.named_children()) == ["first", "rest"]
    assert names(model.named_sublayers()) == ["first", "rest", "rest.0", "rest.1"]
    shared = [f"{layer}.{name}" for layer in ("first", "again") for name in ("weight", "bias")]
    assert list(model.state_dict()) == ["scale", "steps", *shared, *norm]


def test_attributes_can_be_replaced_and_deleted():
    model = Model()
    model.steps = model.steps + 1
    model.first = nn.Identity()
    model.again = None
    model.scratch = 3
    del model.rest
    assert {key: x.tolist() for key, x in model.state_dict().items()} == {
        "scale": [2, 2],
        "steps": [1],
    }
    assert (model.scratch, hasattr(model, "rest"), "scale" in dir(model)) == (3, False, True)
    with pytest.raises(TypeError, match="'scale' must be a Parameter.*set_value"):
        model.scale = paddle.ones([2])


def test_forgetting_super_init_is_explained():
    class Forgetful(nn.Layer):
        def __init__(self):
            self.inner = nn.ReLU()

    with pytest.raises(ValueError, match=r"Forgetful.__init__ must call super"):
        Forgetful()


def test_a_layer_may_refer_to_its_owner():
    model = Model()
    model.first.owner = model
    assert len(model.parameters()) == 7
    assert "..." in repr(model)


def test_train_eval_and_apply_reach_every_layer():
    model, seen = Model(), []
    assert [layer.training for layer in model.eval().sublayers(include_self=True)] == [False] * 5
    assert model.train().rest[0].training
    model.apply(lambda layer: seen.append(type(layer).__name__))
    assert seen == ["Linear", "Dropout", "BatchNorm1D", "LayerList", "Model"]


def test_forward_hooks():
    layer, x = nn.Identity(), paddle.ones([1])
    before = layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * 2)
    layer.register_forward_post_hook(lambda _, inputs, out: out + inputs[0] + 1)
    layer.register_forward_post_hook(lambda *_: None)
    assert layer(x).item() == 5
    before.remove()
    assert layer(x).item() == 3


def test_loading_state_copies_values_and_reports_keys():
    source, target, x = Model(), Model(), paddle.ones([1, 2])
    assert target.set_state_dict(source.state_dict()) == ([], [])
    assert target(x).tolist() == source(x).tolist()
    source.scale.set_value([0, 0])
    assert target.scale.tolist() == [2, 2]
    with pytest.warns(UserWarning, match="missing.*steps.*unexpected.*other"):
        missing, unexpected = target.set_state_dict({"scale": np.ones(2), "other": 1})
    assert ("steps" in missing, unexpected, target.scale.tolist()) == (True, ["other"], [1, 1])


@pytest.mark.parametrize(("key", "value"), [("first.bias", np.ones(3)), ("steps", np.ones(1))])
def test_state_that_does_not_fit_changes_nothing(key, value):
    model = Model()
    before = {key: x.tolist() for key, x in model.state_dict().items()}
    with pytest.raises((ValueError, TypeError), match=f"{key}.*nothing was loaded"):
        model.set_state_dict({**Model().state_dict(), key: value})
    assert {key: x.tolist() for key, x in model.state_dict().items()} == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties(duplicate):
    model, x = nn.Sequential(Model(), nn.FC(3, Constant(1))), paddle.ones([1, 2])
    twin = duplicate(model)
    assert twin(x).tolist() == model(x).tolist()
    twin(x).backward()
    assert twin[0].first.weight is twin[0].again.weight
    assert (twin[1].weight.grad.shape, model[1].weight.grad) == ([2, 3], None)


def test_param_attr_and_custom_initializers():
    class Counting(Initializer):
        def forward(self, param, block=None):
            param.set_value(np.arange(param.size).reshape(param.shape))

    attr = paddle.ParamAttr("counted", Counting(), trainable=False)
    layer = nn.Conv2D(2, 1, (1, 2), weight_attr=attr, bias_attr=Assign([7]))
    assert (layer.weight.name, layer.weight.stop_gradient) == ("counted", True)
    assert layer.weight.tolist() == [[[[0, 1]], [[2, 3]]]]
    assert layer(paddle.ones([1, 2, 1, 2])).item() == 13
    Constant(4)(layer.bias)
    assert layer.bias.item() == 4
    assert nn.Linear(2, 2, bias_attr=False).bias is None


def test_containers():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    layers = nn.LayerList([a]).append(b)
    layers.insert(0, c)
    assert (list(layers), layers[-1], list(layers[1:])) == ([c, a, b], b, [a, b])
    del layers[1]
    assert list(layers.named_children()) == [("0", c), ("1", b)]
    named = nn.Sequential(("first", a), ("second", b))
    assert (named["second"], named.first, len(named)) == (b, a, 2)
    assert named(paddle.to_tensor(-1.0)).item() == 0
    weights = nn.ParameterList(nn.Linear(1, 2).parameters())
    assert (list(weights.state_dict()), weights[1].shape) == (["0", "1"], [2])
    assert repr(nn.Sequential(named, nn.Linear(1, 2))).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (first): ReLU()",
        "    (second): Tanh()",
        "  )",
        "  (1): Linear(in_features=1, out_features=2)",
        ")",
    ]


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "Adam"])
def test_an_optimizer_made_before_the_first_call_trains_fc(kind):
    layer = nn.FC(3)
    weight, optimizer = (
        layer.weight,
        getattr(paddle.optimizer, kind)(0.1, parameters=layer.parameters()),
    )
    optimizer.state_dict()
    optimizer.step()
    layer(paddle.ones([1, 2, 2])).sum().backward()
    before = weight.numpy()
    optimizer.step()
    assert layer.weight is weight
    assert np.abs(before).min() > 0
    assert_close(weight, before - 0.1)


def test_an_initializer_applied_to_an_unshaped_fc_is_used():
    layer = nn.FC(1)
    Constant(7)(layer.weight)
    assert layer(paddle.ones([1, 2])).item() == 14


def test_fc_flattens_activates_and_keeps_its_width():
    x, weight = normal(2, 3, 4, 5), normal(20, 6)
    layer = nn.FC(6, Assign(weight), Constant(0.5), 2, "tanh")
    assert_close(layer(paddle.to_tensor(x)), np.tanh(x.reshape(2, 3, 20) @ weight + 0.5))
    with pytest.raises(ValueError, match="7 features.*shaped for 20"):
        layer(paddle.ones([2, 3, 7]))


def test_fc_takes_its_shape_from_a_state_dict():
    source, target, x = nn.FC(3), nn.FC(3), paddle.ones([1, 4])
    target.set_state_dict(source.state_dict())  # neither has a shape yet
    want, weight = source(x), target.weight
    with pytest.raises(ValueError, match=r"\[4, 5\]"):
        target.set_state_dict({"weight": np.ones((4, 5)), "bias": np.ones(3)})
    target.set_state_dict(source.state_dict())
    assert target.weight is weight
    assert target(x).tolist() == want.tolist()
    with pytest.raises(ValueError, match=r"\[5, 3\]"):
        target.set_state_dict({"weight": np.ones((5, 3)), "bias": np.ones(3)})


def test_batch_norm_in_eval_keeps_the_statistics_that_it_used():
    layer, x = nn.BatchNorm1D(1, epsilon=0).eval(), leaf([[1.0], [9.0]])
    out = layer(x)
    layer.train()(x)
    out.backward()
    assert x.grad.tolist() == [[1], [1]]
    assert_close([layer._mean, layer._variance], [[0.5], [2.5]])


@pytest.mark.parametrize(
    ("options", "training", "uses_batch"),
    [
        ({"is_test": True}, None, False),
        ({"use_global_stats": True}, True, False),
        ({"trainable_statistics": True}, False, True),
    ],
)
def test_batch_norm_chooses_its_statistics(options, training, uses_batch):
    layer = nn.BatchNorm(1, **options)
    layer.training = layer.training if training is None else training
    assert layer(paddle.full([2, 1], 3.0)).mean().round() == (0 if uses_batch else 3)


def test_an_empty_batch_gives_zero_gradients_and_keeps_the_statistics():
    net = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm(3, "relu"), nn.MaxPool2D(2), nn.FC(5))
    out = net(paddle.zeros([0, 2, 6, 6]))
    out.sum().backward()
    assert out.shape == [0, 5]
    assert not any(p.grad.any() for p in net.parameters() if p.trainable)
    assert net[1]._variance.tolist() == [1, 1, 1]


def test_images_and_weights_are_never_rearranged_between_layers(monkeypatch):
    from kernels_cpu import layout

    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2))
    net.extend([nn.Conv2D(4, 5, 3), nn.AdaptiveAvgPool2D(1)])
    optimizer = paddle.optimizer.Adam(parameters=net.parameters())
    copied, copy_into = [], layout.copy_into
    monkeypatch.setattr(
        layout, "copy_into", lambda out, x: copied.append(x.shape) or copy_into(out, x)
    )
    x = paddle.ones([2, 3, 12, 12])
    net(x).square().sum().backward()
    optimizer.step()
    assert {shape for shape in copied if len(shape) == 4} == {(2, 12, 12, 3)}


def test_sequential_joins_batch_norm_and_relu_unless_that_would_show(kernel_calls):
    class Shifted(nn.BatchNorm2D):
        def forward(self, x):
            return super().forward(x) - 1

    x, seen = paddle.randn([4, 3, 5, 5]), []
    hooked, sigmoid = nn.BatchNorm2D(3), nn.BatchNorm(3, act="sigmoid")
    hooked.register_forward_post_hook(lambda layer, inputs, out: seen.append(out.min() < 0))
    for norm, is_joined in (
        (nn.BatchNorm2D(3), True),
        (Shifted(3), False),
        (hooked, False),
        (sigmoid, False),
    ):
        want = nn.ReLU()(norm(x))
        kernel_calls.clear()
        assert nn.Sequential(norm, nn.ReLU())(x).tolist() == want.tolist()
        assert kernel_calls["relu"] == (not is_joined)
    assert seen == [True, True]


def test_a_joined_relu_cuts_in_the_same_places_when_gradients_are_recorded():
    """A constant image leaves every output at the kink."""
    model = nn.Sequential(nn.Conv2D(1, 32, 3), nn.BatchNorm2D(32), nn.ReLU())
    model[0].bias.set_value(paddle.randn([32]))
    x = paddle.to_tensor(np.zeros((3, 1, 9, 9), "float32"), stop_gradient=False)
    loss = (model(x) * paddle.randn([3, 32, 7, 7])).sum()
    recorded, plain = (paddle.grad(loss, x, None, True, create)[0] for create in (True, False))
    assert recorded.tolist() == plain.tolist()


def test_sequential_calls_a_patched_relu(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x * 0 - 1)
    assert nn.Sequential(nn.BatchNorm1D(1), nn.ReLU())(paddle.ones([2, 1])).tolist() == [[-1], [-1]]


def test_a_positional_argument_is_not_taken_for_a_name():
    x = paddle.to_tensor([2.0, -np.log(2)])
    assert_close(nn.SELU(2.0, 3.0)(x), [4, -3])
    assert nn.SELU("a name")(x).tolist() == nn.SELU()(x).tolist()
    with pytest.raises(TypeError, match="Mish got 2 inputs"):
        nn.Mish()(x, x)
    norm = nn.SyncBatchNorm(1, 0.9, 1e-5, None, None, "NC", "a name")
    assert norm(paddle.ones([2, 1])).tolist() == [[0], [0]]


def test_silu_in_place():
    x = paddle.ones([1])
    nn.Silu("a name")(x)
    assert nn.Silu(True)(x) is x
    assert_close(x, [1 / (1 + np.exp(-1))])


@pytest.mark.parametrize(("size", "limit"), [(1e21, 2), (3e38, 2), (1e-25, 1e-30)])
def test_clipping_in_place_at_any_size(size, limit):
    x = leaf([0.0, 0.0])
    x.grad = paddle.to_tensor([0.6 * size, -0.8 * size])
    assert_close(nn.utils.clip_grad_norm_(x, limit).item() / size, 1)
    assert_close(x.grad.numpy() / limit, [0.6, -0.8])
