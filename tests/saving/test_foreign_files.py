"""What other programs put into pickles and safetensors headers."""

import argparse
import collections
import copy
import datetime
import decimal
import fractions
import functools
import io
import json
import pathlib
import pickle
import random
import struct
import types
import uuid

import numpy as np
import pytest
from support.helpers import TESTS

import imperative as paddle

WEIGHT = "w_0", np.ones(2, "float32")  # a tensor, as Paddle pickles it

protocols = pytest.mark.parametrize("protocol", [2, 4])


def loaded(value, protocol=4):
    state = paddle.load(io.BytesIO(pickle.dumps({"w": WEIGHT, "value": value}, protocol)))
    assert (type(state["w"]), state["w"].tolist()) == (paddle.Tensor, [1, 1])
    return state["value"]


class Call:
    """Pickles as a call, with whatever else `__reduce__` may give."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@protocols
@pytest.mark.parametrize(
    "value",
    [
        pathlib.Path("run/é"),
        {pathlib.PurePosixPath("/a"): {pathlib.PureWindowsPath("C:/b")}},
        collections.defaultdict(list, loss=[0.5]),
        [collections.defaultdict(kind) for kind in (None, int, str, dict, collections.Counter)],
        collections.Counter("abb"),
        collections.OrderedDict(b=1, a=2),
        collections.deque([1, 2], 5),
        [frozenset([1]), 1j, range(1, 9, 2), slice(None, 3), bytearray(b"\xff"), bytearray(), b""],
        types.SimpleNamespace(out=pathlib.Path(), dtype=np.float32, empty=argparse.Namespace()),
        datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
        [datetime.date(2020, 1, 2), datetime.time(3, 4), datetime.timedelta(1, 2)],
        [np.datetime64("2020-01-02"), np.timedelta64(3, "15m")],
        [decimal.Decimal("0.1"), fractions.Fraction(1, 3), uuid.UUID(int=7)],
    ],
    ids=lambda value: type(value).__name__,
)
def test_standard_objects(value, protocol):
    assert repr(loaded(value, protocol)) == repr(value)


def test_a_path_from_another_system():
    content = pickle.dumps(pathlib.PureWindowsPath("C:/run"), 2).replace(b"Pure", b"")
    assert paddle.load(io.BytesIO(content)) == pathlib.PureWindowsPath("C:/run")


def test_nested_defaultdicts_keep_their_factories():
    inner = functools.partial(collections.defaultdict, collections.defaultdict)
    got = loaded(collections.defaultdict(inner, a={"b": 1}))
    assert (got["a"], got["new"]["newer"]) == ({"b": 1}, {})


def test_tensors_within_standard_objects():
    value = collections.defaultdict(list, a=collections.deque([argparse.Namespace(w=WEIGHT)]))
    assert loaded(value)["a"][0].w.name == "w_0"


@protocols
@pytest.mark.parametrize(
    "make",
    [
        lambda: random.Random(1),
        lambda: np.random.RandomState(1),
        *(
            lambda name=name: np.random.Generator(getattr(np.random, name)(1))
            for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
        ),
    ],
)
def test_a_random_generator_goes_on_where_it_was(make, protocol):
    def draws(generator):
        normal = getattr(generator, "gauss", None) or generator.normal
        children = generator.spawn(1) if hasattr(generator, "spawn") else []
        return normal(0, 1), generator.random(), [child.random() for child in children]

    draws(generator := make())
    assert draws(loaded(generator, protocol)) == draws(generator)


def test_a_generator_as_numpy_1_pickles_it():
    generator = np.random.default_rng(1)
    old = Call(generator.__reduce__()[0], ("PCG64",), generator.bit_generator.state)
    assert loaded(old).random() == generator.random()


def test_the_states_of_the_global_generators():
    theirs, numpys = random.Random(1), np.random.RandomState(1)
    states = loaded((theirs.getstate(), numpys.get_state()))
    (twin := random.Random()).setstate(states[0])
    (numpy_twin := np.random.RandomState()).set_state(states[1])
    assert (twin.random(), numpy_twin.rand()) == (theirs.random(), numpys.rand())


def test_paddles_own_objects():
    """Paddle 3.3.1 saved this file. Its random states are from before and after a draw."""
    state = paddle.load(TESTS / "saved" / "paddle" / "objects.pdstates")
    assert state["w"].tolist() == [1, 1]
    assert state["dtypes"] == [paddle.float32, paddle.int64, paddle.bool, "float16"]
    assert (state["args"].shape, state["args"].history["loss"]) == ([2], [0.5])
    drawn = []
    for key in "before", "after", "before":
        paddle.set_rng_state(state[key])
        drawn.append(paddle.rand([2]).tolist())
    assert drawn[0] == drawn[2] != drawn[1]


def test_a_static_tensor_as_paddle_pickles_it():
    assert loaded(Call(eval, ("data", {"data": np.arange(2)}))).tolist() == [0, 1]


def twister_at(position):
    make, arguments, state = np.random.RandomState(0).__reduce__()
    state = copy.deepcopy(state)
    state["state"]["pos"] = position
    return Call(make, arguments, state)


HUGE = range(10**12)
REFUSED = {
    "functools.partial.*could run code": collections.defaultdict(functools.partial(list, HUGE)),
    "builtins.print.*could run code": collections.defaultdict(print),
    "getattr.*could run code": Call(pathlib.Path("made").touch, ()),
    "builtins.eval.*could run code": Call(eval, ("1 / 0", {"data": 1})),
    "call of builtins.list": Call(list, (HUGE,)),
    "class or function, random.Random": [random.Random],
    "makes a tuple of a range": Call(tuple, (HUGE,)),
    "makes a list of a range": Call(collections.deque, (HUGE,)),
    "makes a Counter of a range": Call(collections.Counter, (HUGE,)),
    "bytes-like object": Call(bytearray, (10**12,)),
    "invalid literal": Call(fractions.Fraction, ("1e9999999999",)),
    "position of a MT19937": twister_at(10**6),
    "other than numbers": np.random.SeedSequence(range(3)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_no_code_runs_and_nothing_is_allocated_on_trust(cause):
    with pytest.raises(ValueError, match=cause):
        loaded(REFUSED[cause])


@pytest.mark.parametrize(
    "spelled",
    [
        lambda text: text.replace("{", "{ "),
        lambda text: text.replace("{", "{\r\n" + "\t" * 40),
        lambda text: f"\n {text}  ",
        lambda text: text.replace("{", "{\n").ljust(0x0280),  # whose length starts as a pickle does
    ],
)
def test_white_space_in_a_safetensors_header(spelled):
    entry = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = spelled(json.dumps({"x": entry})).encode()
    content = struct.pack("<Q", len(header)) + header + struct.pack("<f", 1.5)
    assert paddle.load(io.BytesIO(content))["x"].tolist() == [1.5]
