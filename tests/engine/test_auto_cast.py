"""`auto_cast`: which calls it changes, and that every way of running code agrees on that."""

import contextlib
import threading
import warnings

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal, rounding

import imperative as paddle
import imperative.nn.functional as F
from imperative import amp, nn, static
from imperative.cli.main import main
from imperative.core import instrumentation
from imperative.distributed.fleet.utils import recompute
from imperative.ops import amp_lists

pytestmark = pytest.mark.filterwarnings("ignore:.*so amp keeps float32")


def bfloat16(**options):
    return amp.auto_cast(dtype="bfloat16", **options)


def rounded(array):
    return np.asarray(array).astype(paddle.bfloat16.dtype).astype(np.float64)


def half(*shape):
    return paddle.to_tensor(np.abs(normal(*shape))).astype("bfloat16")


@contextlib.contextmanager
def products():
    """The precision of each product that a kernel runs."""
    seen = []

    def note(op, arrays, origin, run):
        seen.extend([origin.precision] * op.is_product)
        return run()

    instrumentation.op_hooks.append(note)
    try:
        yield seen
    finally:
        instrumentation.op_hooks.remove(note)


def precisions(program):
    kinds = "matmul", "conv", "attention", "recurrent"
    found = [op for op in program.ops if any(kind in op.type for kind in kinds)]
    return [op.attributes.get("precision") for op in found]


def assert_product(got, x, y):
    x, y = rounded(x), rounded(y)
    assert got.dtype == paddle.float32
    assert_close(got.numpy(), x @ y, atol=rounding(np.abs(x) @ np.abs(y)))


def test_a_product_and_its_gradients_round_their_operands(bfloat16_products):
    x, y, dout = (normal(256, 256, seed=i) for i in range(3))
    a, b = leaf(x), leaf(y)
    with bfloat16():
        out = a @ b
    out.backward(paddle.to_tensor(dout))
    assert_product(out, x, y)
    assert_product(a.grad, dout, y.T)
    assert_product(b.grad, x.T, dout)


def test_a_linear_layer_that_takes_over_a_relu_rounds_as_it_would_alone(bfloat16_products):
    net, x = nn.Sequential(nn.Linear(256, 256), nn.ReLU()), paddle.to_tensor(normal(256, 256))
    with bfloat16():
        joined, apart = net(x), F.relu(net[0](x))
    assert paddle.equal_all(joined, apart)
    assert not paddle.equal_all(joined, net(x))


def test_a_device_that_lacks_the_type_keeps_float32_and_says_so_once():
    amp_lists._warn_of_float32.cache_clear()
    x = paddle.to_tensor(normal(256, 256))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            with amp.auto_cast(custom_white_list=["relu"]):
                out = F.relu(x @ x)
    assert [each.filename for each in caught] == [__file__]
    assert "cpu has no fast float16 products" in str(caught[0].message)
    assert paddle.equal_all(out, F.relu(x @ x))
    assert not amp.is_float16_supported("cpu")


CALLS = {
    "matmul_v2": (F.linear, [(3, 4), (4, 5), (5,)]),
    "einsum": (lambda x, y: paddle.einsum("bij,bjk->bik", x, y), [(2, 3, 4), (2, 4, 5)]),
    "conv2d": (F.conv1d, [(2, 3, 8), (4, 3, 3)]),
    "conv2d_transpose": (F.conv2d_transpose, [(2, 3, 4, 4), (3, 2, 3, 3)]),
    "conv3d": (F.conv3d, [(1, 2, 4, 4, 4), (3, 2, 2, 2, 2)]),
    "conv3d_transpose": (F.conv3d_transpose, [(1, 2, 3, 3, 3), (2, 2, 2, 2, 2)]),
    "flash_attn": (lambda *xs: F.scaled_dot_product_attention(*xs), [(1, 4, 2, 8)] * 3),
    "rnn": (lambda x: nn.LSTM(4, 3)(x)[0], [(2, 3, 4)]),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("is_black", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_two_orders_of_gradients_inherit_the_precision(name, is_black, fresh_programs):
    function, shapes = CALLS[name]
    with static.program_guard(program := static.Program(), static.Program()):
        inputs = [static.data(f"x{i}", shape) for i, shape in enumerate(shapes)]
        for x in inputs:
            x.stop_gradient = False
        with bfloat16(custom_black_list=[name] * is_black):
            out = function(*inputs)
        with amp.auto_cast():  # which no backward pass heeds
            first = static.gradients(out.square().sum(), inputs)
            static.gradients(first[0].square().sum(), inputs)
    assert len(precisions(program)) > 3
    assert set(precisions(program)) == {None if is_black else "bfloat16"}


@pytest.mark.parametrize("dtype", ["float64", "int64", "complex64"])
def test_other_dtypes_are_not_rounded(dtype):
    x = paddle.ones([2, 2], dtype)
    with bfloat16(), products() as seen:
        assert (x @ x).dtype == dtype
    assert seen == [None]


def test_half_operands_give_their_own_precision():
    x, single = half(2, 2), paddle.ones([2, 2])
    with products() as seen:
        assert [(x @ x).dtype, F.linear(single, x).dtype] == ["bfloat16", "float32"]
        with bfloat16():
            assert [F.linear(single, x).dtype, F.linear(x, single).dtype] == ["float32", "bfloat16"]
        with bfloat16(custom_black_list=["matmul"]):
            assert (x @ x).dtype == "float32"
    assert seen == ["bfloat16", None, "bfloat16", "bfloat16", None]


def test_blocks_nest_and_belong_to_one_thread():
    def state():
        return paddle.is_autocast_enabled(), paddle.get_autocast_dtype()

    block, seen = bfloat16(), []
    with block:
        thread = threading.Thread(target=lambda: seen.append(state()))
        thread.start(), thread.join()
        for inner in amp.auto_cast(False), bfloat16(level="O0"), paddle.autocast("cpu"), block:
            with contextlib.suppress(KeyError), inner:
                seen.append(state())
                raise KeyError
        assert state() == (True, "bfloat16")
    assert seen == [*[(False, "float16")] * 3, (True, "float16"), (True, "bfloat16")]
    assert (block(state)(), state()) == ((True, "bfloat16"), (False, "float16"))


BLACK = {
    "exp": paddle.exp,
    "mean": paddle.mean,
    "sum": paddle.sum,
    "rsqrt": paddle.rsqrt,
    "square": paddle.square,
    "softplus": F.softplus,
    "softmax": F.softmax,
    "layer_norm": lambda x: F.layer_norm(x, 8),
    "cross_entropy": lambda x: F.cross_entropy(x, paddle.zeros([4], "int64")),
    "mse_loss": lambda x: F.mse_loss(x, label=x.flip(0)),
    "norm": lambda x: paddle.norm(x, 3),
    "embedding": lambda x: F.embedding(paddle.arange(3), x),
}


@pytest.mark.parametrize("name", BLACK)
def test_a_black_op_gives_what_it_would_in_float32(name):
    x = half(4, 8)
    with bfloat16():
        out = BLACK[name](x)
    assert out.dtype == paddle.float32
    assert paddle.equal_all(out, BLACK[name](x.astype("float32")))


@pytest.mark.parametrize(
    ("options", "of_half", "of_single"),
    [
        ({}, ["bfloat16", "float32"], ["float32", "float32"]),
        ({"level": "OD"}, ["float32", "float32"], ["float32", "float32"]),
        ({"level": "O2"}, ["bfloat16", "bfloat16"], ["float32", "float32"]),
        ({"level": "O2", "use_promote": False}, ["bfloat16"] * 2, ["bfloat16"] * 2),
        ({"custom_black_list": "elementwise_add"}, ["float32"] * 2, ["float32"] * 2),
        ({"custom_white_list": ("elementwise_add", "softmax")}, ["bfloat16"] * 2, ["bfloat16"] * 2),
    ],
)
def test_levels_and_lists(options, of_half, of_single, bfloat16_products):
    for x, expected in (half(2, 4), of_half), (paddle.ones([2, 4]), of_single):
        x + x  # a remembered call takes a short cut
        with bfloat16(**options):
            assert [(x + x).dtype, F.softmax(x).dtype] == expected


def test_a_white_op_rounds_its_inputs_and_its_result(bfloat16_products):
    x, y = normal(64), normal(64, seed=1)
    a = leaf(x)
    with bfloat16(custom_white_list=["elementwise_mul"]):
        out = a * paddle.to_tensor(y)
        out.sum().backward()
    assert out.astype("float64").tolist() == rounded(rounded(x) * rounded(y)).tolist()
    assert (a.grad.dtype, a.grad.tolist()) == ("float32", rounded(y).tolist())


def test_a_composed_function_is_one_op_to_the_lists():
    with bfloat16():  # whose black list has the `expm1` within
        assert F.elu(half(4)).dtype == paddle.bfloat16
        with products() as seen:
            F.affine_grid(paddle.ones([1, 2, 3]), [1, 1, 4, 4])
            paddle.linalg.cov(paddle.ones([2, 3]))
            paddle.linalg.matrix_power(square := paddle.eye(2), 2)
            nn.SpectralNorm([2, 2])(square)
            nn.utils.spectral_norm(nn.Linear(2, 2))
            gaussian = paddle.distribution.MultivariateNormal([0.0, 0.0], scale_tril=square)
            gaussian.covariance_matrix, gaussian.precision_matrix, gaussian.log_prob(square)
    assert set(seen) == {None}


def test_the_default_lists_are_copies():
    amp.black_list()["float16"]["O1"].clear()
    assert "softmax" in amp.black_list()["float16"]["O1"] - amp.black_list()["float16"]["O2"]
    assert "conv2d" in amp.white_list()["bfloat16"]["OD"]


@pytest.mark.parametrize(
    ("options", "kind", "problem"),
    [
        ({"level": "O3"}, ValueError, "level must be one of 'O0', 'OD', 'O1', 'O2', got 'O3'"),
        ({"dtype": paddle.int8}, ValueError, "'float16', 'bfloat16', got 'int8'"),
        ({"custom_black_list": 3}, TypeError, "must be a list of ops' names"),
        ({"custom_white_list": [paddle.exp]}, TypeError, "must be a list of ops' names"),
        ({"custom_white_list": ["exp"], "custom_black_list": ["exp"]}, ValueError, "in both"),
    ],
)
def test_bad_arguments(options, kind, problem):
    with pytest.raises(kind, match=problem):
        amp.auto_cast(**options)


def test_float32_asks_for_no_mixed_precision():
    layer = amp.decorate(paddle.nn.Linear(2, 2), level="O2", dtype="float32")
    with amp.auto_cast(dtype=paddle.float32), products() as seen:
        layer(paddle.ones([2, 2]))
    assert (seen, layer.weight.dtype) == ([None], "float32")


def test_a_misspelt_name_is_pointed_out():
    with pytest.warns(UserWarning, match="no effect on 'sofmax'. Did you mean 'softmax'"):
        amp.auto_cast(custom_black_list=["sofmax"])


def partly_exact(x):
    y = x @ x
    with amp.auto_cast(False):
        return static.nn.cond(y.sum() > 0, lambda: y @ x, lambda: y)


def test_a_trace_belongs_to_one_setting_and_is_not_cast_again():
    traced, x = paddle.jit.to_static(partly_exact, full_graph=True), leaf(np.ones((2, 2), "f"))
    for enable in True, False, True:
        with bfloat16(enable=enable), products() as seen:
            traced(x)
        assert (seen[0], set(seen[1:])) == ("bfloat16" if enable else None, {None})


def test_passes_keep_the_precision():
    conv, norm, wide = nn.Conv2D(4, 16, 3, padding=1), nn.BatchNorm2D(16), nn.Linear(32, 32)
    optimizer = paddle.optimizer.SGD(0.0, [*conv.parameters(), *wide.parameters()])
    norm.eval()

    def step(x):
        with bfloat16():
            y = F.gelu(wide(F.relu(wide(F.relu(norm(conv(x)))))))
            out = F.softmax(y @ y.transpose([0, 1, 3, 2])) @ y
        optimizer.minimize(out.sum())

    with static.program_guard(program := static.Program(), static.Program()):
        step(static.data("x", [8, 4, 32, 32]))
    fused = static.CompiledProgram(program).optimized()
    assert {"attention", "attention_grad", "fused_matmul"} <= {op.type for op in fused.ops}
    assert set(precisions(fused)) == {"bfloat16"}


def test_a_compiled_step_with_white_ops_gives_the_eager_gradients(bfloat16_products):
    def step(x):
        with bfloat16(custom_white_list=["elementwise_add", "softmax"]):
            y = x @ x + x
            return paddle.grad((F.softmax(y) * y).sum(), x)[0]

    compiled, x = paddle.jit.to_static(step, full_graph=True), leaf(normal(4, 4))
    assert [compiled(x).tolist() for _ in range(2)] == [step(x).tolist()] * 2


def test_attention_is_not_fused_across_precisions():
    with static.program_guard(program := static.Program(), static.Program()):
        x = static.data("x", [2, 8, 4])
        weights = F.softmax(x @ x.transpose([0, 2, 1]))
        with bfloat16():
            out = weights @ x
    assert precisions(static.CompiledProgram(program).optimized([out])) == [None, "bfloat16"]


class Square(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x @ x

    @staticmethod
    def backward(ctx, dout):
        (x,) = ctx.saved_tensor()
        return dout @ x.T + x.T @ dout


@pytest.mark.parametrize(
    "function",
    [
        Square.apply,
        paddle.jit.to_static(Square.apply, full_graph=True),
        lambda x: recompute(lambda x: (x @ x).tanh(), x),
    ],
    ids=["PyLayer", "traced", "recompute"],
)
def test_code_that_a_backward_pass_calls_gets_the_setting_of_its_forward_pass(function):
    for _ in range(2):
        with products() as seen:
            with bfloat16():
                out = function(leaf(normal(2, 2)))
            out.sum().backward()
        assert (len(seen) > 2, set(seen)) == (True, {"bfloat16"})


def test_fuse_follows_the_setting():
    fused, x = paddle.fuse(lambda x: (x + x).exp()), half(4)
    for enable in False, False, False, True, True, True, False:
        with bfloat16(enable=enable):
            assert fused(x).dtype == ("float32" if enable else "bfloat16")


@pytest.mark.parametrize("enable", [False, True])
def test_a_saved_model_keeps_the_precision_that_it_was_saved_with(enable, tmp_path):
    net, x = nn.Linear(4, 3), paddle.ones([2, 4])
    with bfloat16(enable=enable):
        paddle.jit.save(net, str(tmp_path / "net"), [static.InputSpec([None, 4])])
    assert ('"precision"' in (tmp_path / "net.json").read_text()) == enable
    with amp.auto_cast(), products() as seen:
        paddle.jit.load(str(tmp_path / "net"))(x)
    assert seen == ["bfloat16" if enable else None]


def test_an_edited_precision_is_checked():
    with static.program_guard(program := static.Program(), static.Program()):
        out = paddle.ones([2, 2]) @ paddle.ones([2, 2])
    program.ops[-1].attributes = {"precision": "int8"}
    with pytest.raises(ValueError, match="cannot have precision=int8"):
        static.Executor().run(program, {}, [out])


@pytest.mark.exhaustive
def test_onnx_gets_the_float32_model(tmp_path):
    net = nn.Sequential(nn.Conv2D(1, 2, 3), nn.Flatten(2), nn.Linear(4, 3))
    for enable in False, True:
        with bfloat16(enable=enable):
            spec = [static.InputSpec([1, 1, 4, 4])]
            paddle.onnx.export(net, str(tmp_path / str(enable)), spec)
    onnx = pytest.importorskip("onnx")
    graphs = [onnx.load(tmp_path / f"{enable}.onnx").graph for enable in (False, True)]
    assert [x.op_type for x in graphs[0].node] == [x.op_type for x in graphs[1].node]


def test_operator_stats_count_by_precision(capsys):
    x = paddle.ones([2, 2])
    with amp.debugging.collect_operator_stats(), bfloat16():
        F.relu(x @ x @ x)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["matmul", "0", "2", "0", "0"], ["relu", "0", "0", "1", "0"]]


def test_check_numerics(capsys):
    counts, values = amp.debugging.check_numerics(paddle.to_tensor([0.0, 4.0]), "op", "x")
    assert (counts.tolist(), values.tolist()) == ([0, 0, 1], [4, 0, 2])
    bad = paddle.to_tensor([np.nan, np.inf, -np.inf])
    with pytest.raises(FloatingPointError, match="x of op has 1 NaNs, 2 infinities"):
        amp.debugging.check_numerics(bad, "op", "x")
    amp.debugging.check_numerics(bad, "op", "x", amp.debugging.DebugMode.CHECK_NAN_INF)
    assert "1 NaNs" in capsys.readouterr().out


def test_the_doctor_says_which_precision_applies(capsys, bfloat16_products):
    main(["doctor"])
    assert "cpu precision   auto_cast multiplies in bfloat16" in capsys.readouterr().out
