"""A traced call equals the eager one, or falls back with a warning that names the line."""

import argparse
import collections
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import inspect
import itertools
import linecache
import logging
import operator
import os
import random
import sys
import threading
import time
import types
import uuid
import warnings
import weakref

import numpy as np
import pytest
import support.helpers
from support.helpers import leaf
from support.tracing import replays

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.jit import to_static
from imperative.static import InputSpec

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


# Each of these gives a function that cannot be replayed, and marks the line to blame.


def counter():
    state = types.SimpleNamespace(step=0)

    def function(x):
        state.step += 1  # here
        return x * state.step

    return function, state


def counter_that_only_the_caller_reads():
    state = {"calls": 0}

    def function(x):
        y = x * 2
        state["calls"] += 1  # here
        return y

    return function, state


def class_counter():
    class Counter:
        total = 0

    def function(x):
        Counter.total += 1  # here
        return x * Counter.total

    return function, None


def flag():
    is_odd = False

    def function(x):
        nonlocal is_odd
        is_odd = not is_odd  # here
        return x * (1 + is_odd)

    return function, None


def tensors_in_a_deque():
    recent = collections.deque(maxlen=2)

    def function(x):
        recent.append(x)  # here
        return sum(recent)

    return function, None


def mutable_default():
    def function(x, seen=set()):  # noqa: B006
        y = x + 1
        seen.add(len(seen))  # here
        return y * len(seen)

    return function, None


def array_in_place():
    total = np.zeros(1, "float32")

    def function(x):
        total[0] = total[0] + 1  # here
        return x * total

    return function, None


def iterator():
    scales = itertools.count()
    return lambda x: x * next(scales), None  # here


def pythons_draws():
    random.seed(0)
    return lambda x: x * random.randint(0, 999), None  # here


def numpys_draws():
    np.random.seed(0)
    return lambda x: x * np.random.rand(), None  # here


def own_generator():
    generator = np.random.default_rng(0)
    return lambda x: x * generator.random(), None  # here


def generator_that_other_lines_name():
    holder = types.SimpleNamespace(generator=random.Random(0))

    def function(x):
        generator, zero = holder.generator, paddle.uniform([1]) * 0
        return zero + x * generator.uniform(0, 1)  # here

    return function, None


def draws_of_a_transform():
    random.seed(0)
    flip = paddle.vision.transforms.RandomHorizontalFlip()

    def function(x):
        image = (x * paddle.arange(2.0)).reshape([1, 1, 2])
        return flip(image)[0, 0, 0]  # here

    return function, None


def schedule_that_it_advances():
    decay = paddle.optimizer.lr.ExponentialDecay(1.0, 0.5)

    def function(x):
        decay.step()  # here
        return x * decay()

    return function, None


def huge_array():
    table = np.ones(2**22)
    return lambda x: x * table[0], None  # here


def assert_blames_the_marked_line(caught):
    (warning,) = caught
    assert linecache.getline(warning.filename, warning.lineno).endswith("# here\n"), warning
    assert f"test_python_state.py:{warning.lineno} " in str(warning.message)


@pytest.mark.parametrize(
    "make",
    [
        *(counter, counter_that_only_the_caller_reads, class_counter, flag, tensors_in_a_deque),
        *(mutable_default, array_in_place, iterator, pythons_draws, numpys_draws, own_generator),
        *(schedule_that_it_advances, huge_array),
        *(generator_that_other_lines_name, draws_of_a_transform),
    ],
)
def test_it_falls_back_and_names_the_line(make):
    def history(wrap):
        function, state = make()
        function = wrap(function)
        return [function(paddle.full([1], i)).item() for i in range(1, 6)], state

    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert history(to_static) == history(lambda function: function)
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.default_rng().random(),  # here
        lambda: random.Random().random(),  # here
        lambda: random.SystemRandom().random(),  # here
        lambda: uuid.uuid4().int % 10**12,  # here
        lambda: time.perf_counter_ns() % 10**6,  # here
        lambda: datetime.datetime.now().microsecond,  # here
    ],
)
def test_sources_that_nothing_can_guard(source):
    static = to_static(lambda x: x * source())
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        assert len({static(paddle.ones([1], "float64")).item() for _ in range(4)}) == 4
    assert_blames_the_marked_line(caught)


def test_a_file_that_it_reads_through_a_path(tmp_path):
    path = tmp_path / "scale"
    static, results = to_static(lambda x: x * int(path.read_text())), []  # here
    with pytest.warns(UserWarning, match="uses a file") as caught:
        for scale in "123":
            path.write_text(scale)
            results.append(static(paddle.ones([1])).item())
    assert results == [1, 2, 3]
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize(
    "draw", [lambda: np.random.RandomState(3).rand(), lambda: np.random.seed(3) or np.random.rand()]
)
def test_with_full_graph_seeded_draws_are_no_error(draw):
    static, x = to_static(lambda x: x * draw(), full_graph=True), paddle.ones([1], "float64")
    with pytest.warns(UserWarning, match="seeds a random generator"):
        for _ in range(3):
            np.random.rand()
            assert static(x).item() == np.random.RandomState(3).rand()


@pytest.mark.parametrize("make", [flag, tensors_in_a_deque, pythons_draws])
def test_with_full_graph_it_is_an_error(make):
    static = to_static(make()[0], full_graph=True)
    static(paddle.ones([1]))  # which may have been setting itself up
    with pytest.raises(RuntimeError, match=r"test_python_state.py:\d+ "):
        static(paddle.ones([1]))


def test_with_full_graph_a_count_that_it_reads_makes_it_eager():
    static = to_static(counter()[0], full_graph=True)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert [static(paddle.ones([1])).item() for _ in range(4)] == [1, 2, 3, 4]


def test_with_full_graph_a_count_that_it_never_reads_is_left_behind_with_a_warning():
    function, state = counter_that_only_the_caller_reads()
    static = to_static(function, full_graph=True)
    with pytest.warns(UserWarning, match="counts or logs its calls") as caught, replays(2):
        assert [static(paddle.full([1], i)).item() for i in range(3)] == [0, 2, 4]
    assert_blames_the_marked_line(caught)
    assert state == {"calls": 1}


def test_with_full_graph_a_count_that_a_built_in_layer_reads_makes_it_eager():
    def function(x):
        layer.p += 0.25
        return layer(x)

    layer = nn.Dropout(0.0, mode="downscale_in_infer").eval()
    static = to_static(function, full_graph=True)
    with pytest.warns(UserWarning, match="runs eagerly"):
        assert [static(paddle.ones([1])).item() for _ in range(3)] == [0.75, 0.5, 0.25]


def test_what_is_built_once_for_each_shape_is_then_replayed():
    def function(x):
        if len(x) not in tables:
            tables[len(x)] = paddle.to_tensor(huge[: len(x)])
        return (x + tables[len(x)]).sum()

    tables, huge = {}, np.ones(2**23, "float32")
    static = to_static(function, full_graph=True)
    with replays(3):
        assert [static(paddle.ones([n])).item() for n in (1, 2, 3) * 3] == [2, 4, 6] * 3


def test_what_is_built_once_is_not_blamed_for_a_lasting_break():
    def function(x, log):
        layer.table = layer.table if hasattr(layer, "table") else x * 2
        log.append(1)  # here
        return x

    layer = nn.Identity()
    with pytest.warns(UserWarning, match="changes a list or dict") as caught:
        to_static(function, full_graph=True)(paddle.ones([1]), [])
    assert_blames_the_marked_line(caught)


@pytest.mark.parametrize("wrap", [lambda n: n, lambda n: (n,), lambda n: [argparse.Namespace(n=n)]])
def test_an_open_size_that_it_keeps_becomes_an_integer(wrap):
    def unwrap(kept):
        return kept[0].n if type(kept) is list else kept[0] if type(kept) is tuple else kept

    def function(x):
        if state.first is None:
            state.first = wrap(x.shape[0])
        return x.sum() * unwrap(state.first)

    state = types.SimpleNamespace(first=None)
    static = to_static(function, [InputSpec([None])])
    with replays(2):
        assert [static(paddle.ones([n])).item() for n in (2, 2, 3, 4)] == [4, 4, 6, 8]
    assert type(unwrap(state.first)) is int


def test_an_open_size_that_it_keeps_before_an_error_becomes_an_integer():
    def function(x):
        sizes.append(x.shape[0] + 1)
        raise KeyError("no")

    sizes = []
    with pytest.raises(KeyError):
        to_static(function, [InputSpec([None])])(paddle.ones([2]))
    assert [(type(size), size) for size in sizes] == [(int, 3)]


def test_an_open_size_that_it_keeps_at_every_call():
    def function(x):
        state.shape = x.shape  # here
        return x * 2

    state = types.SimpleNamespace()
    static = to_static(function, [InputSpec([None])], full_graph=True)
    with pytest.warns(UserWarning, match="keeps a size") as caught:
        for n in 2, 2, 3:
            static(paddle.ones([n]))
            assert [(type(size), size) for size in state.shape] == [(int, n)]
    assert_blames_the_marked_line(caught)


def test_what_is_built_once_is_then_replayed():
    class Lazy(nn.Layer):
        tables = {}  # noqa: RUF012

        def forward(self, x):
            self.shape = x.shape
            if "noise" not in self.tables:
                self.tables["noise"] = paddle.to_tensor(np.random.rand(1), "float32")
            return x + self.tables["noise"]

    layer = to_static(Lazy(), full_graph=True)
    with replays(2):
        results = [layer(paddle.zeros([1])).item() for _ in range(4)]
    assert results == [Lazy.tables["noise"].item()] * 4


# Arguments


def with_a_dict(x, cache):
    y = x * 1
    cache["k"] = y if "k" not in cache else paddle.concat([cache["k"], y])  # here
    return cache["k"].sum()


def with_a_list(x, cache):
    y = x * 1
    y += len(cache) * 0
    cache[0].append(y)  # here
    return paddle.concat(cache[0]).sum()


@pytest.mark.parametrize(("step", "make"), [(with_a_dict, dict), (with_a_list, lambda: ([],))])
@pytest.mark.parametrize("convert", [paddle.to_tensor, np.asarray])
def test_writes_to_a_container_reach_the_caller(step, make, convert):
    static, cache, x = to_static(step), make(), convert(np.ones(4, "float32"))
    with pytest.warns(UserWarning, match="changes a list or dict") as caught:
        assert [static(x, cache=cache).item() for _ in range(3)] == [4, 8, 12]
    assert_blames_the_marked_line(caught)


def test_containers_hold_the_callers_own_tensors_afterwards_even_after_an_error():
    def failing(batch):
        batch["copy"] = batch["x"]
        raise KeyError("no")

    x, array = paddle.ones([1]), np.ones(1)
    batch = {"x": x, "more": [(x, array)]}
    with pytest.raises(KeyError):
        to_static(failing)(batch)
    assert batch["x"] is batch["copy"] is batch["more"][0][0] is x
    assert batch["more"][0][1] is array


def test_a_container_that_it_hands_back_holds_that_calls_tensors():
    static = to_static(lambda x, cache: (x + cache["k"], cache))
    with replays(2):
        results = [static(paddle.ones([1]), {"k": paddle.full([1], i)}) for i in range(3)]
    assert [(y.item(), cache["k"].item()) for y, cache in results] == [(1, 0), (2, 1), (3, 2)]


def test_a_cache_that_it_writes_and_hands_back_is_the_callers():
    def step(x, cache):
        cache["length"] = x.shape[0]
        return cache

    cache = {}
    with pytest.warns(UserWarning, match="changes a list or dict"):
        assert to_static(step, [InputSpec([None])])(paddle.ones([3]), cache) is cache
    assert (type(cache["length"]), cache["length"]) == (int, 3)


def test_a_result_whose_class_is_a_dict_of_its_own():
    class Output(dict):
        __getattr__ = dict.get

    static = to_static(lambda x: Output(y=x * 2), full_graph=True)
    with pytest.warns(UserWarning, match="cannot rebuild"):
        assert [static(paddle.full([1], i)).y.item() for i in range(3)] == [0, 2, 4]


def test_members_of_an_enum_are_plain_arguments():
    scales = enum.Enum("Scale", "ONE TWO")
    static = to_static(lambda x, scale: x * scale.value)
    with replays(2):
        assert [static(paddle.ones([1]), each).item() for each in [*scales] * 2] == [1, 2] * 2


def test_methods_of_classes_and_of_shallow_copies():
    class Scaler:
        scale = 1.0
        of_object = to_static(lambda self, x: x * self.scale)
        of_class = classmethod(to_static(lambda cls, x: x * cls.scale))

    first, x = Scaler(), paddle.ones([1])
    assert first.of_object(x).item() == Scaler.of_class(x).item() == 1
    second = copy.copy(first)
    second.scale, Scaler.scale = 2.0, 3.0
    assert [f(x).item() for f in (second.of_object, first.of_object, Scaler.of_class)] == [2, 3, 3]


def test_it_can_tell_whether_two_arguments_are_one():
    static = to_static(lambda a, b: a + b * (a is b), full_graph=True)
    x, y = paddle.ones([1]), paddle.ones([1])
    assert [static(x, other).item() for other in (x, y, x, y)] == [2, 1, 2, 1]


def test_an_argument_that_it_also_reaches_in_another_way():
    shared = [paddle.ones([1])]
    static = to_static(lambda given: given[0] + shared[0])
    with pytest.warns(UserWarning, match="also its argument"):
        assert [static(shared).item(), static([paddle.zeros([1])]).item()] == [2, 1]


# Modes


def test_it_follows_the_default_dtype():
    static = to_static(lambda: paddle.ones([1]))
    assert static().dtype == paddle.float32
    try:
        paddle.set_default_dtype("float64")
        assert static().dtype == paddle.float64
    finally:
        paddle.set_default_dtype("float32")


def test_gradients_that_it_switches_on_under_no_grad():
    static, x = to_static(paddle.enable_grad()(lambda x: x * x)), leaf([3.0])
    with paddle.no_grad():
        results = [static(x), static(x)]
    assert [paddle.grad(y, x)[0].item() for y in results] == [6, 6]


def test_a_pylayer_that_draws_beside_the_trace():
    class Noise(paddle.autograd.PyLayer):
        forward = staticmethod(lambda ctx, x: x + paddle.rand([4]))

    def history(wrap):
        paddle.seed(0)
        function = wrap(lambda x: Noise.apply(F.dropout(x)))
        return [function(paddle.ones([4])).tolist() for _ in range(3)]

    with pytest.warns(UserWarning, match="PyLayer uses too"):
        assert history(to_static) == history(lambda function: function)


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


# Saving


class Streaming(nn.Layer):
    def __init__(self, state):
        super().__init__()
        self.state = state

    def forward(self, x):
        total = x if self.state is None else self.state[0] + x
        self.state = (total,)
        return total


@pytest.mark.parametrize("make", [lambda: None, lambda: (paddle.zeros([1]),)])
def test_state_that_the_next_call_reads_cannot_be_saved(make, tmp_path):
    model = Streaming(state := make())
    with pytest.raises(RuntimeError, match=r"state.py:\d+ replaces state, which the next call"):
        paddle.jit.save(model, tmp_path / "m", [InputSpec([1])])
    assert model.state is state
    assert model(paddle.ones([1])).item() == 1


def test_state_in_a_new_object_cannot_be_saved(tmp_path):
    def function(x):
        model.activation = nn.ReLU()
        model.state = argparse.Namespace(total=model.state.total + x)
        return model.activation(model.state.total)

    model, state = nn.Identity(), argparse.Namespace(total=paddle.zeros([1]))
    model.state = state
    with pytest.raises(RuntimeError, match="replaces state, which the next call"):
        paddle.jit.save(function, tmp_path / "m", [InputSpec([1])])
    assert model.state is state
    assert not model.sublayers()


def first_call_apart(x, state):
    if state.first is None:
        state.first = False  # here
        return x * 0
    return x * 2


def first_size(x, state):
    if state.first is None:
        state.first = x.shape[0]  # here
    return x * state.first


def used_up(x, state):
    return x * state.scales.pop()  # here


@pytest.mark.parametrize("function", [first_call_apart, first_size, used_up])
def test_saving_warns_if_the_second_call_differs(function, tmp_path):
    state = types.SimpleNamespace(first=None, scales=[2.0])
    line = next(i for i, text in enumerate(*inspect.getsourcelines(function)) if "# here" in text)
    with pytest.warns(UserWarning, match=f"state.py:{line} .* the next call differs"):
        paddle.jit.save(lambda x: function(x, state), tmp_path / "m", [InputSpec([None])])
    assert vars(state) == {"first": None, "scales": [2.0]}


def test_a_size_that_the_model_keeps_stays_open_in_the_saved_one(tmp_path):
    def function(x):
        state.half = x.shape[0] // 2
        return x[: state.half]

    state = types.SimpleNamespace()
    paddle.jit.save(function, tmp_path / "m", [InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m")(paddle.arange(6.0)).tolist() == [0, 1, 2]


def test_saving_a_layer_that_builds_a_table_and_keeps_a_tensor_for_plots(tmp_path):
    class Attention(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.rest = None, nn.Sequential(nn.BatchNorm1D(2), nn.Dropout())

        def forward(self, x):
            if self.table is None:
                self.table = paddle.arange(2.0) * paddle.to_tensor([1.0, 2.0])
            self.weights = F.softmax(x + self.table)
            return self.rest(self.weights.reshape([x.shape[0], -1]))

    model, x = Attention(), paddle.rand([3, 2])
    with warnings.catch_warnings(record=True, action="always") as caught:
        paddle.jit.save(model, tmp_path / "m", [InputSpec([None, 2])])
    assert (caught, model.table) == ([], None)
    np.testing.assert_array_equal(paddle.jit.load(tmp_path / "m")(x), model.eval()(x))


def test_saving_leaves_all_python_state_as_it_was(tmp_path):
    class Recording(nn.Layer):
        __slots__ = ("slot",)
        total = 0

        def forward(self, x):
            self.slot = self.pair = x + 1, x
            self.last = x
            self.log["outputs"].append(x)
            Recording.total += 1
            self.table[0] = 5
            marked.uses += 1
            self.register_buffer("first", x)
            return self.pair[0] * 2

    model, marked = Recording(), paddle.ones([1])
    marked.uses = 0
    model.log, model.table, model.last = {"outputs": []}, np.zeros(1), None
    paddle.jit.save(model, tmp_path / "m", [InputSpec([None])])
    assert paddle.jit.load(tmp_path / "m")(paddle.ones([3])).tolist() == [4, 4, 4]
    assert (model.log, model.table[0], model.last, model.total) == ({"outputs": []}, 0, None, 0)
    assert not (hasattr(model, "slot") or hasattr(model, "pair") or model.buffers() or marked.uses)
    model.first = paddle.ones([1])
    assert not model.state_dict()


@pytest.mark.parametrize("make", [counter, flag, iterator, pythons_draws, own_generator])
def test_saving_warns_of_what_it_freezes(make, tmp_path):
    with pytest.warns(UserWarning, match=r"state.py:\d+ .* keeps what it saw first"):
        paddle.jit.save(make()[0], tmp_path / "m", [InputSpec([1])])


def test_saving_warns_of_a_write_to_an_argument(tmp_path):
    with pytest.warns(UserWarning, match="changes a list or dict"):
        paddle.jit.save(with_a_dict, tmp_path / "m", [InputSpec([1]), {"k": InputSpec([2])}])


@pytest.mark.parametrize("is_from_input", [False, True])
def test_saving_a_table_that_the_first_call_builds(is_from_input, tmp_path):
    def function(x):
        if not tables:
            tables.append(x + 1 if is_from_input else paddle.arange(2.0))
        return x + tables[0]

    tables = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        paddle.jit.save(function, tmp_path / "m", [InputSpec([2])])
    assert (len(caught), tables) == (is_from_input, [])
    assert is_from_input or paddle.jit.load(tmp_path / "m")(paddle.ones([2])).tolist() == [1, 2]
