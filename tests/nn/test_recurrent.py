"""Recurrent layers' projections, padding, and weights under other names."""

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
from imperative import nn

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
    with pytest.raises(ValueError, match="the first ends in 2"):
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
