"""Functions that cannot be replayed, and makers of them. A comment marks the line to blame."""

import collections
import itertools
import linecache
import random
import types
from pathlib import Path

import numpy as np

import imperative as paddle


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
    assert f"{Path(warning.filename).name}:{warning.lineno} " in str(warning.message)


def with_a_dict(x, cache):
    y = x * 1
    cache["k"] = y if "k" not in cache else paddle.concat([cache["k"], y])  # here
    return cache["k"].sum()
