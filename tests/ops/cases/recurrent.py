import numpy as np
from support.case import Case

from imperative import nn

LAYERS = {"lstm": nn.LSTM, "gru": nn.GRU, "tanh": nn.SimpleRNN, "relu": nn.SimpleRNN}
GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def advance(cell, new, old, hidden, memory=None):
    if cell == "lstm":
        admit, keep, candidate, show = np.split(new + old, 4)
        memory = sigmoid(keep) * memory + sigmoid(admit) * np.tanh(candidate)
        return [sigmoid(show) * np.tanh(memory), memory]
    if cell == "gru":
        reset, keep, _ = np.split(sigmoid(new + old), 3)
        candidate = np.tanh(np.split(new, 3)[2] + reset * np.split(old, 3)[2])
        return [keep * hidden + (1 - keep) * candidate]
    return [np.tanh(new + old) if cell == "tanh" else np.maximum(new + old, 0)]


def row(name, cell, batch, steps, units, ways=1, lengths=None, time_major=False, proj=0, **options):
    """Its inputs are x, and for all directions at once, each weight and initial state."""
    rows, width, count = GATES[cell] * units, proj or units, 1 + (cell == "lstm")
    shapes = {"weight_ih": (rows, 3), "weight_hh": (rows, width), "bias_ih": (rows,)}
    shapes |= {"bias_hh": (rows,)} | ({"weight_ho": (units, proj)} if proj else {})
    scale = 2.0 ** -round(np.log2(units) / 2 + 1)  # so that the gates do not saturate
    extra = {"lstm": {"proj_size": proj}, "gru": {}}.get(cell, {"activation": cell})

    def op(x, *rest):
        layer = LAYERS[cell](3, units, 1, ["forward", "bidirect"][ways - 1], time_major, **extra)
        for i, each in enumerate(layer[0].children()):
            for key, weight in zip(shapes, rest, strict=False):
                delattr(each, key)
                setattr(each, key, weight[i] * scale)
        states = rest[len(shapes) :][:count]
        out, ends = layer(x, states if count == 2 else states[0], *rest[len(shapes) + count :])
        return out, *(ends if count == 2 else [ends])

    def reference(x, *rest):
        x, out = x.swapaxes(0, time_major), np.zeros((batch, steps, ways, width))
        ends = [state.copy() for state in rest[len(shapes) :][:count]]
        for i, sample in np.ndindex(ways, batch):
            w_ih, w_hh, b_ih, b_hh, *w_ho = (each[i] * scale for each in rest[: len(shapes)])
            states = [each[i, sample] for each in ends]
            for t in range(min(lengths[sample], steps) if lengths else steps)[:: -1 if i else 1]:
                states = advance(cell, w_ih @ x[sample, t] + b_ih, w_hh @ states[0] + b_hh, *states)
                out[sample, t, i] = states[0] = states[0] @ w_ho[0] if proj else states[0]
            for end, state in zip(ends, states, strict=True):
                end[i, sample] = state
        return out.reshape(batch, steps, ways * width).swapaxes(0, time_major), *ends

    inputs = [(steps, batch, 3) if time_major else (batch, steps, 3)]
    inputs += [(ways, *shape) for shape in shapes.values()]
    inputs += [(ways, batch, width), (ways, batch, units)][:count]
    inputs += [np.int32(lengths)] if lengths else []
    return Case(f"recurrent-{name}", op, reference, inputs, outputs=1 + count, **options)


CASES = [
    row("lstm", "lstm", 4, 3, 5, ways=2, lengths=[3, 0, 2, 7], atol=2e-7),
    row("gru", "gru", 2, 3, 18, ways=2, lengths=[2, 3], time_major=True, atol=4e-7),
    row("tanh", "tanh", 1, 3, 4, atol=2e-7),
    row("relu", "relu", 3, 3, 4, ways=2, lengths=[1, 3, 2], atol=2e-7),
    row("projected", "lstm", 3, 3, 4, ways=2, lengths=[2, 0, 3], proj=2, atol=2e-7),
    # Threads share its units, and on a GPU it is wider than a block.
    row("wide", "tanh", 5, 3, 260, atol=1e-6, grad_atol=4e-6),
]
