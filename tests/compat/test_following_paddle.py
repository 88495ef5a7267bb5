"""Under `imperative run`, a script gets Paddle's version, and the oddities that models rely on."""

import json

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal, python, script

import imperative as paddle
from imperative import nn
from imperative.cli.old_python import is_for_paddle_1
from imperative.core.modes import changed, modes
from imperative.nn import functional as F

RUN = "-m", "imperative", "run"


def as_paddle():
    return changed(modes, "follows_paddle", True)


def test_a_plain_import_is_itself():
    assert paddle.__version__ == paddle.version.full_version == paddle._version.__version__
    assert (paddle.to_tensor(7) // 2).shape == []


def test_threads_and_child_processes_follow_too(tmp_path):
    source = """
        import json, subprocess, sys
        from concurrent.futures import ThreadPoolExecutor
        import imperative as paddle

        def facts():
            seven, version = paddle.to_tensor(7), paddle.version
            return [
                paddle.__version__, version.major + version.minor + version.patch,
                (seven // 2).shape, (9 // seven).shape, (seven // seven).shape,
                isinstance(seven, paddle.static.Variable),
            ]

        print(json.dumps(ThreadPoolExecutor().submit(facts).result()), flush=True)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, __file__, "child"])
    """
    lines = python(*RUN, script(tmp_path, source)).stdout.splitlines()
    assert list(map(json.loads, lines)) == [["3.3.1", "331", [1], [1], [], True]] * 2


@pytest.mark.slow
def test_a_fluid_script_gets_fluids_version(tmp_path):
    source = "import paddle, paddle.fluid\nprint(paddle.__version__, paddle.version.minor)"
    assert python(*RUN, script(tmp_path, source)).stdout.split() == ["1.8.5", "8"]


@pytest.mark.parametrize(
    ("source", "is_old"),
    [
        (b"from paddle import fluid\nfluid.optimizer.SGD", True),
        (b"import paddle\nx = paddle.fluid.data('x', [1])", True),
        (b"import paddle  # paddle.fluid.layers is gone", False),
        (b"import paddle.fluid as fluid\nimport paddle.nn as nn", False),
        (b"from paddle import fluid, nn", False),
        (b"import paddle.fluid\npaddle.enable_static()", False),
    ],
)
def test_which_scripts_are_for_paddle_1(source, is_old):
    assert is_for_paddle_1(source) == is_old


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv2d_transpose])
def test_same_padding_drops_the_dilation(convolve):
    x, weight = leaf(normal(1, 2, 5, 6)), leaf(normal(2, 2, 3, 3))
    with as_paddle():
        dropped = convolve(x, weight, padding="same", dilation=2)
        explicit = convolve(x, weight, padding=2, dilation=2)
    assert dropped.tolist() == convolve(x, weight, padding=1).tolist()
    assert explicit.tolist() == convolve(x, weight, padding="same", dilation=2).tolist()


def test_a_saved_program_keeps_what_it_was_traced_with(tmp_path):
    layer, x = nn.Conv2D(2, 2, 3, padding="SAME", dilation=2), paddle.to_tensor(normal(1, 2, 5, 6))
    with as_paddle():
        want = layer(x)
        paddle.jit.save(layer, str(tmp_path / "model"), [x])
    assert_close(paddle.jit.load(str(tmp_path / "model"))(x), want, atol=1e-6)
    assert not np.allclose(layer(x), want)


def test_batch_norm_passes_on_a_lone_value():
    layer, x = nn.BatchNorm(2, act="relu"), leaf([[[[3.0]], [[-4.0]]]])
    with as_paddle():
        out = layer(x)
    out.sum().backward()
    assert (out.flatten().tolist(), x.grad.flatten().tolist()) == ([3, 0], [1, 0])
    assert layer.weight.grad.tolist() == layer.bias.grad.tolist() == layer._mean.tolist() == [0, 0]
    assert layer(x).flatten().tolist() == [0, 0]


def test_a_pooling_window_may_exceed_the_image():
    x = paddle.arange(4.0).reshape([1, 1, 2, 2])
    with as_paddle():
        assert (F.avg_pool2d(x, 7).item(), F.max_pool2d(x, 3, 2).item()) == (1.5, 3)


def test_resizing_to_one_pixel_takes_the_first():
    x = paddle.arange(4.0).reshape([1, 1, 2, 2])
    with as_paddle():
        assert F.interpolate(x, [1, 1], mode="bilinear").item() == 0
    assert F.interpolate(x, [1, 1], mode="bilinear").item() == 1.5


def test_fluids_soft_relu_which_paddlegan_imports():
    x = paddle.to_tensor([0.0, 9.0])
    assert_close(paddle.fluid.layers.nn.soft_relu(x, 2), np.log1p(np.exp([0, 2])))


def test_a_sublayers_own_train_is_still_called():
    class Frozen(nn.Layer):
        def train(self):
            self.training = False

    with as_paddle():
        assert not nn.Sequential(Frozen()).train()[0].training


def test_a_sublayers_lone_eval_is_not_called():
    class Exporting(nn.Layer):
        def eval(self):
            self.register_buffer("folded", paddle.ones([1]))

    model = nn.Sequential(Exporting())
    with as_paddle():
        assert (model.eval().state_dict(), model[0].training) == ({}, False)
    assert list(model.eval().state_dict()) == ["0.folded"]


def test_program_guard_leaves_eager_mode_on_once_it_is_chosen(fresh_programs):
    paddle.disable_static()
    with as_paddle(), paddle.static.program_guard(paddle.static.Program()):
        assert paddle.ones([1]).item() == 1


def test_losses_of_both_scalar_shapes_add_up():
    assert paddle.add_n([leaf(1.0), leaf([2.0])]).tolist() == [3]
