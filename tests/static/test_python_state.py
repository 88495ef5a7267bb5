"""A traced call follows the Python state that it reads."""

import argparse
import collections
import contextvars
import dataclasses
import functools
import gc
import inspect
import logging
import operator
import os
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest
import support.helpers
from support.helpers import leaf
from support.tracing import replays

import imperative as paddle
from imperative import nn
from imperative.jit import to_static

SCALE = 1.0


@pytest.fixture(autouse=True)
def _scale_is_one(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    monkeypatch.setenv("A_SCALE", "1")
    monkeypatch.setattr(support.helpers, "scale", 1.0, raising=False)


def new_scale():
    globals().update(SCALE=2.0)


def setting(holder, name="scale"):
    return lambda: setattr(holder, name, 2.0)


# Each of these gives a function, and a change to what it reads.


def class_attribute():
    class Config:
        scale = 1.0

    return lambda x: x * Config.scale, setting(Config)


def inherited_attribute():
    class Base(nn.Layer):
        scale = 1.0

    class Net(Base):
        def forward(self, x):
            return x * self.scale

    return Net().forward, setting(Base)


def attribute_that_comes_later():
    config = types.SimpleNamespace()
    return lambda x: x * getattr(config, "scale", 1.0), setting(config)


def attribute_by_a_computed_name():
    config, name = argparse.Namespace(scale_1=1.0), "scale"
    return lambda x: x * getattr(config, f"{name}_1"), setting(config, "scale_1")


def slots():
    config = dataclasses.make_dataclass("Config", ["scale"], slots=True)(1.0)
    return lambda x: x * config.scale, setting(config)


def read_by_a_library():
    config = dataclasses.make_dataclass("Config", ["scale"])(1.0)
    return lambda x: x * dataclasses.astuple(config)[0], setting(config)


def read_by_a_pattern():
    config = types.SimpleNamespace(scale=1.0)

    def function(x):
        match config:
            case types.SimpleNamespace(scale=factor):
                return x * factor

    return function, setting(config)


def module_attribute():
    module = types.ModuleType("settings")
    module.scale = 1.0
    return lambda x: x * module.scale, setting(module)


def module_imported_inside():
    def function(x):
        import support.helpers

        return x * support.helpers.scale

    return function, setting(support.helpers)


def function_attribute():
    def function(x):
        return x * function.scale

    function.scale = 1.0
    return function, setting(function)


def tensor_attribute():
    weight = paddle.ones([1])
    weight.scale = 1.0
    return lambda x: x * weight.scale, setting(weight)


def whether_a_weight_is_frozen():
    weight = leaf([1.0])
    return lambda x: x * (1 + weight.stop_gradient), lambda: setattr(weight, "stop_gradient", True)


def thread_local():
    local = threading.local()
    local.scale = 1.0
    return lambda x: x * local.scale, setting(local)


def context_variable():
    variable = contextvars.ContextVar("scale", default=1.0)
    return lambda x: x * variable.get(), lambda: variable.set(2.0)


def weak_reference():
    config = argparse.Namespace(scale=1.0)
    reference = weakref.ref(config)
    return lambda x: x * reference().scale, setting(config)


def weak_proxy():
    config = argparse.Namespace(scale=1.0)
    proxy = weakref.proxy(config)
    return lambda x: x * proxy.scale, setting(config)


def attribute_getter():
    config, get = argparse.Namespace(scale=1.0), operator.attrgetter("scale")
    return lambda x: x * get(config), setting(config)


def attribute_by_a_name_that_begins_with_a_literal():
    config, rest = argparse.Namespace(scale=1.0), "ale"
    return lambda x: x * getattr(config, "sc" + rest), setting(config)


def array_of_objects():
    table = np.array([argparse.Namespace(scale=1.0)])
    return lambda x: x * table[0].scale, setting(table[0])


def class_of_an_object():
    config = type("Old", (), {"scale": 1.0})()
    new = type("New", (), {"scale": 2.0})
    return lambda x: x * config.scale, lambda: setattr(config, "__class__", new)


def class_of_a_layer():
    layer = type("Old", (nn.Layer,), {"scale": 1.0})()
    new = type("New", (nn.Layer,), {"scale": 2.0})
    return lambda x: x * layer.scale, lambda: setattr(layer, "__class__", new)


def cached_settings():
    get = functools.cache(lambda: types.SimpleNamespace(scale=1.0))
    return lambda x: x * get().scale, setting(get())


def environment():
    return lambda x: x * int(os.getenv("A_SCALE")), lambda: os.environ.update(A_SCALE="2")


def members_of_a_set():
    skipped = {"a"}
    return lambda x: x * (1 + ("b" in skipped)), lambda: skipped.symmetric_difference_update("ab")


def full_deque():
    recent = collections.deque([1.0], maxlen=1)
    return lambda x: x * recent[0], lambda: recent.append(2.0)


def order_of_a_dict():
    table = collections.OrderedDict(a=1.0, b=2.0)
    return lambda x: x * next(iter(table.values())), lambda: table.move_to_end("a")


def mapping_of_a_library():
    table = collections.ChainMap({"scale": 1.0})
    return lambda x: x * table["scale"], lambda: table.update(scale=2.0)


def long_list():
    table = [1.0] * 5000
    return lambda x: x * table[4321], lambda: table.__setitem__(4321, 2.0)


def large_array():
    table = np.ones(200_000)
    return lambda x: x * float(table[-1]), lambda: table.fill(2)


def sign_of_zero():
    config = types.SimpleNamespace(zero=0.0)
    return lambda x: x * float(np.copysign(1, config.zero)), lambda: setattr(config, "zero", -0.0)


def default_argument():
    table = {"scale": 1.0}
    return lambda x, table=table: x * table["scale"], lambda: table.update(scale=2.0)


def new_keyword_default():
    def function(x, *, scale=1.0):
        return x * scale

    return function, lambda: function.__kwdefaults__.update(scale=2.0)


def closure_in_a_partial():
    scale = 1.0

    def change():
        nonlocal scale
        scale = 2.0

    helper = functools.partial(lambda power, x: x * scale**power, 1)
    return lambda x: helper(x), change


def closure_that_only_a_library_holds():
    factors = [1.0]
    fresh = collections.defaultdict(lambda: factors[0])
    return lambda x: x * fresh.copy()["a"], lambda: factors.insert(0, 2.0)


def global_in_a_property():
    class Net(nn.Layer):
        scale = property(lambda self: SCALE)

    net = Net()
    return lambda x: x * net.scale, new_scale


def global_in_a_decorated_helper():
    helper = paddle.no_grad()(lambda x: x * SCALE)
    return lambda x: helper(x) + 0, new_scale


def global_in_a_generator():
    return lambda x: sum(x * SCALE for _ in range(1)), new_scale


def replaced_method():
    class Net:
        def __getitem__(self, x):
            return x * 1

    net = Net()
    return lambda x: net[x], lambda: setattr(Net, "__getitem__", lambda self, x: x * 2)


def attribute_that_it_once_clamped():
    config = types.SimpleNamespace(scale=5.0)

    def function(x):
        config.scale = min(config.scale, 1.0)
        return x * config.scale

    return function, lambda: setattr(config, "scale", 0.5)


def list_that_it_makes_anew():
    layer = nn.Identity()
    layer.scales = [1.0]

    def function(x):
        layer.scales = list(layer.scales)
        return x * layer.scales[0]

    return function, lambda: layer.scales.insert(0, 2.0)


def setting_of_a_built_in_layer():
    layer = nn.Dropout(0.0, mode="downscale_in_infer")
    layer.eval()
    return lambda x: layer(x), lambda: setattr(layer, "p", 0.5)


def schedule():
    temperature = paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)
    return lambda x: x * temperature(), temperature.step


READS = [
    each
    for each in list(globals().values())
    if inspect.isfunction(each) and each.__module__ == __name__
    if each.__code__.co_firstlineno >= class_attribute.__code__.co_firstlineno
]


@pytest.mark.parametrize("make", READS)
@pytest.mark.parametrize("full_graph", [False, True])
def test_it_is_traced_again_when_what_it_reads_changes(make, full_graph):
    (function, change), x = make(), paddle.ones([1])
    static = to_static(function, full_graph=full_graph)
    static(x), static(x)
    with replays(1):
        before = static(x).item()
    change()
    assert static(x).item() == function(x).item() != before
    with replays(1):
        assert static(x).item() == function(x).item()


def test_what_it_does_not_read_may_change():
    class Trainer(nn.Layer):
        def forward(self, x):
            logging.getLogger(__name__).warning("%s", self.name)
            return x * random.random() if self.is_noisy else x * 2

    trainer = Trainer()
    trainer.name, trainer.is_noisy, trainer.history, trainer.steps = "a", False, [], 0
    to_static(trainer)(paddle.ones([1]))
    with replays(3):
        for trainer.steps in range(3):
            trainer.history.append(trainer(paddle.ones([1])).item())
            globals().update(SCALE=random.random())
    assert trainer.history == [2, 2, 2]


def test_getattr_with_a_literal_name_reads_no_other_attribute():
    state = types.SimpleNamespace(inner=types.SimpleNamespace(), words=list(range(200_000)))
    static = to_static(lambda x: x * getattr(state.inner, "scale", 2) + hasattr(state, "shift"))
    static(paddle.ones([1]))
    with replays(3):
        for state.step in range(3):
            assert static(paddle.ones([1])).item() == 2


def test_state_that_is_new_at_every_call_is_followed_but_seldom_traced(capsys):
    config = types.SimpleNamespace()

    @to_static
    def function(x):
        print(paddle.in_dynamic_mode())
        return x * config.scale

    for config.scale in range(100):
        assert function(paddle.ones([1])).item() == config.scale
    assert capsys.readouterr().out.count("False") < 15


def test_a_debugger_still_sees_every_line():
    def function(x):
        y = x * SCALE
        return y + 1

    def debugger(frame, event, _):
        seen.append(event)
        return debugger if frame.f_code is function.__code__ else None

    seen, outer, static = [], sys.gettrace(), to_static(function)
    try:
        sys.settrace(debugger)
        static(paddle.ones([1]))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(outer)
    new_scale()
    assert (seen.count("line"), static(paddle.ones([1])).item()) == (2, 3)


def test_what_the_garbage_collector_calls_is_no_part_of_the_code():
    count, spent = 2 * gc.get_threshold()[0], types.SimpleNamespace(seconds=0.0)

    def profiler(phase, _):
        spent.seconds += time.perf_counter() * (-1 if phase == "start" else 1)

    def allocating(x):
        return x * len(list(map(list, [()] * count)))  # in C, not between lines that are followed

    traced, x = to_static(allocating, full_graph=True), paddle.ones([1])
    gc.callbacks.append(profiler)
    try:
        assert traced(x).item() == count
    finally:
        gc.callbacks.remove(profiler)
    assert gc.isenabled()
    assert "multiply" in [each.name for each in traced.main_program.ops]  # the trace was kept
