"""Setting an attribute that Paddle has takes effect, or raises."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal
from support.signatures import names_in

import imperative as paddle
from imperative import nn, optimizer
from imperative.regularizer import L1Decay, L2Decay


def stepped(weight, **settings):
    """From ones, with a gradient of 4."""
    sgd = optimizer.SGD(0.25, [weight], **settings)
    (4 * weight + leaf(0.0)).sum().backward()
    sgd.step()
    return weight.tolist()


def state_names(weight):
    return list(optimizer.Momentum(parameters=[weight]).state_dict())


def clipped_step(weight):
    return stepped(weight, grad_clip=nn.ClipGradByValue(1))


# A new value, something that depends on it, and what that is then.
EFFECTS = {
    "data": (np.float32([3]), stepped, [2]),
    "grad": (np.float32([4]), stepped, [-1]),
    "name": ("w", state_names, ["w_velocity_0"]),
    "persistable": (False, paddle.fluid.io.is_persistable, False),
    "requires_grad": (False, stepped, [1]),
    "stop_gradient": (True, stepped, [1]),
    "trainable": (False, stepped, [1]),
    "optimize_attr": ({"learning_rate": 2}, stepped, [-1]),
    "regularizer": (L2Decay(4), stepped, [-1]),
    "need_clip": (False, clipped_step, [0]),
}
# These matter only to fluid's ModelAverage, which has its own test, and to model parallelism.
INERT = "do_model_average", "is_distributed"
OF_PARAMETERS = names_in("nn.Parameter", "property") + names_in("nn.Parameter", "attribute")


def parameter():
    return nn.Parameter(paddle.ones([1]))


@pytest.mark.parametrize("name", EFFECTS)
def test_a_parameters_property_takes_effect(name):
    value, observe, want = EFFECTS[name]
    changed, plain = parameter(), parameter()
    setattr(changed, name, paddle.to_tensor(value) if isinstance(value, np.ndarray) else value)
    assert observe(changed) == want != observe(plain)


@pytest.mark.parametrize(
    "name", sorted({*names_in("Tensor", "property"), *OF_PARAMETERS} - {*EFFECTS, *INERT})
)
def test_any_other_property_cannot_be_set(name):
    for x in paddle.ones([1]), parameter():
        with pytest.raises(AttributeError, match=name):
            setattr(x, name, x)


def test_requires_grad_freezes_and_thaws():
    layer, x = nn.Linear(2, 2), paddle.ones([1, 2])
    layer.weight.requires_grad, x.requires_grad = False, True
    out = layer(x)
    out.sum().backward()
    assert (layer.weight.grad, layer.weight.trainable, out.requires_grad) == (None, False, True)
    assert_close(x.grad[0], layer.weight.numpy().sum(1))


def test_requires_grad_of_a_variable():
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        x = paddle.static.data("x", [1])
        x.requires_grad = True
        assert not (x * 2).stop_gradient


def test_a_number_for_a_regularizer_is_refused_before_any_update():
    first, second = parameter(), parameter()
    second.regularizer = 0.1
    (first + second).backward()
    with pytest.raises(TypeError, match="regularizer.*0.1"):
        optimizer.SGD(1, [first, second]).step()
    assert first.item() == 1


IMAGE, ROWS, STEPS = (2, 4, 4, 4), (3, 4), (2, 3, 4)
# The layer, its arguments, its input's shape, Paddle's attribute, its keyword and a value.
SETTINGS = [
    (nn.LeakyReLU, (), ROWS, "_negative_slope", "negative_slope", 0.5),
    (nn.Softmax, (), ROWS, "_axis", "axis", 0),
    (nn.LogSoftmax, (), ROWS, "_axis", "axis", 0),
    (nn.ELU, (), ROWS, "_alpha", "alpha", 2),
    (nn.SELU, (), ROWS, "_scale", "scale", 2),
    (nn.SELU, (), ROWS, "_alpha", "alpha", 2),
    (nn.GELU, (), ROWS, "_approximate", "approximate", True),
    (nn.Softplus, (), ROWS, "_beta", "beta", 2),
    (nn.Softplus, (), ROWS, "_threshold", "threshold", 0),
    (nn.Hardtanh, (), ROWS, "_min", "min", 0),
    (nn.Hardtanh, (), ROWS, "_max", "max", 0),
    (nn.Dropout, (), ROWS, "p", "p", 0),
    (lambda kernel_size=2: nn.MaxPool2D(kernel_size), (), IMAGE, "ksize", "kernel_size", 4),
    (lambda kernel_size=2: nn.AvgPool2D(kernel_size), (), IMAGE, "ksize", "kernel_size", 4),
    (nn.AvgPool2D, (2,), IMAGE, "divisor", "divisor_override", 1),
    (lambda size=1: nn.AdaptiveAvgPool2D(size), (), IMAGE, "_output_size", "size", 2),
    (lambda size=1: nn.AdaptiveMaxPool2D(size), (), IMAGE, "_output_size", "size", 2),
    (nn.AdaptiveAvgPool2D, (1,), IMAGE, "_data_format", "data_format", "NHWC"),
    (lambda padding=1: nn.Pad2D(padding), (), IMAGE, "padding", "padding", 2),
    (nn.Pad2D, (1,), IMAGE, "_mode", "mode", "reflect"),
    (nn.Pad1D, (1,), STEPS, "value", "value", 2),
    (lambda factor=1: nn.PixelShuffle(factor), (), IMAGE, "_upscale_factor", "factor", 2),
    (nn.Conv2D, (4, 1, 1), IMAGE, "_stride", "stride", [2, 2]),
    (nn.Conv2D, (4, 1, 1), IMAGE, "_updated_padding", "padding", [1, 1]),
    (nn.Conv2DTranspose, (4, 1, 1, 2), IMAGE, "output_padding", "output_padding", 1),
    (nn.Conv1DTranspose, (3, 1, 1, 2), STEPS, "output_padding", "output_padding", 1),
    (nn.BatchNorm2D, (4,), IMAGE, "_epsilon", "epsilon", 1),
    (nn.BatchNorm2D, (4,), IMAGE, "_use_global_stats", "use_global_stats", True),
    (nn.BatchNorm, (4,), IMAGE, "_use_global_stats", "use_global_stats", True),
    (nn.BatchNorm, (4,), IMAGE, "_data_layout", "data_layout", "NHWC"),
    (nn.BatchNorm, (4, None, True), IMAGE, "_trainable_statistics", "trainable_statistics", True),
    (nn.LayerNorm, (4,), ROWS, "_epsilon", "epsilon", 1),
    (nn.GRU, (4, 2), STEPS, "time_major", "time_major", True),
    (nn.GRU, (4, 2, 1, "bidirect"), STEPS, "time_major", "time_major", True),
    (nn.GRU, (4, 2, 2), STEPS, "dropout", "dropout", 1),
]


@pytest.mark.parametrize(("kind", "arguments", "shape", "name", "keyword", "value"), SETTINGS)
def test_a_layers_setting_acts_as_its_argument(kind, arguments, shape, name, keyword, value):
    def result(attributes, keywords):
        paddle.seed(0)
        layer = kind(*arguments, **keywords)
        for key, each in attributes.items():
            setattr(layer, key, each)
            assert getattr(layer, key) == each
        out = layer(paddle.to_tensor(normal(*shape)))
        return (out[0] if isinstance(out, tuple) else out).tolist()

    assert result({name: value}, {}) == result({}, {keyword: value}) != result({}, {})


def test_the_settings_of_layers_with_two_inputs():
    loss, similarity = nn.NLLLoss(), nn.CosineSimilarity()
    loss._weight, loss._reduction, loss._ignore_index = paddle.to_tensor([2.0, 3]), "none", 1
    assert loss(-paddle.ones([2, 2]), paddle.to_tensor([0, 1])).tolist() == [2, 0]
    similarity._axis = 0
    assert similarity(paddle.ones([1, 3]), paddle.ones([1, 3])).shape == [3]


def test_the_old_batch_norm_follows_its_mode_once_global_stats_are_off():
    layer = nn.BatchNorm(1, use_global_stats=True).eval()
    layer._use_global_stats = False
    x = paddle.full([2, 1], 3.0)
    assert [layer(x).mean().round().item(), layer.train()(x).mean().round().item()] == [3, 0]


@pytest.mark.parametrize(
    ("kind", "names", "want"),
    [
        (nn.LSTMCell, ["_activation", "_gate_activation"], 2 * 2),
        (nn.GRUCell, ["_activation", "_gate_activation"], (0 - 2) * 2 + 2),
        (nn.SimpleRNNCell, ["_activation_fn"], 2),
    ],
)
def test_a_cells_activations_can_be_replaced(kind, names, want):
    cell = kind(1, 1)
    for name in names:
        setattr(cell, name, lambda x: 0 * x + 2)
    assert cell(paddle.ones([1, 1]))[0].item() == want


# The optimizer, Paddle's attribute, its keyword and a value.
OPTIONS = [
    (optimizer.SGD, "_grad_clip", "grad_clip", nn.ClipGradByValue(0.1)),
    (optimizer.SGD, "regularization", "weight_decay", L1Decay(1)),
    (optimizer.Momentum, "_momentum", "momentum", 0.5),
    (optimizer.Momentum, "_use_nesterov", "use_nesterov", True),
    (optimizer.Momentum, "_rescale_grad", "rescale_grad", 0.5),
    (optimizer.Adam, "_beta1", "beta1", 0.5),
    (optimizer.Adam, "_beta2", "beta2", 0.5),
    (optimizer.Adam, "_epsilon", "epsilon", 0.5),
    (optimizer.AdamW, "_weight_decay", "weight_decay", 0.5),
    (optimizer.AdamW, "_apply_decay_param_fun", "apply_decay_param_fun", lambda name: False),
    (optimizer.AdamW, "_lr_ratio", "lr_ratio", lambda parameter: 2),
    (optimizer.RMSProp, "_rho", "rho", 0.5),
    (optimizer.RMSProp, "_momentum", "momentum", 0.5),
    (optimizer.RMSProp, "_centered", "centered", True),
    (optimizer.Adagrad, "_epsilon", "epsilon", 0.5),
    (optimizer.Adagrad, "initial_accumulator_value", "initial_accumulator_value", 9),
    (optimizer.Momentum, "_regularization_coeff", "weight_decay", 0.5),
    (optimizer.Adadelta, "_rho", "rho", 0.5),
]


@pytest.mark.parametrize(("kind", "name", "keyword", "value"), OPTIONS)
def test_an_optimizers_setting_acts_as_its_argument(kind, name, keyword, value):
    def result(attributes, keywords):
        weight = parameter()
        rule = kind(0.1, parameters=[weight], **keywords)
        for key, each in attributes.items():
            setattr(rule, key, each)
            assert getattr(rule, key) == each
        for grad in 1.0, -3.0:
            weight.grad = paddle.to_tensor([grad])
            rule.step()
        return weight.item()

    assert result({name: value}, {}) == result({}, {keyword: value}) != result({}, {})


def test_a_group_keeps_its_own_setting_and_a_bad_one_is_refused():
    decayed, spared = parameter(), parameter()
    groups = [{"params": [decayed]}, {"params": [spared], "weight_decay": 0}]
    rule = optimizer.AdamW(1, parameters=groups)
    rule._weight_decay = 0.5
    with pytest.raises(ValueError, match="beta1"):
        rule._beta1 = 1
    decayed.grad = spared.grad = paddle.zeros([1])
    rule.step()
    assert (decayed.item(), spared.item()) == (0.5, 1)


def test_an_optimizers_parameters_cannot_be_changed():
    rule = optimizer.SGD(1, [parameter()])
    for name in "_parameter_list", "_param_groups":
        with pytest.raises(AttributeError, match=name):
            setattr(rule, name, [])
    with pytest.raises(AttributeError, match="append"):
        rule._parameter_list.append(parameter())


def test_a_subclass_may_use_a_settings_name_before_its_base_is_set_up():
    class Own(optimizer.Adam):
        def __init__(self, parameters):
            self._epsilon = 0.5
            super().__init__(parameters=parameters, epsilon=self._epsilon)

    assert Own([parameter()])._epsilon == 0.5


def test_a_traced_step_follows_a_changed_setting():
    weight = parameter()
    rule = optimizer.SGD(1, [weight])

    @paddle.jit.to_static(full_graph=True)
    def step():
        (4 * weight).sum().backward()
        rule.step()
        rule.clear_grad()

    step(), step(), step()
    rule._grad_clip = nn.ClipGradByValue(1)
    step()
    assert weight.item() == 1 - 3 * 4 - 1
