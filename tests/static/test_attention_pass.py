"""Attention that is spelt out becomes the tiled op, and gives what it gave."""

import math

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import jit, nn, static
from imperative.core.instrumentation import op_hooks

HIDDEN = np.arange(7) > np.arange(6)[:, None] + 1
NOTHING_SEEN = HIDDEN | (np.arange(6) == 2)[:, None]


def product(q, k):
    return paddle.matmul(q, k, transpose_y=True)


def filled(q, k, hidden, value):
    return (product(q, k) / 2).masked_fill(paddle.to_tensor(hidden), value)


def kept(scores):
    return paddle.where(paddle.to_tensor(~HIDDEN), scores, paddle.full_like(scores, -math.inf))


def without_gradient(q, k):
    with paddle.no_grad():
        return product(q, k)


def bias():
    return paddle.to_tensor(normal(3, 1, 7, seed=5))


def attention(scores, after=lambda weights: weights):
    return lambda q, k, v: after(F.softmax(scores(q, k), -1)) @ v


FOUND = {
    "plain": attention(product),
    "scaled-before": attention(lambda q, k: (q * 0.5) @ k.transpose([0, 1, 3, 2])),
    "scaled-after": attention(lambda q, k: 0.5 * product(q, k)),
    "scale": attention(lambda q, k: paddle.scale(product(q, k), 0.5)),
    "divided-by-a-tensor": attention(lambda q, k: product(q, k) / paddle.full([1], 4.0).sqrt()),
    "bias-first": attention(lambda q, k: (bias() + product(q, k)) / 2 - bias()),
    "masked_fill": attention(lambda q, k: filled(q, k, HIDDEN, -math.inf) + bias()),
    "in-place": attention(lambda q, k: product(q, k).scale_(0.5).add_(bias())),
    "finite-fill": attention(lambda q, k: filled(q, k, NOTHING_SEEN, -1e9)),
    "where": attention(lambda q, k: kept(product(q, k))),
    "dropout": attention(product, lambda weights: F.dropout(weights, 0.3)),
    "no-dropout": attention(product, lambda weights: F.dropout(weights, 0.3, training=False)),
    "three-axes": lambda q, k, v: attention(product)(q[0], k[0], v[0]),
    "two-axes": lambda q, k, v: attention(product)(q[0, 0], k[0, 0], v[0, 0]),
    "shared-keys": lambda q, k, v: attention(product)(q, k[:, :1], v[:1, :1]),
}
LEFT = {
    "another-axis": lambda q, k, v: F.softmax(product(q, k), -2) @ v,
    "small-fill": attention(lambda q, k: filled(q, k, HIDDEN, -1.0)),
    "factor-for-each-key": attention(lambda q, k: product(q, k) * bias()),
    "reciprocal": attention(lambda q, k: 1 / (product(q, k) + 50)),
    "dropped-rows": attention(product, lambda weights: F.dropout(weights, 0.3, axis=[0, 1, 2])),
    "no_grad": attention(without_gradient),
    "detached": attention(product, lambda weights: weights.detach()),
    "weights-read": lambda q, k, v: (w := F.softmax(product(q, k))) @ v + w.max(),
}
ARRAYS = {"q": normal(2, 3, 6, 4), "k": normal(2, 3, 7, 4, seed=1), "v": normal(2, 3, 7, 5, seed=2)}


def leaves():
    return [leaf(x) for x in ARRAYS.values()]


def ops_run_by(function, *inputs):
    names = []
    op_hooks.append(lambda op, arrays, origin, call: names.append(op.name) or call())
    try:
        for _ in range(2):  # the first trace goes stale if a function sets itself up
            names.clear()
            function(*inputs)
    finally:
        op_hooks.pop()
    return names


@pytest.mark.parametrize("name", FOUND | LEFT)
def test_a_trace_and_its_proof(name):
    function = (FOUND | LEFT)[name]
    traced, results = jit.to_static(function), []
    traced(*leaves())
    assert ("attention" in ops_run_by(traced, *leaves())) == (name in FOUND)
    for each in function, traced:
        paddle.seed(0)
        out = each(*(inputs := leaves()))
        grads = paddle.grad(out.square().sum(), inputs, allow_unused=True)
        results.append([out, *(grad for grad in grads if grad is not None)])
    for want, got in zip(*results, strict=True):
        assert_close(got, want, atol=1e-5)
    paddle.check_trace(function, leaves())


def built(function):
    main = static.Program()
    with static.program_guard(main):
        qkv = static.data("qkv", [-1, 3, 7, 13])
        qkv.stop_gradient = False
        out = function(qkv[:, :, :6, :4], qkv[..., 4:8], qkv[..., 8:])
        return main, [out, *static.gradients([out.square().sum()], [qkv])]


def kinds_in(main, fetches, **settings):
    compiled = static.CompiledProgram(main, static.BuildStrategy(**settings))
    return {op.type for op in compiled.optimized(fetches).ops}


def assert_same_without_the_pass(main, fetches):
    results = []
    for is_on in True, False:
        paddle.seed(0)
        compiled = static.CompiledProgram(main, static.BuildStrategy(fuse_attention=is_on))
        results.append(static.Executor().run(compiled, {"qkv": normal(2, 3, 7, 13)}, fetches))
    for got, want in zip(*results, strict=True):
        assert_close(got, want, atol=1e-5)


@pytest.mark.parametrize("name", sorted(FOUND))
def test_a_program_with_gradients(name):
    main, fetches = built(FOUND[name])
    kinds = kinds_in(main, fetches)
    assert {"attention", "attention_grad"} <= kinds
    assert not {"matmul", "softmax"} & kinds
    assert "attention" not in kinds_in(main, fetches, fuse_attention=False)
    assert_same_without_the_pass(main, fetches)


def second_order(q, k, v):
    out = attention(product)(q, k, v)
    return static.gradients([out.square().sum()], [q])[0]


@pytest.mark.parametrize(
    "function",
    [
        second_order,
        lambda q, k, v: attention(lambda q, k: product(q, k) + v[:, :, None, :, 0])(q, k, v),
        lambda q, k, v: attention(lambda q, k: product(q, k) * v[:, :, :1, :1])(q, k, v),
    ],
    ids=["second-order", "trained-bias", "trained-factor"],
)
def test_a_program_that_needs_other_gradients_is_left(function):
    assert "attention" not in kinds_in(*built(function))


def test_a_bias_and_a_factor_get_gradients_through_a_trace():
    def function(q, k, v, bias, factor):
        return attention(lambda q, k: product(q, k) * factor + bias)(q, k, v)

    inputs = [*leaves(), leaf(normal(6, 7)), leaf(np.float32([[[0.5]], [[0.2]], [[-0.3]]]))]
    traced = jit.to_static(function)
    traced(*inputs)
    assert "attention" in ops_run_by(traced, *inputs)
    grads = [paddle.grad(each(*inputs).square().sum(), inputs) for each in (traced, function)]
    for got, want in zip(*grads, strict=True):
        assert_close(got, want, atol=1e-5)


def test_the_result_of_a_trace_may_be_written():
    traced, inputs = jit.to_static(FOUND["scale"]), leaves()
    assert "attention" in ops_run_by(traced, *leaves())
    got, want = (paddle.grad(f(*inputs).scale_(2.0), inputs[2]) for f in (traced, FOUND["scale"]))
    assert_close(got[0], want[0])


def test_a_query_that_sees_nothing_gives_zero_and_passes_the_check():
    function = attention(lambda q, k: filled(q, k, NOTHING_SEEN, -math.inf))
    traced = jit.to_static(function)
    traced(*leaves())
    assert not traced(*leaves())[:, :, 2].any()
    paddle.check_trace(function, leaves())


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.qkv, self.drop = nn.Linear(8, 24), nn.Dropout(0.2)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape([*x.shape[:2], 3, 2, 4]).transpose([2, 0, 3, 1, 4])
        heads = self.drop(F.softmax(product(q, k) / 2)) @ v
        return x + heads.transpose([0, 2, 1, 3]).flatten(2)


def test_a_whole_training_step():
    losses = []
    for convert in lambda step: step, lambda step: jit.to_static(step, full_graph=True):
        paddle.seed(0)
        model = nn.Sequential(Block(), Block())
        optimizer = paddle.optimizer.SGD(0.1, model.parameters())

        def step(x, model=model, optimizer=optimizer):
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        run, x = convert(step), paddle.to_tensor(normal(2, 9, 8))
        losses.append([run(x).item() for _ in range(4)])
    assert ops_run_by(run, x).count("attention_grad") == 2
    assert_close(*map(np.array, losses))


def test_open_lengths(tmp_path):
    model = Block().eval()
    jit.save(model, tmp_path / "block", [static.InputSpec([None, None, 8])])
    loaded = jit.load(tmp_path / "block")
    for x in paddle.randn([1, 1, 8]), paddle.randn([3, 20, 8]):
        assert "attention" in ops_run_by(loaded, x)
        assert_close(loaded(x), model(x), atol=1e-6)
