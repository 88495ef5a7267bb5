"""float16 and bfloat16: each op runs in float32, and rounds its results."""

import copy
import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from support.helpers import python

import imperative as paddle
from imperative import nn
from imperative.static import InputSpec

pytestmark = pytest.mark.parametrize("dtype", [paddle.float16, paddle.bfloat16], ids=str)


def network():
    return nn.Sequential(
        nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)
    )


def test_making_and_reading(dtype, device):
    x = paddle.to_tensor([[1.5, -2], [0.25, 1 / 3]], dtype)
    assert (x.dtype, x.numpy().dtype, x.is_floating_point()) == (dtype, dtype, True)
    assert x.T[0].tolist() == x.astype("float32")[:, 0].tolist() == [1.5, 0.25]
    assert 0 < abs(x[1, 1].item() - 1 / 3) < paddle.finfo(dtype).eps
    assert f"dtype={dtype.name.lower()}" in repr(x)
    assert paddle.to_tensor(x.numpy()).dtype == dtype
    assert copy.deepcopy(x).tolist() == pickle.loads(pickle.dumps(x)).tolist() == x.tolist()
    x[0] = 7
    x[[1], [0]] += 1
    assert x.astype("int64").tolist() == [[7, 7], [1, 0]]


def test_lists_of_tensors_and_numpy_scalars(dtype):
    x = paddle.to_tensor([1.5, 2], dtype)
    for made in paddle.to_tensor(list(x)), paddle.to_tensor([x, x])[1], x * x.numpy()[1] / 2:
        assert (made.dtype, made.tolist()) == (dtype, [1.5, 2])
    assert repr(x).endswith("[1.5, 2. ])")


def test_uint16_is_read_as_bits_only_for_bfloat16(dtype):
    x = paddle.zeros([1], dtype)
    x.set_value(np.array([0x3F80], np.uint16))
    assert x.item() == (1 if dtype == "bfloat16" else 0x3F80)


def test_as_the_default_dtype(dtype):
    paddle.set_default_dtype(dtype)
    try:
        layer = nn.Linear(3, 3, weight_attr=nn.initializer.Orthogonal())
        assert layer(paddle.rand([2, 3]) + paddle.to_tensor([0.5])).dtype == dtype
    finally:
        paddle.set_default_dtype("float32")


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_shares_memory_and_keeps_the_dtype(dtype, version):
    x = paddle.arange(6, dtype=dtype).reshape([2, 3]).T
    other = SimpleNamespace(
        __dlpack__=lambda **_: x.__dlpack__(max_version=version),
        __dlpack_device__=x.__dlpack_device__,
    )
    shared = [paddle.from_dlpack(other), paddle.from_dlpack(paddle.to_dlpack(x), copy=False)]
    assert [(y.dtype, y.tolist()) for y in shared] == [(dtype, x.tolist())] * 2
    shared[1][0, 1] = 9
    assert x[0, 1] == 9
    if dtype == "bfloat16":  # which NumPy must not take for integers
        with pytest.raises((BufferError, RuntimeError), match="dtype"):
            np.from_dlpack(other)


def test_creation(dtype):
    for name, arguments in {
        **dict.fromkeys(["zeros", "ones", "rand", "randn", "uniform"], ([3],)),
        "full": ([3], 0.5),
        "arange": (3,),
        "linspace": (0, 1, 3),
        "eye": (3,),
    }.items():
        made = []
        for each in dtype, "float32":
            paddle.seed(0)
            made.append(getattr(paddle, name)(*arguments, dtype=each))
        assert (made[0].dtype, made[0].tolist()) == (dtype, made[1].astype(dtype).tolist()), name


def test_a_uniform_draw_stays_under_its_bound(dtype):
    assert paddle.rand([20000], dtype).max() < 1
    assert paddle.bernoulli(paddle.ones([20000], dtype)).all()


def test_promotion(dtype):
    x = paddle.ones([2], dtype)
    for other in 2.5, 2, paddle.ones([2], "int64"), paddle.to_tensor(1.0):
        assert (x * other).dtype == dtype
    assert (x + paddle.ones([2])).dtype == paddle.float32
    assert (x.half() + x.bfloat16()).dtype == paddle.float32
    assert (x == paddle.ones([2], "int64")).all()


def test_large_sums_and_formulas_round_once(dtype):
    x = paddle.full([300, 400], 3, dtype, requires_grad=True)
    assert (x.mean().item(), x.var().item(), x.sum(0)[0].item()) == (3, 0, np.array(900, dtype))
    out = nn.functional.silu(x.clip(0, 2) * x)
    out.backward()
    assert (out.dtype, x.grad.dtype) == (dtype, dtype)
    assert (out[0, 0].item(), x.grad[0, 0].item()) == pytest.approx((5.985, 2.025), 0.01)


@pytest.mark.exhaustive_if_emulated
def test_a_network_trains_as_in_float32(dtype, device):
    x, wide = paddle.randn([4, 1, 4, 4]), network()
    narrow, losses = copy.deepcopy(wide).to(dtype=dtype), []
    for model, own in (wide, "float32"), (narrow, dtype):
        optimizer = paddle.optimizer.Momentum(0.01, parameters=model.parameters())
        for _ in range(3):
            loss = nn.functional.cross_entropy(model(x.astype(own)), paddle.to_tensor([0, 1, 1, 0]))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        assert loss.dtype == own
        losses.append(loss.item())
    assert losses[1] == pytest.approx(losses[0], 0.03)
    for got, want in zip(narrow.state_dict().values(), wide.state_dict().values(), strict=True):
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype("float32"), want, 0.02, 0.01)


def test_traces_and_saved_models(dtype, tmp_path):
    model, x = network().to(dtype=dtype), paddle.randn([3, 1, 4, 4], dtype)
    model.eval()
    paddle.jit.save(model, tmp_path / "model", [InputSpec([None, 1, 4, 4], dtype)])
    for same in paddle.jit.load(tmp_path / "model"), paddle.jit.to_static(copy.deepcopy(model)):
        assert same(x).tolist() == same(x).tolist() == model(x).tolist()
    paddle.check_trace(lambda x: (x * x).tanh(), [x])  # raises TraceMismatch


def test_checkpoints(dtype, tmp_path):
    x = paddle.randn([2, 3], dtype)
    paddle.save({"x": x, "array": x.numpy(), "dtype": dtype}, tmp_path / "ours")
    state = paddle.load(tmp_path / "ours")
    assert state["x"].dtype == state["array"].dtype == state["dtype"] == dtype
    assert state["x"].tolist() == x.tolist()


def test_other_files_are_widened_unless_asked_not_to_be(dtype, tmp_path):
    x = paddle.randn([2, 3], dtype)
    paddle.save({"x": x}, tmp_path / "paddles", format="paddle")
    paddle.save({"x": x.numpy()}, tmp_path / "arrays", format="paddle")
    safetensors.numpy.save_file({"x": x.numpy()}, tmp_path / "other")
    for path in tmp_path.iterdir():
        for options, want in [
            ({}, "float32"),
            ({"keep_dtype": True}, dtype),
            ({"return_numpy": True}, "float16" if dtype == "float16" else "float32"),
            ({"return_numpy": True, "keep_dtype": True}, dtype),
        ]:
            loaded = paddle.load(path, **options)["x"]
            assert (loaded.dtype, loaded.tolist()) == (want, x.tolist())
            assert isinstance(loaded, np.ndarray) == ("return_numpy" in options)


def test_onnx_gives_the_same_values(dtype, tmp_path):
    model = network().to(dtype=dtype)
    model.eval()

    def function(x):  # in float32 at both ends, since onnxruntime takes no array of bfloat16
        scores = model(x.astype(dtype)).abs()
        return paddle.concat([scores * 0.1, (scores > 0.5).where(scores, 1)], 1).astype("float32")

    paddle.onnx.export(function, tmp_path / "model", [InputSpec([None, 1, 4, 4], name="x")])
    x = paddle.randn([3, 1, 4, 4])
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(got, function(x).numpy(), 0, 4 * paddle.finfo(dtype).eps)


@pytest.mark.exhaustive
def test_a_fresh_process_reads_them_and_has_not_imported_ml_dtypes_before(dtype, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(paddle.ones([1], dtype)))
    script = (
        "import imperative, pickle, sys; print('ml_dtypes' in sys.modules); "
        "print(pickle.load(open('pickle', 'rb')).dtype)"
    )
    assert python("-c", script, cwd=tmp_path).stdout.split() == ["False", repr(dtype)]
