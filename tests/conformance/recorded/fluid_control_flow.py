"""While, Switch, IfElse, tensor arrays and StaticRNN, with their gradients.
Recorded with paddlepaddle 1.8.5.
"""

import contextlib
import sys

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

rng = np.random.RandomState(311)
exe, results = fluid.Executor(fluid.CPUPlace()), {}


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


def attr(name, *shape):
    return fluid.ParamAttr(name, fluid.initializer.NumpyArrayInitializer(0.5 * normal(*shape)))


def integer(value):
    return layers.fill_constant([1], "int64", value)


@contextlib.contextmanager
def program():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
        yield


def record(name, fetches, *feeds):
    exe.run(fluid.default_startup_program())
    for run, feed in enumerate(feeds or [{}]):
        for i, value in enumerate(exe.run(feed=feed, fetch_list=list(fetches))):
            results["%s.%d.%d" % (name, run, i)] = np.array(value)


with program():  # variables are updated in place, and what was made from them before is not
    n, x = fluid.data("n", [1], "int64"), fluid.data("x", [-1, 3])
    i, total = integer(0), layers.zeros_like(x)
    first = layers.reshape(i, [1, 1])
    left, right = layers.split(x * 2, [1, 2], 1)
    goes_on = layers.less_than(i, n)
    with layers.While(goes_on).block():
        before = layers.reshape(i, [1, 1])
        layers.increment(i)
        layers.sums([total, x * layers.cast(before, "float32")], out=total)
        layers.assign(left + 1, left)
        layers.assign(right * 0.5, right)
        j = integer(0)
        inner = layers.less_than(j, i)
        with layers.While(inner).block():
            layers.assign(total + 1, total)
            layers.increment(j)
            layers.less_than(j, i, cond=inner)
        layers.logical_and(i < n, layers.logical_not(layers.is_empty(x)), out=goes_on)
    feeds = [{"n": np.array([n], "int64"), "x": normal(b, 3)} for n, b in [(3, 2), (0, 1), (1, 4)]]
    record("while", [i, first, total, left, right], *feeds)

with program():  # a parameter that is made in the block, trained through arrays
    x, i, n = fluid.data("x", [-1, 3]), integer(0), integer(3)
    x.stop_gradient = False
    states = layers.array_write(x, i)
    goes_on = layers.less_than(i, n)
    with layers.While(goes_on).block():
        h = layers.fc(layers.array_read(states, i), 3, 1, attr("w", 3, 3), attr("b", 3), "tanh")
        layers.increment(i)
        layers.array_write(h, i, states)
        layers.less_than(i, n, cond=goes_on)
    loss = layers.mean(layers.square(layers.array_read(states, n)))
    fluid.optimizer.SGD(0.5).minimize(loss)
    fetches = loss, "w@GRAD", "b@GRAD", layers.array_length(states)
    record("trained", fetches, {"x": normal(2, 3)}, {"x": normal(4, 3)})

with program():  # sizes differ, a position is written again, and a gap is left
    a, b = fluid.data("a", [2, -1]), fluid.data("b", [2, -1])
    ragged, even = layers.create_array("float32"), layers.create_array("float32")
    for position, value in [(0, a), (1, a), (2, a * 3), (1, b)]:
        layers.array_write(value, integer(position), ragged)
    for value in a, a + 1, a + 2:
        layers.array_write(value, layers.array_length(even), even)
    far = layers.array_write(b, integer(5))
    fetches = [layers.array_read(far, integer(5)), layers.array_length(far)]
    fetches += layers.tensor_array_to_tensor(ragged, axis=1)
    fetches += layers.tensor_array_to_tensor(even, axis=0)
    fetches += layers.tensor_array_to_tensor(even, axis=1, use_stack=True)
    record("arrays", fetches, {"a": normal(2, 3), "b": normal(2, 1)})

with program():  # arrays among the variables of a while_loop
    x = fluid.data("x", [-1, 2])

    def square_last(i, array):
        layers.array_write(layers.square(layers.array_read(array, i)), i + 1, array)
        return i + 1, array

    starts = [integer(0), layers.array_write(x, integer(0))]
    i, array = layers.while_loop(lambda i, _: i < 2, square_last, starts)
    record("while_loop", [layers.array_read(array, i)], {"x": normal(3, 2)})

with program():  # a warm-up, whose second branch has a schedule that shares its counter
    rate = layers.create_global_var([1], 0.0, "float32", persistable=True, name="rate")
    phase = layers.create_tensor("float32")
    step = layers.learning_rate_scheduler._decay_step_counter()
    with layers.Switch() as switch:
        with switch.case(step < 2):
            layers.assign(0.1 * (step + 1) / 2, rate)
            layers.fill_constant([2], "float32", 1, out=phase)
        with switch.case(step < 4):
            layers.assign(layers.polynomial_decay(0.1, 8, 0.0), rate)
            layers.fill_constant([2], "float32", 2, out=phase)
        with switch.default():
            with layers.Switch() as inner, inner.case(step > 4):
                layers.assign(rate * 0.5, rate)
            layers.fill_constant([2], "float32", 3, out=phase)
    w = layers.create_parameter([2], "float32", attr=attr("v", 2))
    fluid.optimizer.SGD(rate).minimize(layers.reduce_sum(layers.square(w)))
    record("switch", [rate, phase, w], *[{}] * 7)

with program():
    x = fluid.data("x", [-1, 2])
    x.stop_gradient = False
    choice = layers.IfElse(layers.reduce_sum(x, 1, keep_dim=True) > 0)
    with choice.true_block():
        choice.output(layers.square(choice.input(x)))
    with choice.false_block():
        choice.output(choice.input(x) - 10)
    record("if_else", choice(), {"x": normal(7, 2)})

with program():
    x, starts = fluid.data("x", [4, -1, 3]), fluid.data("starts", [2, -1, 2])
    x.stop_gradient = starts.stop_gradient = False
    rnn = layers.StaticRNN()
    with rnn.step():
        row = rnn.step_input(x)
        h, older = rnn.memory(init=starts[1]), rnn.memory(None, [-1, 2], row, 0.5)
        both = layers.concat([row, h, older], 1)
        new = layers.fc(both, 2, 1, attr("u", 7, 2), attr("c", 2), "tanh")
        rnn.update_memory(h, new)
        rnn.update_memory(older, h * 1.0)
        rnn.output(new, layers.reduce_sum(row, 1))
    hidden, sums = rnn()
    results["static_rnn.shape"] = np.array(hidden.shape)
    loss = layers.mean(layers.square(hidden)) + layers.mean(sums)
    fluid.backward.append_backward(loss)
    feeds = [{"x": normal(4, b, 3), "starts": normal(2, b, 2)} for b in (3, 1)]
    record("static_rnn", [hidden, sums, "u@GRAD", "x@GRAD"], *feeds)

np.savez(sys.argv[1], **results)
