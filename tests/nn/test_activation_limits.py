"""Every activation far from 0, where it is a straight line, and on inputs that are not floats."""

import inspect

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.fluid import layers
from imperative.nn.functional import activation

SCALE, ALPHA = 1.0507009873554805, 1.6732632423543772
FLAT, RISING = (0, 0), (1, 0)
# The function, and its slope and offset on the far left and on the far right.
LINES = {
    "relu": (F.relu, FLAT, RISING),
    "relu6": (F.relu6, FLAT, (0, 6)),
    "leaky_relu": (F.leaky_relu, (0.01, 0), RISING),
    "leaky_relu-flat": (lambda x: F.leaky_relu(x, 0.0), FLAT, RISING),
    "prelu": (lambda x: F.prelu(x, paddle.full([1], 0.25, x.dtype)), (0.25, 0), RISING),
    "elu": (lambda x: F.elu(x, 2.0), (0, -2), RISING),
    "selu": (F.selu, (0, -SCALE * ALPHA), (SCALE, 0)),
    "gelu": (F.gelu, FLAT, RISING),
    "gelu-tanh": (lambda x: F.gelu(x, True), FLAT, RISING),
    "sigmoid": (F.sigmoid, FLAT, (0, 1)),
    "tanh": (F.tanh, (0, -1), (0, 1)),
    "log_sigmoid": (F.log_sigmoid, RISING, FLAT),
    "softplus": (F.softplus, FLAT, RISING),
    "softplus-steep": (lambda x: F.softplus(x, 4), FLAT, RISING),
    "mish": (F.mish, FLAT, RISING),
    "swish": (F.swish, FLAT, RISING),
    "hardtanh": (F.hardtanh, (0, -1), (0, 1)),
    "hardsigmoid": (F.hardsigmoid, FLAT, (0, 1)),
    "hardswish": (F.hardswish, FLAT, RISING),
    "glu": (lambda x: F.glu(paddle.concat([x, x])), FLAT, RISING),
    "celu": (lambda x: F.celu(x, 2.0), (0, -2), RISING),
    "hardshrink": (F.hardshrink, RISING, RISING),
    "softshrink": (F.softshrink, (1, 0.5), (1, -0.5)),
    "tanhshrink": (F.tanhshrink, (1, 1), (1, -1)),
    "thresholded_relu": (F.thresholded_relu, FLAT, RISING),
    "rrelu": (lambda x: F.rrelu(x, 0.1, 0.3, training=False), (0.2, 0), RISING),
    "maxout": (lambda x: F.maxout(x.reshape([1, -1]), 1).flatten(), RISING, RISING),
    "swiglu": (lambda x: F.swiglu(x, paddle.ones_like(x)), FLAT, RISING),
    "fluid-swish": (lambda x: layers.swish(x, 2), FLAT, RISING),
    "fluid-hard_swish": (layers.hard_swish, FLAT, RISING),
    "fluid-hard_sigmoid": (layers.hard_sigmoid, FLAT, (0, 1)),
    "fluid-brelu": (layers.brelu, FLAT, (0, 24)),
    "fluid-relu6": (layers.relu6, FLAT, (0, 6)),
    "fluid-leaky_relu": (layers.leaky_relu, (0.02, 0), RISING),
}
every_activation = pytest.mark.parametrize("name", LINES)


def test_the_table_has_every_activation():
    offered = {getattr(F, name) for name in F.__all__}
    own = [f for f in offered if inspect.getmodule(f) is activation]
    # The first nears its limits too slowly for this table, and the second draws at random.
    assert {f.__name__ for f in own} - set(LINES) == {"softsign", "gumbel_softmax"}


def test_softsign_at_infinity():
    out = F.softsign(x := leaf([-np.inf, np.inf]))
    assert (out.tolist(), paddle.grad(out, x)[0].tolist()) == ([-1, 1], [0, 0])


@every_activation
@pytest.mark.parametrize(
    "repeats", [1, pytest.param(4000, marks=pytest.mark.exhaustive)], ids=["small", "large"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_far_from_zero(name, repeats, dtype):
    function, *lines = LINES[name]
    sizes = np.tile(np.array([1e3, 1e13, 1e20, np.finfo(dtype).max * 0.9, np.inf], dtype), repeats)
    for values, (slope, offset) in zip((-sizes, sizes), lines, strict=True):
        out = function(x := leaf(values))
        assert_close(out, slope * values.astype(float) + offset if slope else [offset] * len(x))
        # Over 1, so that the gradient of a gate overflows.
        assert_close(paddle.grad(out, x, paddle.full_like(out, 3))[0], [3 * slope] * len(x))


@every_activation
def test_nan_is_not_hidden(name):
    assert LINES[name][0](paddle.to_tensor([np.nan])).isnan().all()


@pytest.mark.parametrize("name", [name for name in LINES if "prelu" not in name])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_integers_do_not_wrap(name, dtype):
    function, ends = LINES[name][0], np.iinfo(dtype)
    x = paddle.to_tensor([ends.min, 0, 1, 5, ends.max], dtype)
    if name in ("fluid-leaky_relu",):
        with pytest.raises(TypeError, match="astype"):
            function(x)
    else:
        assert_close(function(x), function(x.astype("float32")))


def test_derivatives_of_log_sigmoid_at_zero():
    (slope,) = paddle.grad(F.log_sigmoid(x := leaf([0.0])), x, create_graph=True)
    assert (slope.item(), paddle.grad(slope, x)[0].item()) == (0.5, -0.25)


@pytest.mark.parametrize("softmax", [F.softmax, layers.softmax])
@pytest.mark.parametrize("size", [1e10, 1e33])
def test_softmax_of_huge_scores(softmax, size):
    x = paddle.to_tensor([[size, 2 * size, -np.inf], [-size, -2 * size, -np.inf]])
    assert_close(softmax(x), [[0, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize("p", [0.5, 1])
def test_dropout_drops_infinities(p):
    out = F.dropout(x := leaf([np.inf] * 40), p)
    assert set(out.tolist()) == ({0} if p == 1 else {0, np.inf})
    assert paddle.grad(out, x, x.detach())[0].tolist() == out.tolist()


def test_silu_in_place():
    values, gate = normal(5), 1 / (1 + np.exp(-normal(5, dtype="float64")))
    hidden = (x := leaf(values)) * 1
    assert F.silu(hidden, True) is hidden
    assert_close(hidden, values * gate)
    assert_close(paddle.grad(hidden, x)[0], gate * (1 + values * (1 - gate)))


def test_softmax_ignores_an_infinite_gradient_of_a_class_that_has_no_chance():
    x = paddle.to_tensor([0.0, 0.0, -np.inf], stop_gradient=False)
    F.softmax(x).backward(paddle.to_tensor([1.0, 3.0, -np.inf]))
    assert x.grad.tolist() == [-0.5, 0.5, 0]
