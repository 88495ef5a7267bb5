"""A draw from `random` or NumPy is caught at its line, however rarely it changes a result."""

import functools
import inspect
import random
import secrets
import sys
import types

import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats
from support.helpers import normal

import imperative as paddle
from imperative import TraceMismatch, check_trace, gradcheck, nn
from imperative.autograd import PyLayer

X = normal(4, 3)
RNG, LEGACY = default_rng(0), np.random.RandomState(0)
SETTINGS = types.SimpleNamespace(streams={"drop": [random.Random(0)]})
UNIFORM = functools.partial(default_rng(1).uniform, 0, 1)
FROZEN = stats.uniform()
FROZEN.random_state = 0


class LayerDrop(nn.Layer):
    def __init__(self, draw, rate=0.1):
        super().__init__()
        self.fc, self.draw, self.rate, self.calls = nn.Linear(3, 3), draw, rate, 0
        self.rng = default_rng(2)

    def forward(self, x):
        self.calls += 1
        return x if self.draw(self) < self.rate else x + self.fc(x)


def closed_over():
    rng = random.Random(3)
    return lambda _: rng.random()


def put_back(_):
    state = random.getstate()
    drawn = random.random()
    random.setstate(state)
    return drawn


DRAWS = {
    "random": lambda _: random.random(),
    "numpy": lambda _: np.random.rand(),
    "the layer's": lambda self: self.rng.random(),
    "by getattr": lambda self: getattr(self, "rng").random(),  # noqa: B009
    "a module's": lambda _: RNG.random(),
    "RandomState": lambda _: LEGACY.rand(),
    "nested": lambda _: SETTINGS.streams["drop"][0].random(),
    "partial": lambda _: UNIFORM(),
    "a closure's": closed_over(),
    "scipy": lambda _: stats.uniform.rvs(),
    "scipy's own": lambda _: FROZEN.rvs(),
    "new Generator": lambda _: default_rng().random(),
    "new RandomState": lambda _: np.random.RandomState().rand(),
    "new Random": lambda _: random.Random().random(),
    "counted Generator": lambda self: default_rng(self.calls).random(),
    "counted RandomState": lambda self: np.random.RandomState(self.calls).rand(),
    "counted Random": lambda self: random.Random(self.calls).random(),
    "counted global": lambda self: np.random.seed(self.calls) or np.random.rand(),
    "system": lambda _: secrets.randbelow(10),
    "after the first call": lambda self: random.random() if self.calls > 2 else 1,
}


def states(layer):
    own = RNG.bit_generator.state, layer.rng.bit_generator.state, LEGACY.get_state()[2]
    numpys = np.random.get_state()
    return random.getstate(), numpys[1].tolist(), numpys[2], own


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_draw_that_changes_nothing_is_caught_at_its_line_and_undone(draw):
    layer = LayerDrop(draw, rate=0)
    before = states(layer)
    with pytest.raises(TraceMismatch, match="draws random numbers from") as caught:
        check_trace(layer, [X], quick=True)
    assert (caught.value.file, caught.value.line) == (__file__, draw.__code__.co_firstlineno)
    assert states(layer) == before


def test_a_draw_whose_state_is_put_back():
    with pytest.raises(TraceMismatch, match="draws random numbers") as caught:
        check_trace(LayerDrop(put_back, rate=0), [X], quick=True)
    assert caught.value.line == inspect.getsourcelines(put_back)[1] + 2


@pytest.mark.parametrize("how", ["full", "quick", "step", "program", "gradcheck"])
@pytest.mark.parametrize("count", [3, pytest.param(100, marks=pytest.mark.exhaustive)])
def test_a_layer_drop_is_caught_every_time(how, count):
    layer = LayerDrop(DRAWS["random"])
    optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    sound = paddle.jit.to_static(lambda x: x + layer.fc(x))
    sound(paddle.to_tensor(X))

    def step(x):
        (layer(x) + layer.fc(x)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    options = {"quick": how in ("quick", "step")} if how != "gradcheck" else {}
    options |= {"program": sound.main_program} if how == "program" else {}
    check = gradcheck if how == "gradcheck" else check_trace
    for seed in range(count):
        random.seed(seed)
        with pytest.raises(TraceMismatch, match="draws random numbers from `random`"):
            check(step if how == "step" else layer, [X], **options)


def test_a_draw_within_a_pylayer():
    class Noisy(PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * float(np.random.rand() < 2)

        @staticmethod
        def backward(ctx, dout):
            return dout

    with pytest.raises(TraceMismatch, match="draws random numbers from NumPy"):
        check_trace(Noisy.apply, [X], quick=True)


class Lazy(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fixed, self.tables = paddle.to_tensor(np.random.rand(3), "float32"), {}
        self.scale, self.is_ready = self.create_parameter([3]), False

    def forward(self, x):
        if not self.is_ready:
            self.scale.set_value(np.full(3, 1 + random.random(), "float32"))
            self.projection = paddle.to_tensor(default_rng().normal(size=(3, 3)), "float32")
            self.is_ready = True
        if 3 not in self.tables:
            self.tables[3] = paddle.arange(3, dtype="float32") + 1
        unused = default_rng(), random.Random(), np.random.RandomState()  # noqa: F841
        self.latest = x @ self.projection
        return self.latest * self.scale * self.tables[3] + self.fixed


@pytest.mark.parametrize("check", [check_trace, gradcheck])
def test_a_first_call_may_draw_and_what_it_sets_up_is_kept(check):
    layer = Lazy()
    assert "passed" in check(layer, [X]).summary
    assert layer.scale.numpy().min() >= 1
    assert layer.latest is None
    assert layer(paddle.to_tensor(X)).shape == [4, 3]


def test_state_that_starts_as_none_is_still_a_fault():
    class Remembers(nn.Layer):
        def forward(self, x):
            old = self._buffers.get("state")
            self.state = x if old is None else x + old
            return self.state

    with pytest.raises(TraceMismatch, match="updates 'state'"):
        check_trace(Remembers(), [X])


@pytest.mark.parametrize(
    "draw",
    [
        lambda _: default_rng(0).random(),
        lambda _: np.random.RandomState(0).rand(),
        lambda _: random.Random(0).random(),
        lambda _: np.random.seed(0) or np.random.rand(),
    ],
)
def test_a_fixed_seed_is_only_noted(draw):
    layer = LayerDrop(draw)
    before = states(layer)
    (note,) = check_trace(layer, [X], quick=True).notes
    assert f"same random numbers, at test_check_draws.py:{draw.__code__.co_firstlineno}" in note
    assert states(layer) == before


@pytest.mark.parametrize("source", [random, np.random, random.Random(), np.random.RandomState()])
def test_a_fixed_seed_is_only_noted_after_a_call_that_left_its_state(source):
    def in_two_lines(_):
        source.seed(0)
        return source.random()

    for draw in in_two_lines, lambda _: source.seed(0) or source.random():
        layer = LayerDrop(draw)
        layer(paddle.to_tensor(X))
        (note,) = check_trace(layer, [X], quick=True).notes
        assert "same random numbers" in note


def test_a_debugger_goes_on_getting_its_events():
    def code(x):
        return x * 2

    def debugger(frame, event, _):
        events.extend([event] * (frame.f_code is code.__code__))
        return debugger if frame.f_code is code.__code__ else None

    events, outer = [], sys.gettrace()
    sys.settrace(debugger)
    try:
        check_trace(code, [X], quick=True)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
    assert events[:6] == ["call", "line", "return"] * 2


def test_a_debugger_is_put_back_after_a_ctrl_c_within_the_trace_function(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def debugger(*_):
        return None

    monkeypatch.setattr("imperative.jit.draws.lines_of", interrupt)
    outer = sys.gettrace()
    sys.settrace(debugger)
    try:
        with pytest.raises(KeyboardInterrupt):
            check_trace(lambda x: x * 2, [X], quick=True)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
