"""Planted faults are caught at their line, and sound code raises no alarm."""

import numpy as np
import pytest
from support.helpers import leaf, marked_line, normal
from support.networks import ResNet, small_resnet

import imperative as paddle
import imperative.nn.functional as F
from imperative import TraceMismatch, check_trace, gradcheck, nn, static
from imperative.autograd import PyLayer

X = normal(4, 3)


class Faulty(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.calls = nn.Linear(3, 3), 0
        self.register_buffer("average", paddle.zeros([3]))


class Branch(Faulty):
    def forward(self, x):
        if x.mean() > 5:  # here
            return self.fc(x).tanh()
        return self.fc(x)


class SameOpsEitherWay(Faulty):
    def forward(self, x):
        h = self.fc(x)
        return h - x if x.sum() > 0 else x - h  # here


class Item(Faulty):
    def forward(self, x):
        scale = x.abs().max().item()  # here
        return self.fc(x / scale)


class RoundTrip(Faulty):
    def forward(self, x):
        centre = x.numpy().mean(0)  # here
        return self.fc(x - paddle.to_tensor(centre))


class Counter(Faulty):
    def forward(self, x):
        self.calls += 1
        return self.fc(x) * self.calls  # here


class NumpyNoise(Faulty):
    def forward(self, x):
        h = self.fc(x)
        return h + paddle.to_tensor(np.random.rand(3), "float32")  # here


class BakedBatch(Faulty):
    def forward(self, x):
        rows = int(x.shape[0])  # here
        return self.fc(x).sum(0) / rows


class BakedLoop(Faulty):
    def forward(self, x):
        return paddle.stack([self.fc(row) for row in x])  # here


class CutEagerly(Faulty):
    def forward(self, x):
        h = self.fc(x)
        if paddle.in_dynamic_mode():
            h = h.detach()  # here
        return h * x


class CutInTrace(Faulty):
    def forward(self, x):
        h = self.fc(x)
        if not paddle.in_dynamic_mode():
            h.stop_gradient = True  # here
        return h * x


class NoGradInTrace(Faulty):
    def forward(self, x):
        with paddle.set_grad_enabled(paddle.in_dynamic_mode()):
            h = self.fc(x)  # here
        return h * x


class Rebinding(Faulty):
    def forward(self, x):
        self.average = 0.9 * self.average + x.mean(0)  # here
        return x


class WrongSquare(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dout):
        return dout * 2.002 * ctx.saved_tensor()[0]


class WrongRule(Faulty):
    def forward(self, x):
        h = F.relu(self.fc(x))
        h = WrongSquare.apply(h)  # here
        return F.softmax(h)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Branch, "reads a tensor's value"),
        (SameOpsEitherWay, "reads a tensor's value"),
        (Item, "reads a tensor's value"),
        (RoundTrip, "reads a tensor's value"),
        (Counter, "Python counter"),
        (NumpyNoise, "random numbers from NumPy"),
        (BakedBatch, r"input_0.shape\[0\] == 4"),
        (BakedLoop, r"input_0.shape\[0\] == 4"),
        (CutEagerly, "detaches a tensor, but only eagerly"),
        (CutInTrace, "detaches a tensor, but only in the program"),
        (NoGradInTrace, "no_grad, but only in the program"),
        (Rebinding, "given a new tensor"),
        (WrongRule, "gradient of WrongSquare is not the derivative"),
    ],
)
def test_a_planted_fault_is_caught_at_its_line(kind, cause):
    with pytest.raises(TraceMismatch, match=cause) as caught:
        check_trace(kind(), [X], check_inputs=[[normal(6, 3)]], numeric=True)
    assert f"test_check_trace.py:{marked_line(kind)} in {kind.__name__}.forward" in str(
        caught.value
    )


def test_the_whole_message():
    with pytest.raises(AssertionError) as caught:
        check_trace(nn.Sequential(nn.ReLU(), Item()), [np.array([[1, 2, -3]], "float32")])
    line = marked_line(Item)
    assert (caught.value.file, caught.value.line) == (__file__, line + 1)
    assert str(caught.value).splitlines()[:5] == [
        "eager and static values first differ at op 3 (full).",
        f"  from    test_check_trace.py:{line + 1} in Item.forward: return self.fc(x / scale)",
        "  layer   Sequential.1",
        "  on      fresh inputs (the given ones, negated)",
        "  value   full_4: eager 3.0, static 2.0 (allowed difference 3e-05)",
    ]


def test_only_finite_differences_see_a_wrong_rule_or_a_cut_in_both_modes():
    def cut(x):
        return x * x.detach()  # here

    for code, function in (WrongRule, WrongRule()), (cut, cut):
        assert "passed" in check_trace(function, [X]).summary
        with pytest.raises(TraceMismatch) as caught:
            gradcheck(function, [X])
        assert caught.value.line == marked_line(code)


def test_code_may_take_another_way_in_a_trace_if_the_results_agree():
    def code(factor):
        return lambda x: (x + x if paddle.in_dynamic_mode() else factor * x).tanh()

    assert "passed" in check_trace(code(2), [X]).summary
    with pytest.raises(TraceMismatch, match="asks whether it runs eagerly"):
        check_trace(code(3), [X])


def test_input_spec_declares_the_batch():
    assert "passed" in check_trace(BakedBatch(), [X]).summary
    with pytest.raises(TraceMismatch, match="sizes larger by 1"):
        check_trace(paddle.jit.to_static(BakedBatch(), [static.InputSpec([None, 3])]), [X])


@pytest.mark.parametrize(
    ("function", "extra", "message"),
    [
        (lambda x, n: x / n.item(), [np.array([3])], "integers moved by 1"),
        (lambda x, flag: x * 2 if flag else x, [np.array(True)], "integers moved by 1"),
        (lambda x: (x * 2, x.sum().item()), [], "results that are not tensors differ"),
        (
            paddle.jit.to_static(lambda x: x.reshape([4, 3]), [static.InputSpec([None, 3])]),
            [],
            r"declared open.*\n.*x.reshape\(\[4, 3\]\)",
        ),
    ],
)
def test_other_faults(function, extra, message):
    with pytest.raises(TraceMismatch, match=message):
        check_trace(function, [X, *extra])


def test_a_models_own_trace_passes_and_an_inner_backward_is_undone():
    layer = paddle.jit.to_static(nn.Linear(3, 4))
    layer(paddle.to_tensor(X))
    assert "passed" in check_trace(layer, [X], program=layer.forward.main_program).summary

    def with_backward(x):
        loss = layer(x).sum()
        loss.backward(retain_graph=True)
        return loss

    check_trace(with_backward, [X])
    assert layer.weight.grad is None


def test_harmless_reads_and_refused_inputs_are_reported():
    def careful(x):
        assert x.abs().max() < 50, "too large"
        return x.reshape([x.shape[0], -1]).sum(1) / x.shape[0]

    report = check_trace(
        careful, [normal(4, 2, 3)], check_inputs=[[normal(7, 2, 3)], [normal(1, 2, 3)]]
    )
    assert [read.partition(": ")[2] for read in report.reads] == [
        'assert x.abs().max() < 50, "too large"'
    ]
    assert len(report.notes) == 2
    assert str(report).startswith(f"{report.summary}\n  read    test_check_trace.py:")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 10))]
)
def test_resnet20_with_dropout_passes(seed):
    paddle.seed(seed)
    images = [normal(size, 3, 32, 32, seed=seed) for size in (2, 3)]
    assert (
        "and after 8 passes" in check_trace(ResNet(), images[:1], check_inputs=[images[1:]]).summary
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("values", [normal, lambda *shape, seed: np.zeros(shape, "float32")])
def test_kinks_and_ties_raise_no_false_alarm(seed, values):
    paddle.seed(seed)
    net = nn.Sequential(nn.ReLU(), nn.MaxPool2D(2), small_resnet())
    assert "21 tensors" in gradcheck(net, [values(3, 3, 32, 32, seed=seed).round()]).summary


@pytest.mark.exhaustive
@pytest.mark.slow
def test_resnet20_passes_finite_differences():
    assert "66 tensors" in gradcheck(ResNet(), [normal(2, 3, 32, 32)]).summary


@pytest.mark.parametrize("last", [nn.Identity, Counter])
def test_everything_is_left_as_it_was(last):
    def state():
        tensors = model.state_dict().values()
        grads = [None if x.grad is None else x.grad.tolist() for x in tensors]
        return [(x.tolist(), x.dtype) for x in tensors], grads, np.random.get_state()[1].tolist()

    model, x = nn.Sequential(small_resnet(), nn.Linear(10, 3), last()), leaf(normal(2, 3, 8, 8))
    model(x).square().sum().backward()
    pending, before = model(x).sum(), state()
    paddle.seed(5)
    try:
        check_trace(model, [x], numeric=True)
    except TraceMismatch:
        assert last is Counter
    drawn = paddle.rand([3]).tolist()
    paddle.seed(5)
    assert (state(), paddle.rand([3]).tolist()) == (before, drawn)
    pending.backward()


def program_of(layer, shape):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        layer = layer() if isinstance(layer, type) or not isinstance(layer, nn.Layer) else layer
        layer(static.data("x", shape))
    static.Executor().run(startup)
    return layer, main


@pytest.mark.parametrize("made", ["eagerly", "in static mode"])
def test_a_given_program(made):
    images = normal(2, 3, 8, 8)
    model, main = program_of(small_resnet() if made == "eagerly" else small_resnet, [-1, 3, 8, 8])
    assert "8 input sets" in check_trace(model, [images], program=main).summary
    assert (
        "passed" in check_trace(model.eval(), [images], program=main.clone(for_test=True)).summary
    )
    with pytest.raises(
        TraceMismatch, match="ops first differ.*layer +ResNet.stem.1".replace(".*", "(?s:.*)")
    ):
        check_trace(model, [images], program=main)
    with pytest.raises(ValueError, match=r"takes \[x: float32\[-1, 3, 8, 8\]\]"):
        check_trace(model, [X], program=main)


def test_a_given_program_with_a_cut_or_other_weights():
    layer, main = program_of(CutInTrace(), [-1, 3])
    with pytest.raises(TraceMismatch, match="gradients first differ") as caught:
        check_trace(layer, [X], program=main)
    assert caught.value.line == marked_line(CutInTrace)
    with pytest.raises(TraceMismatch, match=r"values first differ at op 0 \(linear\)"):
        check_trace(nn.Linear(3, 3), [X], program=program_of(nn.Linear(3, 3), [4, 3])[1])


def with_pass(run, is_exact=True):
    return static.BuildStrategy(
        passes=[static.Pass("planted", run, is_exact)], memory_optimize=False
    )


def test_a_pass_that_corrupts_a_buffer():
    def reuse_too_early(program, keep):
        relu = next(op for op in program.ops if op.type == "relu")
        relu.buffer = relu.inputs[0]

    def residual(x):
        h = x * 2
        positive = F.relu(h)
        return positive + h  # here

    with pytest.raises(TraceMismatch, match="pass planted first changes") as caught:
        check_trace(residual, [normal(200, 200)], build_strategy=with_pass(reuse_too_early))
    assert caught.value.line == marked_line(residual)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_pass_that_rounds_must_say_so_and_must_only_round():
    def swapping(factor):
        def swap(program, keep):
            first, second = [op for op in program.ops if op.type == "full"][:2]
            for op in first, second:
                program.values.pop(op.outputs[0].name)
            first.attributes, second.attributes = (
                second.attributes,
                first.attributes | {"value": factor},
            )
            # The values in between are other ones now.
            middle = next(op for op in program.ops if op.type == "multiply")
            for op in first, second, middle:
                old, new = (
                    op.outputs[0],
                    program.add_value(f"new_{op.outputs[0].name}", op.outputs[0].spec),
                )
                op.outputs = (new,)
                for other in program.ops:
                    other.inputs = tuple(new if value is old else value for value in other.inputs)

        return swap

    model = ResNet()

    def function(x):
        with paddle.no_grad():
            x = x * 0.3 * 0.7
        return model(x)

    images = [normal(2, 3, 32, 32)]
    assert (
        "passed"
        in check_trace(function, images, build_strategy=with_pass(swapping(0.3), False)).summary
    )
    for strategy in with_pass(swapping(0.3)), with_pass(swapping(0.301), False):
        with pytest.raises(TraceMismatch, match="pass planted"):
            check_trace(function, images, build_strategy=strategy)
