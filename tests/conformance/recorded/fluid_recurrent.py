"""Recurrent cells, `rnn` and the decoders: their parameters' names, results and gradients.
Recorded with paddlepaddle 1.8.5.
"""

import contextlib
import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers
from paddle.fluid.contrib.layers import basic_gru, basic_lstm
from paddle.fluid.layers.utils import flatten

rng = np.random.RandomState(312)
exe, results = fluid.Executor(fluid.CPUPlace()), {}
WORDS, END = 6, 1


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


FEED = {"x": normal(3, 4, 2), "h": normal(3, 3), "lengths": np.array([4, 1, 3], "int64")}
FEED["starts"] = normal(4, 3, 3)


@contextlib.contextmanager
def program():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        x, h = fluid.data("x", [-1, -1, 2]), fluid.data("h", [-1, 3])
        x.stop_gradient = h.stop_gradient = False
        yield x, h, fluid.data("lengths", [-1], "int64"), fluid.data("starts", [4, -1, 3])


def record(name, outputs, trains=True):
    parameters = sorted(fluid.default_main_program().all_parameters(), key=lambda p: p.name)
    results[name + ".names"] = np.array([p.name for p in parameters])
    fetches = flatten(outputs)
    if trains:
        fluid.backward.append_backward(layers.sums([layers.mean(y * y) for y in fetches]))
        fetches += [p.name + "@GRAD" for p in parameters]
    exe.run(fluid.default_startup_program())
    for p in parameters:
        fluid.global_scope().find_var(p.name).get_tensor().set(normal(*p.shape), fluid.CPUPlace())
    for i, value in enumerate(exe.run(feed=FEED, fetch_list=fetches)):
        results["%s.%d" % (name, i)] = np.array(value)


class AttendingCell(layers.RNNCell):
    def __init__(self):
        self.lstm = layers.LSTMCell(3, forget_bias=0.5)

    def call(self, x, states, memory=None):
        if memory:
            weights = layers.softmax(
                layers.reduce_sum(layers.elementwise_mul(memory, states[1], 0), 2)
            )
            x = layers.concat([x, layers.reduce_sum(memory * weights, 1)], 1)
        out, new = self.lstm(x, states[0])
        return out, [new, layers.fc(out, 1)]

    @property
    def state_shape(self):
        return [self.lstm.state_shape, [1]]


def embedded(ids):
    return fluid.embedding(ids, [WORDS, 2], param_attr="table")


def logits(x):
    return layers.fc(x, WORDS, len(x.shape) - 1)


with program() as (x, h, lengths, _):
    record("gru", layers.rnn(layers.GRUCell(3, name="g"), x, h, lengths, is_reverse=True))

with program() as (x, h, lengths, _):
    record("time_major", layers.rnn(layers.LSTMCell(3), x, time_major=True))

with program() as (x, h, lengths, _):
    cell = AttendingCell()
    states = cell.get_initial_states(x, init_value=0.5)
    record("custom", layers.rnn(cell, x, states, lengths, memory=x))

with program() as (x, h, lengths, starts):
    record("basic_lstm", basic_lstm(x, starts, starts * 2, 3, 2, lengths, bidirectional=True))

with program() as (x, h, lengths, _):
    attrs = {"param_attr": fluid.ParamAttr("w"), "bias_attr": fluid.ParamAttr("b")}
    record("basic_gru", basic_gru(x, None, 3, 2, batch_first=False, **attrs))

with program() as (x, h, lengths, _):
    first, reset, gates = layers.gru_unit(layers.fc(h, 9), h, 9)
    second = layers.gru_unit(layers.fc(h, 9), first, 9, origin_mode=True)[0]
    record("gates", [reset, gates], trains=False)
    record("units", layers.lstm_unit(h, first, second, forget_bias=0.3))

with program() as (x, h, lengths, _):
    decoder = layers.BeamSearchDecoder(AttendingCell(), 0, END, 3, embedded, logits)
    memory = decoder.tile_beam_merge_with_batch(x, 3)
    states = [[h, h * 2], layers.reduce_sum(h, 1, keep_dim=True)]
    outputs = layers.dynamic_decode(decoder, states, 5, return_length=True, memory=memory)
    record("beams", outputs, trains=False)

with program() as (x, h, lengths, _):
    decoder = layers.BasicDecoder(layers.GRUCell(3), layers.TrainingHelper(x, lengths), logits)
    outputs, states, counts = layers.dynamic_decode(
        decoder, h, impute_finished=True, return_length=True
    )
    record("taught", [outputs, states, counts], trains=False)
    record("taught.trained", outputs.cell_outputs)

with program() as (x, h, lengths, _):
    helper = layers.GreedyEmbeddingHelper(embedded, lengths, END)
    decoder = layers.BasicDecoder(layers.GRUCell(3), helper, logits)
    outputs = layers.dynamic_decode(decoder, h, 4, output_time_major=True, return_length=True)
    record("greedy", outputs, trains=False)

np.savez(sys.argv[1], **results)
