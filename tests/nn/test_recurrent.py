"""Recurrent layers' projections, padding, open lengths, and weights under other names."""

import numpy as np
import onnx
import pytest
from support.exporting import exported, reloaded
from support.helpers import ROOT, assert_close, leaf, normal

import imperative as paddle
from imperative import jit, nn, static
from imperative.static import InputSpec
from kernels_cpu.runtime import threads

X = normal(2, 4, 3)


def lstm(x, cell):
    """One sequence, in float64."""
    w = {name: value.numpy().astype(float) for name, value in cell.named_parameters()}
    hidden, memory, outputs = np.zeros(w["weight_hh"].shape[1]), 0, []
    for step in x:
        gates = w["weight_ih"] @ step + w["weight_hh"] @ hidden + w["bias_ih"] + w["bias_hh"]
        admit, keep, _, show = np.split(1 / (1 + np.exp(-gates)), 4)
        memory = keep * memory + admit * np.tanh(np.split(gates, 4)[2])
        hidden = show * np.tanh(memory) @ w["weight_ho"]
        outputs.append(hidden)
    return np.array(outputs)


def test_a_projected_lstm():
    layer = nn.LSTM(3, 5, 2, "bidirect", False, 0, None, None, None, None, 2)
    want = X[0]
    for both in layer:
        want = np.hstack([lstm(want, both.cell_fw), lstm(want[::-1], both.cell_bw)[::-1]])
    out, states = layer(paddle.to_tensor(X))
    assert_close(out[0], want, atol=1e-7)
    assert [state.shape for state in layer(paddle.to_tensor(X), states)[1]] == [
        [4, 2, 2],
        [4, 2, 5],
    ]
    with pytest.raises(ValueError, match=r"shapes \[\[4, 2, 2\], \[4, 2, 5\]\], got"):
        layer(paddle.to_tensor(X), states[::-1])


def test_a_cells_seventh_argument_is_its_projection_or_its_name():
    assert nn.LSTMCell(3, 5, None, None, None, None, 2)(paddle.ones([1, 3]))[0].shape == [1, 2]
    assert nn.LSTMCell(3, 5, None, None, None, None, "a")(paddle.ones([1, 3]))[0].shape == [1, 5]
    with pytest.raises(ValueError, match="proj_size=5.*hidden_size=5"):
        nn.LSTMCell(3, 5, proj_size=5)


@pytest.mark.parametrize("filler", [np.nan, np.inf])
@pytest.mark.parametrize("make", [lambda: nn.LSTM(3, 2, 2), lambda: nn.RNN(nn.GRUCell(3, 2))])
def test_padding_does_not_reach_the_gradients(make, filler):
    def gradients(value):
        paddle.seed(0)
        layer, x = make(), X.copy()
        x[0, 2:] = value
        out, _ = layer(x := leaf(x), None, paddle.to_tensor([2, 4]))
        (out[0, :2].sum() + out[1].sum()).backward()
        return [each.grad.tolist() for each in (x, *layer.parameters())]

    assert gradients(filler) == gradients(0)


def test_a_length_of_a_narrow_type_in_a_long_sequence():
    layer, x = nn.SimpleRNN(1, 1), paddle.to_tensor(normal(1, 260, 1))
    assert layer(x, None, paddle.to_tensor([3], "uint8"))[1].tolist() == layer(x[:, :3])[1].tolist()


NAMES = ["weight_hh_l0", "weight_ih_l1_reverse", "bias_hh_l1"]


def twins(kind):
    layer, plain = (kind(3, 2, 2, "bidirect") for _ in range(2))
    plain.set_state_dict(layer.state_dict())
    return layer, plain


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.SimpleRNN])
def test_weight_norm_of_a_recurrent_weight(kind, name):
    (layer, plain), x = twins(kind), paddle.to_tensor(X)
    length, weight = getattr(nn.utils.weight_norm(layer, name), f"{name}_g"), getattr(plain, name)
    length.set_value(3 * length)
    weight.set_value(3 * weight)
    out, want = layer(x)[0], plain(x)[0]
    assert_close(out, want, atol=1e-6)
    (out.sum() + want.sum()).backward()
    by_row = (weight.grad * weight).numpy().reshape(len(weight), -1).sum(1)
    assert_close(length.grad, by_row / length.numpy(), atol=1e-6)
    assert_close(nn.utils.remove_weight_norm(layer, name)(x)[0], want, atol=1e-6)


def test_spectral_norm_of_a_recurrent_weight():
    (layer, plain), x = twins(nn.LSTM), paddle.to_tensor(X)
    nn.utils.spectral_norm(layer, "weight_hh_l0", n_power_iterations=100)
    plain.weight_hh_l0.set_value(plain.weight_hh_l0 / np.linalg.norm(plain.weight_hh_l0.numpy(), 2))
    assert_close(layer(x)[0], plain(x)[0], atol=1e-6)


@pytest.mark.parametrize("make", [nn.Parameter, lambda x: x])
def test_a_recurrent_weight_can_be_replaced(make):
    (layer, plain), x, new = twins(nn.GRU), paddle.to_tensor(X), make(leaf(normal(6, 2)))
    del layer.weight_hh_l1
    layer.weight_hh_l1 = new
    plain.weight_hh_l1.set_value(new)
    assert layer(x)[0].tolist() == plain(x)[0].tolist()


def values_and_gradients(layer, x, lengths=None):
    out, states = layer(x := leaf(x), None, lengths)
    results = [out, *(states if isinstance(states, tuple) else [states])]
    seeds = [paddle.to_tensor(normal(*each.shape)) for each in results]
    return *results, *paddle.grad(results, [x, *layer.parameters()], seeds)


def check_against_steps(layer, batch):
    """A hook makes a layer call its cells one step at a time."""
    x, lengths, calls = normal(batch, 3, 3), paddle.to_tensor(3 - np.arange(batch) % 4), []
    fused = values_and_gradients(layer, x, lengths)
    for cell in layer[0].children():
        cell.register_forward_post_hook(lambda *_: calls.append(1))
    for got, want in zip(fused, values_and_gradients(layer, x, lengths), strict=True):
        assert_close(got, want, 1e-4, atol=1e-5)
    assert len(calls) == 3 * layer.num_directions


@pytest.mark.parametrize(
    ("batch", "units"), [(1, 70), (2, 33), (7, 16), (11, 9), (17, 65), (101, 3), (3, 150)]
)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_partial_tiles_and_blocks(kind, batch, units):
    check_against_steps(kind(3, units, direction="bidirect" if units % 2 else "forward"), batch)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_layer_wider_than_a_block_of_gpu_threads(kind, device):
    check_against_steps(kind(3, 257, direction="bidirect"), 2)


def test_directions_with_different_cells():
    layer = nn.SimpleRNN(3, 4, direction="bidirect", bias_hh_attr=False)
    layer[0].cell_bw.activation = "relu"
    check_against_steps(layer, 3)


@pytest.mark.parametrize(("batch", "units"), [(1, 200), (30, 64)])
def test_no_bit_depends_on_how_threads_share_a_sweep(batch, units, monkeypatch):
    layer, found = nn.LSTM(3, units), []
    for count in 1, 2, 3:
        monkeypatch.setattr(threads, "COUNT", count)
        found.append([x.tolist() for x in values_and_gradients(layer, normal(batch, 9, 3))[:3]])
    assert found[0] == found[1] == found[2]


@pytest.mark.exhaustive_if_emulated
def test_an_empty_batch(device):
    out, _, _, _, *grads = values_and_gradients(nn.LSTM(3, 2), X[:0])
    assert out.shape == [0, 4, 2]
    assert not any(grad.numpy().any() for grad in grads)


def test_an_output_may_be_written_before_the_backward_pass():
    layer, x = nn.GRU(3, 2), leaf(X)
    want = paddle.grad(layer(x)[0] * 2, x)[0]
    assert paddle.grad(layer(x)[0].scale_(2), x)[0].tolist() == want.tolist()


def test_inference_sees_a_weight_change():
    layer, x = nn.LSTM(3, 2), paddle.to_tensor(X)
    with paddle.no_grad():
        layer(x)
        layer.weight_hh_l0.scale_(3)
        got = layer(x)[0]
    assert got.tolist() == layer(x)[0].tolist()


class Padded(nn.Layer):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        out, states = self.layer(x, None, lengths)
        return out, states[-1]


@pytest.mark.parametrize(
    ("make", "node"),
    [
        (lambda: nn.LSTM(3, 4, 2, "bidirect"), "LSTM"),
        (lambda: nn.LSTM(3, 4, 2, proj_size=2), "LSTM"),
        (lambda: nn.GRU(3, 4, 2, bias_ih_attr=False), "GRU"),
        (lambda: nn.SimpleRNN(3, 4, 2, "bidirect"), "RNN"),
    ],
)
def test_saving_and_export_with_an_open_length(make, node, tmp_path):
    model = Padded(make()).eval()
    specs = [InputSpec([None, None, 3]), InputSpec([None], "int32")]
    loaded, served = reloaded(model, tmp_path, specs), exported(model, tmp_path, specs)
    nodes = [each.op_type for each in onnx.load(tmp_path / "model.onnx").graph.node]
    assert nodes.count(node) == 2
    for lengths in [1], [7, 0, 3]:
        x = normal(len(lengths), max(lengths), 3)
        x[np.arange(max(lengths)) >= np.c_[lengths]] = np.nan
        inputs = paddle.to_tensor(x), paddle.to_tensor(lengths, "int32")
        for want, same, near in zip(model(*inputs), loaded(*inputs), served(*inputs), strict=True):
            assert same.tolist() == want.tolist()
            assert_close(near, want, atol=5e-7)


def test_training_a_loaded_layer_at_another_length(tmp_path):
    layer, x = nn.BiRNN(nn.GRUCell(3, 2), nn.LSTMCell(3, 4)), leaf(X)
    loaded = reloaded(layer, tmp_path, [InputSpec([None, None, 3])]).train()
    assert paddle.grad(loaded(x)[0], x)[0].tolist() == paddle.grad(layer(x)[0], x)[0].tolist()


def test_a_programs_gradient_at_an_open_length():
    layer, x = nn.GRU(3, 2), leaf(X)
    with static.program_guard(program := static.Program()):
        data = static.data("x", [None, None, 3])
        data.stop_gradient = False
        (grad,) = static.gradients(layer(data)[0], data)
        with pytest.raises(NotImplementedError, match="second derivative needs a fixed length"):
            static.gradients(grad, data)
    (got,) = static.Executor().run(program, {"x": X}, [grad])
    assert_close(got, paddle.grad(layer(x)[0], x)[0])


def test_errors_name_the_layer():
    with pytest.raises(TypeError, match="^GRU: .*one dtype"):
        nn.GRU(3, 2)(paddle.to_tensor(X, "float64"))
    with pytest.raises(ValueError, match=r"^RNN: .*takes 5 features"):
        nn.RNN(nn.GRUCell(5, 2))(paddle.to_tensor(X))
    with pytest.raises(TypeError, match="^GRU: expected a Tensor"):
        nn.GRU(3, 2)(paddle.to_tensor(X), None, [1, 2])


def test_an_unrolled_program_of_an_earlier_release():
    stem = ROOT / "tests" / "saved" / "unrolled-lstm"
    with np.load(f"{stem}.npz") as recorded:
        out, states = jit.load(stem)(paddle.to_tensor(recorded["x"]))
        for got, name in zip([out, *states], ["out", "hidden", "memory"], strict=True):
            assert_close(got, recorded[name], atol=1e-7)


def test_a_float64_layer_runs_in_onnxruntime(tmp_path):
    layer, x = (
        nn.LSTM(3, 2, direction="bidirect").to(dtype="float64"),
        paddle.randn([2, 4, 3], "float64"),
    )
    got = exported(layer, tmp_path, [paddle.static.InputSpec([None, 4, 3], "float64")])(x)
    assert_close(got[0], layer(x)[0], 1e-9)


class Sums(nn.RNNCellBase):
    state_shape = (-1, 3)

    def forward(self, inputs, total):
        total = total + inputs["x"] * inputs["weight"][0].unsqueeze(1)
        return total, total


def test_a_cell_with_nested_inputs():
    x, weight = paddle.to_tensor(X), paddle.to_tensor(normal(2, 4))
    _, total = nn.RNN(Sums())({"x": x, "weight": [weight]}, None, paddle.to_tensor([4, 2]))
    terms = X * weight.numpy()[..., None]
    assert_close(total, [terms[0].sum(0), terms[1, :2].sum(0)], atol=1e-6)
    with pytest.raises(ValueError, match=r"one length, got \[3, 4\]"):
        nn.RNN(Sums())({"x": x, "weight": [weight[:, 1:]]})
