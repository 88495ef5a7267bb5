"""Running each kernel call twice: by its wrapper, and by a plan."""

import functools
from collections import Counter

import numpy as np

from kernels_cpu import kernels, plans
from kernels_cpu.runtime.capture import leaves
from kernels_cpu.runtime.stand_ins import bytes_at, extent_of


def twin(x):
    """A copy with the very same strides."""
    if not isinstance(x, np.ndarray) or not x.size:
        return x
    low, high = extent_of(x.shape, x.strides, x.itemsize)
    copy = np.ndarray(x.shape, x.dtype, bytes_at(x, low, high - low).copy(), -low, x.strides)
    copy.flags.writeable = x.flags.writeable
    return copy


def are_arrays(tree):
    return all(x is None or (type(x) is np.ndarray and x.dtype.kind != "O") for x in leaves(tree))


def planned_too(function, arrays, attributes):
    """The wrapper's result, having compared a plan's bits, and whether that needs no Python."""
    buffers = {name: x for name, x in attributes.items() if isinstance(x, np.ndarray)}
    given = [*arrays, *buffers.values()]
    copies = list(map(twin, given))
    result = function(*arrays, **attributes)
    if result is None or not are_arrays(result):
        return result, False
    recorder = plans.Recorder()
    handles = list(map(recorder.input, copies))
    own = attributes | dict(zip(buffers, handles[len(arrays) :], strict=True))
    outputs = recorder.call(function, handles[: len(arrays)], own, result)
    if recorder.unplanned:
        return result, False
    got = recorder.graph(outputs).run(copies)
    pairs = zip([*leaves(got), *copies[: len(arrays)]], [*leaves(result), *arrays], strict=True)
    for planned, direct in pairs:
        if direct is not None and not any(
            direct is x and x is not result for x in buffers.values()
        ):
            assert planned.shape == direct.shape
            assert planned.strides == direct.strides or not direct.size
            np.testing.assert_array_equal(planned, direct, function.__name__, strict=True)
    return result, True


def plan_every_call(monkeypatch):
    """Gives a count of the calls so far, by the kernel's name and whether it was planned."""
    counts, is_inside = Counter(), []

    def checking(name, function):
        @functools.wraps(function)
        def call(*arrays, **attributes):
            if is_inside or not all(x is None or type(x) is np.ndarray for x in arrays):
                return function(*arrays, **attributes)
            is_inside.append(True)
            try:
                result, is_planned = planned_too(function, arrays, attributes)
            finally:
                is_inside.clear()
            counts[name, is_planned] += 1
            return result

        return call

    monkeypatch.setattr(plans, "CALLS_BEFORE_PLANNING", float("inf"))
    for name, function in vars(kernels).items():
        if not isinstance(function, type):
            monkeypatch.setattr(kernels, name, checking(name, function))
    return counts
