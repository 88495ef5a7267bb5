"""A check's findings come from a run that it makes anyway, wherever that shows the same."""

import pytest

import imperative as paddle
import imperative.nn.functional as F
from imperative import check_trace, nn
from imperative.verify.findings import search
from imperative.verify.findings.probe import Probe
from kernels_cpu import plans


class Faulty(nn.Layer):
    """It has a cut gradient, a dead unit, a plain list, and a harmless state of zeros."""

    def __init__(self):
        super().__init__()
        self.cut, self.dead, self.recurrent, self.last = (nn.Linear(8, 8) for _ in range(4))
        self.listed = [nn.Linear(8, 8)]

    def forward(self, x, state):
        h = self.cut(x).detach() + F.relu(self.dead(x) - 100) + self.recurrent(state)
        return self.last(self.listed[0](h))


def as_step(model):
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    def step(*inputs):
        loss = model(*inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


@pytest.fixture
def own_runs(monkeypatch):
    runs, run = [], Probe.run
    monkeypatch.setattr(Probe, "run", lambda *call: runs.append(0) or run(*call))
    return runs


@pytest.mark.parametrize("is_step", [False, True])
def test_a_shared_run_gives_the_findings_of_a_separate_one(is_step, own_runs, monkeypatch):
    model, inputs = Faulty(), [paddle.randn([6, 8]), paddle.zeros([6, 8])]
    code = as_step(model) if is_step else model
    shared = check_trace(code, inputs, quick=True).findings
    assert not own_runs
    assert sorted(each.kind for each in shared) == [
        "no gradient",
        "not registered",
        "zero gradient",
    ]
    assert not any(x._node.hooks for x in model.parameters())

    monkeypatch.setattr(search, "_is_like_own_run", lambda probe: False)
    assert check_trace(code, inputs, quick=True).findings == shared
    assert own_runs


def test_a_step_that_builds_a_layer_in_its_first_call_gets_no_finding_for_that():
    class Lazy(nn.Layer):
        def forward(self, x):
            if not self.sublayers():
                self.add_sublayer("fc", nn.Linear(x.shape[1], 8))
            return self.fc(x)

    def step(x):
        model(x).square().mean().backward()
        model.clear_gradients()

    model = Lazy()
    assert not check_trace(step, [paddle.randn([6, 8])], quick=True).findings


def test_a_backward_pass_that_only_reaches_an_image_makes_a_step():
    def step(x):
        loss = x.square().mean()
        loss.backward()
        return loss

    assert (
        "step check passed" in check_trace(step, [paddle.randn([2, 1, 4, 4])], quick=True).summary
    )


def test_a_check_does_not_wait_for_a_plan_to_compile(monkeypatch):
    model, x = nn.Linear(37, 41), paddle.randn([43, 37])
    for _ in range(plans.CALLS_BEFORE_PLANNING):
        model(x).sum().backward()
    made = []
    monkeypatch.setattr(plans, "plan_of", lambda *call: made.append(0))
    check_trace(model, [x], quick=True)
    assert not made
    model(x)
    assert made
