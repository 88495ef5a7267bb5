"""What a check costs, counted in calls and bytes, and what its short cuts must still catch."""

import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support.helpers import marked_line, normal
from support.steps import Job, adam, bits, mlp, rows, usual

import imperative as paddle
import imperative.nn.functional as F
from imperative import TraceMismatch, check_trace, nn, static
from imperative.autograd import PyLayer
from imperative.ir.recording import Recording
from imperative.verify import progress
from imperative.verify.report import EXACT
from imperative.verify.snapshots import InconclusiveError, Snapshotter
from imperative.verify.subject import Inspector
from kernels_cpu.runtime.pool import POOL

X = normal(300, 16)  # so large that a check keeps only checksums of the values


class Faulty(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.calls = nn.Linear(16, 16), 0


class Branch(Faulty):
    def forward(self, x):
        h = self.fc(x)
        return h - x if x.mean() > 5 else x - h  # here


class Item(Faulty):
    def forward(self, x):
        return self.fc(x) * x.max().item()  # here


class BakedOrder(Faulty):
    """Both sides hold the same numbers, in other places."""

    def forward(self, x):
        return self.fc(x) + paddle.to_tensor(x.numpy().argsort(0), "float32")  # here


class InAttribute(Faulty):
    def forward(self, x):
        slope = x.max().item()
        return F.leaky_relu(self.fc(x), slope)  # here


class BakedBatch(Faulty):
    def forward(self, x):
        return self.fc(x) / int(x.shape[0])  # here


class OneElement(Faulty):
    def forward(self, x):
        self.calls += 1
        mask = np.ones(X.shape[::-1], "float32")
        mask[7, 123] = self.calls
        return paddle.to_tensor(mask) @ self.fc(x[:300])  # here


class CutInTrace(Faulty):
    def forward(self, x):
        h = self.fc(x)
        return x * (h if paddle.in_dynamic_mode() else h.detach())  # here


class InputCutEagerly(Faulty):
    def forward(self, x):
        return self.fc(x.detach() if paddle.in_dynamic_mode() else x)  # here


class CutInBranch(Faulty):
    def forward(self, x):
        h = self.fc(x)
        return x * (h.detach() if x.mean() > 5 else h)  # here


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Branch, "values first differ"),
        (Item, "reads a tensor's value"),
        (BakedOrder, "reads a tensor's value"),
        (InAttribute, "reads a tensor's value"),
        (BakedBatch, "a size that was baked in"),
        (OneElement, r"\[7, 123\]: eager"),
        (CutInTrace, "only in the program"),
        (InputCutEagerly, "only eagerly"),
        (CutInBranch, "only eagerly"),
    ],
)
def test_a_quick_check_catches_a_planted_fault_at_its_line(kind, message):
    layer = paddle.jit.to_static(kind(), [static.InputSpec([None, 16])])
    with pytest.raises(TraceMismatch, match=message) as caught:
        check_trace(layer, [X], quick=True)
    assert caught.value.line == marked_line(kind)


def test_a_difference_that_does_not_come_again_is_still_a_mismatch():
    def function(x):
        is_odd_one = paddle.in_dynamic_mode() and next(eager_calls) == 0
        return x * paddle.to_tensor(X + is_odd_one)  # here

    eager_calls = iter(range(100))
    with pytest.raises(TraceMismatch, match="two eager calls first differ") as caught:
        check_trace(function, [X], quick=True)
    assert caught.value.line == marked_line(function)


def test_a_large_value_may_differ_within_the_tolerance():
    def function(x):
        return x * paddle.to_tensor(X * (1 + 1e-6 * paddle.in_dynamic_mode()))

    assert "passed" in check_trace(function, [X]).summary
    with pytest.raises(TraceMismatch, match="values first differ"):
        check_trace(function, [X], rtol=1e-8)


def test_a_pass_that_is_wrong_only_on_fresh_inputs_is_named():
    def drop_relu(program, keep):
        relu, after = program.ops[1:3]
        after.inputs = tuple(relu.inputs[0] if x is relu.outputs[0] else x for x in after.inputs)

    def function(x):
        return F.relu(x + x).tanh()  # here

    strategy = static.BuildStrategy(passes=[static.Pass("drop_relu", drop_relu)])
    with pytest.raises(TraceMismatch, match="(?s)pass drop_relu.*negated") as caught:
        check_trace(function, [np.abs(X)], build_strategy=strategy)
    assert caught.value.line == marked_line(function)


def flipped(x, where):
    x = x.copy()
    x[where] *= -1
    return x


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize(
    "change",
    [
        np.negative,
        np.transpose,
        lambda x: x[::-1],
        lambda x: x[:, [1, 0, *range(2, 512)]],
        lambda x: flipped(x, (0, [1, 3])),
        lambda x: flipped(x, np.s_[:, 1::2]),
        lambda x: flipped(x, (-1, -1)),
    ],
)
def test_a_checksum_sees_signs_and_places_but_not_layouts(change, dtype):
    x, snapshot = np.random.default_rng(0).integers(1, 100, (512, 512)).astype(dtype), Snapshotter()
    before = snapshot(x)
    assert before.difference("x", snapshot(np.asfortranarray(x)), EXACT, ("a", "b")) is None
    with pytest.raises(InconclusiveError):
        before.difference("x", snapshot(change(x)), EXACT, ("a", "b"))


class Counted(PyLayer):
    """Counts how often a pass goes through it, eagerly or in a program."""

    forwards = backwards = 0

    @staticmethod
    def forward(ctx, x):
        Counted.forwards += 1
        return x.clone()

    @staticmethod
    def backward(ctx, dout):
        Counted.backwards += 1
        return dout


@pytest.fixture
def counted():
    Counted.forwards = Counted.backwards = 0
    return Counted


def test_a_quick_check_makes_few_passes_and_says_what_it_left_out(counted):
    fc = nn.Linear(16, 16)
    report = check_trace(lambda x: counted.apply(fc(x)), [X], quick=True)
    # Two traces, since counting may be setting up; both sides twice; the findings in each mode.
    assert counted.forwards <= 8
    assert counted.backwards <= 3
    assert report.summary == (
        "quick trace check passed: 2 forward ops agree on 2 input sets, and 4 backward ops on 1; "
        "not checked: the passes, and the compiled graph"
    )


def test_a_quick_check_runs_no_program_where_the_code_repeats_its_ops(monkeypatch):
    def careful(x):
        assert x.isfinite().all()
        return x * paddle.to_tensor(X)

    runs, run = [], Inspector.run
    monkeypatch.setattr(Inspector, "run", lambda *call: runs.append(0) or run(*call))
    assert "on 3 input sets" in check_trace(careful, [X], quick=True).summary
    assert len(runs) == 1
    with pytest.raises(TraceMismatch, match="not tensors differ"):
        check_trace(lambda x: (x * 2, x.numpy()), [X], quick=True)


def test_a_quick_check_of_a_step_runs_its_trace_and_records_no_graph(counted, monkeypatch):
    job = Job(mlp, adam)
    before = bits(job.state())
    monkeypatch.delattr(Recording, "add")
    report = check_trace(lambda x, y: usual(job, counted.apply(x), y), rows(0), quick=True)
    assert report.summary.startswith("quick step check passed: results and state agree over 1 step")
    assert counted.forwards <= 7
    assert bits(job.state()) == before


def test_a_quick_check_of_a_step_catches_faults():
    def other_in_trace(x, y):
        return usual(job, x if paddle.in_dynamic_mode() else x * 2, y)

    def reads(x, y):
        return usual(job, x / x.max().item(), y)  # here

    job = Job(mlp, adam)
    with pytest.raises(TraceMismatch, match="steps first differ"):
        check_trace(other_in_trace, rows(0), quick=True)
    with pytest.raises(TraceMismatch, match="reads a tensor's value") as caught:
        check_trace(reads, rows(0), quick=True)
    assert caught.value.line == marked_line(reads)


def test_fused_gradient_rules_need_no_second_look(monkeypatch):
    """A gate's gradient is one kernel on large tensors, which rounds unlike its parts."""
    monkeypatch.delattr(Snapshotter, "keeping_values")
    inputs = [normal(64, 2048), normal(1, 2048, seed=1)]
    assert "passed" in check_trace(lambda x, gate: x * gate, inputs, quick=True).summary


def peak_bytes(function):
    POOL.release()
    start = POOL.peak_bytes = POOL.used_bytes
    function()
    return POOL.peak_bytes - start


@pytest.mark.parametrize(("quick", "most_steps"), [(True, 2), (False, 3)])
def test_a_check_holds_little_more_than_a_step(quick, most_steps):
    model = nn.Sequential(*(x for _ in range(12) for x in (nn.Linear(16, 16), nn.Tanh())))
    x = paddle.to_tensor(values := normal(3000, 16))
    step = peak_bytes(lambda: model(x).sum().backward())
    assert step >= 12 * values.nbytes
    assert peak_bytes(lambda: check_trace(model, [x], quick=quick)) <= most_steps * step


def test_built_in_passes_are_tried_together_after_the_first_inputs(monkeypatch):
    runs, run = [], Inspector.run
    monkeypatch.setattr(Inspector, "run", lambda *call: runs.append(0) or run(*call))
    fc = nn.Linear(16, 16)
    report = check_trace(lambda x: (x.tanh(), F.relu(fc(x) + x))[1], [X])
    assert "on 6 input sets" in report.summary
    assert 2 * 6 < len(runs) <= 2 * 6 + 7


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_long_check_shows_its_progress(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1e6)
    check_trace(paddle.tanh, [X])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1e-9)
    check_trace(paddle.tanh, [X])
    out, error = capsys.readouterr()
    assert (out, "the eager code on the given inputs" in error) == ("", True)
    assert ("\r" in error) == is_terminal


def test_a_log_gets_a_line_each_time_that_the_elapsed_time_doubles(monkeypatch, capsys):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    with progress.progress(10) as advance:
        for stage in "abcdefghij":
            advance(stage)
    assert capsys.readouterr().err.splitlines() == [
        "checking: 10% after 2 s, b",
        "checking: 30% after 4 s, d",
        "checking: 70% after 8 s, h",
    ]


def test_checks_that_overlap_in_two_threads_leave_the_garbage_collector_as_it_was():
    before, has_begun, overlap = gc.get_threshold(), threading.Event(), threading.Event()

    def first(x):
        has_begun.set()
        assert overlap.wait(60)
        return x.tanh()

    def second(x):
        overlap.set()
        earlier.result()
        return x.tanh()

    with ThreadPoolExecutor(1) as pool:
        earlier = pool.submit(check_trace, first, [X], quick=True)
        assert has_begun.wait(60)
        check_trace(second, [X], quick=True)
    assert gc.get_threshold() == before
