"""The recurrent layers, with their options."""

import functools

import numpy as np
from support.api_table import Row

import imperative as paddle

nn = paddle.nn
X, LENGTHS = (3, 4, 2), np.int64([4, 1, 3])


class Started(nn.Layer):
    """It takes an LSTM's two states as separate inputs."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, hidden, memory, lengths=None):
        return self.layer(x, (hidden, memory), lengths)


def layer(name, make, *inputs, **options):
    return Row(f"nn.{name}", make, list(inputs), is_layer=True, atol=3e-6, **options)


def lstm(*args, **options):
    return lambda: Started(nn.LSTM(2, 5, *args, **options))


def stacked(name, make, states):
    """Paddle's gradients are not the slopes with two directions, initial states and lengths."""
    one, two = [(2, 3, 5)] * states, [(4, 3, 5)] * states
    return [
        layer(f"{name}-lengths", make(2), X, *one, LENGTHS),
        layer(f"{name}-bidirect", make(2, "bidirect"), X, *two),
        layer(f"{name}-both", make(2, "bidirect"), X, *two, LENGTHS, recorded_grad=False),
    ]


ROWS = [
    *stacked("LSTM", lstm, 2),
    *stacked("GRU", lambda *args: functools.partial(nn.GRU, 2, 5, *args), 1),
    *stacked("SimpleRNN", lambda *args: functools.partial(nn.SimpleRNN, 2, 5, *args), 1),
    layer("LSTM", functools.partial(nn.LSTM, 2, 5), X),
    layer("LSTM-time_major", lstm(time_major=True), X, (1, 4, 5), (1, 4, 5)),
    layer("LSTM-proj_size", lstm(proj_size=3), X, (1, 3, 3), (1, 3, 5)),
    layer("SimpleRNN-relu", functools.partial(nn.SimpleRNN, 2, 5, activation="relu"), X),
    layer("RNN-reverse", lambda: nn.RNN(nn.GRUCell(2, 5), is_reverse=True), X, (3, 5)),
    layer("BiRNN", lambda: nn.BiRNN(nn.LSTMCell(2, 5), nn.LSTMCell(2, 5)), X),
]
