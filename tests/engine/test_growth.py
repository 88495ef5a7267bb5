"""Work and memory grow in step with a program's length. Work is counted in calls, not timed."""

import sys
import tracemalloc

import numpy as np
import pytest
from support.helpers import leaf
from support.programs import building

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.ir.program import Operation
from kernels_cpu.runtime.pool import POOL


@pytest.fixture
def expect_linear(monkeypatch):
    """`prepare(length)` gives the function whose calls are counted."""
    # So that a search of a list of ops counts too.
    monkeypatch.setattr(Operation, "__eq__", lambda a, b: a is b)

    def calls_in(function):
        count = 0

        def note(frame, event, _):
            nonlocal count
            count += event.endswith("call")

        sys.setprofile(note)
        try:
            function()
        finally:
            sys.setprofile(None)
        return count

    def expect(prepare, length=8, slack=1.01):
        prepare(length)()  # for what is compiled or remembered
        first, second, third = (calls_in(prepare(n * length)) for n in (1, 2, 3))
        assert third - second < slack * (second - first)

    return expect


UNEVEN = 1.1  # a chain is shortened now and then
CHAINS = {
    "reshapes": lambda x: x.flatten().reshape([4, 4]),
    "mixed": lambda x: x[::-1].T[None].squeeze(0),
}


def chain(x, step, length, writes=True):
    x = root = x * 1
    for _ in range(length):
        x = CHAINS[step](x)
        if writes:
            x[0] = 1.0
    return x.sum() + root.sum()


@pytest.mark.parametrize("step", CHAINS)
def test_writes_through_a_chain_of_views(step, expect_linear):
    x = leaf(np.ones((4, 4), "float32"))
    expect_linear(lambda n: lambda: chain(x, step, n).backward(), 12, UNEVEN)


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("step", CHAINS)
def test_a_chain_of_views_in_a_program(step, writes, expect_linear):
    def build(length):
        with building():
            chain(static.data("x", [4, 4]), step, length, writes)

    expect_linear(lambda n: lambda: build(n), 12, UNEVEN)


def test_writes_to_the_root_of_a_chain_of_views(expect_linear):
    def run(length):
        view = root = leaf([1.0, 2.0]) * 1
        for _ in range(length):
            view = view[::-1]
        for _ in range(length):
            root[0] = view[0] * 2
        view.sum().backward()

    expect_linear(lambda n: lambda: run(n), 15, UNEVEN)


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.gain = nn.Conv2D(2, 2, 1), paddle.ones([1])

    def forward(self, x, sizes):
        return (x + F.gelu(self.conv(x)) * self.gain).reshape([sizes[0], 2, 2, 2])


class Deep(nn.Layer):
    def __init__(self, length):
        super().__init__()
        self.blocks = nn.LayerList([Block() for _ in range(length)])

    def forward(self, x):
        sizes = paddle.shape(x)
        for block in self.blocks:
            x = block(x, sizes)
        return x.sum()


def deep_program(length):
    with building() as main:
        loss = Deep(length)(static.data("x", [-1, 2, 2, 2]))
    return main, loss


def test_building_a_program(expect_linear):
    expect_linear(lambda n: lambda: deep_program(n))


def test_differentiating_a_program(expect_linear):
    def prepare(length):
        _, loss = deep_program(length)
        return lambda: static.append_backward(loss)

    expect_linear(prepare)


def test_the_passes(expect_linear):
    def prepare(length):
        with building() as main:
            x, conv = static.data("x", [1, 2, 2, 2]), nn.Conv2D(2, 2, 1)
            for _ in range(length):
                x = F.relu(x + conv(x)).sin() + conv(x)
            grads = [grad for _, grad in static.append_backward(x.sum())]
        compiled = static.CompiledProgram(main, static.BuildStrategy(enable_addto=True))
        assert str(compiled.optimized(grads)).count("accumulate=") >= length - 1
        return lambda: compiled.optimized(grads)

    expect_linear(prepare)


def test_saving_a_program(expect_linear, tmp_path):
    def prepare(length):
        with building():
            out = x = static.data("x", [-1, 2])
            for _ in range(length):
                out = F.gelu(F.layer_norm(out, [2]))
        return lambda: static.save_inference_model(tmp_path / "model", x, out)

    expect_linear(prepare)


def peak_bytes(function):
    """With the pool's, whose large blocks Python does not see."""
    POOL.release()
    POOL.peak_bytes = before = POOL.used_bytes
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] + POOL.peak_bytes - before
    finally:
        tracemalloc.stop()


def test_multinomial_with_replacement_is_small():
    weights = paddle.rand([50_000])
    paddle.multinomial(weights, 200, replacement=True)
    assert peak_bytes(lambda: paddle.multinomial(weights, 200, True)) < 50 * weights.size


def test_the_gradient_of_a_loop_over_rows_is_made_once(kernel_calls):
    x, out = leaf(np.ones((50, 3), "float32")), paddle.zeros([50, 3])
    for t in range(50):
        out[t] = x[t] + out[t - 1]
    kernel_calls.clear()
    out.sum().backward()
    assert kernel_calls["add_slices"] == 1
    assert kernel_calls["place_slice"] == kernel_calls["replace_slice"] == 0
    assert x.grad[:, 0].tolist() == list(range(50, 0, -1))


def test_the_gradients_of_rows_that_were_written_hold_no_copies_of_the_whole():
    x, out = leaf(np.ones(10, "float32")), paddle.zeros([300, 10])
    for t, row in enumerate([x * t for t in range(300)]):
        out[t] = row
    loss = (out * out).sum()
    loss.backward(retain_graph=True)
    assert peak_bytes(loss.backward) < 100 * 4 * out.size
