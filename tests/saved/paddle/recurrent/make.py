"""Run in this folder with Paddle 1.8.5: it saves a recurrent encoder and a beam search."""

import numpy as np
from paddle import fluid
from paddle.fluid import layers

fluid.default_startup_program().random_seed = 1
x, lengths = fluid.data("x", [None, None, 2]), fluid.data("lengths", [None], "int64")
encoded, state = layers.rnn(layers.GRUCell(3), x, sequence_length=lengths, is_reverse=True)
state = layers.gru_unit(layers.fc(state, 9), state, 9)[0]
states = list(layers.lstm_unit(state, state, state, forget_bias=0.5))
decoder = layers.BeamSearchDecoder(
    layers.LSTMCell(3),
    0,
    1,
    2,
    lambda ids: fluid.embedding(ids, [5, 2]),
    lambda h: layers.fc(h, 5, 2) * 9,
)
ids, last = layers.dynamic_decode(decoder, states, max_step_num=4)
results = [encoded, ids, last.log_probs]

exe, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
exe.run(fluid.default_startup_program())
for op in (op for block in program.blocks for op in block.ops):
    op._remove_attr("op_callstack")
fluid.io.save_inference_model(".", ["x", "lengths"], results, exe, params_filename="__params__")
feed = {"x": np.random.RandomState(0).randn(3, 4, 2).astype("float32")}
feed["lengths"] = np.array([4, 1, 3], "int64")
np.savez("expected.npz", *exe.run(program, feed, results), **feed)
