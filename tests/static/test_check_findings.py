"""`Report.findings`: each kind of mistake is planted, and sound code that resembles it is run."""

from functools import partial

import numpy as np
import pytest

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.nn.initializer import Constant, Normal


def findings(code, *inputs):
    given = list(inputs) or [paddle.randn([6, 8])]
    return paddle.check_trace(code, given, quick=True, fresh_inputs=False).findings


def only(code, *inputs):
    (finding,) = findings(code, *inputs)
    return finding


def line_of(finding):
    return finding.location.quoted().partition(": ")[2]


class Net(nn.Layer):
    """Two linear layers with `between` them, which gets the model too. Keywords are attributes."""

    def __init__(self, between=lambda self, h: h, **members):
        super().__init__()
        self.first, self.last, self.between = nn.Linear(8, 8), nn.Linear(8, 8), between
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.last(self.between(self, self.first(x)))


def linear(weight=None, bias=None):
    return nn.Linear(8, 8, weight_attr=weight, bias_attr=bias)


def parameter(value):
    return paddle.create_parameter([8], "float32", default_initializer=Constant(value))


def mlp(depth, activation, weight=None):
    return nn.Sequential(*[x for _ in range(depth) for x in (linear(weight), activation())])


def step_of(model, parameters):
    optimizer = paddle.optimizer.SGD(0.1, parameters=parameters)

    def step(x):
        loss = (model(x) * x).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


# No gradient


def stopped(self, h):
    h.stop_gradient = True
    return h


def without_grad(self, h):
    with paddle.no_grad():
        return h * 2


def dropped(self, h):
    F.relu(h)
    return paddle.ones([6, 8])


CUTS = {
    "detach()": (lambda self, h: F.relu(h).detach(), "detach()"),
    "stop_gradient": (stopped, "h.stop_gradient = True"),
    "no_grad": (without_grad, "return h * 2"),
    "gives int64": (lambda self, h: h.astype("int64").astype("float32"), "int64"),
    "argmax": (lambda self, h: F.one_hot(h.argmax(1), 8), "argmax"),
    "gives bool": (lambda self, h: (h > 0).astype("float32"), "h > 0"),
    "never reaches the output": (dropped, "F.relu(h)"),
    "round": (lambda self, h: h.round(), "round"),
    "dead ReLU": (lambda self, h: F.relu(h - 100), "relu"),
    "multiplied by zeros": (lambda self, h: h * 0, "h * 0"),
    "normalized to a constant": (lambda self, h: F.softmax(h[:, :1]).expand([6, 8]), "softmax"),
}


@pytest.mark.parametrize("words", CUTS)
def test_a_lost_gradient_is_traced_to_its_line(words):
    between, line = CUTS[words]
    model = Net(between)
    finding = only(model)
    assert finding.paths == ("Net.first",)
    assert words in finding.problem and line in line_of(finding)
    model(paddle.randn([6, 8])).sum().backward()
    grad = model.first.weight.grad
    assert finding.kind == ("no gradient" if grad is None else "zero gradient")
    assert grad is None or not grad.numpy().any()


def test_a_read_by_python_is_the_cut_only_if_nothing_else_is():
    def through_numpy(self, h):
        values = h.numpy()
        return paddle.to_tensor(values)

    def logged(self, h):
        cut = h.detach()
        h.mean().item()
        return cut

    assert line_of(only(Net(through_numpy))) == "values = h.numpy()"
    assert line_of(only(Net(logged))) == "cut = h.detach()"
    scale = paddle.create_parameter([1], "float32")
    finding = only(Net(lambda self, h: h * self.scale.item(), scale=scale))
    assert finding.paths == ("Net.scale",) and "item()" in finding.problem


def test_unused_parameters_are_grouped_and_point_at_forward():
    spare = nn.LayerList([linear() for _ in range(5)])
    finding = only(Net(spare=spare, scale=paddle.create_parameter([1], "float32")))
    assert (finding.kind, finding.paths) == ("no gradient", ("Net.scale", "Net.spare"))
    assert line_of(finding) == "def forward(self, x):"


def test_a_cut_after_batch_norm_is_not_blamed_on_its_statistics():
    finding = only(Net(lambda self, h: self.norm(h).detach(), norm=nn.BatchNorm1D(8)))
    assert finding.paths == ("Net.first", "Net.norm") and "detach" in finding.problem


def test_frozen_parameters_are_no_mistake():
    model = Net(lambda self, h: h.detach())
    for parameter in model.first.parameters():
        parameter.stop_gradient = True
    assert findings(model) == []


def test_a_head_that_runs_only_in_training_is_not_unused_in_evaluation():
    model = Net(lambda self, h: self.head(h) if self.training else h, head=linear())
    assert findings(model.eval()) == []
    assert only(Net(spare=linear()).eval()).paths == ("Net.spare",)


def test_a_function_has_its_layers_named_by_its_variables():
    encoder, decoder = linear(), Net()
    assert only(lambda x: decoder(encoder(x).detach())).paths == ("encoder",)
    assert findings(lambda x: decoder.first(x)) == []  # it does not claim to be all of decoder
    assert only(Net(spare=linear()).forward).paths == ("Net.spare",)
    weight = parameter(1)
    assert only(lambda x: x * weight.detach()).paths == ("weight",)


def test_a_gradient_penalty_needs_its_graph_and_no_bias():
    model = Net(lambda self, h: h.tanh())

    def penalty(x, create_graph):
        x = x.detach()
        x.stop_gradient = False
        (slope,) = paddle.grad(model(x), x, create_graph=create_graph)
        return slope * slope

    assert findings(partial(penalty, create_graph=True)) == []
    finding = only(partial(penalty, create_graph=False))
    assert "create_graph=True" in finding.fix and "paddle.grad" in line_of(finding)


def test_a_step_is_searched_too():
    model = Net(lambda self, h: h.detach())
    finding = only(step_of(model, model.parameters()))
    assert (finding.kind, finding.paths) == ("no gradient", ("model.first",))
    assert findings(step_of(model, model.last.parameters())) == []


def test_a_parameter_that_no_optimizer_has():
    model = Net()
    step = step_of(model, model.last.parameters())
    finding = only(step)
    assert (finding.kind, finding.paths) == ("in no optimizer", ("model.first",))
    other_step = step_of(model, model.first.parameters())  # as the two steps of a GAN
    assert findings(step) == findings(other_step) == []


# Not registered


@pytest.mark.parametrize(
    ("hold", "key", "fix"),
    [(list, 1, "LayerList"), (tuple, 1, "LayerList"), (lambda xs: {"a": xs[1]}, "a", "LayerDict")],
)
def test_a_layer_in_a_plain_container(hold, key, fix):
    model = Net(lambda self, h: self.blocks[key](h), blocks=hold([linear(), linear()]))
    finding = only(model)
    assert len(model.parameters()) == 4
    assert (finding.kind, finding.paths) == ("not registered", (f"Net.blocks[{key!r}]",))
    assert fix in finding.fix and "self.blocks[key](h)" in line_of(finding)


def test_a_layer_that_forward_makes():
    finding = only(Net(lambda self, h: nn.LayerNorm(8)(h)))
    assert finding.paths == ("Net.LayerNorm",) and "anew" in finding.problem


def test_trainable_tensors_that_are_not_parameters():
    plain = paddle.to_tensor(np.ones(8, "float32"), stop_gradient=False)
    scaled, listed = (paddle.create_parameter([8], "float32") for _ in range(2))
    members = {"plain": plain, "scaled": scaled * 0.1, "listed": [listed]}
    found = findings(Net(lambda self, h: h * self.plain + self.scaled + self.listed[0], **members))
    assert {each.kind for each in found} == {"not registered"}
    assert sorted(each.paths[0] for each in found) == ["Net.listed[0]", "Net.plain", "Net.scaled"]


def test_layers_without_weights_and_second_references_need_no_registration():
    blocks = nn.Sequential(linear(), linear())

    def between(self, h):
        return self.again[0](self.blocks[:1](nn.Tanh()(self.activations[0](h))))

    assert findings(Net(between, blocks=blocks, again=[blocks[1]], activations=[nn.Tanh()])) == []


# Evaluation mode


def counting(self, h):
    self.mean.add_(h.detach().mean(0))
    return h


def normalizing(self, h):
    return F.batch_norm(h, self.mean, self.variance, None, None, training=True)


IN_EVALUATION = {
    "dropout": (lambda self, h: F.dropout(h), "random", "training=self.training"),
    "paddle.rand": (lambda self, h: h + paddle.rand([8]), "random", "if self.training"),
    "self.listed[0](h)": (lambda self, h: self.listed[0](h), "random", "LayerList"),
    "nn.Dropout()": (lambda self, h: nn.Dropout()(h), "random", "__init__"),
    "add_": (counting, "changes", "if self.training"),
    "batch_norm": (normalizing, "changes", "training=self.training"),
}


@pytest.mark.parametrize("is_training", [True, pytest.param(False, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("line", IN_EVALUATION)
def test_evaluation_mode_is_searched_in_either_mode(line, is_training):
    between, kind, fix = IN_EVALUATION[line]
    model = Net(between, listed=[nn.Dropout()], mean=paddle.zeros([8]), variance=paddle.ones([8]))
    finding = only(model.train(is_training))
    assert finding.kind == f"{kind} in evaluation mode"
    assert fix in finding.fix and line in line_of(finding)


def test_a_step_is_searched_in_evaluation_mode_unless_it_sets_the_mode():
    model = Net(lambda self, h: F.dropout(h))
    assert only(step_of(model, model.parameters())).kind == "random in evaluation mode"
    sound = nn.Sequential(linear(), nn.Dropout())
    step = step_of(sound, sound.parameters())
    assert findings(lambda x: (sound.train(), step(x))[1]) == []


def test_the_search_leaves_the_model_as_it_was():
    class Fusing(Net):
        def eval(self):
            raise AssertionError("this would rebuild the model")

    model = Fusing(lambda self, h: self.a(self.b(h)), a=nn.BatchNorm1D(8), b=nn.Dropout())
    model.b.eval()
    x, before = paddle.randn([6, 8]), {k: v.numpy() for k, v in model.state_dict().items()}
    state = paddle.get_rng_state()[0].tolist()
    assert findings(model, x) == []
    assert [each.training for each in (model, model.a, model.b)] == [True, True, False]
    assert state == paddle.get_rng_state()[0].tolist()
    assert all(np.array_equal(before[k], v.numpy()) for k, v in model.state_dict().items())
    assert all(p.grad is None for p in model.parameters())


def test_what_evaluation_mode_caches_is_forgotten():
    def cached(self, h):
        if not self.training and not self.is_cached:
            self.table, self.is_cached = self.last.bias * 2, True
        return h if self.training else h + self.table

    model = Net(cached, is_cached=False)
    assert findings(model) == []
    assert not model.is_cached and not hasattr(model, "table")


def test_a_forward_that_fails_in_evaluation_mode_breaks_nothing():
    model = Net(lambda self, h: h if self.training else self.postprocess(h))
    assert findings(model) == [] and model.training


# The gradients' sizes


def test_a_deep_sigmoid_network_vanishes():
    model, x = mlp(20, nn.Sigmoid), paddle.randn([6, 8])
    finding = only(model, x)
    assert finding.kind == "vanishing gradient" and finding.paths[-1] == "Sequential.0"
    model(x).sum().backward()
    sizes = [float(layer.bias.grad.norm()) for layer in model[::2]]
    start = int(finding.paths[0].partition(".")[2]) // 2
    assert 1e-8 < sizes[start] / sizes[-1] < 1e-5 and sizes[0] / sizes[-1] < 1e-10


@pytest.mark.parametrize(("std", "kind"), [(0.005, "vanishing"), (5, "exploding")])
def test_badly_scaled_initial_weights(std, kind):
    assert only(mlp(8, nn.LeakyReLU, Normal(std=std))).kind == f"{kind} gradient"


@pytest.mark.parametrize("is_looped", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_plain_recurrence_forgets_and_a_gated_one_may(is_looped):
    def last_state(cell):
        def looped(x, state=None):
            for step in x.unbind(1):
                out, state = cell(step, state)
            return out

        rnn = nn.RNN(cell)
        return looped if is_looped else lambda x: rnn(x)[0][:, -1]

    x = paddle.randn([2, 40, 8])
    finding = only(last_state(nn.SimpleRNNCell(8, 8)), x)
    assert finding.kind == "vanishing gradient" and "40 steps" in finding.problem
    assert findings(last_state(nn.LSTMCell(8, 8)), x) == []


def test_a_gradient_that_is_not_finite():
    finding = only(Net(lambda self, h: (h - h.detach()).sqrt() + h))
    assert (finding.kind, finding.paths) == ("NaN or infinite gradient", ("Net.first",))
    assert "sqrt" in finding.problem


SOUND = {
    "LoRA": lambda: Net(lambda s, h: h + s.b(s.a(h)), a=linear(), b=linear(Constant(0), False)),
    "layer scale": lambda: Net(lambda s, h: h + s.gain * s.a(h), a=linear(), gain=parameter(1e-8)),
    "zero gain of a norm": lambda: Net(
        lambda s, h: h + s.norm(s.a(h)), a=linear(), norm=nn.BatchNorm1D(8, weight_attr=Constant(0))
    ),
    "bias before a norm": lambda: Net(lambda s, h: s.norm(h), norm=nn.BatchNorm1D(8)),
    "a path dropped by chance": lambda: Net(
        lambda s, h: h + F.dropout(s.a(h), 0.9999, training=s.training), a=linear()
    ),
    "a branch that is not taken": lambda: Net(
        lambda s, h: paddle.static.nn.cond(h.sum() > 0, lambda: s.a(h), lambda: s.b(h)),
        a=linear(),
        b=linear(),
    ),
    "straight-through": lambda: Net(lambda s, h: h + (h.round() - h).detach()),
    "deep and well scaled": lambda: mlp(12, nn.Tanh),
}


def test_a_step_that_overflows_in_float16_is_not_said_to_vanish():
    model = Net()
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    def step(x):
        loss = model(x).astype("float16").astype("float32").mean()
        (loss * 2.0**40).backward()  # as a loss scaler may, at first
        optimizer.step()
        optimizer.clear_grad()
        return loss

    assert findings(step) == []


@pytest.mark.parametrize("name", SOUND)
def test_sound_models_are_silent(name):
    assert findings(SOUND[name]()) == []


def test_sizes_are_not_judged_on_a_placeholder_input():
    assert findings(mlp(3, nn.ReLU), paddle.zeros([6, 8])) == []


def test_the_full_check_prints_findings_under_its_summary():
    report = paddle.check_trace(Net(lambda self, h: h.detach()), [paddle.randn([6, 8])])
    summary, headline, cause, origin, fix = str(report).splitlines()
    assert summary == report.summary and headline == "  finding no gradient: Net.first"
    assert "detach()" in cause and "test_check_findings.py" in origin and "fix" in fix


def test_a_search_that_cannot_run_says_so(monkeypatch):
    def fail(probe, *_):
        probe.error = MemoryError("full")
        return probe

    monkeypatch.setattr("imperative.verify.findings.probe.Probe.run", fail)
    report = paddle.check_trace(nn.Linear(8, 2).forward, [paddle.randn([6, 8])], quick=True)
    assert report.notes == ["no search for mistakes, as its call raised MemoryError('full')"]
