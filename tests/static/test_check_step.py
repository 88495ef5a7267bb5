"""`check_trace` on a whole training step."""

from unittest import mock

import numpy as np
import pytest
from support.networks import small_resnet
from support.steps import Job, adam, bits, images, mlp, rows, usual

import imperative as paddle
import imperative.nn.functional as F
from imperative import TraceMismatch, check_trace, nn, optimizer, static
from imperative.ir.recording import Graph


def scheduled(parameters):
    return optimizer.Adam(optimizer.lr.ExponentialDecay(0.1, 0.5), parameters=parameters)


def test_a_sound_step_passes_and_nothing_changes():
    job = Job(small_resnet, scheduled)

    def step(x, y):
        job.optimizer.clear_grad()
        loss = F.cross_entropy(job.model(x), y)
        loss.backward()
        job.optimizer.step()
        job.optimizer._learning_rate.step()
        return loss

    step(*images(0))
    before = bits(job.state()), job.optimizer.get_lr()
    specs = [static.InputSpec([None, 3, 8, 8]), static.InputSpec([None], "int64")]
    report = check_trace(paddle.jit.to_static(step, specs, full_graph=True), images(1))
    assert "step check passed" in report.summary
    assert "on 8 input sets" in report.summary
    assert not report.notes
    assert (bits(job.state()), job.optimizer.get_lr()) == before


class Attends(nn.Layer):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(3, 8), nn.Linear(3, 8)

    def forward(self, x):
        x = x.reshape([-1, 1, 2, 3]).tile([1, 2, 4, 1])
        query, key = self.query(x), self.key(x)
        return (F.softmax(query @ key.transpose([0, 1, 3, 2]) * 0.5) @ query).mean([1, 2])


def test_a_pass_that_rounds_raises_no_alarm():
    job = Job(Attends, adam)
    before = bits(job.state())
    with mock.patch.object(Graph, "run", autospec=True, side_effect=Graph.run) as run:
        check_trace(lambda x, y: usual(job, x, y), rows(0))
    assert {call.args[1][0].dtype.name for call in run.call_args_list} == {"float32", "float64"}
    assert bits(job.state()) == before


def test_a_pass_that_spoils_the_optimizers_state_is_named():
    def forget(program, keep):
        for operation in program.ops:
            if operation.type == "adam":
                operation.attributes = operation.attributes | {"beta2": 0.5}

    job = Job(mlp, adam)
    strategy = static.BuildStrategy(passes=[static.Pass("forget", forget)])
    with pytest.raises(TraceMismatch, match=r"(?s)in step 2.*optimizer.step.*pass forget"):
        check_trace(lambda x, y: usual(job, x, y), rows(0), build_strategy=strategy)


@pytest.mark.parametrize(
    ("is_step", "message"), [(True, "differ in step 3"), (False, "the compiled graph differs")]
)
def test_a_wrong_graph_is_caught(is_step, message):
    job, real = Job(mlp, adam), Graph.run
    function = (lambda x, y: usual(job, x, y)) if is_step else (lambda x, _: job.model(x))
    with (
        mock.patch.object(Graph, "run", lambda *call: [np.asarray(x + 1) for x in real(*call)]),
        pytest.raises(TraceMismatch, match=message),
    ):
        check_trace(function, rows(0))


def test_a_step_that_cannot_be_compiled():
    job = Job(mlp, adam)
    job.count = 0

    def counts(x, y):
        job.count += 1
        usual(job, x * job.count, y)

    before = bits(job.state())
    with pytest.raises(TraceMismatch, match="reads a tensor's value"):
        check_trace(lambda x, y: usual(job, x, y).item(), rows(0))
    with pytest.raises(TraceMismatch, match="eager"):
        check_trace(counts, rows(0))
    with pytest.raises(ValueError, match="not a whole step"):
        check_trace(counts, rows(0), numeric=True)
    assert bits(job.state()) == before
