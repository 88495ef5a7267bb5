"""`static.nn` against fluid's functions of the same names, which Paddle 1.8 has recorded."""

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import fluid, static
from imperative.fluid import unique_name

ATTR = paddle.ParamAttr()
CALLS = {
    "fc": lambda nn, x: nn.fc(x, 3, 2, None, None, "tanh", "own"),
    "fc of two": lambda nn, x: nn.fc([x, x * x], 3),
    "conv2d": lambda nn, x: nn.conv2d(x, 2, 3, padding=1, groups=2, act="relu", name="own"),
    "conv2d_transpose": lambda nn, x: nn.conv2d_transpose(x, 2, output_size=8, stride=2),
    "batch_norm": lambda nn, x: nn.batch_norm(x, "relu", name="own"),
    "batch_norm for tests": lambda nn, x: nn.batch_norm(x, is_test=True, name="own"),
    "layer_norm": lambda nn, x: nn.layer_norm(x, shift=False, begin_norm_axis=2),
    "group_norm": lambda nn, x: nn.group_norm(x, 2, param_attr=ATTR, bias_attr=ATTR),
    "instance_norm": lambda nn, x: nn.instance_norm(x, name="own"),
    "prelu": lambda nn, x: nn.prelu(x, "channel", name="own"),
    "prelu by element": lambda nn, x: nn.prelu(x, "element"),
}


def run(call, namespace):
    main, startup, random = static.Program(), static.Program(), np.random.default_rng(0)
    with static.program_guard(main, startup), unique_name.guard():
        out = call(namespace, static.data("x", [None, 4, 3, 3]))
    static.Executor().run(startup)
    for weight in sorted(main.all_parameters(), key=lambda p: p.name):
        weight.set_value(np.float32(random.uniform(0.5, 1, weight.shape)))
    feed = {"x": np.float32(random.standard_normal((2, 4, 3, 3)))}
    return static.Executor().run(main, feed, [out])[0], {p.name for p in main.all_parameters()}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_names_are_those_of_fluid(name):
    (got, names), (expected, wanted) = run(CALLS[name], static.nn), run(CALLS[name], fluid.layers)
    assert_close(got, expected)
    assert names == wanted


def test_embedding_and_float64_work_eagerly():
    ids = paddle.to_tensor([[0], [2]])
    vectors = static.nn.embedding(ids, [3, 4], padding_idx=0, dtype="float64")
    assert vectors.shape == [2, 1, 4]
    assert vectors.abs().sum([1, 2]).astype("bool").tolist() == [False, True]
    assert static.nn.layer_norm(static.nn.fc(vectors, 2)).dtype == paddle.float64
